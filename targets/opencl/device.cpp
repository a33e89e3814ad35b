// SPDX-License-Identifier: Apache-2.0
#include "targets/opencl/device.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "engine/base/files.h"
#include "engine/base/hash.h"
#include "engine/base/inputs.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/include/plangate/plangate_program.h"

namespace plangate::opencl {
namespace {

constexpr std::string_view kSource =
#include "opencl_kernels.inc"
    ;

template <class T>
T number_of(cl_device_id id, cl_device_info what) {
  T value{};
  check(api().clGetDeviceInfo(id, what, sizeof value, &value, nullptr),
        "a question about the device");
  return value;
}

std::string text_about(cl_device_id id, cl_device_info what) {
  return number_of<std::array<char, 1024>>(id, what).data();
}

// The headers' constants that the kernels use.
std::string options_for(const Shape& shape) {
#define PLANGATE_DEFINE(name) fmt::format(" -D" #name "={}", static_cast<int>(name))
  return fmt::format(
             "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt -DGROUP={} -DLANES={} "
             "-DSPLITS={}",
             shape.group, shape.lanes, shape.splits) +
         PLANGATE_DEFINE(PG_SILU) + PLANGATE_DEFINE(PG_GELU_TANH) + PLANGATE_DEFINE(PG_GELU) +
         PLANGATE_DEFINE(PG_RELU) + PLANGATE_DEFINE(PG_DO_ADD) +
         PLANGATE_DEFINE(PG_DO_ADD_POSITION) + PLANGATE_DEFINE(PG_DO_SCALE) +
         PLANGATE_DEFINE(PG_DO_ACTIVATE) + PLANGATE_DEFINE(PG_DO_SIGMOID_GATE) +
         PLANGATE_DEFINE(PG_I8_DYNAMIC) + PLANGATE_DEFINE(PG_I8_STATIC) +
         PLANGATE_DEFINE(PG_I16_DYNAMIC) + PLANGATE_DEFINE(PG_I16_STATIC) +
         PLANGATE_DEFINE(PG_I4_OFFSET) + PLANGATE_DEFINE(PG_F32) + PLANGATE_DEFINE(PG_PANEL_F32) +
         PLANGATE_DEFINE(PG_PANEL_F16) + PLANGATE_DEFINE(PG_PANEL_BF16) +
         PLANGATE_DEFINE(PG_KV_F16) + PLANGATE_DEFINE(PG_KV_F32) + PLANGATE_DEFINE(PG_KV_INT8);
#undef PLANGATE_DEFINE
}

void check_claims(const Device& device) {
  const auto floats = number_of<cl_device_fp_config>(device.id, CL_DEVICE_SINGLE_FP_CONFIG);
  if ((floats & CL_FP_DENORM) == 0) refuse_arithmetic(device, "subnormals");
  if ((floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) == 0)
    refuse_arithmetic(device, "correctly rounded division and square roots");
  if (number_of<cl_device_fp_config>(device.id, CL_DEVICE_DOUBLE_FP_CONFIG) == 0)
    refuse_arithmetic(device, "the doubles that rope's angles need");
}

// The file is a checksum, and then the binary. Null unless the driver takes it.
cl_program from_cache(cl_context context, cl_device_id id, const Path& file,
                      const std::string& options) {
  const Pages kept = peek_file(file);
  if (kept.size() <= sizeof(std::uint64_t)) return nullptr;
  const Bytes binary = kept.bytes().subspan(sizeof(std::uint64_t));
  if (load<std::uint64_t>(kept.data()) != hash_bytes(binary)) return nullptr;
  const std::size_t size = binary.size();
  const unsigned char* data = binary.data();
  cl_program program =
      api().clCreateProgramWithBinary(context, 1, &id, &size, &data, nullptr, nullptr);
  if (program == nullptr ||
      api().clBuildProgram(program, 1, &id, options.c_str(), nullptr, nullptr) == CL_SUCCESS)
    return program;
  api().clReleaseProgram(program);
  return nullptr;
}

void keep_in_cache(cl_program program, const Path& file) {
  std::size_t size = 0;
  check(api().clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr),
        "reading its kernels");
  std::vector<std::uint8_t> bytes(sizeof(std::uint64_t) + size);
  unsigned char* binary = bytes.data() + sizeof(std::uint64_t);
  check(api().clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary,
                               static_cast<void*>(&binary), nullptr),
        "reading its kernels");
  store(bytes.data(), hash_bytes({binary, size}));
  try {
    make_folders(file.parent_path());
    write_file(file, bytes);
  } catch (const Refusal& refusal) {
    notice("the OpenCL kernels will be built again next time: " + refusal.detail());
  }
}

Built build(const Device& device, const Shape& shape) {
  check_claims(device);
  cl_int status = CL_SUCCESS;
  cl_context context = api().clCreateContext(nullptr, 1, &device.id, nullptr, nullptr, &status);
  check(status, "opening the device");
  const std::string options = options_for(shape);
  const Path file = user_cache_home() / "plangate/opencl" /
                    to_hex(hash_bytes(bytes_of(fmt::format("{}\n{}\n{}\n{}", device.name,
                                                           device.driver, options, kSource))));
  if (cl_program cached = from_cache(context, device.id, file, options)) return {context, cached};

  notice("building the OpenCL kernels for " + device.name);
  const char* text = kSource.data();
  cl_program program = api().clCreateProgramWithSource(context, 1, &text, nullptr, &status);
  check(status, "building its kernels");
  if (api().clBuildProgram(program, 1, &device.id, options.c_str(), nullptr, nullptr) !=
      CL_SUCCESS) {
    std::vector<char> log(1 << 20);
    api().clGetProgramBuildInfo(program, device.id, CL_PROGRAM_BUILD_LOG, log.size() - 1,
                                log.data(), nullptr);
    refuse(Reason::kTargetUnavailable,
           fmt::format("{} cannot build plangate's kernels: {:.2000}", device.name, log.data()),
           "choose another device; `plangate targets` lists them");
  }
  keep_in_cache(program, file);
  return {context, program};
}

}  // namespace

std::vector<Device> all_devices() {
  std::array<cl_platform_id, 64> platforms{};
  api().clGetPlatformIDs(platforms.size(), platforms.data(), nullptr);
  std::vector<Device> all;
  for (cl_platform_id platform : platforms) {
    std::array<cl_device_id, 64> ids{};
    if (platform != nullptr)
      api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, ids.size(), ids.data(), nullptr);
    for (cl_device_id id : ids) {
      if (id == nullptr) break;
      all.push_back(
          {id, text_about(id, CL_DEVICE_NAME),
           text_about(id, CL_DEVICE_VERSION) + ", driver " + text_about(id, CL_DRIVER_VERSION),
           (number_of<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0,
           number_of<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE),
           number_of<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE)});
    }
  }
  std::stable_partition(all.begin(), all.end(),
                        [](const Device& device) { return !device.is_processor; });
  return all;
}

const Built& kernels_for(const Device& device, const Shape& shape) {
  static std::mutex turn;
  static auto& all = *new std::map<std::pair<cl_device_id, Shape>, Built>();
  const std::lock_guard lock(turn);
  const std::pair key{device.id, shape};
  if (!all.contains(key)) all.emplace(key, build(device, shape));
  return all.at(key);
}

void refuse_arithmetic(const Device& device, std::string_view lacks) {
  refuse(Reason::kTargetUnavailable,
         fmt::format("{} cannot follow plangate's arithmetic: it lacks {}", device.name, lacks),
         "choose another device; `plangate targets` lists them");
}

}  // namespace plangate::opencl

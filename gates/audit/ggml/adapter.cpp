// SPDX-License-Identifier: Apache-2.0
// Answers an audit's cases with a ggml back end. plangate carries this text, and builds it against
// the user's own ggml.
//
//   adapter LIBRARIES                  lists the devices and their extra buffers
//   adapter LIBRARIES DEVICE BUFFER    serves the protocol of docs/audit.md
#include <dlfcn.h>
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace {

struct Input {
  std::string type;
  std::vector<int64_t> shape;  // In ggml's order: the fastest first.
  std::vector<char> bytes;
  ggml_tensor* tensor = nullptr;
};

struct Request {
  std::string op;
  std::string output;
  std::string sums;
  float scalar = 0;
  int pairs = 0;
  int threads = 0;
  std::vector<Input> inputs;
};

using Context = std::unique_ptr<ggml_context, void (*)(ggml_context*)>;
using Memory = std::unique_ptr<ggml_backend_buffer, void (*)(ggml_backend_buffer_t)>;

Context new_context() {
  return {ggml_init({16 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}),
          ggml_free};
}

template <class Function>
Function entry_of(ggml_backend_dev_t device, const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name));
}

std::vector<ggml_backend_buffer_type_t> extra_buffers(ggml_backend_dev_t device) {
  const auto list =
      entry_of<ggml_backend_dev_get_extra_bufts_t>(device, "ggml_backend_dev_get_extra_bufts");
  std::vector<ggml_backend_buffer_type_t> all;
  for (auto* each = list != nullptr ? list(device) : nullptr; each != nullptr && *each != nullptr;
       ++each)
    all.push_back(*each);
  return all;
}

bool read_request(Request& request) {
  std::string line;
  std::string word;
  std::size_t count = 0;
  if (!std::getline(std::cin, line) ||
      !(std::istringstream(line) >> word >> request.op >> request.output >> request.sums >>
        request.scalar >> request.pairs >> request.threads >> count))
    return false;
  request.inputs.assign(count, {});
  for (Input& input : request.inputs) {
    std::getline(std::cin, line);
    std::istringstream words(line);
    std::size_t bytes = 0;
    words >> input.type >> bytes;
    for (int64_t size = 0; words >> size;) input.shape.insert(input.shape.begin(), size);
    input.bytes.resize(bytes);
    std::cin.read(input.bytes.data(), static_cast<std::streamsize>(bytes));
  }
  return std::cin.good();
}

// Null unless this ggml has a type of that name and size.
ggml_tensor* tensor_for(ggml_context* context, const Input& input) {
  const std::string name = input.type == "float32"    ? "f32"
                           : input.type == "float16"  ? "f16"
                           : input.type == "bfloat16" ? "bf16"
                           : input.type == "int32"    ? "i32"
                                                      : input.type;
  for (int i = 0; i < GGML_TYPE_COUNT; ++i) {
    const auto type = static_cast<ggml_type>(i);
    if (ggml_type_name(type) == nullptr || strcasecmp(ggml_type_name(type), name.c_str()) != 0 ||
        input.shape[0] % ggml_blck_size(type) != 0)
      continue;
    ggml_tensor* tensor =
        ggml_new_tensor(context, type, static_cast<int>(input.shape.size()), input.shape.data());
    return ggml_nbytes(tensor) == input.bytes.size() ? tensor : nullptr;
  }
  return nullptr;
}

// Older versions have a call for each op.
template <class Tensor>
void ask_for_float_sums(Tensor* result) {
  if constexpr (requires { ggml_prec_set_acc(result, GGML_PREC_F32); }) {
    ggml_prec_set_acc(result, GGML_PREC_F32);
  } else if (result->op == GGML_OP_MUL_MAT) {
    ggml_mul_mat_set_prec(result, GGML_PREC_F32);
  } else {
    ggml_flash_attn_ext_set_prec(result, GGML_PREC_F32);
  }
}

// Older versions want its rows padded to a multiple of 64.
Input causal_mask(int64_t queries, int64_t keys) {
  const int64_t rows = (queries + 63) / 64 * 64;
  Input mask{"float16", {keys, rows}, std::vector<char>(2 * keys * rows)};
  const ggml_fp16_t hidden = ggml_fp32_to_fp16(-INFINITY);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t key = row < queries ? keys - queries + row + 1 : 0; key < keys; ++key)
      std::memcpy(&mask.bytes[2 * (row * keys + key)], &hidden, sizeof hidden);
  }
  return mask;
}

ggml_tensor* apply(ggml_context* context, const Request& request) {
  const auto in = [&](std::size_t i) { return request.inputs[i].tensor; };
  const auto dim = static_cast<int>(in(0)->ne[0]);
  if (request.op == "softmax") return ggml_soft_max(context, in(0));
  if (request.op == "rms_norm")
    return ggml_mul(context, ggml_rms_norm(context, in(0), request.scalar), in(1));
  if (request.op == "rope")
    return ggml_rope_ext(context, in(0), in(1), nullptr, dim,
                         request.pairs != 0 ? 0 : GGML_ROPE_TYPE_NEOX, 0, request.scalar, 1, 0, 1,
                         0, 0);
  ggml_tensor* result = request.op == "matmul"
                            ? ggml_mul_mat(context, in(1), in(0))
                            : ggml_flash_attn_ext(context, in(0), in(1), in(2), in(3),
                                                  1 / std::sqrt(static_cast<float>(dim)), 0, 0);
  if (request.sums == "float32" || request.op == "attention") ask_for_float_sums(result);
  return result;
}

// Attention's result has its heads inside its queries.
std::string done(const Request& request, const ggml_tensor* result) {
  std::string bytes(ggml_nbytes(result), '\0');
  ggml_backend_tensor_get(result, bytes.data(), 0, bytes.size());
  std::vector<int64_t> shape = request.inputs[0].shape;
  shape[0] = result->ne[0];
  if (request.op == "attention") {
    const std::string by_query = bytes;
    const int64_t row = shape[0] * static_cast<int64_t>(sizeof(float));
    for (int64_t i = 0; i < shape[1] * shape[2]; ++i)
      by_query.copy(&bytes[i * row], row, (i % shape[1] * shape[2] + i / shape[1]) * row);
  }
  std::string head = "done float32 " + std::to_string(bytes.size());
  for (auto size = shape.rbegin(); size != shape.rend(); ++size)
    head += " " + std::to_string(*size);
  return head + "\n" + bytes;
}

// `extra` is null, or holds the weights of a product.
std::string answer(ggml_backend_t backend, ggml_backend_buffer_type_t extra, Request& request) {
  if (request.op == "attention")
    request.inputs.push_back(causal_mask(request.inputs[0].shape[1], request.inputs[1].shape[1]));
  const Context context = new_context();
  const Context apart = new_context();
  const auto is_apart = [&](const Input& input) {
    return extra != nullptr && &input != request.inputs.data();
  };
  for (Input& input : request.inputs) {
    input.tensor = tensor_for((is_apart(input) ? apart : context).get(), input);
    if (input.tensor == nullptr) return "unsupported this ggml has no such type\n";
  }
  ggml_tensor* result = apply(context.get(), request);
  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, result);
  const Memory weights(
      extra != nullptr ? ggml_backend_alloc_ctx_tensors_from_buft(apart.get(), extra) : nullptr,
      ggml_backend_buffer_free);
  // Setting a tensor that an extra buffer does not support would crash.
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    if (!ggml_backend_supports_op(backend, ggml_graph_node(graph, i)))
      return "unsupported the back end declines it\n";
  }
  const Memory memory(ggml_backend_alloc_ctx_tensors(context.get(), backend),
                      ggml_backend_buffer_free);
  if (!memory) return "raised an error: the back end gave no memory\n";
  // So an output that is not written, or padding that is read, is NaN.
  ggml_backend_buffer_clear(memory.get(), 0xff);
  for (const Input& input : request.inputs) {
    if (!is_apart(input)) ggml_backend_buffer_init_tensor(memory.get(), input.tensor);
    ggml_backend_tensor_set(input.tensor, input.bytes.data(), 0, input.bytes.size());
  }
  if (const ggml_status status = ggml_backend_graph_compute(backend, graph);
      status != GGML_STATUS_SUCCESS)
    return std::string("raised ") + ggml_status_to_string(status) + "\n";
  for (const Input& input : request.inputs) {
    if (is_apart(input)) continue;  // A repacked tensor cannot be read back.
    std::vector<char> after(input.bytes.size());
    ggml_backend_tensor_get(input.tensor, after.data(), 0, after.size());
    if (after != input.bytes)
      return "changed input " + std::to_string(&input - request.inputs.data()) + "\n";
  }
  return done(request, result);
}

void serve(ggml_backend_dev_t device, const std::string& buffer, std::FILE* out) {
  ggml_backend_buffer_type_t extra = nullptr;
  for (auto* each : extra_buffers(device))
    extra = ggml_backend_buft_name(each) == buffer ? each : extra;
  ggml_backend_t backend = ggml_backend_dev_init(device, nullptr);
  const auto set_threads =
      entry_of<ggml_backend_set_n_threads_t>(device, "ggml_backend_set_n_threads");
  Dl_info library{};
  dladdr(ggml_backend_dev_backend_reg(device), &library);
  std::fprintf(out, "plangate-audit 1\nggml %s (%s)\n%s\n%s\n", buffer.c_str(),
               ggml_backend_dev_description(device),
               library.dli_fname != nullptr ? library.dli_fname : "",
               set_threads != nullptr ? "threads" : "");
  const int usual_threads = std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 2, 4);
  for (Request request; std::fflush(out) == 0 && read_request(request);) {
    if (set_threads != nullptr)
      set_threads(backend, request.threads != 0 ? request.threads : usual_threads);
    const std::string reply = answer(backend, extra, request);
    std::fwrite(reply.data(), 1, reply.size(), out);
  }
  ggml_backend_free(backend);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  // Whatever a back end prints must stay out of the protocol.
  std::FILE* out = fdopen(dup(STDOUT_FILENO), "w");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::ios::sync_with_stdio(false);
  ggml_log_set(
      [](ggml_log_level level, const char* text, void* /*user*/) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  if (ggml_backend_dev_count() == 0)
    ggml_backend_load_all_from_path(arguments.at(0).empty() ? nullptr : arguments[0].c_str());
  if (arguments.size() == 3)
    serve(ggml_backend_dev_by_name(arguments[1].c_str()), arguments[2], out);
  for (std::size_t i = 0; arguments.size() == 1 && i < ggml_backend_dev_count(); ++i) {
    ggml_backend_dev_t device = ggml_backend_dev_get(i);
    std::vector<const char*> buffers{ggml_backend_dev_name(device)};
    for (auto* each : extra_buffers(device)) buffers.push_back(ggml_backend_buft_name(each));
    for (const char* buffer : buffers)
      std::fprintf(out, "%s\t%s\t%s\n", ggml_backend_reg_name(ggml_backend_dev_backend_reg(device)),
                   buffers[0], buffer);
  }
  return std::fclose(out);
}

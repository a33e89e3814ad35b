// SPDX-License-Identifier: Apache-2.0
#include "targets/opencl/probe.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "engine/base/rng.h"

namespace plangate::opencl {
namespace {

struct Property {
  const char* name;
  float (*of)(float a, float b, float c);
};

// In the order of the `probe` kernel's rows.
constexpr std::array<Property, 8> kProperties{
    {{"subnormals", [](float a, float /*b*/, float c) { return a * 0x1p-130F + c * 0x1p-135F; }},
     {"a multiply and an add that round apart",
      [](float a, float b, float c) { return a * b + c; }},
     {"a fused multiply and add", [](float a, float b, float c) { return std::fma(a, b, c); }},
     {"correctly rounded division", [](float a, float b, float /*c*/) { return a / b; }},
     {"correctly rounded square roots",
      [](float a, float /*b*/, float /*c*/) { return std::sqrt(std::abs(a)); }},
     {"64-bit integers that round to the nearest float",
      [](float a, float b, float /*c*/) {
        return static_cast<float>(std::int64_t{std::bit_cast<std::int32_t>(a)} *
                                  std::bit_cast<std::int32_t>(b));
      }},
     {"IEEE doubles",
      [](float a, float b, float c) {
        return static_cast<float>(double{a} * b * c - double{a * b} * c);
      }},
     {"rounding to the nearest f16",
      [](float a, float /*b*/, float /*c*/) { return from_f16(to_f16(a * 0x1p-8F)); }}}};

}  // namespace

void probe_arithmetic(const Device& device, Queue& queue) {
  constexpr std::size_t kCount = 1024;
  Rng rng(0);
  std::vector<float> in(3 * kCount);
  for (float& value : in)
    value = std::ldexp(rng.uniform(1, 2), rng.between(-12, 12)) * (rng.one_in(2) ? 1.0F : -1.0F);
  std::vector<float> out(kProperties.size() * kCount);
  const Memory inputs = queue.allocate(bytes_of(in).size(), in.data());
  const Memory outputs = queue.allocate(bytes_of(out).size());
  queue.launch("probe", {{kCount / queue.shape.group, 1, 1}, {queue.shape.group, 1, 1}},
               Array{inputs.get()}, Array{outputs.get()}, cl_uint{kCount});
  queue.read({outputs.get()}, {reinterpret_cast<std::uint8_t*>(out.data()), bytes_of(out).size()});
  queue.wait(0);
  for (std::size_t at = 0; at < out.size(); ++at) {
    const Property& property = kProperties.at(at / kCount);
    const std::size_t i = at % kCount;
    if (out[at] != property.of(in[i], in[kCount + i], in[2 * kCount + i]))
      refuse_arithmetic(device, property.name);
  }
}

}  // namespace plangate::opencl

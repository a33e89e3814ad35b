// SPDX-License-Identifier: Apache-2.0
// top_k PACK INPUT [K] is a decoder that takes the padded int8 output as it is. A scale is
// positive, so codes rank as their values do, and only the winners need be dequantised.
#include <plangate/plangate.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <vector>

namespace {

void print_top(const plangate::api::Graph& graph, const plangate::api::Tensor& tensor,
               std::size_t k) {
  const plangate::api::QuantParameters quant =
      tensor.quant.value_or(graph.quant_parameters(tensor.name));
  const auto* codes = reinterpret_cast<const std::int8_t*>(tensor.bytes.data());
  const std::size_t padded = tensor.shape.back();
  std::vector<std::size_t> best;  // Places in the buffer, the greatest first.
  for (std::size_t pixel = 0; pixel < tensor.bytes.size(); pixel += padded) {
    for (std::size_t at = pixel; at < pixel + tensor.channels; ++at) {
      best.insert(
          std::upper_bound(best.begin(), best.end(), at,
                           [&](std::size_t a, std::size_t b) { return codes[a] > codes[b]; }),
          at);
      if (best.size() > k) best.pop_back();
    }
  }
  for (const std::size_t at : best) {
    const std::size_t channel = at % padded;
    std::cout << channel << ' ' << static_cast<float>(codes[at] - quant.zero_point) * quant.scale
              << ' ' << (channel < graph.labels().size() ? graph.labels()[channel] : "") << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: top_k PACK INPUT [K]\n";
    return 2;
  }
  try {
    plangate::api::GraphOptions options;
    options.handle_all = false;
    plangate::api::Graph graph(argv[1], options);
    const std::vector<plangate::api::Tensor> outputs = graph.run(graph.read_inputs(argv[2]));
    print_top(graph, outputs.at(0), argc > 3 ? std::stoul(argv[3]) : 5);
    return 0;
  } catch (const plangate::api::Refusal& refusal) {
    std::cerr << "refused [" << refusal.name << "]: " << refusal.what() << "\n  " << refusal.remedy
              << '\n';
    return 2;
  }
}

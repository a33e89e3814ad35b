// SPDX-License-Identifier: Apache-2.0
// The container against its checksums, its source, and two independent decoders.
#include "gates/checks/codec_gate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/hash.h"
#include "engine/base/progress.h"
#include "oracle/exact/matrix.h"

namespace plangate::gates {
namespace {

struct Findings {
  std::string problem;  // The first.
  double squared_error = 0;
  double squared_value = 0;
};

// -0 and +0 are one weight: no product can tell them apart.
std::string first_unequal(std::span<const float> expected, std::span<const float> actual,
                          std::string_view what) {
  if (std::memcmp(expected.data(), actual.data(), actual.size_bytes()) == 0) return "";
  const auto [wanted, found] = std::mismatch(expected.begin(), expected.end(), actual.begin());
  return wanted == expected.end() ? ""
                                  : fmt::format("column {}: it decodes to {}, and {} {}",
                                                wanted - expected.begin(), *found, what, *wanted);
}

std::string check_row(const StoredTensor& tensor, const SourceTensor* source, std::size_t row,
                      Findings& findings) {
  const MatrixView view = tensor.view();
  thread_local CodeRow codes;
  std::vector<float> values(view.layout.cols);
  get_floats(view, row, values, codes);
  if (view.layout.has_exponents()) {
    const auto stored = load<std::int8_t>(view.data + view.layout.exponents_offset() + row);
    const oracle::WeightRow weights = oracle::read_codes(view, row);
    if (stored != weights.exponent)
      return fmt::format("its exponent is {}, and its scales call for {}", stored,
                         weights.exponent);
    if (std::ranges::max(weights.codes) > max_code(view.layout.format.kind))
      return "it holds the reserved code 3";
  }
  if (std::string problem =
          first_unequal(oracle::read_floats(view, row), values, "the oracle's decoder gives");
      !problem.empty() || source == nullptr)
    return problem;

  std::vector<float> original(values.size());
  source->read_floats(row, original);
  if (tensor.fidelity.exact) return first_unequal(original, values, "the source has");
  for (std::size_t k = 0; k < values.size(); ++k) {
    const double value = original[k];
    findings.squared_error += (value - values[k]) * (value - values[k]);
    findings.squared_value += value * value;
  }
  return "";
}

std::string check_tensor(const StoredTensor& tensor, const SourceTensor* source, ThreadPool& pool) {
  const std::string checksum = to_hex(hash_bytes(tensor.bytes));
  if (checksum != tensor.checksum)
    return fmt::format("its checksum is {}, and it was packed with {}", checksum, tensor.checksum);
  if (source != nullptr && source->shape != tensor.info.shape)
    return fmt::format("its shape is [{}], and the source's [{}]", join(tensor.info.shape),
                       join(source->shape));
  const Layout layout = tensor.info.layout();
  std::vector<Findings> panels(layout.panels());
  pool.for_each(panels.size(), [&](std::size_t panel, std::size_t /*thread*/) {
    for (std::size_t row = panel * kPanelRows;
         row < std::min(layout.rows, (panel + 1) * kPanelRows) && panels[panel].problem.empty();
         ++row) {
      if (const std::string problem = check_row(tensor, source, row, panels[panel]);
          !problem.empty())
        panels[panel].problem = fmt::format("row {}, {}", row, problem);
    }
  });
  Findings total;
  for (const Findings& panel : panels) {
    if (!panel.problem.empty()) return panel.problem;
    total.squared_error += panel.squared_error;
    total.squared_value += panel.squared_value;
  }
  if (source == nullptr || tensor.fidelity.exact) return "";
  // The container keeps the error as a float.
  const double error = std::sqrt(total.squared_error / total.squared_value);
  return std::abs(error - tensor.fidelity.error) <= 1e-6 * error
             ? ""
             : fmt::format("its error is {:.6g}, and the container claims {:.6g}", error,
                           tensor.fidelity.error);
}

}  // namespace

void check_container(const Container& container, const Source* source, ThreadPool& pool,
                     Result& result) {
  Progress progress("codec");
  for (const StoredTensor& tensor : container.tensors()) {
    const SourceTensor* original = source && source->tensors.contains(tensor.info.name)
                                       ? &source->tensors.at(tensor.info.name)
                                       : nullptr;
    result.count(!source                 ? "checksums and decoders"
                 : tensor.fidelity.exact ? "equal to the source"
                                         : "with the stated error");
    const std::string problem = source && original == nullptr
                                    ? "the source has no such tensor"
                                    : check_tensor(tensor, original, pool);
    if (!problem.empty()) result.fail(tensor.info.name, problem);
    if (result.failures.size() == 3) break;
    progress.update(result.cases(), container.tensors().size());
  }
  const auto exact = std::ranges::count_if(
      container.tensors(), [](const StoredTensor& tensor) { return tensor.fidelity.exact; });
  result.figures["lossless"] = container.lossless();
  result.summary = source ? fmt::format("{} tensors equal their source, {} have the stated error",
                                        exact, container.tensors().size() - exact)
                          : "checksums hold, and both decoders agree";
}

void codec_gate(const Context& context, Result& result) {
  const Container& container = *context.subject.pack.container;
  const std::optional<Source> source = context.subject.source && !container.is_from_experiment()
                                           ? std::optional(context.subject.source->open())
                                           : std::nullopt;
  check_container(container, source ? &*source : nullptr, context.pool, result);
  if (!source)
    result.notes.emplace_back(
        container.is_from_experiment()
            ? "not compared with a source: an experiment moves scales between tensors"
            : "not compared with a source: give the source as MODEL, or with --source");
}

}  // namespace plangate::gates

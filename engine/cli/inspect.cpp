// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/cli/commands.h"
#include "engine/cli/graph_text.h"
#include "engine/import/open.h"

namespace plangate {
namespace {

struct InspectOptions : ModelOptions {
  std::optional<std::string> tensor;
  std::optional<Path> to;
};

void write_floats(const SourceTensor& tensor, const Path& path) {
  OutputFile file(path);
  std::vector<float> row(tensor.rows() == 0 ? 0 : tensor.cols());
  for (std::size_t r = 0; !row.empty() && r < tensor.rows(); ++r) {
    tensor.read_floats(r, row);
    file.append(bytes_of(row));
  }
  file.commit();
}

struct Size {
  std::size_t tensors = 0;
  double weights = 0;
  std::size_t bytes = 0;

  [[nodiscard]] double bits_per_weight() const {
    return weights == 0 ? 0 : 8 * static_cast<double>(bytes) / weights;
  }
};

// All that a token reads: everything but an embedding that has a separate head.
std::size_t bytes_per_token(const TensorFiles& files, std::size_t total) {
  const auto size_of = [&](std::string_view ending, std::string_view gguf) {
    const auto found = std::ranges::find_if(files.tensors, [&](const auto& entry) {
      return entry.first.ends_with(ending) || entry.first == gguf;
    });
    return found == files.tensors.end() ? 0 : found->second.bytes;
  };
  return total - (size_of(kHeadName, "output.weight") == 0
                      ? 0
                      : size_of("embed_tokens.weight", "token_embd.weight"));
}

// Only a pack's plan knows how many experts a token reads.
void show(const TensorFiles& files, const InspectOptions& options,
          std::optional<std::size_t> planned_bytes, const std::optional<graph::Model>& model) {
  Json::Array tensors;
  std::vector<std::vector<std::string>> table{{"tensor", "shape", "kind", "bytes"}};
  std::map<std::string, Size> by_kind;
  Size total;
  for (const auto& [name, tensor] : files.tensors) {
    for (Size* size : {&by_kind[tensor.type], &total}) {
      *size = {
          size->tensors + 1,
          size->weights + static_cast<double>(tensor.rows()) * static_cast<double>(tensor.cols()),
          size->bytes + tensor.bytes};
    }
    if (options.tensor && name != options.tensor) continue;
    tensors.push_back(Json::object({{"name", name},
                                    {"shape", Json::array(tensor.shape)},
                                    {"kind", tensor.type},
                                    {"bytes", tensor.bytes}}));
    if (tensor.read_codes) tensors.back()["group"] = tensor.code_format.group;
    table.push_back({name, join(tensor.shape, " x "), tensor.type, std::to_string(tensor.bytes)});
  }
  Json::Array kinds;
  std::vector<std::vector<std::string>> sizes{{"kind", "tensors", "bytes", "bits per weight"}};
  const auto add_size = [&](const std::string& kind, const Size& size) {
    sizes.push_back({kind, std::to_string(size.tensors), format_bytes(size.bytes),
                     fmt::format("{:.3f}", size.bits_per_weight())});
  };
  for (const auto& [kind, size] : by_kind) {
    kinds.push_back(Json::object({{"kind", kind},
                                  {"tensors", size.tensors},
                                  {"bytes", size.bytes},
                                  {"bits_per_weight", size.bits_per_weight()}}));
    add_size(kind, size);
  }
  add_size("all", total);
  const std::size_t per_token = planned_bytes.value_or(bytes_per_token(files, total.bytes));
  Json json = Json::object({{"tensors", tensors},
                            {"kinds", kinds},
                            {"bytes", total.bytes},
                            {"bits_per_weight", total.bits_per_weight()},
                            {"bytes_per_token", per_token}});
  if (model) json["quant_parameters"] = quant_parameters(*model);
  const std::string ending =
      model ? quant_table(*model)
            : fmt::format("read for each token: {}\n", format_bytes(per_token));
  print(options.json
            ? json.dump()
            : format_table(table) +
                  (options.tensor ? "" : fmt::format("\n{}\n{}", format_table(sizes), ending)));
}

int inspect(const InspectOptions& options, const Services& services) {
  if (options.to) check_output(*options.to, formats::kUnmarked);
  if (options.to && !options.tensor)
    refuse(Reason::kUsage, "--to needs --tensor", "name the tensor to write");
  if (const std::size_t rank = options.source_options.shape.size();
      rank != 0 && (rank != 2 || !options.tensor))
    refuse(Reason::kUsage, "--shape is the rows and columns of one tensor",
           "give --tensor NAME --shape ROWS,COLUMNS");
  ThreadPool pool(options.threads);
  const std::optional<graph::Model> model = options.open_graph();
  const bool packed = !model && (is_fixture(options.model) || options.weights || options.group);
  const std::optional<Pack> pack =
      packed ? std::optional(open_model(options, services, pool).pack) : std::nullopt;
  const Path path = pack ? pack->folder : locate(options.model, Need::kModel);
  const TensorFiles files = model && !is_pack(path) ? graph_tensors(*model, path)
                                                    : open_tensors(path, options.source_options);
  if (options.tensor) {
    const auto found = std::ranges::find_if(
        files.tensors, [&](const auto& entry) { return entry.first == options.tensor; });
    if (found == files.tensors.end())
      refuse(Reason::kTensorMissing,
             fmt::format("{} has no tensor {}", files.origin, *options.tensor),
             "leave out --tensor to list them");
    if (options.to) {
      require_readable(found->second, found->first, files.origin);
      write_floats(found->second, *options.to);
    }
  }
  show(files, options,
       !model && is_pack(path)
           ? std::optional(load_pack_deriving_plan(path).plan.weight_bytes_per_token())
           : std::nullopt,
       model);
  return kDone;
}

}  // namespace

void add_inspect_command(const Command& program, const Services& services) {
  const Command command = program.subcommand(
      "inspect",
      "List the tensors of a pack or any weights file; with --weights, of the pack that it makes",
      "inspect model.gguf --tensor output.weight --to head.f32");
  const auto options = std::make_shared<InspectOptions>();
  declare_model_options(command, *options, services);
  command.text("--tensor", "NAME", "Show only this tensor", options->tensor);
  command.text("--to", "FILE", "Write that tensor, as stored, in raw float32", options->to);
  command.sizes("--shape", "Rows and columns of a Q4NX matrix, which its file does not record",
                options->source_options.shape, 1, kMaxVocabulary);
  command.on_run([options, &services] { return inspect(*options, services); });
}

}  // namespace plangate

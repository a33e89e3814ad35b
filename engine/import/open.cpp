// SPDX-License-Identifier: Apache-2.0
#include "engine/import/open.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "engine/base/file_format.h"
#include "engine/base/inputs.h"
#include "engine/base/progress.h"
#include "engine/import/chat.h"
#include "engine/import/gguf.h"
#include "engine/import/gguf_names.h"
#include "engine/import/gguf_rotation.h"
#include "engine/import/hf.h"
#include "engine/import/packer.h"
#include "engine/import/pb16i.h"
#include "engine/import/q4nx.h"
#include "engine/import/sampling.h"
#include "engine/plan/pack.h"
#include "engine/plan/tensor_table.h"
#include "engine/text/sampling_defaults.h"

namespace plangate {
namespace {

TensorFiles container_tensors(const Path& path) {
  const auto container = std::make_shared<const Container>(path);
  TensorFiles files{.origin = path.string(), .files = {{container, &container->file()}}};
  for (const StoredTensor& stored : container->tensors()) {
    const MatrixView view = stored.view();
    const Kind kind = view.layout.format.kind;
    SourceTensor tensor{.shape = stored.info.shape,
                        .type = std::string(name_of(kind)),
                        .bytes = stored.shared ? 0 : stored.bytes.size()};
    tensor.read_floats = [container, view](std::size_t row, std::span<float> out) {
      thread_local CodeRow scratch;
      get_floats(view, row, out, scratch);
    };
    if (is_quantised(kind)) {
      tensor.code_format = view.layout.format;
      tensor.read_codes = [container, view](std::size_t row, CodeRow& out) {
        get_codes(view, row, out);
      };
    } else {
      tensor.float_kind = kind;
    }
    files.tensors.emplace_back(stored.info.name, std::move(tensor));
  }
  return files;
}

std::optional<TokenizerSpec> pack_tokenizer(const Path& folder) {
  const Path path = folder / kTokenizerFile;
  return is_present(path) ? std::optional(tokenizer_spec_from(read_json(path), path.string()))
                          : std::nullopt;
}

Source read_pack(const Path& folder) {
  ThreadPool pool(1);
  const Container container(folder / kContainerFile);
  container.verify(pool);
  for (const StoredTensor& tensor : container.tensors()) {
    if (tensor.info.name.starts_with(kTwinPrefix))
      refuse(
          Reason::kFeatureUnsupported,
          fmt::format("{} has other tensors for prefill than for decode, so it cannot be converted",
                      folder.string()),
          "run it as it is, or convert the model that it was made from");
  }
  if (!std::ranges::all_of(container.index(), &InputFormat::is_default, &TensorInfo::input))
    notice(fmt::format("only the weights of {} are read, and not its activation schemes",
                       folder.string()));
  const TensorFiles files = container_tensors(folder / kContainerFile);
  Source source{.origin = folder.string(),
                .config = read_pack_config(folder),
                .tokenizer = [folder] { return pack_tokenizer(folder); },
                .files = files.files,
                .accepted_keys = accepted_keys_of(folder)};
  if (!container.rope().empty()) {
    const JsonOrigin origin{files.origin, Reason::kFileCorrupt, "pack the model again"};
    source.rope = rope_settings_from(Field(Json::parse(container.rope(), origin.file), origin));
  }
  TensorPicker picker(files);
  for (const TensorSpec& spec : tensor_table(source.config))
    source.tensors[spec.name] = picker.take(spec.name, spec.shape);
  picker.refuse_leftovers([](std::string_view /*name*/) { return true; });
  return source;
}

// Requires a folder that is no pack.
bool means_q4nx(const Path& root) {
  if (!is_present(root / kContainerFile)) return false;
  if (is_present(root / "model.safetensors") || is_present(root / "model.safetensors.index.json"))
    refuse(Reason::kSourceAmbiguous,
           fmt::format("{} has both safetensors weights and {}", root.string(), kContainerFile),
           "move away the weights that are not meant");
  return true;
}

Path only_gguf_in(const Path& folder) {
  std::vector<std::string> found;
  std::set<Path> later_parts;
  for (const Path& entry : list_folder(folder)) {
    // A file that cannot be read may be the model, so MappedFile is left to name it.
    std::error_code ignored;
    if (later_parts.contains(entry) || !std::filesystem::is_regular_file(entry, ignored) ||
        !(access(entry.c_str(), R_OK) == 0 ? format_of(entry).name == formats::kGguf
                                           : is_gguf(MappedFile(entry))))
      continue;
    found.push_back(entry.filename());
    for (const Path& part : gguf_parts(entry)) later_parts.insert(part);
  }
  if (found.size() > 1)
    refuse(Reason::kSourceAmbiguous,
           fmt::format("{} holds several GGUF files: {}", folder.string(), join(found)),
           "give the path of one of them");
  return found.empty() ? folder : folder / found.front();
}

Source read_model(const Path& path, const SourceOptions& options) {
  const Path root = model_root(path);
  if (!is_folder(root)) return read_gguf_model(root, options);
  if (!options.pb16i.empty())
    refuse(Reason::kUsage, "pb16i side files belong to a GGUF file, and MODEL is a folder",
           "give the GGUF file that they were made from");
  Source source = is_pack(root)      ? read_pack(root)
                  : means_q4nx(root) ? read_q4nx_model(root, options)
                                     : read_hf_model(root, options);
  source.sampling = is_pack(root) ? load_sampling_defaults(root) : hf_sampling_defaults(root);
  source.chat = [root] { return open_chat(root); };
  return source;
}

void graft_draft_head(const Path& path, Source& source) {
  ModelConfig& config = source.config;
  if (const Family* family = find_family(config.family);
      family == nullptr || !family->has_draft_head())
    refuse(Reason::kFeatureUnsupported,
           fmt::format("an MTP head needs a qwen3_5 model, and this is {}", config.family),
           "leave out --mtp, and use --draft ngram");
  if (config.draft_head)
    refuse(Reason::kSourceAmbiguous, fmt::format("{} has an MTP head of its own", source.origin),
           "leave out --mtp");
  if (!is_gguf(MappedFile(path))) return read_hf_draft_head(read_safetensors(path), source);
  const Gguf file(path);
  if (has_rotation(file))
    refuse(Reason::kFeatureUnsupported,
           path.string() + " is rotated, so its head cannot be taken alone",
           "give that file as MODEL");
  config.draft_head = true;
  TensorPicker picker(file.tensors());
  for (const TensorSpec& spec : tensor_table(config)) {
    if (!spec.in_draft_head) continue;
    const std::string name = gguf_name(config, spec);
    source.tensors[spec.name] =
        spec.routed ? picker.take_expert(name, spec, config.moe) : picker.take(name, spec.shape);
  }
  std::ranges::copy(file.tensors().files, std::back_inserter(source.files));
}

}  // namespace

Path model_root(const Path& path) {
  if (is_present(path / "run.yaml") && !is_present(path / kConfigFile))
    refuse(Reason::kFormatUnknown, path.string() + " is an experiment, and not a model",
           fmt::format("give its pack, {}, which `plangate experiment run` makes",
                       (path / "output").string()));
  if (is_folder(path))
    return is_present(path / kConfigFile) || is_pack(path) ? path : only_gguf_in(path);
  if (is_gguf(MappedFile(path))) return path;
  const SafetensorsFile checked(path);
  Path folder = path.has_parent_path() ? path.parent_path() : ".";
  const bool main_file =
      path.filename() == "model.safetensors" || path.filename() == kContainerFile;
  if (main_file && is_present(folder / kConfigFile)) return folder;
  refuse(Reason::kFormatUnknown,
         fmt::format("{} holds tensors, but not a whole model", path.string()),
         "give the folder that holds it beside its config.json; `plangate inspect` lists any "
         "weights file");
}

Source open_source(const Path& path, const SourceOptions& options) {
  Source source = read_model(path, options);
  if (!options.mtp.empty()) graft_draft_head(options.mtp, source);
  if (options.max_context != 0) {
    set_context(source, options.max_context);
  } else if (source.rope && source.rope->longest_context > source.config.context) {
    notice(fmt::format(
        "the context is {}; --max-context gives up to {}, with LongRoPE's other factors",
        source.config.context, source.rope->longest_context));
  }
  return source;
}

std::optional<TokenizerSpec> open_tokenizer(const Path& path) {
  const Path root = model_root(path);
  return !is_folder(root) ? read_gguf_tokenizer(Gguf(root))
         : is_pack(root)  ? pack_tokenizer(root)
                          : read_hf_tokenizer(root);
}

ChatSettings open_chat(const Path& path) {
  const Path root = model_root(path);
  return !is_folder(root) ? read_gguf_chat(Gguf(root))
         : is_pack(root)  ? load_chat_settings(root)
                          : read_hf_chat(root);
}

TensorFiles open_tensors(const Path& path, const SourceOptions& options) {
  if (is_pack(path)) return container_tensors(path / kContainerFile);
  if (path.extension() == kPb16iExtension) return read_pb16i(path);
  Path root = is_folder(path) ? model_root(path) : path;
  if (is_folder(root) && !means_q4nx(root)) return read_hf_tensors(root);
  if (is_folder(root)) root /= kContainerFile;
  if (is_gguf(MappedFile(root))) return Gguf(root).tensors();
  if (SafetensorsFile(root).metadata("format") == kContainerFormat) return container_tensors(root);
  return read_q4nx_tensors(root, options);
}

std::string source_stamp(const Path& path, const SourceOptions& options) {
  const Path root = model_root(path);
  std::vector<Path> files = is_folder(root) ? list_folder(root) : gguf_parts(root);
  // With a cached pack, a source's files are never opened. A folder may also hold earlier outputs,
  // so the model's files there are protected by their formats alone.
  if (!is_folder(root)) std::ranges::for_each(files, note_input);
  note_input(options.mtp);
  if (is_folder(root) && !is_pack(root)) {
    // These may lie in folders of their own.
    const Path weights = hf_weights_file(root);
    files.push_back(weights);
    if (const Path more = root / kMoreTemplatesFolder; is_folder(more))
      std::ranges::copy(list_folder(more), std::back_inserter(files));
    if (weights.extension() == ".json") {
      for (const std::string& shard : shards_of(weights)) files.push_back(root / shard);
    }
  }
  if (is_folder(options.pb16i))
    std::ranges::copy(list_folder(options.pb16i), std::back_inserter(files));
  if (!options.mtp.empty()) files.push_back(options.mtp);
  std::string stamp = join(options.arguments(), "\n");
  for (const Path& file : files) {
    struct stat status {};
    if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (file.extension() == kPb16iExtension || file.extension() == ".ref") note_input(file);
    // The change time moves even where a tool puts the modification time back.
    stamp += fmt::format("{} {} {} {}.{} {}.{}\n", file.filename().string(), status.st_size,
                         status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                         status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return stamp;
}

}  // namespace plangate

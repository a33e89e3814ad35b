// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/hub.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <utility>
#include <vector>

#include "engine/hub/repository.h"
#include "engine/import/gguf.h"
#include "engine/import/hf.h"

namespace plangate {
namespace {

bool is_word(std::string_view text) {
  const auto allowed = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !text.empty() && text.front() != '.' && std::ranges::all_of(text, allowed);
}

// Words between slashes, such as refs/pr/1. It becomes a path in the cache.
bool is_revision(std::string_view text) {
  const std::size_t slash = text.find('/');
  return is_word(text.substr(0, slash)) &&
         (slash == std::string_view::npos || is_revision(text.substr(slash + 1)));
}

std::string lower(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

// The GGUF files that are models, by their first parts; with a `quant`, those that it chooses.
std::vector<std::string> gguf_models(std::vector<std::string> names, const std::string& quant) {
  const std::string wanted = lower(quant);
  std::erase_if(names, [&](const std::string& name) {
    const std::string plain = lower(name);
    const std::size_t split = plain.rfind("-00001-of-");
    const bool later_part = split == std::string::npos && plain.find("-of-0") != std::string::npos;
    if (!plain.ends_with(".gguf") || later_part || plain.find("mmproj") != std::string::npos)
      return true;
    const std::string stem = "-" + plain.substr(0, std::min(split, plain.size() - 5));
    return !wanted.empty() && wanted != plain && !stem.ends_with("-" + wanted) &&
           !stem.ends_with("." + wanted);
  });
  return names;
}

// Nothing if the repository has no GGUF model.
std::optional<Path> fetch_gguf(Repository& repository, const HubId& id) {
  std::vector<std::string> matches;
  if (repository.is_pinned()) matches = gguf_models(repository.list_cached(), id.quant);
  if (matches.size() != 1) {
    const std::vector<std::string> models = gguf_models(repository.list(), "");
    if (models.empty()) return std::nullopt;
    matches = gguf_models(models, id.quant);
    if (matches.size() != 1) {
      refuse(matches.empty() ? Reason::kFileMissing : Reason::kSourceAmbiguous,
             fmt::format("{} of {}'s GGUF files match \"{}\"; it has {}", matches.size(),
                         id.repository, id.quant, join(models)),
             fmt::format("choose one by the end of its name: {}:QUANT", id.repository));
    }
  }
  for (const Path& part : gguf_parts(matches.front())) repository.require(part);
  return repository.snapshot() / matches.front();
}

// In the order of transformers, since shards beside a single file are left from an earlier save.
std::optional<std::string> weights_file(Repository& repository) {
  const Path path = repository.snapshot() / "config.json";
  const Json config = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kConfigInvalid, "use another repository"};
  if (const auto named = Field(config, origin).find("transformers_weights")) return named->string();
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "model.q4nx"}) {
    if (repository.has(name)) return name;
  }
  return std::nullopt;
}

void fetch_weights(Repository& repository, const std::string& name) {
  // The settings come first, so that a model that cannot run is refused before its download.
  repository.fetch("generation_config.json");
  static_cast<void>(read_hf_config(repository.snapshot()));
  repository.require(name);
  if (!name.ends_with(".index.json")) return;
  for (const std::string& shard : shards_of(repository.snapshot() / name))
    repository.require(shard);
}

// False if there is none.
bool fetch_tokenizer(Repository& repository) {
  if (!repository.fetch("tokenizer.json") && !repository.fetch("tokenizer.model") &&
      !(repository.fetch("vocab.json") && repository.fetch("merges.txt")))
    return false;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                           "chat_template.jinja"})
    repository.fetch(name);
  return true;
}

Path fetch_files(Repository& repository, const HubId& id, Need need) {
  const bool folder = id.quant.empty() && repository.fetch("config.json");
  if (folder && need == Need::kTokenizer && fetch_tokenizer(repository))
    return repository.snapshot();
  if (const auto weights = folder ? weights_file(repository) : std::nullopt) {
    if (need == Need::kModel) {
      fetch_tokenizer(repository);
      fetch_weights(repository, *weights);
    }
    return repository.snapshot();
  }
  if (const auto file = fetch_gguf(repository, id)) return *file;
  if (folder && need == Need::kTokenizer) return repository.snapshot();
  repository.refuse_lack(folder             ? "model.safetensors, model.q4nx or a GGUF file"
                         : id.quant.empty() ? "config.json or a GGUF file"
                                            : "a GGUF file");
}

// Any client may have marked a file as absent by mistake, so the hub is asked before a refusal.
Path fetch_revision(Repository& repository, const HubId& id, Need need) {
  Path path;
  try {
    path = fetch_files(repository, id, need);
  } catch (const Refusal& refusal) {
    if (refusal.reason() != Reason::kFileMissing || !repository.doubt_marks()) throw;
    path = fetch_files(repository, id, need);
  }
  repository.record_revision();
  return path;
}

}  // namespace

std::optional<HubId> parse_hub_id(std::string_view text) {
  if (is_present(text)) return std::nullopt;
  HubId id;
  for (const auto& [mark, field] : {std::pair{'@', &id.revision}, std::pair{':', &id.quant}}) {
    const std::size_t at = text.find(mark);
    if (at == std::string_view::npos) continue;
    *field = text.substr(at + 1);
    text = text.substr(0, at);
    if (!(mark == '@' ? is_revision(*field) : is_word(*field))) return std::nullopt;
  }
  id.repository = text;
  const std::size_t slash = text.find('/');
  if (slash == std::string_view::npos || !is_word(text.substr(0, slash)) ||
      !is_word(text.substr(slash + 1)))
    return std::nullopt;
  const std::string extension = lower(Path(text).extension());
  if (extension == ".gguf" || extension == ".safetensors" || extension == ".q4nx" ||
      is_folder(text.substr(0, slash)))
    return std::nullopt;
  return id;
}

Path fetch_from_hub(const HubId& id, const HubSettings& settings, Need need) {
  Repository quick(settings, id.repository, id.revision, IfBusy::kUseCache);
  try {
    return fetch_revision(quick, id, need);
  } catch (const Refusal&) {
    if (!quick.skipped_waiting()) throw;
  }
  Repository patient(settings, id.repository, id.revision, IfBusy::kWait);
  return fetch_revision(patient, id, need);
}

}  // namespace plangate

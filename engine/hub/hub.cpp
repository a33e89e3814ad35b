// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/hub.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <utility>
#include <vector>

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

std::string lower(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

Path fetch_gguf(Repository& repository, const HubId& id) {
  std::vector<std::string> models;
  std::vector<std::string> matches;
  for (const std::string& name : repository.list()) {
    const std::string plain = lower(name);
    const std::size_t split = plain.rfind("-00001-of-");
    const bool later_part = split == std::string::npos && plain.find("-of-0") != std::string::npos;
    if (!plain.ends_with(".gguf") || later_part || plain.find("mmproj") != std::string::npos)
      continue;
    models.push_back(name);
    const std::string stem = "-" + plain.substr(0, std::min(split, plain.size() - 5));
    const std::string quant = lower(id.quant);
    if (quant.empty() || quant == plain || stem.ends_with("-" + quant) ||
        stem.ends_with("." + quant))
      matches.push_back(name);
  }
  if (models.empty())
    repository.refuse_lack(id.quant.empty() ? "config.json or a GGUF file" : "a GGUF file");
  if (matches.size() != 1) {
    refuse(matches.empty() ? Reason::kFileMissing : Reason::kSourceAmbiguous,
           fmt::format("{} of {}'s GGUF files match \"{}\"; it has {}", matches.size(),
                       id.repository, id.quant, join(models)),
           fmt::format("choose one by the end of its name: {}:QUANT", id.repository));
  }
  for (const Path& part : gguf_parts(matches.front())) repository.require(part);
  return repository.snapshot() / matches.front();
}

void fetch_weights(Repository& repository) {
  // The settings come first, so that a model that cannot run is refused before its download.
  static_cast<void>(read_hf_config(repository.snapshot()));
  if (repository.fetch("model.safetensors.index.json")) {
    for (const std::string& shard :
         shards_of(repository.snapshot() / "model.safetensors.index.json"))
      repository.require(shard);
  } else if (!repository.fetch("model.safetensors") && !repository.fetch("model.q4nx")) {
    repository.refuse_lack("model.safetensors or model.q4nx");
  }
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
    if (!is_word(*field)) return std::nullopt;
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
  Repository repository(settings, id.repository, id.revision);
  if (!id.quant.empty() || !repository.fetch("config.json")) return fetch_gguf(repository, id);
  if (!repository.fetch("tokenizer.json")) repository.fetch("tokenizer.model");
  repository.fetch("tokenizer_config.json");
  if (need == Need::kModel) {
    repository.fetch("generation_config.json");
    fetch_weights(repository);
  }
  return repository.snapshot();
}

}  // namespace plangate

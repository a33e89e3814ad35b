// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <initializer_list>
#include <optional>

#include "engine/base/text_file.h"

namespace plangate {
namespace {

std::optional<std::string> first_set(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (auto value = environment(variable)) return value;
  }
  return std::nullopt;
}

bool is_switched_on(std::initializer_list<const char*> variables) {
  const std::string value = first_set(variables).value_or("");
  return std::ranges::any_of(std::initializer_list<const char*>{"1", "on", "yes", "true"},
                             [&](const char* on) { return strcasecmp(value.c_str(), on) == 0; });
}

std::optional<std::string> home_of(const std::string& user) {
  if (auto home = environment("HOME"); home && user.empty()) return home;
  const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  return entry != nullptr ? std::optional<std::string>(entry->pw_dir) : std::nullopt;
}

// Expands ~, ~user, $NAME and ${NAME}, and leaves an unknown one as it is. wordexp would also
// split at spaces and match patterns, and so name another folder than Python's clients do.
Path expanded_path(std::string text) {
  if (text.starts_with('~')) {
    const std::size_t end = std::min(text.find('/'), text.size());
    if (const auto home = home_of(text.substr(1, end - 1))) text.replace(0, end, *home);
  }
  for (std::size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    const std::size_t braces = text[at + 1] == '{' ? 1 : 0;
    const std::size_t first = at + 1 + braces;
    std::size_t end = first;
    while (std::isalnum(static_cast<unsigned char>(text[end])) != 0 || text[end] == '_') ++end;
    const auto value = environment(text.substr(first, end - first).c_str());
    const bool known = value && (braces == 0 || text[end] == '}');
    if (known) text.replace(at, end + braces - at, *value);
    at += known ? value->size() : 1;
  }
  return text;
}

std::string token_under(const Path& home) {
  if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto token = environment(variable)) return *token;
  }
  const auto given = environment("HF_TOKEN_PATH");
  const Path saved = given ? expanded_path(*given) : home / "token";
  return is_present(saved) ? read_text(saved) : "";
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const Path home =
      expanded_path(environment("HF_HOME").value_or(user_cache_home() / "huggingface"));
  auto cache = first_set({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  // Only transformers 4 reads these, so they yield to whatever huggingface_hub reads.
  if (!cache && !environment("HF_HOME"))
    cache = first_set(
        {"TRANSFORMERS_CACHE", "PYTORCH_TRANSFORMERS_CACHE", "PYTORCH_PRETRAINED_BERT_CACHE"});
  HubSettings settings{.endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co"),
                       .cache = cache ? expanded_path(*cache) : home / "hub",
                       .token = token_under(home),
                       .offline = is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  std::erase_if(settings.token, [](unsigned char c) { return std::isspace(c) != 0; });
  return settings;
}

}  // namespace plangate

// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/offer.h"

#include <fmt/core.h>

#include <utility>

#include "engine/base/hash.h"
#include "engine/base/inputs.h"
#include "engine/contract/contract.h"

namespace plangate::serve {
namespace {

// Of all that decides an answer, and of nothing that only decides its speed.
std::string fingerprint_of(const Pack& pack, const ChatSettings& chat) {
  const Json facts = Json::object(
      {{"tensors", collect(pack.container->tensors(),
                           [](const StoredTensor& tensor) {
                             return Json(Json::Array{to_json(tensor.info), tensor.checksum});
                           })},
       {"model", to_json(pack.plan.model)},
       {"kv", pack.plan.policy.kv},
       {"tokens", Json::Object(chat.tokens.begin(), chat.tokens.end())},
       {"tokenizer", to_hex(hash_bytes(peek_file(pack.folder / kTokenizerFile).bytes()))},
       {"templates", Json::Object(chat.templates.begin(), chat.templates.end())}});
  return fmt::format("plangate-c{}-{}", contract::kVersion,
                     to_hex(hash_bytes(bytes_of(facts.dump_compact()))));
}

}  // namespace

Offer::Offer(const Pack& pack, std::string own_name, std::size_t own_context, ChatSettings settings)
    : name(std::move(own_name)),
      fingerprint(fingerprint_of(pack, settings)),
      vocabulary(pack.plan.model.vocabulary),
      context(own_context),
      stop_tokens(pack.plan.model.stop_tokens),
      tokenizer(load_tokenizer(pack.folder)),
      chat_settings(std::move(settings)) {
  check_context(context, pack.plan.model.context);
  try {
    name_usual_tokens(chat_settings, require_tokenizer(tokenizer, name), stop_tokens);
    chat.emplace(chat_settings, *tokenizer, stop_tokens, name);
  } catch (const Refusal& refusal) {
    no_chat = refusal;
  }
}

}  // namespace plangate::serve

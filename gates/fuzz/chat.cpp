// SPDX-License-Identifier: Apache-2.0
#include "gates/fuzz/chat.h"

#include <optional>

#include "engine/base/utf8.h"
#include "engine/serve/reply.h"
#include "engine/serve/request.h"

namespace plangate::fuzz {
namespace {

Path fixture(const char* relative) { return Path(PLANGATE_SOURCE_DIR) / "fixtures" / relative; }

const serve::Body& sample_body() {
  static const serve::Body body(read_file(fixture("chat/request.json")));
  return body;
}

// One template shows tools, and the other has them spelt out for it.
const serve::Offer& offer_for(bool with_tools) {
  static const Pack pack = load_pack(fixture("demo"));
  static const serve::Offer own(pack, "demo", 1024,
                                {{{kDefaultTemplate, read_file(fixture("chat/tools.jinja"))}}});
  static const serve::Offer plain(
      pack, "demo", 1024,
      {{{kDefaultTemplate, "{% for m in messages %}{{ m.role + m.content }}{% endfor %}"}}});
  return with_tools ? own : plain;
}

}  // namespace

void chat_template(Bytes bytes) {
  const jinja::Template parsed(text_of(bytes), "a template");
  static_cast<void>(parsed.render(
      {.typed = {{"messages", Json::Array{Json::object({{"role", "user"}, {"content", "Hé"}})}},
                 {"tools", sample_body().root().at("tools").json()},
                 {"body", sample_body().root().json()}}}));
}

void request(Bytes bytes) {
  static const serve::Request with_tools =
      serve::read_chat_request(sample_body().root(), offer_for(true));
  static_cast<void>(
      serve::ReplySplitter(with_tools).push("</think>" + repair_utf8(text_of(bytes)), true));
  const serve::Body body(text_of(bytes));
  const Field root = body.root();
  const serve::Offer& offer = offer_for(bytes.size() % 2 == 0);
  if (root.find("tokens")) return static_cast<void>(serve::detokenized(root, offer));
  static_cast<void>(root.find("prompt") ? serve::read_completion_request(root, offer)
                                        : serve::read_chat_request(root, offer));
}

}  // namespace plangate::fuzz

// SPDX-License-Identifier: Apache-2.0
// Reads the `tokenizers` library's tokenizer.json. Its truncation and padding are not read, since
// transformers applies neither unless it is asked to, and its offsets and pair templates give no
// ids.
#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/import/vocabulary.h"

namespace plangate {
namespace {

[[noreturn]] void refuse_step(const Field& step, std::string_view stage) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: the {} {} is not supported", step.file(), stage,
                     step.json().dump_compact().substr(0, 120)),
         "tokenize with another tool, and give --ids");
}

// A stage's steps in order, with sequences flattened.
std::vector<Field> steps_of(const std::optional<Field>& stage, std::string_view list) {
  if (!stage) return {};
  if (stage->at("type").string() != "Sequence") return {*stage};
  std::vector<Field> steps;
  for (const Field& item : stage->at(list).items())
    std::ranges::copy(steps_of(item, list), std::back_inserter(steps));
  return steps;
}

bool is_replacement(const Field& step, std::string_view from, std::string_view to) {
  return step.at("type").string() == "Replace" &&
         step.at("pattern").string_or("String", "") == from && step.at("content").string() == to;
}

// NFC commutes with the other two steps, since nothing composes with a space or its mark.
void read_normalizer(const Field& step, TokenizerSpec& spec) {
  const std::string& type = step.at("type").string();
  const bool characters = spec.alphabet == Alphabet::kCharacters;
  if (type == "NFC") {
    spec.nfc = true;
  } else if (characters && type == "Prepend" && step.at("prepend").string() == kSpaceMark &&
             !spec.prefix_even_after_space) {
    spec.space_prefix = SpacePrefix::kEveryRun;
    spec.prefix_even_after_space = true;
  } else if (characters && is_replacement(step, " ", kSpaceMark)) {
    spec.space_marking = SpaceMarking::kInNormalizing;
  } else {
    refuse_step(step, "normalizer");
  }
}

void read_split(const Field& step, TokenizerSpec& spec) {
  Split split{.matches = step.at("behavior").choice<Matches>(),
              .invert = step.boolean_or("invert", false)};
  if (const auto regex = step.at("pattern").find("Regex")) {
    split.pattern = regex->string();
  } else {
    for (const char byte : step.at("pattern").at("String").string()) {
      if (std::string_view(R"(\.+*?()|[]{}^$)").find(byte) != std::string_view::npos)
        split.pattern += '\\';
      split.pattern += byte;
    }
  }
  split.invert = split.invert && split.matches != Matches::kIsolated;
  if (split.pattern != " " || split.invert || spec.space_marking == SpaceMarking::kNever ||
      spec.alphabet == Alphabet::kBytes)
    spec.splits.push_back(split);  // Gemma splits at the spaces that it has already replaced.
}

void read_byte_level(const Field& step, TokenizerSpec& spec) {
  const bool splits = step.boolean_or("use_regex", true);
  if (step.boolean_or("add_prefix_space", false)) {
    if (splits && !spec.splits.empty()) refuse_step(step, "pre-tokenizer after a split,");
    spec.space_prefix = spec.splits.empty() ? SpacePrefix::kEveryRun : SpacePrefix::kEveryWord;
  }
  if (splits) spec.splits.push_back({std::string(kGpt2Split)});
}

void read_metaspace(const Field& step, TokenizerSpec& spec) {
  const std::string scheme = step.string_or(
      "prepend_scheme", step.boolean_or("add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never")
    step.at("prepend_scheme").reject("always, first or never");
  if (spec.space_marking == SpaceMarking::kNever)
    spec.space_marking = SpaceMarking::kBeforeSplitting;
  if (scheme != "never" && !spec.prefix_even_after_space)
    spec.space_prefix = scheme == "first" ? SpacePrefix::kFirstRun : SpacePrefix::kEveryRun;
  if (step.boolean_or("split", true))
    spec.splits.push_back({fmt::format("{0}[^{0}]*", kSpaceMark)});
}

bool has_normalized_token(const Field& root) {
  const auto added = root.find("added_tokens");
  return added && std::ranges::any_of(added->items(), [](const Field& token) {
           return token.boolean_or("normalized", false);
         });
}

void read_pre_tokenizers(const Field& root, TokenizerSpec& spec) {
  const std::vector<Field> steps = steps_of(root.find("pre_tokenizer"), "pretokenizers");
  for (const Field& step : steps) {
    const std::string& type = step.at("type").string();
    if (type == "ByteLevel" && &step == &steps.back()) {
      read_byte_level(step, spec);
    } else if (type == "Split") {
      read_split(step, spec);
    } else if (type == "Digits") {
      spec.splits.push_back(
          {step.boolean_or("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"});
    } else if (type == "Metaspace" && &step == &steps.front() &&
               spec.alphabet == Alphabet::kCharacters &&
               step.at("replacement").string() == kSpaceMark &&
               !(spec.prefix_even_after_space && has_normalized_token(root))) {
      read_metaspace(step, spec);
    } else {
      refuse_step(step, type == "ByteLevel" ? "pre-tokenizer before another," : "pre-tokenizer");
    }
  }
}

// Text is decoded by the alphabet. A continuation keeps the space that Strip takes from a start.
void check_decoder(const Field& root) {
  constexpr auto kUsual = names("ByteLevel", "Metaspace", "ByteFallback", "Fuse", "Strip");
  for (const Field& step : steps_of(root.find("decoder"), "decoders")) {
    if (std::ranges::count(kUsual, step.at("type").string()) == 0 &&
        !is_replacement(step, kSpaceMark, " "))
      refuse_step(step, "decoder");
  }
}

}  // namespace

bool has_byte_level_step(const Field& root) {
  return std::ranges::any_of(
      steps_of(root.find("pre_tokenizer"), "pretokenizers"),
      [](const Field& step) { return step.at("type").string() == "ByteLevel"; });
}

void read_text_steps(const Field& root, TokenizerSpec& spec) {
  if (!has_byte_level_step(root)) {
    spec.alphabet = Alphabet::kCharacters;
    spec.space_marking = SpaceMarking::kNever;
  }
  for (const Field& step : steps_of(root.find("normalizer"), "normalizers"))
    read_normalizer(step, spec);
  read_pre_tokenizers(root, spec);
  check_decoder(root);
}

void read_pieces_and_merges(const Field& model, Vocabulary& vocabulary) {
  if (model.string_or("type", "BPE") != "BPE") refuse_step(model, "model");
  vocabulary.add_pieces(model.at("vocab"));
  for (const Field& merge : model.at("merges").items()) {
    if (merge.json().get<std::string>() != nullptr) {
      vocabulary.add_merge(merge.string());
    } else {
      const std::vector<Field> pair = merge.items();
      if (pair.size() != 2) merge.reject("a pair");
      vocabulary.add_merge(pair[0].string(), pair[1].string());
    }
  }
}

void read_model_options(const Field& model, const Vocabulary& vocabulary, TokenizerSpec& spec) {
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.string_or(key, "").empty()) refuse_step(model.at(key), key);
  }
  if (model.number_or("dropout", 0) != 0) refuse_step(model.at("dropout"), "dropout");
  spec.whole_words = model.boolean_or("ignore_merges", false);
  spec.strays = {model.boolean_or("byte_fallback", false), model.boolean_or("fuse_unk", false)};
  if (const auto unknown = model.find("unk_token"))
    spec.unknown = vocabulary.id_of(unknown->string());
}

void read_post_processor(const Field& root, TokenizerSpec& spec) {
  bool templated = false;
  for (const Field& step : steps_of(root.find("post_processor"), "processors")) {
    const std::string& type = step.at("type").string();
    if (type == "ByteLevel") continue;
    if (type != "TemplateProcessing" || templated) refuse_step(step, "post-processor");
    for (const Field& part : step.at("single").items()) {
      const auto special = part.find("SpecialToken");
      if (!special && std::exchange(templated, true)) refuse_step(step, "post-processor");
      if (!special) continue;
      for (const Field& id :
           step.at("special_tokens").at(special->at("id").string()).at("ids").items())
        (templated ? spec.after : spec.before).push_back(id.size(0, spec.pieces.size() - 1));
    }
    if (!templated) step.at("single").reject("a template that holds the text");
  }
}

}  // namespace plangate

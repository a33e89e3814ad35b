// SPDX-License-Identifier: Apache-2.0
#include "engine/base/yaml.h"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <set>
#include <sstream>
#include <string_view>
#include <utility>

namespace plangate {
namespace {

// Aliases can make a small file a large or an endless value.
constexpr std::size_t kMostNodes = 100'000;
constexpr std::size_t kMostDepth = 64;
// The parser may hold all of a file's tokens at once, at hundreds of bytes each.
constexpr std::size_t kMostYamlBytes = 1 << 20;

[[noreturn]] void refuse_large_yaml(const JsonOrigin& origin, std::string_view problem) {
  refuse(origin.reason, fmt::format("{} has {}", origin.file, problem),
         "check that this is the file that you meant, and shorten it");
}

// Refuses a long file as it is parsed, before its nodes take any memory.
class NodeCounter final : public YAML::EventHandler {
 public:
  explicit NodeCounter(const JsonOrigin& origin) : origin_(origin) {}

 private:
  using Mark = YAML::Mark;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;
  using Text = const std::string&;

  void OnDocumentStart(const Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const Mark& /*mark*/, Anchor /*anchor*/) override { count(); }
  void OnAlias(const Mark& /*mark*/, Anchor /*anchor*/) override { count(); }
  void OnScalar(const Mark& /*mark*/, Text /*tag*/, Anchor /*anchor*/, Text /*value*/) override {
    count();
  }
  void OnSequenceStart(const Mark& /*mark*/, Text /*tag*/, Anchor /*anchor*/,
                       Style /*style*/) override {
    count();
    places_.push_back(kItem);
  }
  void OnMapStart(const Mark& /*mark*/, Text /*tag*/, Anchor /*anchor*/, Style /*style*/) override {
    count();
    places_.push_back(kKey);
  }
  void OnSequenceEnd() override { places_.pop_back(); }
  void OnMapEnd() override { places_.pop_back(); }

  // A key and its value are one node.
  void count() {
    Place& place = places_.back();
    if (place != kValue && ++nodes_ > kMostNodes)
      refuse_large_yaml(origin_, fmt::format("more than YAML's limit of {} nodes", kMostNodes));
    if (place != kItem) place = place == kKey ? kValue : kKey;
  }

  enum Place { kItem, kKey, kValue };

  const JsonOrigin& origin_;
  std::vector<Place> places_{kItem};  // Of the next node, in each list or map that is open.
  std::size_t nodes_ = 0;
};

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

Json to_json(const YamlNode& node) {
  if (node.kind == YamlNode::kNull) return {};
  if (node.kind == YamlNode::kScalar) {
    const std::string& text = node.text;
    if (node.quoted) return text;
    if (text == "true" || text == "false") return text == "true";
    if (const auto whole = number_in<std::int64_t>(text)) return *whole;
    if (const auto real = number_in<double>(text); real && std::isfinite(*real)) return *real;
    return text;
  }
  Json json = node.kind == YamlNode::kList ? Json(Json::Array()) : Json::object();
  for (const YamlNode& child : node.children) {
    if (node.kind == YamlNode::kList) {
      json.items().push_back(to_json(child));
    } else {
      json.members().emplace_back(child.key, to_json(child));
    }
  }
  return json;
}

// A map's own keys win over merged ones, and earlier maps over later.
void merge(const YamlNode& from, std::set<std::string>& keys, YamlNode& into) {
  for (const YamlNode& child : from.children) {
    if (from.kind == YamlNode::kList) {
      merge(child, keys, into);
    } else if (keys.insert(child.key).second) {
      into.children.push_back(child);
    }
  }
}

YamlNode tree_of(const YAML::Node& node, std::size_t depth, std::size_t& count) {
  if (++count > kMostNodes || (depth >= kMostDepth && (node.IsSequence() || node.IsMap())))
    throw YAML::Exception(node.Mark(), "it is too large or too deep");
  YamlNode tree{.line = static_cast<std::size_t>(std::max(node.Mark().line, 0)) + 1};
  if (node.IsScalar()) {
    tree.kind = YamlNode::kScalar;
    tree.text = node.Scalar();
    tree.quoted = node.Tag() != "?";
  } else if (node.IsSequence()) {
    tree.kind = YamlNode::kList;
    for (const YAML::Node& item : node) tree.children.push_back(tree_of(item, depth + 1, count));
  } else if (node.IsMap()) {
    tree.kind = YamlNode::kMap;
    std::set<std::string> keys;
    YamlNode merged{YamlNode::kList};
    for (const auto& member : node) {
      YamlNode child = tree_of(member.second, depth + 1, count);
      child.key = member.first.Scalar();
      child.line = member.first.Mark().line + 1;
      if (!keys.insert(child.key).second)
        throw YAML::Exception(member.first.Mark(), "the key " + child.key + " is repeated");
      (child.key == "<<" && child.kind >= YamlNode::kList ? merged : tree)
          .children.push_back(std::move(child));
    }
    merge(merged, keys, tree);
  }
  return tree;
}

}  // namespace

void check_yaml_size(std::size_t bytes, const JsonOrigin& origin) {
  if (bytes > kMostYamlBytes)
    refuse_large_yaml(origin,
                      fmt::format("{} bytes, and YAML's limit is {}", bytes, kMostYamlBytes));
}

YamlNode parse_yaml_tree(const std::string& text, const JsonOrigin& origin) {
  check_yaml_size(text.size(), origin);
  // YAML allows a carriage return alone to end a line, and yaml-cpp does not.
  std::string lines = text;
  if (lines.find('\n') == std::string::npos) std::ranges::replace(lines, '\r', '\n');
  try {
    std::istringstream stream(lines);
    NodeCounter counter(origin);
    for (YAML::Parser parser(stream); parser.HandleNextDocument(counter);) {
    }
    std::vector<YAML::Node> documents = YAML::LoadAll(lines);
    while (!documents.empty() && documents.back().IsNull()) documents.pop_back();
    if (documents.size() > 1)
      throw YAML::Exception(documents[1].Mark(), "a second document starts here");
    std::size_t count = 0;
    return documents.empty() ? YamlNode() : tree_of(documents.front(), 0, count);
  } catch (const YAML::Exception& error) {
    refuse(origin.reason, fmt::format("{}:{}: {}", origin.file, error.mark.line + 1, error.msg),
           origin.remedy);
  }
}

Json parse_yaml(const std::string& text, const JsonOrigin& origin) {
  return to_json(parse_yaml_tree(text, origin));
}

}  // namespace plangate

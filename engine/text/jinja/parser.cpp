// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <initializer_list>
#include <utility>

#include "engine/text/jinja/lexer.h"

namespace plangate::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;
using Nodes = std::vector<Node>;

// An initializer list would copy them.
template <class... Each>
Nodes nodes(Each&&... each) {
  Nodes all;
  (all.push_back(std::forward<Each>(each)), ...);
  return all;
}

class Parser {
 public:
  Parser(std::string_view source, std::size_t& line) : line_(line), lexemes_(lex(source, line)) {}

  Node all() {
    line_ = 1;
    return block({});
  }

 private:
  [[nodiscard]] const Lexeme& peek(std::size_t ahead = 0) const {
    return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
  }
  [[nodiscard]] bool sees(Words words, std::size_t ahead = 0) const {
    return peek(ahead).kind == Lexeme::kWord && std::ranges::count(words, peek(ahead).word) != 0;
  }
  [[nodiscard]] bool sees_name() const {
    return peek().kind == Lexeme::kWord &&
           (std::isalpha(peek().word[0] & 0xff) != 0 || peek().word[0] == '_');
  }
  const Lexeme& next() {
    line_ = peek().line;
    ++at_;
    return lexemes_[std::min(at_, lexemes_.size()) - 1];
  }
  bool take(std::string_view word) {
    if (!sees({word})) return false;
    next();
    return true;
  }
  [[noreturn]] void expected(std::string_view what) {
    syntax_error(fmt::format("expected {}, and found {}", what, next().word));
  }
  void expect(std::string_view word) {
    if (!take(word)) expected(word);
  }
  std::string name() {
    if (!sees_name()) expected("a name");
    return next().word;
  }

  [[nodiscard]] Node make(Node::Kind kind, Nodes children = {}, std::string word = "") const {
    Node node{kind, std::move(word), std::move(children), None(), line_};
    for (const Node& child : node.children) node.depth = std::max(node.depth, child.depth + 1);
    check_depth(node.depth);
    return node;
  }
  [[nodiscard]] Node literal(Value value) const {
    return {.value = std::move(value), .line = line_};
  }

  // Stops at the word that follows "{%", if it is one of `ends`.
  Node block(Words ends) {
    const Descent descent(depth_);
    Nodes statements;
    while (peek().kind != Lexeme::kEnd) {
      if (peek().kind == Lexeme::kData) {
        statements.push_back(make(Node::kOutput, nodes(literal(next().value))));
      } else if (take("{{")) {
        statements.push_back(make(Node::kOutput, nodes(tuple())));
        expect("}}");
      } else {
        expect("{%");
        if (sees(ends)) return make(Node::kBlock, std::move(statements));
        statements.push_back(statement());
        expect("%}");
      }
    }
    if (ends.size() != 0) expected(*(ends.end() - 1));
    return make(Node::kBlock, std::move(statements));
  }

  Node body(Words ends) {
    take(":");
    expect("%}");
    return block(ends);
  }

  // A body that no loop around it can be left from.
  Node closed_body(std::string_view end) {
    const std::size_t loops = std::exchange(loops_, 0);
    Node inside = body({end});
    loops_ = loops;
    next();
    return inside;
  }

  Node statement() {
    const std::string tag = name();
    if (tag == "if") return if_statement();
    if (tag == "for") return for_statement();
    if (tag == "macro") return macro();
    if (tag == "set") {
      Node assigned = target();
      Node value = take("=") ? tuple() : captured("endset", false);
      return make(Node::kSet, nodes(std::move(assigned), std::move(value)));
    }
    if (tag == "filter" || tag == "generation")
      return make(Node::kOutput, nodes(captured("end" + tag, tag == "filter")));
    if ((tag == "break" || tag == "continue") && loops_ != 0)
      return make(tag == "break" ? Node::kBreak : Node::kContinue);
    unsupported(fmt::format("the tag {} here", tag));
  }

  // The filters come before the body that they apply to.
  Node captured(std::string_view end, bool starts_with_filter) {
    Nodes filters;
    while (std::exchange(starts_with_filter, false) || take("|"))
      filters.push_back(filter(literal(None())));
    Node value = make(Node::kCapture, nodes(closed_body(end)));
    for (Node& each : filters) {
      each.children[0] = std::move(value);
      value = make(Node::kFilter, std::move(each.children), each.name);
    }
    return value;
  }

  Node if_statement() {
    Nodes branches;
    do {
      branches.push_back(tuple(false));
      branches.push_back(body({"elif", "else", "endif"}));
    } while (take("elif"));
    if (take("else")) {
      branches.push_back(literal(true));
      branches.push_back(body({"endif"}));
    }
    next();
    return make(Node::kIf, std::move(branches));
  }

  Node for_statement() {
    Nodes parts = nodes(target());
    expect("in");
    parts.push_back(tuple(false));
    parts.push_back(take("if") ? expression() : literal(true));
    if (sees({"recursive"})) unsupported("a recursive loop");
    ++loops_;
    parts.push_back(body({"else", "endfor"}));
    --loops_;
    parts.push_back(take("else") ? body({"endfor"}) : make(Node::kBlock));
    next();
    return make(Node::kFor, std::move(parts));
  }

  Node macro() {
    std::string own_name = name();
    Nodes parts(1);
    expect("(");
    separated(")", [&] {
      const std::string parameter = name();
      parts.push_back(make(Node::kKeyword, take("=") ? nodes(expression()) : Nodes(), parameter));
    });
    parts[0] = closed_body("endmacro");
    return make(Node::kMacro, std::move(parts), std::move(own_name));
  }

  Node target() {
    const Descent descent(depth_);
    Nodes names;
    do {
      if (take("(")) {
        names.push_back(target());
        expect(")");
        continue;
      }
      Node variable = make(Node::kName, {}, name());
      if (take(".")) variable = make(Node::kAttribute, nodes(std::move(variable)), name());
      names.push_back(std::move(variable));
    } while (take(","));
    return names.size() == 1 ? std::move(names[0]) : make(Node::kTuple, std::move(names));
  }

  template <class Item>
  void separated(std::string_view closing, const Item& item) {
    while (!take(closing)) {
      item();
      if (!sees({closing})) expect(",");
    }
  }

  Node tuple(bool with_conditional = true) {
    Nodes items;
    do {
      if (!items.empty() && sees({"}}", "%}", ")"})) return make(Node::kTuple, std::move(items));
      items.push_back(with_conditional ? expression() : logical(Node::kOr));
    } while (take(","));
    return items.size() == 1 ? std::move(items[0]) : make(Node::kTuple, std::move(items));
  }

  // A level of brackets passes through a dozen calls, so it counts for several.
  Node expression() {
    const Descent descent(depth_);
    check_depth(depth_ * 4);
    Node value = logical(Node::kOr);
    while (take("if")) {
      Node condition = logical(Node::kOr);
      Node otherwise = take("else") ? expression() : literal(Undefined());
      value = make(Node::kConditional,
                   nodes(std::move(condition), std::move(value), std::move(otherwise)));
    }
    return value;
  }

  Node logical(Node::Kind kind) {
    const auto operand = [&] { return kind == Node::kOr ? logical(Node::kAnd) : negation(); };
    Node value = operand();
    while (take(kind == Node::kOr ? "or" : "and"))
      value = make(kind, nodes(std::move(value), operand()));
    return value;
  }

  Node negation() {
    if (take("not")) {
      const Descent descent(depth_);
      return make(Node::kNot, nodes(negation()));
    }
    Nodes parts = nodes(arithmetic(0));
    while (sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1))) {
      std::string sign = take("not") ? "not " : "";
      sign += next().word;
      parts.push_back(make(Node::kOperator, nodes(arithmetic(0)), sign));
    }
    return parts.size() == 1 ? std::move(parts[0]) : make(Node::kComparison, std::move(parts));
  }

  Node arithmetic(int level) {
    if (level == 4) return with_filters(unary());
    Nodes parts = nodes(arithmetic(level + 1));
    while (level == 0   ? sees({"+", "-"})
           : level == 1 ? sees({"~"})
           : level == 2 ? sees({"*", "/", "//", "%"})
                        : sees({"**"})) {
      const std::string sign = next().word;
      parts.push_back(make(Node::kOperator, nodes(arithmetic(level + 1)), sign));
    }
    return parts.size() == 1 ? std::move(parts[0]) : make(Node::kChain, std::move(parts));
  }

  Node unary() {
    if (!sees({"-", "+"})) return with_postfixes(primary());
    const Descent descent(depth_);
    const std::string sign = next().word;
    return make(Node::kSign, nodes(unary()), sign);
  }

  Node primary() {
    if (peek().kind == Lexeme::kLiteral) {
      if (!peek().value.is<String>()) return literal(next().value);
      Text text;
      while (peek().kind == Lexeme::kLiteral && peek().value.is<String>())
        text += next().value.text();
      return literal(std::move(text));
    }
    if (take("true") || take("True")) return literal(true);
    if (take("false") || take("False")) return literal(false);
    if (take("none") || take("None")) return literal(None());
    Nodes items;
    if (take("(")) {
      Node inside = sees({")"}) ? make(Node::kTuple) : tuple();
      expect(")");
      return inside;
    }
    if (take("[")) {
      separated("]", [&] { items.push_back(expression()); });
      return make(Node::kList, std::move(items));
    }
    if (take("{")) {
      separated("}", [&] {
        items.push_back(expression());
        expect(":");
        items.push_back(expression());
      });
      return make(Node::kDict, std::move(items));
    }
    if (!sees_name()) expected("a value");
    if (sees({"varargs", "caller"})) unsupported(peek().word);
    return make(Node::kName, {}, name());
  }

  // `first`, and then any arguments in brackets.
  Nodes with_arguments(Node first) {
    Nodes parts = nodes(std::move(first));
    if (!take("(")) return parts;
    separated(")", [&] {
      const bool unpacks = sees({"*", "**"});
      if (!unpacks && !sees({"="}, 1)) return parts.push_back(expression());
      const std::string keyword = unpacks ? peek().word : name();
      next();
      parts.push_back(make(Node::kKeyword, nodes(expression()), keyword));
    });
    return parts;
  }

  Node with_postfixes(Node value) {
    for (;;) {
      if (sees({"("})) {
        value = make(Node::kCall, with_arguments(std::move(value)));
      } else if (take("[")) {
        value = subscript(std::move(value));
      } else if (!take(".")) {
        return value;
      } else if (peek().value.is<std::int64_t>()) {
        value = make(Node::kItem, nodes(std::move(value), primary()));
      } else {
        value = make(Node::kAttribute, nodes(std::move(value)), name());
      }
    }
  }

  Node subscript(Node object) {
    if (sees({"]"})) expected("an index");
    Nodes parts = nodes(std::move(object));
    do {
      parts.push_back(sees({":", "]"}) ? literal(None()) : expression());
    } while (parts.size() < 4 && take(":"));
    expect("]");
    if (parts.size() == 2) return make(Node::kItem, std::move(parts));
    parts.resize(4, literal(None()));
    return make(Node::kSlice, std::move(parts));
  }

  Node filter(Node value) {
    const std::string own_name = name();
    return make(Node::kFilter, with_arguments(std::move(value)), own_name);
  }

  Node test(Node value) {
    const bool negated = take("not");
    const std::string own_name = name();
    const bool bare_argument = peek().kind == Lexeme::kLiteral || sees({"[", "{"}) ||
                               (sees_name() && !sees({"else", "or", "and"}));
    Nodes parts = with_arguments(std::move(value));
    if (bare_argument) parts.push_back(with_postfixes(primary()));
    Node tested = make(Node::kTest, std::move(parts), own_name);
    return negated ? make(Node::kNot, nodes(std::move(tested))) : std::move(tested);
  }

  Node with_filters(Node value) {
    while (sees({"|", "is"}))
      value = next().word == "|" ? filter(std::move(value)) : test(std::move(value));
    return value;
  }

  std::size_t& line_;
  std::vector<Lexeme> lexemes_;
  std::size_t at_ = 0;
  std::size_t depth_ = 0;
  std::size_t loops_ = 0;
};

}  // namespace

Node parse(std::string_view source, std::size_t& line) { return Parser(source, line).all(); }

}  // namespace plangate::jinja

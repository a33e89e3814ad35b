// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/template.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <span>
#include <utility>

#include "engine/base/utf8.h"
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/filters.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/parser.h"
#include "engine/text/jinja/printing.h"

namespace plangate::jinja {
namespace {

constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;

Value range_of(const Arguments& arguments) {
  constexpr std::size_t kMaxRange = 100'000;  // The sandbox's own.
  const Values given = arguments.bind({"start", "stop", "step"});
  const std::size_t count = arguments.positional.size();
  const std::int64_t stop = given[count > 1 ? 1 : 0].integer();
  const std::int64_t step = count > 2 ? given[2].integer() : 1;
  if (step == 0) fail("a range's step is zero");
  Values items;
  for (Value at = count > 1 ? given[0].integer() : 0;
       step > 0 ? at.integer() < stop : at.integer() > stop; at = calculate(at, "+", step)) {
    if (items.size() == kMaxRange)
      throw Stop{Reason::kTemplateLimit, fmt::format("a range has more than {} items", kMaxRange)};
    items.push_back(at);
  }
  return {std::move(items), List::kRange};
}

Value dict_of(const Arguments& arguments) {
  Members members = arguments.positional.empty() ? Members() : arguments.positional[0].members();
  for (const auto& [name, value] : arguments.named) set_member(members, from_utf8(name), value);
  return members;
}

Value formatted_time(std::time_t now, const Arguments& arguments) {
  const Text format = arguments.bind({"format"})[0].text();
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> buffer{};
  const std::size_t size =
      std::strftime(buffer.data(), buffer.size(), to_utf8(format).c_str(), &local);
  const bool typed = std::ranges::any_of(format, [](char32_t c) { return (c & kTyped) != 0; });
  return from_utf8({buffer.data(), size}, typed ? kTyped : 0);
}

Value messages_of(const Json::Array& messages) {
  return collect(messages, [](const Json& json) {
    Value message = Value::from_json(json, kTyped);
    const Json* role = json.find("role");
    if (role == nullptr ||
        std::ranges::none_of(kRoles, [&](std::string_view known) { return Json(known) == *role; }))
      return message;
    Members members = message.members();
    set_member(members, Text(U"role"), Value::from_json(*role, 0));
    return Value(std::move(members));
  });
}

class Renderer {
 public:
  explicit Renderer(std::size_t& line) : line_(line) {}

  Text run(const Node& root, const Input& input) {
    Variables& globals = scope_->variables;
    globals["range"] = Callable{range_of};
    globals["dict"] = Callable{dict_of};
    globals["namespace"] =
        Callable{[this](const Arguments& given) { return new_namespace(given); }};
    globals["strftime_now"] =
        Callable{[now = input.now](const Arguments& given) { return formatted_time(now, given); }};
    globals["raise_exception"] = Callable{[](const Arguments& given) -> Value {
      fail(to_utf8(to_text(given.bind({"message"})[0]).substr(0, 500)));
    }};
    for (const char* name : {"lipsum", "cycler", "joiner"})
      globals[name] = Callable{[name](const Arguments&) -> Value { unsupported(name); }};
    for (const auto& [name, json] : input.typed) {
      const auto* messages = name == "messages" ? json.get<Json::Array>() : nullptr;
      globals[name] = messages != nullptr ? messages_of(*messages) : Value::from_json(json, kTyped);
    }
    for (const auto& [name, json] : input.trusted) globals[name] = Value::from_json(json, 0);
    execute(root);
    return std::move(out_);
  }

 private:
  enum class Flow { kOn, kBreak, kContinue };
  struct Scope {
    std::shared_ptr<Scope> parent;
    Variables variables;
  };
  struct OwnNamespace {
    Variables members;
    Held held{512};
  };

  // Runs `body` with variables of its own, which see those of `parent`.
  template <class Body>
  auto within(std::shared_ptr<Scope> parent, const Body& body) {
    const std::shared_ptr<Scope> outer =
        std::exchange(scope_, std::make_shared<Scope>(Scope{std::move(parent), {}}));
    auto result = body();
    scope_ = outer;
    return result;
  }

  Value new_namespace(const Arguments& arguments) {
    Variables& members = namespaces_.emplace_back().members;
    const Value initial = dict_of(arguments);
    spend(initial.members().size() * 16);
    for (const auto& [key, value] : initial.members()) members[to_utf8(key.text())] = value;
    return Namespace{&members};
  }

  [[nodiscard]] Value look_up(const std::string& name) const {
    for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent.get()) {
      spend();
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    return Undefined{name.substr(0, 60)};
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Node::kName) {
      scope_->variables.insert_or_assign(target.name, value);
    } else if (target.kind == Node::kAttribute) {
      const Value object = evaluate(target.children[0]);
      if (!object.is<Namespace>()) object.reject("a namespace to assign to");
      spend(16);
      object.get<Namespace>()->members->insert_or_assign(target.name, value);
    } else {
      const Values items = value.iterate();
      if (items.size() != target.children.size())
        fail(fmt::format("it unpacks {} values into {}", items.size(), target.children.size()));
      for (std::size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
    }
  }

  Value captured(const Node& block) {
    Text outer = std::exchange(out_, {});
    const Held held(outer.size() * sizeof(char32_t));
    execute(block);
    return std::exchange(out_, std::move(outer));
  }

  // The macro holds its scope weakly, since that scope holds the macro.
  Value macro(const Node& node) {
    return Callable{[this, &node, home = std::weak_ptr(scope_)](const Arguments& arguments) {
      if (home.expired()) unsupported("calling a macro outside the block that defines it");
      const std::span parameters = std::span(node.children).subspan(1);
      const Values given = arguments.bind(
          collect(parameters, [](const Node& each) { return std::string_view(each.name); }));
      return within(home.lock(), [&] {
        for (std::size_t i = 0; i < given.size(); ++i) {
          const Node& parameter = parameters[i];
          const bool left_out =
              i >= arguments.positional.size() &&
              std::ranges::count(arguments.named, parameter.name,
                                 &decltype(arguments.named)::value_type::first) == 0;
          Value value =
              left_out && !parameter.children.empty() ? evaluate(parameter.children[0]) : given[i];
          scope_->variables.insert_or_assign(parameter.name, std::move(value));
        }
        return captured(node.children[0]);
      });
    }};
  }

  Flow loop(const Node& node) {
    const Node& target = node.children[0];
    const auto state = std::make_shared<Loop>();
    for (Value& item : evaluate(node.children[1]).iterate()) {
      const bool wanted = within(scope_, [&] {
        assign(target, item);
        return evaluate(node.children[2]).truth();
      });
      if (wanted) state->items.push_back(std::move(item));
    }
    const Held held(state->items.size() * sizeof(Value));
    const Value shown(state);
    // As in Jinja, `else` runs unless some pass has reached the end of the body.
    bool finished_one = false;
    for (std::size_t i = 0; i < state->items.size(); ++i) {
      state->index = i;
      const Flow flow = within(scope_, [&] {
        scope_->variables.emplace("loop", shown);
        assign(target, state->items[i]);
        return execute(node.children[3]);
      });
      if (flow == Flow::kBreak) break;
      finished_one |= flow == Flow::kOn;
    }
    return finished_one ? Flow::kOn : within(scope_, [&] { return execute(node.children[4]); });
  }

  Flow execute(const Node& node) {
    const Descent descent(depth_);
    spend();
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Node::kBlock:
        for (const Node& statement : parts) {
          if (const Flow flow = execute(statement); flow != Flow::kOn) return flow;
        }
        break;
      case Node::kIf:
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i]).truth()) return execute(parts[i + 1]);
        }
        break;
      case Node::kOutput:
        append(out_, to_text(evaluate(parts[0])));
        break;
      case Node::kSet:
        assign(parts[0], evaluate(parts[1]));
        break;
      case Node::kMacro:
        scope_->variables.insert_or_assign(node.name, macro(node));
        break;
      case Node::kFor:
        return loop(node);
      default:
        return node.kind == Node::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kOn;
  }

  Value call(const Node& node) {
    const Value first = evaluate(node.children[0]);
    Arguments arguments;
    for (const Node& each : std::span(node.children).subspan(1)) {
      const bool is_keyword = each.kind == Node::kKeyword;
      Value value = evaluate(is_keyword ? each.children[0] : each);
      if (!is_keyword) {
        arguments.positional.push_back(std::move(value));
      } else if (each.name == "*") {
        for (Value& item : value.iterate()) arguments.positional.push_back(std::move(item));
      } else if (each.name == "**") {
        spend(value.members().size());
        for (const auto& [key, item] : value.members())
          arguments.named.emplace_back(to_utf8(key.text()), item);
      } else {
        arguments.named.emplace_back(each.name, std::move(value));
      }
    }
    line_ = node.line;
    if (node.kind == Node::kFilter) return apply_filter(first, node.name, arguments);
    if (node.kind == Node::kTest) return passes_test(first, node.name, arguments);
    if (!first.is<Callable>()) first.reject("a function");
    return first.get<Callable>()->call(arguments);
  }

  Value chain(const Node& node) {
    Value left = evaluate(node.children[0]);
    for (const Node& step : std::span(node.children).subspan(1)) {
      Value right = evaluate(step.children[0]);
      if (node.kind == Node::kComparison && !compare(left, step.name, right)) return false;
      left = node.kind == Node::kChain ? calculate(left, step.name, right) : std::move(right);
    }
    return node.kind == Node::kChain ? left : Value(true);
  }

  // For a node that needs all of its children's values.
  Value combine(const Node& node) {
    Values values = collect(node.children, [&](const Node& child) { return evaluate(child); });
    switch (node.kind) {
      case Node::kList:
        return values;
      case Node::kTuple:
        return {std::move(values), List::kTuple};
      case Node::kAttribute:
        return attribute_of(values[0], node.name);
      case Node::kItem:
        return item_of(values[0], values[1]);
      case Node::kSlice:
        return slice(values[0], values[1], values[2], values[3]);
      case Node::kNot:
        return !values[0].truth();
      case Node::kSign:
        if (!values[0].is_number()) values[0].reject("a number");
        return calculate(std::int64_t{node.name == "-" ? -1 : 1}, "*", values[0]);
      default:
        Members members;
        for (std::size_t i = 0; i < values.size(); i += 2)
          set_member(members, values[i], values[i + 1]);
        return members;
    }
  }

  Value evaluate(const Node& node) {
    const Descent descent(depth_);
    spend();
    line_ = node.line;
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Node::kLiteral:
        return node.value;
      case Node::kName:
        return look_up(node.name);
      case Node::kCall:
      case Node::kFilter:
      case Node::kTest:
        return call(node);
      case Node::kChain:
      case Node::kComparison:
        return chain(node);
      case Node::kConditional:
        return evaluate(parts[evaluate(parts[0]).truth() ? 1 : 2]);
      case Node::kCapture:
        return within(scope_, [&] { return captured(parts[0]); });
      case Node::kAnd:
      case Node::kOr: {
        Value left = evaluate(parts[0]);
        return left.truth() == (node.kind == Node::kOr) ? left : evaluate(parts[1]);
      }
      default:
        return combine(node);
    }
  }

  Budget budget_;
  std::size_t& line_;
  std::size_t depth_ = 0;
  std::deque<OwnNamespace> namespaces_;
  std::shared_ptr<Scope> scope_ = std::make_shared<Scope>();
  Text out_;
};

[[noreturn]] void refuse_stop(const Stop& stop, const std::string& origin, std::size_t line) {
  refuse(stop.reason, fmt::format("{}, line {}: {}", origin, line, stop.problem),
         stop.reason == Reason::kTemplateUnsupported
             ? "give a template that does without it, with --chat-template FILE"
             : "change the messages, or give another template with --chat-template FILE");
}

}  // namespace

Template::Template(std::string_view source, std::string origin) : origin_(std::move(origin)) {
  std::size_t line = 1;
  try {
    if (source.size() > kMaxSourceBytes)
      throw Stop{Reason::kTemplateLimit, fmt::format("it has more than {} bytes", kMaxSourceBytes)};
    root_ = std::make_shared<const Node>(parse(source, line));
  } catch (const Stop& stop) {
    refuse_stop(stop, origin_, line);
  }
}

Rendered Template::render(const Input& input) const {
  std::size_t line = 1;
  Rendered rendered;
  try {
    const Text text = Renderer(line).run(*root_, input);
    for (const char32_t character : text) {
      rendered.text += encode_utf8(plain(character));
      rendered.typed.resize(rendered.text.size(), (character & kTyped) != 0 ? 1 : 0);
    }
  } catch (const Stop& stop) {
    refuse_stop(stop, origin_, line);
  }
  return rendered;
}

}  // namespace plangate::jinja

// SPDX-License-Identifier: Apache-2.0
// The few calls of the public library that the Python package makes, in a form that ctypes can
// call. Each gives null, or a refusal as three lines: its name, its remedy and its detail.
#include <plangate/plangate.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <vector>

namespace {

namespace api = plangate::api;

// It is given bytes that last only for the call.
using Receive = void (*)(const void* bytes, std::size_t size);

template <class Body>
const char* refusal_of(const Body& body) {
  thread_local std::string text;
  try {
    body();
    return nullptr;
  } catch (const api::Refusal& refusal) {
    text = refusal.name + '\n' + refusal.remedy + '\n' + refusal.what();
  } catch (const std::exception& error) {
    text = std::string("\n\n") + error.what();
  }
  return text.c_str();
}

template <class Range>
void hand_over(Receive receive, const Range& range) {
  receive(range.data(), range.size() * sizeof *range.data());
}

}  // namespace

extern "C" {

const char* plangate_open(const char* model, const char* target, std::size_t threads,
                          std::size_t context, api::LanguageModel** opened) {
  return refusal_of([&] { *opened = new api::LanguageModel(model, {target, threads}, context); });
}

void plangate_close(api::LanguageModel* model) { delete model; }

const char* plangate_tokenize(api::LanguageModel* model, const char* text, std::size_t size,
                              Receive receive) {
  return refusal_of([&] { hand_over(receive, model->tokenize({text, size})); });
}

const char* plangate_logits(api::LanguageModel* model, const std::uint32_t* ids, std::size_t count,
                            Receive receive) {
  return refusal_of([&] { hand_over(receive, model->logits({ids, count})); });
}

const char* plangate_generate(api::LanguageModel* model, const char* prompt, std::size_t size,
                              std::size_t tokens, Receive receive) {
  return refusal_of([&] { hand_over(receive, model->generate({prompt, size}, tokens)); });
}
}

// SPDX-License-Identifier: Apache-2.0
// together MODEL PROMPT... continues every prompt at once, with one pass over the weights a token.
#include <plangate/plangate.h>

#include <iostream>

namespace api = plangate::api;

int main(int argc, char** argv) {
  constexpr int kTokens = 16;
  if (argc < 3) {
    std::cerr << "usage: together MODEL PROMPT...\n";
    return 2;
  }
  try {
    api::Model model(argv[1]);
    std::vector<api::Sequence> sequences;
    std::vector<std::vector<std::uint32_t>> texts;
    for (int i = 2; i < argc; ++i) {
      sequences.emplace_back(model);
      texts.push_back(model.tokenize(argv[i]));
    }
    for (int step = 0; step < kTokens; ++step) {
      std::vector<api::Feed> feeds(texts.size());
      for (std::size_t i = 0; i < texts.size(); ++i) {
        const auto unread = std::span(texts[i]).subspan(sequences[i].ids().size());
        feeds[i] = {&sequences[i], unread, api::Want::kLastBest, step != 0};
      }
      const std::vector<api::Prediction> predictions = model.step(feeds);
      for (std::size_t i = 0; i < texts.size(); ++i) texts[i].push_back(predictions[i].best.back());
    }
    for (const auto& ids : texts) std::cout << model.detokenize(ids) << '\n';
    return 0;
  } catch (const api::Refusal& refusal) {
    std::cerr << "refused [" << refusal.name << "]: " << refusal.what() << "\n  " << refusal.remedy
              << '\n';
    return 2;
  }
}

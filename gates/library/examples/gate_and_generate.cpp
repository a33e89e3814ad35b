// SPDX-License-Identifier: Apache-2.0
// gate_and_generate MODEL PROMPT [TARGET] proves that the target gives the oracle's bits, and then
// runs the model on it.
#include <plangate/plangate.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: gate_and_generate MODEL PROMPT [TARGET]\n";
    return 2;
  }
  try {
    plangate::api::Options options;
    if (argc > 3) options.target = argv[3];
    const plangate::api::GateReport report =
        plangate::api::gate(argv[1], options, {"forward", "launches"});
    std::cout << report.verdict << '\n';
    if (!report.passed) return 1;
    std::cout << argv[2] << plangate::api::LanguageModel(argv[1], options).generate(argv[2], 16)
              << '\n';
    return 0;
  } catch (const plangate::api::Refusal& refusal) {
    std::cerr << "refused [" << refusal.name << "]: " << refusal.what() << "\n  " << refusal.remedy
              << '\n';
    return 2;
  }
}

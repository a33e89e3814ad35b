// SPDX-License-Identifier: Apache-2.0
// Gets an experiment's graphs, from their own files or by running extract_model.py.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gates/experiments/folder.h"

namespace plangate::experiments {

// The model that a model_register.yaml names, if its domain is LLM.
[[nodiscard]] std::optional<std::string> registered_language_model(const Path& file);
// Whether the engine runs it as it is. Otherwise it is a graph, or needs extraction.
[[nodiscard]] bool is_language_model(const std::string& model, const SourceOptions& options,
                                     const Services& services);
// Extracts into the folder if need be, and completes `meta`. Checks the data against the graphs.
void prepare_graphs(Meta& meta, const Path& folder);
void run_extraction(const std::string& python, const std::vector<std::string>& arguments);

}  // namespace plangate::experiments

// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <zip.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/graph/graph.h"

namespace plangate::graph {

// Entries are named without the folder that all their names start with.
class ZipArchive {
 public:
  // The bytes must outlive it. Refuses a compressed entry that holds more than `most_inflated`.
  ZipArchive(Bytes archive, std::string origin, std::size_t most_inflated = 0);

  [[nodiscard]] std::vector<std::string> entry_names() const {
    return collect(entries_, [](const auto& entry) { return entry.first; });
  }
  [[nodiscard]] bool contains(const std::string& name) const { return entries_.contains(name); }
  // Valid until another entry is read. Refuses one that fails its checksum.
  [[nodiscard]] Bytes read(const std::string& name);

 private:
  std::string origin_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
  std::map<std::string, zip_stat_t> entries_;
  const zip_stat_t* held_ = nullptr;  // Several tensors in a row may be views of one entry.
  std::vector<std::uint8_t> bytes_;
};

}  // namespace plangate::graph

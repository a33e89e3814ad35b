// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/math/baseline.h"

#include <fmt/core.h>

#include <string>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/open/torch.h"

namespace plangate::gates {
namespace {

bool has_stamp(const Path& file, std::string_view stamp) {
  try {
    return SafetensorsFile(file).metadata("stamp") == stamp;
  } catch (const Refusal&) {
    return false;  // It is absent or damaged, and is made again.
  }
}

// A source keeps one baseline. It is mapped under the lock, so a later one cannot replace it
// unseen.
SafetensorsFile cached(const Path& program, const SourceRef& source, const Sequences& sequences,
                       const Path& folder, std::size_t threads) {
  Json::Array lists;
  for (const std::vector<Token>& sequence : sequences) lists.push_back(Json::array(sequence));
  const std::string ids = Json(lists).dump_compact();
  const std::string stamp = to_hex(hash_bytes(bytes_of(
      fmt::format("{}\n{}\n{}", hash_bytes(MappedFile(program).bytes()), source.stamp, ids))));
  const std::string stem = folder / to_hex(hash_bytes(bytes_of(source.identity)));
  const Path file = stem + ".safetensors";
  make_folders(folder);
  const Descriptor lock = lock_file(stem + ".lock");
  if (!has_stamp(file, stamp)) {
    const TempFolder scratch;
    write_file(scratch.path() / "ids.json", ids);
    run_torch("baseline", source,
              {"--ids", scratch.path() / "ids.json", "-o", file, "--stamp", stamp}, threads);
  }
  return SafetensorsFile(file);
}

}  // namespace

Baseline::Baseline(const Path& program, const SourceRef& source, const Sequences& sequences,
                   const Path& folder, std::size_t threads)
    : file_(cached(program, source, sequences, folder, threads)),
      tokens_(file_.find("logits")->shape.front()) {}

// The writer aligns its data, and both tensors are float32.
std::span<const float> Baseline::row(std::string_view tensor, std::size_t index) const {
  const SafeTensor& stored = *file_.find(tensor);
  const std::size_t cols = stored.shape.back();
  return {reinterpret_cast<const float*>(stored.bytes.data()) + index * cols, cols};
}

}  // namespace plangate::gates

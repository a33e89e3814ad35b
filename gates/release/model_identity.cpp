// SPDX-License-Identifier: Apache-2.0
#include "gates/release/model_identity.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include "engine/base/progress.h"
#include "engine/import/packer.h"

namespace plangate::gates {
namespace {

using BytesByFormat = std::map<std::string, std::size_t>;

Json largest_first(const BytesByFormat& bytes) {
  auto formats = collect(bytes, &BytesByFormat::value_type::first);
  std::stable_sort(formats.begin(), formats.end(),
                   [&](const auto& a, const auto& b) { return bytes.at(a) > bytes.at(b); });
  return Json::array(formats);
}

// The hub's cache keeps a commit's files under models--ORG--NAME/snapshots/COMMIT.
Json commit_in(const Path& path) {
  for (Path folder = path; folder.has_relative_path(); folder = folder.parent_path()) {
    const Path parent = folder.parent_path();
    if (parent.filename() == "snapshots" &&
        parent.parent_path().filename().string().starts_with("models--"))
      return folder.filename().string();
  }
  return {};
}

Json revision_of(const std::string& name, const std::optional<SourceRef>& source) {
  if (is_fixture(name)) return {};
  if (Json commit = commit_in(source ? source->identity : name); !commit.is_null()) return commit;
  // A single file's identity is its blob, which belongs to no one commit.
  const QuietNotices quiet;
  return commit_in(locate(name, Need::kTokenizer));
}

}  // namespace

Json identity_of(const OpenedModel& model, const std::string& id,
                 const std::optional<std::string>& source) {
  BytesByFormat bytes;
  for (const StoredTensor& tensor : model.pack.container->tensors()) {
    if (!tensor.info.layout().is_plain())
      bytes[describe(tensor.info.format)] += tensor.bytes.size();
  }
  Json json = Json::object({{"id", id},
                            {"revision", revision_of(source.value_or(id), model.source)},
                            {"weights", largest_first(bytes)},
                            {"kv", model.pack.plan.policy.kv}});
  if (const auto keys = accepted_keys_of(model.pack.folder); !keys.empty())
    json["accepted_keys"] = Json::array(keys);
  return json;
}

Json identity_of(const graph::Model& model, const std::string& id) {
  BytesByFormat bytes;
  for (const graph::Component& component : model.components) {
    for (const graph::Value& value : component.values) {
      if (value.stored != nullptr) {
        bytes[describe(value.stored->info.format)] += value.stored->bytes.size();
      } else if (value.is_matrix) {
        bytes[describe(kPlainFloats)] += graph::elements(value.shape) * sizeof(float);
      }
    }
  }
  return Json::object({{"id", id}, {"revision", commit_in(id)}, {"weights", largest_first(bytes)}});
}

}  // namespace plangate::gates

// SPDX-License-Identifier: Apache-2.0
// Tells a file's format from what it holds, so that no output takes another format's place.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/files.h"

namespace plangate {

// A JSON or safetensors file that names a "plangate.*" format is of that format. These are the
// names of the other files that commands write.
namespace formats {
inline constexpr std::string_view kUnmarked;  // Raw floats, plain text, or nothing at all.
inline constexpr std::string_view kGguf = "GGUF";
inline constexpr std::string_view kProtobuf = "protobuf (as ONNX and SentencePiece are)";
inline constexpr std::string_view kHtml = "HTML";
inline constexpr std::string_view kJson = "JSON";
inline constexpr std::string_view kMarkdown = "Markdown";
inline constexpr std::string_view kXml = "XML";
inline constexpr std::string_view kYaml = "YAML";
inline constexpr std::string_view kSignature = "minisign signature";
inline constexpr std::string_view kSignoff = "plangate.signoff";
inline constexpr std::string_view kGraphOutputs = "plangate.outputs";
inline constexpr std::string_view kExperimentPage = "plangate.experiment-page";
}  // namespace formats

struct FileFormat {
  std::string name;
  // A record, such as a manifest or a baseline, may be read and then replaced by its next version.
  // Weights and data never are.
  bool is_record = false;
};

// The name is used only for text that has no mark of its own, such as YAML.
[[nodiscard]] FileFormat format_of(Bytes contents, const Path& name);
// Unmarked unless it is a regular file that can be read.
[[nodiscard]] FileFormat format_of(const Path& file);

}  // namespace plangate

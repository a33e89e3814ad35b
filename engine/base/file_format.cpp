// SPDX-License-Identifier: Apache-2.0
#include "engine/base/file_format.h"

#include <protozero/pbf_reader.hpp>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "engine/base/inputs.h"
#include "engine/base/utf8.h"

namespace plangate {
namespace {

constexpr std::string_view kOwnFormatPrefix = "plangate.";
constexpr std::size_t kSniffedBytes = 4096;
constexpr std::size_t kMostParsedBytes = 32 << 20;

struct Magic {
  std::string_view start;
  std::string_view format;
};

// Each is long enough that raw floats do not begin with it by chance.
constexpr std::array kMagics{
    Magic{"GGUF", formats::kGguf},    Magic{"PK\x03\x04", "zip (as .pt2 is)"},
    Magic{"\177ELF", "ELF"},          Magic{"\x89PNG", "PNG"},
    Magic{"\xff\xd8\xff", "JPEG"},    Magic{"RIFF", "WAV"},
    Magic{"\x93NUMPY", "NumPy"},      Magic{"\x80\x02\x8a\x0a", "pickle"},
    Magic{"\x1f\x8b\x08", "gzip"},    Magic{"%PDF", "PDF"},
    Magic{"#version:", "BPE merges"}, Magic{"version https://git-lfs", "git-lfs pointer"}};

// Null unless it parses.
Json json_or_null(std::string_view text) {
  try {
    return text.size() <= kMostParsedBytes ? Json::parse(text, "") : Json();
  } catch (const Refusal&) {
    return {};
  }
}

std::string text_member(const Json& object, std::string_view key) {
  const Json* value = object.find(key);
  return value != nullptr && value->get<std::string>() != nullptr ? *value->get<std::string>() : "";
}

std::optional<FileFormat> safetensors_format(Bytes contents) {
  if (contents.size() < 10 || contents[8] != '{') return std::nullopt;
  const auto length = load<std::uint64_t>(contents.data());
  if (length < 2 || length > contents.size() - 8) return std::nullopt;
  const Json header = json_or_null(text_of(contents.subspan(8, length)));
  if (header.is_null() && length <= kMostParsedBytes) return std::nullopt;
  if (const Json* metadata = header.find("__metadata__")) {
    const std::string named = text_member(*metadata, "format");
    if (named.starts_with(kOwnFormatPrefix)) return {{named, named != "plangate.container"}};
    if (metadata->find("case") != nullptr) return {{"plangate.case", true}};
    if (metadata->find("outputs") != nullptr) return {{std::string(formats::kGraphOutputs)}};
  }
  return {{"safetensors"}};
}

// Protobuf has no mark, so this requires the fields of a message to end just where the file does.
bool is_protobuf(Bytes contents) {
  // ONNX and SentencePiece both start with field 1, and have only small numbers and byte strings.
  if (contents.size() < 32 || contents[0] >> 3 != 1) return false;
  std::size_t fields = 0;
  const std::string_view text = text_of(contents);
  try {
    for (protozero::pbf_reader message(text.data(), text.size()); message.next();
         message.skip(), ++fields) {
      if (message.tag() > 255 ||
          !(message.has_wire_type(protozero::pbf_wire_type::varint) ||
            message.has_wire_type(protozero::pbf_wire_type::length_delimited)))
        return false;
    }
  } catch (const protozero::exception&) {
    return false;
  }
  return fields >= 3;
}

bool is_plain_text(std::string_view head) {
  // The last character may have been cut.
  return valid_utf8_prefix(head) + (head.size() == kSniffedBytes ? 3 : 0) >= head.size() &&
         std::ranges::none_of(head, [](unsigned char c) { return c < '\t'; });
}

// Whether the first line that is not a comment is "key: ...", or opens a document.
bool starts_like_yaml(std::string_view head) {
  while (head.starts_with('#') || head.starts_with('\n') || head.starts_with('\r'))
    head.remove_prefix(std::min(head.find('\n'), head.size() - 1) + 1);
  const std::size_t end = head.find_first_not_of("abcdefghijklmnopqrstuvwxyz_");
  return head.starts_with("---") || head.starts_with("%YAML") ||
         (end != 0 && end < head.size() - 1 && head[end] == ':' &&
          std::isspace(static_cast<unsigned char>(head[end + 1])) != 0);
}

std::string text_format(std::string_view text, const Path& name) {
  const bool yaml_name = name.extension() == ".yaml" || name.extension() == ".yml";
  std::string_view head = text.substr(0, kSniffedBytes);
  if (!is_plain_text(head)) return std::string(yaml_name ? formats::kYaml : formats::kUnmarked);
  head.remove_prefix(std::min(head.find_first_not_of(" \t\r\n\xef\xbb\xbf"), head.size()));
  if (head.empty()) return std::string(formats::kUnmarked);
  const auto has = [&](std::string_view part) { return head.find(part) != std::string_view::npos; };

  if (head.starts_with('{') || head.starts_with('[')) {
    const Json json = json_or_null(text);
    if (std::string named = text_member(json, "format"); named.starts_with(kOwnFormatPrefix))
      return named;
    return std::string(text_member(json, "predicateType").starts_with("urn:plangate:signoff")
                           ? formats::kSignoff
                       : yaml_name ? formats::kYaml
                                   : formats::kJson);
  }
  if (head.starts_with("untrusted comment:"))
    return std::string(has("\ntrusted comment:") ? formats::kSignature : "minisign key");
  if (head.starts_with("RW") && std::min(head.find_first_of(" \r\n"), head.size()) == 56)
    return "minisign key";
  if (head.starts_with("-----BEGIN ")) return "PEM key";
  if (head.starts_with("<?xml")) return std::string(formats::kXml);
  if (head.starts_with("<!doctype") || head.starts_with("<!DOCTYPE") || head.starts_with("<html"))
    return std::string(has("<title>Experiment on ") ? formats::kExperimentPage : formats::kHtml);
  if (head.starts_with("#!")) return "script";
  return std::string(name.extension() == ".md"             ? formats::kMarkdown
                     : yaml_name || starts_like_yaml(head) ? formats::kYaml
                                                           : formats::kUnmarked);
}

}  // namespace

FileFormat format_of(Bytes contents, const Path& name) {
  if (std::optional<FileFormat> tensors = safetensors_format(contents)) return *std::move(tensors);
  for (const Magic& magic : kMagics) {
    if (text_of(contents).starts_with(magic.start)) return {std::string(magic.format)};
  }
  if (std::string text = text_format(text_of(contents), name); !text.empty())
    return {std::move(text), true};
  return {std::string(is_protobuf(contents) ? formats::kProtobuf : formats::kUnmarked)};
}

FileFormat format_of(const Path& file) { return format_of(peek_file(file).bytes(), file); }

}  // namespace plangate

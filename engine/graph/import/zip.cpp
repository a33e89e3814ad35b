// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/import/zip.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "engine/base/refusal.h"

namespace plangate::graph {
namespace {

[[noreturn]] void refuse_zip(Reason reason, std::string_view origin, std::string_view problem) {
  refuse(reason, fmt::format("{} {}", origin, problem),
         "get the file again, or save it again with torch.export.save or numpy.savez");
}

}  // namespace

ZipArchive::ZipArchive(Bytes archive, std::string origin, std::size_t most_inflated)
    : origin_(std::move(origin)) {
  const std::string_view text = text_of(archive);
  if (!text.starts_with("PK")) refuse_zip(Reason::kFormatUnknown, origin_, "is not a zip archive");
  zip_source_t* source = zip_source_buffer_create(archive.data(), archive.size(), 0, nullptr);
  zip_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
  if (!zip_) {
    zip_source_free(source);
    // libzip has one error for a damaged directory and for none. Its last record is under 65 KiB.
    if (text.find("PK\x05\x06", text.size() - std::min(text.size(), 65UL << 10)) == text.npos)
      refuse_zip(Reason::kFileTruncated, origin_, "ends before its zip directory");
    refuse_zip(Reason::kFileCorrupt, origin_, "has a damaged zip record");
  }
  for (zip_int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(zip_.get(), i, ZIP_FL_ENC_RAW, &entry) != 0 ||
        (entry.comp_method == ZIP_CM_STORE && entry.size > archive.size()))
      refuse_zip(Reason::kFileCorrupt, origin_, "has a damaged zip record");
    const std::string name = entry.name;
    if (entry.comp_method != ZIP_CM_STORE && most_inflated != 0 && entry.size > most_inflated)
      refuse_zip(Reason::kFileTooLarge, origin_,
                 fmt::format("has {} bytes in {}", entry.size, name));
    if (entry.comp_method != ZIP_CM_STORE && most_inflated == 0)
      refuse_zip(Reason::kFeatureUnsupported, origin_,
                 fmt::format("has {} compressed, which torch.export.save never does", name));
    entries_[name.substr(name.find('/') + 1)] = entry;
  }
}

Bytes ZipArchive::read(const std::string& name) {
  const zip_stat_t& entry = entries_.at(name);
  if (std::exchange(held_, nullptr) != &entry) {
    // Reading past the end makes libzip compare the checksum. PyTorch can be told to write none.
    bytes_.resize(entry.size + 1);
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen_index(zip_.get(), entry.index, 0), zip_fclose);
    if (!file || std::cmp_not_equal(zip_fread(file.get(), bytes_.data(), entry.size), entry.size) ||
        (entry.crc != 0 && zip_fread(file.get(), &bytes_.back(), 1) != 0))
      refuse_zip(Reason::kFileCorrupt, origin_, fmt::format("has a damaged entry, {}", name));
  }
  held_ = &entry;
  return Bytes(bytes_).first(entry.size);
}

}  // namespace plangate::graph

// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/session/tensor_file.h"

#include <algorithm>
#include <cctype>

#include "engine/graph/import/zip.h"

namespace plangate::graph {

TensorFile::TensorFile(const Path& path) : file_(path) {
  const std::string_view text = text_of(file_.bytes());
  if (text.starts_with(kNpyMagic)) {
    add("input", file_.bytes());
  } else if (text.starts_with("PK\x03\x04") || text.starts_with("PK\x05\x06")) {
    ZipArchive archive(file_.bytes(), path, kMaxElements * sizeof(double));
    for (const std::string& entry : archive.entry_names())
      add(entry == "arr_0.npy" ? "input" : entry.substr(0, entry.rfind(".npy")),
          archive.read(entry));
  } else {
    tensors_ = safetensors_.emplace(path).tensors();
  }
}

const SafeTensor* TensorFile::find(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &SafeTensor::name);
  return found == tensors_.end() ? nullptr : &*found;
}

// NumPy's "uint8" is safetensors' "U8".
void TensorFile::add(const std::string& name, Bytes npy) {
  const Npy& array = arrays_.emplace_back(parse_npy(npy, file_.path()));
  const std::string type = static_cast<char>(std::toupper(array.type.front())) +
                           array.type.substr(array.type.find_first_of("0123456789"));
  tensors_.push_back({name, type == "B8" ? "BOOL" : type, array.shape, array.bytes});
}

}  // namespace plangate::graph

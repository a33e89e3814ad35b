// SPDX-License-Identifier: Apache-2.0
// FastFlowLM's model.q4nx: a safetensors file whose matrices are grids of chunks, with neither
// their true shapes nor their layout recorded.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/container/safetensors.h"
#include "engine/import/source.h"

namespace plangate {

class Q4nxFile {
 public:
  Q4nxFile(const Path& path, SourceOptions options);

  [[nodiscard]] const SafetensorsFile& file() const { return *file_; }
  [[nodiscard]] std::shared_ptr<const MappedFile> mapping() const {
    return {file_, &file_->file()};
  }
  // Whether it is a grid of a kind of chunk that is read here.
  [[nodiscard]] static bool is_chunked(const SafeTensor& tensor);
  // The rows and columns of its whole grid. Nothing if the file has only a count of chunks.
  [[nodiscard]] static std::optional<std::vector<std::size_t>> grid_shape(const SafeTensor& tensor);

  // Leaves out the padding past `shape`. Refuses a grid that does not fit it, and a layout that
  // neither the bytes nor the options settle. With `padded_cols`, it is the columns, not the rows,
  // that may have more than a chunk of padding.
  [[nodiscard]] SourceTensor matrix(const SafeTensor& tensor, const std::vector<std::size_t>& shape,
                                    bool padded_cols) const;

 private:
  // How many groups lack an end code of their range, when read in each order.
  using Misses = std::array<std::size_t, 2>;

  [[nodiscard]] CodeOrder order_for(const SafeTensor& tensor,
                                    std::optional<CodeOrder> declared) const;

  std::shared_ptr<const SafetensorsFile> file_;
  SourceOptions options_;
  std::map<std::size_t, Misses> misses_;  // By chunk size.
};

// Any safetensors file, with its chunked tensors decoded as far as they can be without a config.
[[nodiscard]] TensorFiles read_q4nx_tensors(const Path& file, const SourceOptions& options);
[[nodiscard]] Source read_q4nx_model(const Path& folder, const SourceOptions& options);

}  // namespace plangate

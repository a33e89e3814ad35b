// SPDX-License-Identifier: Apache-2.0
#include "engine/import/pb16i.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace plangate {
namespace {

constexpr std::size_t kCodeBytes = 4096;
constexpr std::size_t kTileBytes = 4608;
constexpr std::size_t kCoreColumns = 8;
constexpr std::size_t kCoreRows = 4;
constexpr std::size_t kRowStep = kCoreColumns * kCoreRows * kPanelRows;
constexpr Format kFormat{Kind::kT2, 32, ScaleType::kF16};

class Image {
 public:
  explicit Image(const Path& path) : image_(path), table_(Path(path).replace_extension(".ref")) {
    image_.refuse_stand_ins();
    table_.refuse_stand_ins();
    const std::size_t size = table_.bytes().size();
    rows = size / 2;
    if (size % 2 != 1 || rows == 0 || rows % kRowStep != 0 || table_.bytes().back() > 1)
      corrupt(table_,
              fmt::format("{} bytes are not a multiple of {} exponents and a mode of 0 or 1", size,
                          kRowStep));
    const std::size_t slice_bytes = rows / kPanelRows * kTileBytes;
    cols = image_.bytes().size() / slice_bytes * kTileCols;
    if (image_.bytes().size() % slice_bytes != 0)
      corrupt(image_,
              fmt::format("{} bytes are not whole tiles for {} rows", image_.bytes().size(), rows));
  }

  // Each core owns a run of rows. Tiles go by core column, inputs, the core's panel, and core row.
  void read(std::size_t row, CodeRow& out) const {
    out.reset(kFormat, cols);
    const std::size_t panels_per_core = rows / kRowStep;
    const std::size_t core = row / kPanelRows / panels_per_core;
    const std::size_t half = row % kPanelRows / 16;
    const int exponent = load<std::int16_t>(&table_.bytes()[2 * row]);
    for (std::size_t first = 0; first < cols; first += kTileCols) {
      const std::size_t slice = core / kCoreRows * (cols / kTileCols) + first / kTileCols;
      const std::size_t index =
          (slice * panels_per_core + row / kPanelRows % panels_per_core) * kCoreRows +
          core % kCoreRows;
      const std::uint8_t* tile = &image_.bytes()[index * kTileBytes];
      for (std::size_t k = 0; k < kTileCols; ++k) {
        const std::size_t at = (k / 16 * 2 + half) * 256 + k % 16 * 16 + row % 16;
        const int code = (((tile[at / 2] >> (at % 2 * 4)) & 15) ^ 8) - 8;
        if (code < -1 || code > 1)
          corrupt(image_, fmt::format("row {} has the code {}", row, code));
        out.codes[first + k] = static_cast<std::int8_t>(code);
      }
      for (std::size_t group = 0; group < kTileCols / kFormat.group; ++group) {
        const double scale = std::ldexp(
            load<std::int16_t>(tile + kCodeBytes + 2 * ((half * 8 + group) * 16 + row % 16)),
            exponent);
        const std::uint16_t bits = to_f16(static_cast<float>(std::clamp(scale, -1e5, 1e5)));
        if (from_f16(bits) != scale || std::isinf(scale))
          corrupt(image_,
                  fmt::format("row {} has the scale {}, which is no fp16 value", row, scale));
        out.scales[first / kFormat.group + group] = bits;
      }
    }
  }

  [[nodiscard]] const MappedFile& file() const { return image_; }

  std::size_t rows = 0;
  std::size_t cols = 0;

 private:
  [[noreturn]] static void corrupt(const MappedFile& file, std::string_view problem) {
    refuse(Reason::kFileCorrupt, fmt::format("{}: {}", file.path().string(), problem),
           "make the side files again, or use the GGUF file alone");
  }

  MappedFile image_;
  MappedFile table_;
};

}  // namespace

TensorFiles read_pb16i(const Path& image) {
  const auto opened = std::make_shared<const Image>(image);
  SourceTensor tensor{
      .shape = {opened->rows, opened->cols},
      .type = "pb16i",
      .bytes = opened->file().bytes().size(),
      .code_format = kFormat,
      .read_codes = [opened](std::size_t row, CodeRow& out) { opened->read(row, out); }};
  derive_floats_from_codes(tensor);
  return {image.string(), {{image.stem(), tensor}}, {{opened, &opened->file()}}};
}

void use_pb16i_side_files(const Path& folder, TensorFiles& gguf) {
  std::map<std::string, SourceTensor*> by_stem;
  for (auto& [name, tensor] : gguf.tensors) {
    std::string stem = name;
    std::replace(stem.begin(), stem.end(), '.', '_');
    by_stem[stem] = &tensor;
  }
  std::size_t used = 0;
  for (const Path& path : is_folder(folder) ? list_folder(folder) : std::vector<Path>()) {
    const std::string stem = path.stem();
    if (path.extension() != kPb16iExtension || !stem.starts_with("blk_")) continue;
    if (!by_stem.contains(stem))
      refuse(Reason::kTensorUnexpected,
             fmt::format("{} matches no tensor of {}", path.string(), gguf.origin),
             "give the GGUF file that the side files were made from");
    TensorFiles side = read_pb16i(path);
    *by_stem.at(stem) = std::move(side.tensors.front().second);
    gguf.files.push_back(side.files.front());
    ++used;
  }
  if (used == 0)
    refuse(Reason::kFileMissing,
           fmt::format("{} has no blk_*{} file", folder.string(), kPb16iExtension),
           "give the folder of side files");
}

}  // namespace plangate

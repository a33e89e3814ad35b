// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/session/image.h"

#include <fmt/core.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>

namespace plangate::graph {
namespace {

constexpr std::size_t kMostPixels = std::size_t{1} << 28;

struct Image {
  std::size_t height = 0;
  std::size_t width = 0;
  std::vector<std::uint8_t> pixels;  // RGBA
};

// Pillow takes a PNG's levels as they are, and libpng would apply these chunks to them.
std::string without_gamma(std::string_view png) {
  constexpr std::size_t kSignature = 8;
  constexpr std::size_t kFrame = 12;  // A chunk's length, name and checksum.
  std::string kept(png.substr(0, kSignature));
  for (png.remove_prefix(kept.size()); png.size() >= kFrame;) {
    const std::string_view chunk = png.substr(0, kFrame + png_get_uint_32(bytes_of(png).data()));
    if (std::ranges::count(names("gAMA", "cHRM", "iCCP", "sRGB"), chunk.substr(4, 4)) == 0)
      kept += chunk;
    png.remove_prefix(chunk.size());
  }
  return kept;
}

Image decode(const MappedFile& file) {
  const Bytes bytes = file.bytes();
  const auto require = [&](bool holds, const char* problem) {
    if (!holds)
      refuse(Reason::kInputInvalid,
             fmt::format("{} cannot be read as an image: {}", file.path().string(), problem),
             "save it again as an RGB or grey PNG or JPEG");
  };
  const auto blank = [&](std::size_t height, std::size_t width) {
    require(height * width != 0 && height * width <= kMostPixels, "it must have 1 to 2^28 pixels");
    return Image{height, width, std::vector<std::uint8_t>(4 * height * width)};
  };
  require(is_image(bytes), "it is neither a PNG nor a JPEG");
  if (bytes[0] == 0x89) {
    const std::string plain = without_gamma(text_of(bytes));
    png_image png{.version = PNG_IMAGE_VERSION};
    const std::unique_ptr<png_image, void (*)(png_image*)> guard(&png, png_image_free);
    require(png_image_begin_read_from_memory(&png, plain.data(), plain.size()) != 0, png.message);
    png.format = PNG_FORMAT_RGBA;
    png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    Image image = blank(png.height, png.width);
    require(png_image_finish_read(&png, nullptr, image.pixels.data(), 0, nullptr) != 0,
            png.message);
    return image;
  }
  const std::unique_ptr<void, int (*)(void*)> jpeg(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status == 0) return;
    // Like Pillow, it takes a file that draws only a warning, unless the file was cut short.
    const char* problem = tjGetErrorStr2(jpeg.get());
    require(tjGetErrorCode(jpeg.get()) == TJERR_WARNING &&
                !std::string_view(problem).starts_with("Premature end of JPEG file"),
            problem);
  };
  std::array<int, 4> facts{};
  check(tjDecompressHeader3(jpeg.get(), bytes.data(), bytes.size(), &facts[0], &facts[1], &facts[2],
                            &facts[3]));
  Image image = blank(facts[1], facts[0]);
  check(tjDecompress2(jpeg.get(), bytes.data(), bytes.size(), image.pixels.data(), facts[0], 0,
                      facts[1], TJPF_RGBA, TJFLAG_ACCURATEDCT));
  return image;
}

double weight_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(1 - x, 0.0);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// Resizes each row to `resized` and keeps the central `kept`, as columns of the result. Like
// Pillow, it widens the filter when shrinking, and rounds to 8 bits after each axis.
Image resize_and_turn(const Image& image, std::size_t resized, std::size_t kept,
                      const Preprocessing& steps) {
  Image turned{kept, image.height, std::vector<std::uint8_t>(4 * kept * image.height)};
  const double step = static_cast<double>(image.width) / static_cast<double>(resized);
  const double spread = std::max(step, 1.0);
  const double margin = static_cast<double>(resized - kept) / 2;
  const double cropped = steps.crop_rounds_down ? std::floor(margin) : std::nearbyint(margin);
  for (std::size_t x = 0; x < kept; ++x) {
    const double centre = (cropped + static_cast<double>(x) + 0.5) * step;
    const auto first = static_cast<std::size_t>(std::max(centre - 2 * spread, 0.0));
    std::vector<double> weights;
    for (std::size_t at = first; at < image.width && static_cast<double>(at) < centre + 2 * spread;
         ++at)
      weights.push_back(
          steps.filter == Filter::kNearest
              ? static_cast<double>(at == static_cast<std::size_t>(centre))
              : weight_at(steps.filter, (static_cast<double>(at) + 0.5 - centre) / spread));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (std::size_t y = 0; y < image.height; ++y) {
      for (std::size_t c = 0; c < 3; ++c) {
        double sum = 0;
        for (std::size_t k = 0; k < weights.size(); ++k)
          sum += weights[k] * image.pixels[4 * (y * image.width + first + k) + c];
        turned.pixels[4 * (x * image.height + y) + c] =
            static_cast<std::uint8_t>(std::clamp(std::round(sum / total), 0.0, 255.0));
      }
    }
  }
  return turned;
}

}  // namespace

bool is_image(Bytes file) {
  return text_of(file).starts_with("\x89PNG") || text_of(file).starts_with("\xff\xd8\xff");
}

std::vector<float> image_input(const Path& file, const Model& model, const Shape& shape) {
  if (!model.preprocessing)
    refuse(Reason::kInputInvalid, "the model does not say how an image becomes its input",
           "give a safetensors file, or put the graph in a folder with a graphs.json that has "
           "`preprocessing`");
  const Preprocessing& steps = *model.preprocessing;
  if (shape.size() != 4 || shape[0] != 1 || shape[1] != steps.mean.size() ||
      (steps.shorter_side != 0 && steps.shorter_side < std::max(shape[2], shape[3])))
    refuse(Reason::kInputInvalid,
           fmt::format("the model's preprocessing cannot make an input of {}", show(shape)),
           "give a safetensors file");
  Image image = decode(MappedFile(file));
  const std::size_t shorter = std::min(image.height, image.width);
  const auto resized = [&](std::size_t extent, std::size_t kept) {
    return steps.shorter_side == 0 ? kept : steps.shorter_side * extent / shorter;
  };
  const std::size_t height = resized(image.height, shape[2]);
  image = resize_and_turn(resize_and_turn(image, resized(image.width, shape[3]), shape[3], steps),
                          height, shape[2], steps);
  std::vector<float> values;
  for (std::size_t c = 0; c < shape[1]; ++c) {
    for (std::size_t at = 0; at < image.pixels.size(); at += 4) {
      const std::uint8_t* pixel = &image.pixels[at];
      const int level = shape[1] == 3
                            ? pixel[steps.bgr ? 2 - c : c]
                            : (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
      values.push_back((static_cast<float>(level) / 255 - steps.mean[c]) / steps.deviation[c]);
    }
  }
  return values;
}

}  // namespace plangate::graph

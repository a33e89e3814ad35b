// SPDX-License-Identifier: Apache-2.0
// One op with everything that it reads and should write: what the gates make, check, shrink and
// save.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/container/tiles.h"
#include "engine/target/op.h"

namespace plangate::gates {

using Buffer = std::vector<std::uint8_t>;

template <class T>
std::span<T> elements(Buffer& bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}
template <class T>
std::span<const T> elements(const Buffer& bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

struct CaseTensor {
  [[nodiscard]] static std::shared_ptr<const CaseTensor> owning(const Layout& layout, Buffer bytes,
                                                                std::size_t offset);
  // The least offset at which such a tensor ends at a guard page.
  [[nodiscard]] static std::size_t fenced_offset(const Layout& layout);
  [[nodiscard]] bool is_fenced() const { return fd < 0 && offset == fenced_offset(view.layout); }

  MatrixView view;
  std::size_t offset = 0;  // Where a target sees it, from its block's base.
  int fd = -1;             // Set if it really is at that offset of a mapped file.
  Buffer storage;
};

using SharedTensor = std::shared_ptr<const CaseTensor>;

// What the oracle gives for one output array.
struct Expected {
  Buffer bytes;
  std::vector<bool> sampled;  // By column. Empty if every column was computed.
  std::vector<float> bounds;  // By element, under a tolerance.
};

// Indices into Launch::arrays.
inline constexpr std::size_t kCodes = 0;
inline constexpr std::size_t kMultipliers = 1;
inline constexpr std::size_t kScales = 2;
inline constexpr std::size_t kParents = 0;
inline constexpr std::size_t kPositions = 1;
inline constexpr std::size_t kStepInputs = 2;  // Three of them.
inline constexpr std::size_t kStepOutput = 5;
inline constexpr std::size_t kFirstProduct = 3;

// The calls that bring a launch's weights to the target.
enum class Loading {
  kPlainly,
  kAmongOthers,   // In a block whose other tensors are released at once.
  kTwice,         // And the first handles are released.
  kAmongHundreds  // As a whole model's are, and they all stay.
};
constexpr auto enum_names(Loading /*unused*/) {
  return names("plainly", "among others", "twice", "among hundreds");
}

// A way other than the plain one is for weights of at most this many bytes, and takes as many more.
inline constexpr std::size_t kLoadingRoom = 4 << 20;

// The calls that bring a step's state to the target, and back.
enum class Transfer { kWhole, kInPieces, kByCopy, kToNewBuffer };
constexpr auto enum_names(Transfer /*unused*/) {
  return names("whole", "in pieces", "by copy", "to a new buffer");
}

struct Launch {
  // Sizes every array from the op's shape. Inputs are zero, and every output is wanted.
  explicit Launch(const pg_op& shape);

  // The op, pointing at `storage`, which is laid out like `arrays`. Handles are left alone.
  [[nodiscard]] pg_op bind(std::vector<Buffer>& storage) const;
  [[nodiscard]] std::size_t bytes() const;

  pg_op op;
  std::vector<SharedTensor> weights;  // In the order of for_each_weight.
  std::vector<Buffer> arrays;         // In the order of arrays_of. An unwanted output is empty.
  Buffer state;                       // Before a step, as the target lays it out.

  std::vector<Expected> expected;  // Like `arrays`; empty until the oracle has filled it in.
  Buffer expected_state;
  float state_bound = 0;

  Loading loading = Loading::kPlainly;
  Transfer transfer = Transfer::kWhole;
  bool joins_previous = false;  // In one submission with the launch before it.
  // Steps of one chain share a buffer, which is not written again between consecutive ones.
  std::size_t chain = 0;
  std::size_t chain_step = 0;
};

// One element of a cache. A call to memcpy for each would take most of a long case's time.
inline void copy_element(const std::uint8_t* from, std::size_t bytes, std::uint8_t* to) {
  bytes == 1   ? store(to, *from)
  : bytes == 2 ? store(to, load<std::uint16_t>(from))
               : store(to, load<std::uint32_t>(from));
}

// Elements of an array of `type`, as the bits that are compared and the number that they mean.
[[nodiscard]] std::uint64_t bits_at(Element type, const std::uint8_t* array, std::size_t index);
[[nodiscard]] double value_of(Element type, std::uint64_t bits);
// Equal bits, or both NaN: the contract leaves a NaN's sign and payload open.
[[nodiscard]] bool same_value(Element type, std::uint64_t a, std::uint64_t b);

}  // namespace plangate::gates

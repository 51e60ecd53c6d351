// Validated views, lowered to the plain form that kernels read on any device.
#pragma once

#include <cstdint>

#include "mortar/dtype.hpp"

// Always inlined: a copy compiled for one instruction set must never be linked into another's code.
#if defined(__CUDACC__) || defined(__HIP__)
#define MORTAR_SHARED __attribute__((host, device, always_inline)) inline
#else
#define MORTAR_SHARED __attribute__((always_inline)) inline
#endif

namespace mortar {

using Byte = unsigned char;

inline constexpr int kCacheLine = 64;

template <class Number>
MORTAR_SHARED Number smaller(Number a, Number b) {
  return b < a ? b : a;
}

template <class Number>
MORTAR_SHARED Number larger(Number a, Number b) {
  return a < b ? b : a;
}

/// Rows of consecutive elements, found by three byte strides. Null data is an absent argument.
struct Rows {
  Byte* data = nullptr;
  int64_t batch_stride = 0;
  int64_t token_stride = 0;
  int64_t row_stride = 0;
  DType dtype = DType::f32;
  /// Stores may bypass the cache: they fill whole lines, which are not read first. A line that
  /// takes both kinds of store is many times slower.
  bool streamable = false;

  MORTAR_SHARED explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] MORTAR_SHARED int64_t offset(int64_t batch, int64_t token, int64_t row) const {
    return batch * batch_stride + token * token_stride + row * row_stride;
  }
};

/// i32 or i64 indices, found by three byte strides.
struct Indices {
  const Byte* data = nullptr;
  int64_t strides[3] = {};  ///< The last axis first.
  bool wide = false;

  MORTAR_SHARED explicit operator bool() const { return data != nullptr; }
  MORTAR_SHARED int64_t operator()(int64_t last, int64_t middle = 0, int64_t first = 0) const {
    const Byte* entry = data + last * strides[0] + middle * strides[1] + first * strides[2];
    return wide ? *reinterpret_cast<const int64_t*>(entry)
                : *reinterpret_cast<const int32_t*>(entry);
  }
};

struct Division {
  int64_t quotient;
  int64_t remainder;
};

/// Divides by multiplying, since GPUs have no integer divider.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value) : value_(value), inverse_(value > 0 ? UINT64_MAX / value : 0) {}

  [[nodiscard]] MORTAR_SHARED int64_t value() const { return value_; }

  /// `dividend` is not negative.
  [[nodiscard]] MORTAR_SHARED Division divide(int64_t dividend) const {
    const auto product = static_cast<__uint128_t>(static_cast<uint64_t>(dividend)) * inverse_;
    const auto estimate = static_cast<int64_t>(product >> 64);  // At most one too low.
    const int64_t rest = dividend - estimate * value_;
    return rest < value_ ? Division{estimate, rest} : Division{estimate + 1, rest - value_};
  }

 private:
  int64_t value_ = 1;
  uint64_t inverse_ = UINT64_MAX;
};

/// The rows of a token that get the same treatment, such as its query heads.
struct Part {
  int64_t rows = 0;
  int32_t width = 0;
};

inline constexpr int kMaxParts = 3;

/// What the rows of a tile are, on a back end whose tiles have several. With either of the last
/// two, a token that has no slot is passed over.
enum class Span : uint8_t {
  heads,   ///< One token's.
  tokens,  ///< The same head of tokens that follow each other, each with a slot of its own.
  block,   ///< The same, in neighbouring rows of one block. The kernel does not reduce them.
};

/// The work of one call: every row of every part of every token. It is all that a back end knows.
struct Grid {
  int64_t batches = 1;
  int64_t tokens = 1;
  Part parts[kMaxParts];
  DType dtype = DType::f32;  ///< The activations'.
  int32_t group = 0;         ///< Elements that share a computed scale, if any do.
  int32_t effort = 1;        ///< The arithmetic for an element, in units of an RMSNorm's.
  int32_t traffic = 0;       ///< Bytes read and written for an element.
  bool uniform = true;       ///< All activations have `dtype` and a last stride of 1.
  bool aligned = true;       ///< Every run of 8 elements is whole, and aligned for one access.
  bool separable = false;    ///< Nothing is shared across a multiple of 128 columns.

  [[nodiscard]] MORTAR_SHARED int64_t rows_per_token() const {
    return parts[0].rows + parts[1].rows + parts[2].rows;
  }
  [[nodiscard]] MORTAR_SHARED int64_t rows() const { return batches * tokens * rows_per_token(); }
  [[nodiscard]] MORTAR_SHARED int32_t widest() const {
    int32_t width = 0;
    for (const Part& part : parts) width = part.width > width ? part.width : width;
    return width;
  }
};

// The summation tree, which is part of every norm's output. A row is cut into blocks. In a block,
// accumulator i % kSumLanes adds its kSumChain terms in order; each accumulator then adds its
// blocks in order; last, neighbouring accumulators are added until one is left.
inline constexpr int kSumLanes = 32;
inline constexpr int kSumChain = 4;
inline constexpr int kSumBlock = kSumLanes * kSumChain;

}  // namespace mortar

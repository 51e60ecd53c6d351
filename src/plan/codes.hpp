// Narrow number formats as data, so that one encoder and one decoder serve them all.
#pragma once

#include <cstdint>

#include "plan/operands.hpp"

namespace mortar {

enum class CodeKind : uint8_t {
  finite,            ///< A sign and a magnitude; magnitudes past `largest` are NaN.
  with_infinity,     ///< As IEEE 754.
  no_negative_zero,  ///< That code is the only NaN.
  integer,           ///< Two's complement.
};

struct CodeFormat {
  CodeKind kind = CodeKind::finite;
  int32_t bits = 8;
  int32_t mantissa_bits = 0;
  int32_t bias = 0;
  uint32_t largest_code = 0;
  uint32_t nan_code = 0;
  float largest = 0;  ///< Where encoding saturates.
  float lowest = 0;   ///< The same below zero, for integers.
};

MORTAR_SHARED constexpr CodeFormat code_format(DType dtype) {
  switch (dtype) {
    case DType::f16:  // 65536 encodes as infinity: f16 does not saturate.
      return {CodeKind::with_infinity, 16, 10, 15, 0x7BFF, 0x7E00, 65536};
    case DType::e4m3fnuz:
      return {CodeKind::no_negative_zero, 8, 3, 8, 0x7F, 0x80, 240};
    case DType::e5m2:
      return {CodeKind::with_infinity, 8, 2, 15, 0x7B, 0x7E, 57344};
    case DType::e2m1x2:
      return {CodeKind::finite, 4, 1, 1, 0x7, 0, 6};
    case DType::i8:
      return {CodeKind::integer, 8, 0, 0, 0x7F, 0, 127, -128};
    default:
      return {CodeKind::finite, 8, 3, 7, 0x7E, 0x7F, 448};
  }
}

/// From the caller: a number, or f32 values in memory.
struct GivenFloat {
  const Byte* data = nullptr;
  int64_t stride = 0;
  float number = 1;

  MORTAR_SHARED float operator()(int64_t index = 0) const {
    return data != nullptr ? *reinterpret_cast<const float*>(data + index * stride) : number;
  }
};

enum class ScaleRule : uint8_t {
  given,  ///< The caller's.
  ratio,  ///< amax / largest.
  pow2,   ///< The same, raised to a power of two.
  ocp,    ///< amax's exponent less the largest code's.
  nvfp4,  ///< amax / (largest · given), in e4m3.
};

struct Quantizer {
  CodeFormat format;
  ScaleRule rule = ScaleRule::given;
  int32_t group = 0;
  float amax_floor = 0;
  bool exponent_only = false;  ///< The stored scale is e8m0.
  GivenFloat given;
};

/// Where stored scales lie. A row's key is its byte offset, or its number when they are swizzled.
struct ScaleRows {
  Rows keys;
  int64_t step = 0;       ///< Bytes between the scales of four neighbouring groups.
  int64_t quad_step = 0;  ///< Bytes between such fours.
  int64_t quads = 0;      ///< Fours in a row, when swizzled; else 0.
  bool one_byte = false;

  [[nodiscard]] MORTAR_SHARED Byte* row(int64_t key) const {
    if (quads == 0) return keys.data + key;
    return keys.data + (key >> 7) * quads * 512 + (key & 31) * 16 + ((key >> 5) & 3) * 4;
  }
  [[nodiscard]] MORTAR_SHARED int64_t column(int64_t group) const {
    return (group >> 2) * quad_step + (group & 3) * step;
  }
};

/// The one-byte scales of a padded layout that belong to no group, numbered from 0 to `cells`.
struct ScalePadding {
  int64_t cells = 0;
  Rows keys;  ///< Its batches and tokens are the matrices.
  int64_t rows = 0;
  int64_t groups = 0;
  Divisor inner_matrices;
  Divisor cells_per_matrix;
  Divisor spare_groups;
  Divisor padded_groups;
};

/// A quantized tensor, read or written.
struct QuantizedRows {
  Quantizer quantizer;
  Rows codes;
  ScaleRows scales;
  ScalePadding padding;
};

}  // namespace mortar

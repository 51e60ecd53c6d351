#pragma once

#include "kernels/stages/tensors.hpp"

namespace mortar::MORTAR_BACKEND {

struct GroupScale {
  Word stored;    ///< As it is written.
  Float divisor;  ///< Not above zero, or NaN, where the codes are all zero.
};

MORTAR_FN GroupScale scale_for(const Quantizer& quantizer, float given, Float amax) {
  constexpr uint32_t kSmallestNormal = 1U << kMantissaBits;
  const float largest = quantizer.format.largest;
  auto finite = bits(amax) < kInfinityBits;
  if (quantizer.rule == ScaleRule::nvfp4) {
    constexpr CodeFormat kE4m3 = code_format(DType::e4m3);
    Word code = select(finite, encode(kE4m3, amax / (largest * given)), Word(kE4m3.nan_code));
    return {code, decode(kE4m3, code) * given};
  }
  Word scale;
  if (quantizer.rule == ScaleRule::ocp) {
    const uint32_t top = __builtin_bit_cast(uint32_t, largest) & kInfinityBits;
    const Float power = from_bits(bits(amax) & kInfinityBits) / __builtin_bit_cast(float, top);
    scale = max(bits(power), Word(kSmallestNormal / 2));  // 2^-127, the least that e8m0 holds.
  } else {
    scale = max(bits(max(amax, Float(quantizer.amax_floor)) / largest), Word(kSmallestNormal));
    if (quantizer.rule == ScaleRule::pow2) scale = (scale + (kSmallestNormal - 1)) & kInfinityBits;
  }
  scale = select(finite, scale, Word(kNanBits));
  return {quantizer.exponent_only ? scale >> kMantissaBits : scale, from_bits(scale)};
}

/// The inverse of GroupScale::stored.
MORTAR_FN Float scale_from(const Quantizer& quantizer, float given, Word stored) {
  if (quantizer.rule == ScaleRule::nvfp4) return decode(code_format(DType::e4m3), stored) * given;
  if (!quantizer.exponent_only) return from_bits(stored);
  Word power = max(stored << kMantissaBits, Word(1U << (kMantissaBits - 1)));
  return from_bits(select(stored == 0xFFU, Word(kNanBits), power));
}

/// code · scale. Rounding up to a code can pass the largest value of `type`, so finite factors
/// saturate there.
template <class V, class Type>
MORTAR_FN V scaled(V code, Float scale, Type type) {
  const float limit = with_type(type, [](auto fixed) { return largest_finite(fixed); });
  V y = code * scale;
  // No code reaches 2^16.
  if (__builtin_expect(__builtin_fabsf(first_lane(scale)) < limit * 0x1p-16F, 1)) return y;
  V checked = y + (code * 0.0F + scale * 0.0F);  // NaN unless both are finite.
  return select(limit < checked, limit, select(checked < -limit, -limit, y));
}

/// A tile's rows of codes, one or two to a byte.
struct CodeRows {
  TileRows<Low8> bytes;
  bool nibbles = false;

  template <class At>
  MORTAR_FN auto operator()(At at) const {
    if (!nibbles) return bits(bytes(at));
    return load_nibbles<typename At::Floats>(bytes.address(at.moved(-at.column / 2)), at.extent);
  }

  template <class At>
  MORTAR_FN void put(At at, typename At::Words codes) const {
    if (nibbles) {
      store_nibbles(from_bits(codes), bytes.address(at.moved(-at.column / 2)), at.extent);
    } else {
      bytes.put(at, from_bits(codes));
    }
  }
};

/// Quantizes each group of `x` by a scale of its own. Calls `emit_scale(row, group, stored)` once
/// for each group and `emit(at, codes)` for every place.
/// Groups of 16 and 32 have a loop of their own if `kMayBeSmall`.
template <bool kMayBeSmall = false>
MORTAR_FN void quantize_groups(Tile auto& tile, const auto& x, const Quantizer& quantizer,
                               const auto& emit_scale, const auto& emit) {
  const float given = quantizer.given();
  CodeFormat format = quantizer.format;
  tile.template for_each_group<kMayBeSmall>(
      quantizer.group, x, [&](Float amax) { return scale_for(quantizer, given, amax); }, emit_scale,
      [&]<class At, class Divisor>(At at, Divisor divisor) {
        auto codes = [&] { return encode_number(format, x(at) / divisor); };
        if constexpr (kIsPair<Divisor>) {
          emit(at, select(0.0F < divisor, codes(), 0U));
        } else {
          emit(at, divisor > 0 ? codes() : splat<typename At::Words>(0U));
        }
      });
}

/// Quantizes `x` into a tensor. `also(at)` runs beside each store.
template <class Also = DoNothing>
MORTAR_FN void quantize(Tile auto& tile, const auto& x, const QuantizedRows& out,
                        const Also& also = {}) {
  CodeFormat format = out.quantizer.format;
  CodeRows codes{tile.rows(Low8{}, out.codes), format.bits == 4};
  auto emit = [=](auto at, auto encoded) {
    also(at);
    codes.put(at, encoded);
  };
  if (out.quantizer.rule == ScaleRule::given) {
    const float scale = out.quantizer.given();
    tile.for_each([&](auto at) { emit(at, encode(format, x(at) / scale)); });
    return;
  }
  ScaleRows scales = out.scales;
  const int64_t first_key = scales.keys.offset(tile.batch, tile.token, tile.first_row);
  auto emit_scale = [&](int row, int group, uint32_t stored) {
    Byte* to = scales.row(first_key + row * scales.keys.row_stride) + scales.column(group);
    if (scales.one_byte) {
      *to = static_cast<Byte>(stored);
    } else {
      *reinterpret_cast<float*>(to) = __builtin_bit_cast(float, stored);
    }
  };
  quantize_groups<true>(tile, x, out.quantizer, emit_scale, emit);
}

template <class Also = DoNothing>
MORTAR_FN void write_to(Tile auto& tile, const QuantizedRows& out, const auto& y, auto precision,
                        const Also& also = {}) {
  quantize(tile, tile.hold(handed_off(y, precision)), out, also);
}

/// Puts code · `scale_of(row, group)` at every place of `out`.
MORTAR_FN void dequantize_groups(Tile auto& tile, const auto& codes, const CodeFormat& format,
                                 int group, const auto& scale_of, const auto& out) {
  tile.for_each_in_groups(group, scale_of, [&](auto at, Float scale) {
    out.put(at, scaled(decode(format, codes(at)), scale, out.type));
  });
}

MORTAR_FN void dequantize(Tile auto& tile, const QuantizedRows& x, const auto& out) {
  Quantizer quantizer = x.quantizer;
  ScaleRows scales = x.scales;
  const float given = quantizer.given();
  const bool nibbles = quantizer.format.bits == 4;
  CodeRows codes{tile.read_anywhere(tile.rows(Low8{}, x.codes), tile.width >> (nibbles ? 1 : 0)),
                 nibbles};
  const int64_t first_key = scales.keys.offset(tile.batch, tile.token, tile.first_row);
  auto scale_of = [&](int row, int group) -> Float {
    if (quantizer.rule == ScaleRule::given) return given;
    const Byte* from = scales.row(first_key + row * scales.keys.row_stride) + scales.column(group);
    const uint32_t stored =
        scales.one_byte ? *from
                        : __builtin_bit_cast(uint32_t, *reinterpret_cast<const float*>(from));
    return scale_from(quantizer, given, stored);
  };
  dequantize_groups(tile, codes, quantizer.format, quantizer.group, scale_of, out);
}

/// Zeroes the scales that belong to no group: first those beside each row, then the spare rows.
MORTAR_FN void clear_padding(Team auto& team, const QuantizedRows& out) {
  const ScalePadding& padding = out.padding;
  team.for_each_index(padding.cells, [&](int64_t cell) {
    Division in_matrix = padding.cells_per_matrix.divide(cell);
    Division matrix = padding.inner_matrices.divide(in_matrix.quotient);
    const int64_t beside = padding.rows * padding.spare_groups.value();
    const bool below = in_matrix.remainder >= beside;
    Division place = below ? padding.padded_groups.divide(in_matrix.remainder - beside)
                           : padding.spare_groups.divide(in_matrix.remainder);
    const int64_t row = place.quotient + (below ? padding.rows : 0);
    const int64_t group = place.remainder + (below ? 0 : padding.groups);
    const int64_t key = padding.keys.offset(matrix.quotient, matrix.remainder, row);
    out.scales.row(key)[out.scales.column(group)] = 0;
  });
}

}  // namespace mortar::MORTAR_BACKEND

#pragma once

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

struct GroupScale {
  Word stored;    ///< As it is written.
  Float divisor;  ///< Not above zero, or NaN, where the codes are all zero.
};

MORTAR_FN GroupScale scale_for(const Quantiser& quantiser, float given, Float amax) {
  constexpr uint32_t kSmallestNormal = 1U << kMantissaBits;
  const float largest = quantiser.format.largest;
  auto finite = bits(amax) < kInfinityBits;
  if (quantiser.rule == ScaleRule::nvfp4) {
    constexpr CodeFormat kE4m3 = code_format(DType::e4m3);
    Word code = select(finite, encode(kE4m3, amax / (largest * given)), Word(kE4m3.nan_code));
    return {code, decode(kE4m3, code) * given};
  }
  Word scale;
  if (quantiser.rule == ScaleRule::ocp) {
    const uint32_t top = __builtin_bit_cast(uint32_t, largest) & kInfinityBits;
    const Float power = from_bits(bits(amax) & kInfinityBits) / __builtin_bit_cast(float, top);
    scale = max(bits(power), Word(kSmallestNormal / 2));  // 2^-127, the least that e8m0 holds.
  } else {
    scale = max(bits(max(amax, Float(quantiser.amax_floor)) / largest), Word(kSmallestNormal));
    if (quantiser.rule == ScaleRule::pow2) scale = (scale + (kSmallestNormal - 1)) & kInfinityBits;
  }
  scale = select(finite, scale, Word(kNanBits));
  return {quantiser.exponent_only ? scale >> kMantissaBits : scale, from_bits(scale)};
}

/// The inverse of GroupScale::stored.
MORTAR_FN Float scale_from(const Quantiser& quantiser, float given, Word stored) {
  if (quantiser.rule == ScaleRule::nvfp4) return decode(code_format(DType::e4m3), stored) * given;
  if (!quantiser.exponent_only) return from_bits(stored);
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

/// Writes f32 scales bytewise where they may be unaligned, as in a u8 cache.
MORTAR_FN void put_scale(Byte* to, uint32_t stored) { __builtin_memcpy(to, &stored, 4); }

MORTAR_FN uint32_t get_scale(const Byte* from) {
  uint32_t stored = 0;
  __builtin_memcpy(&stored, from, 4);
  return stored;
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

/// Quantises each group of `x` by a scale of its own. Calls `emit_scale(row, group, stored)` once
/// for each group and `emit(at, codes)` for every place.
template <class Tile, class Values, class EmitScale, class Emit>
MORTAR_FN void quantise_groups(Tile& tile, const Values& x, const Quantiser& quantiser,
                               const EmitScale& emit_scale, const Emit& emit) {
  const float given = quantiser.given();
  CodeFormat format = quantiser.format;
  tile.for_each_group(
      quantiser.group, x, [&](Float amax) { return scale_for(quantiser, given, amax); }, emit_scale,
      [&]<class At, class Divisor>(At at, Divisor divisor) {
        auto codes = [&] { return encode_number(format, x(at) / divisor); };
        if constexpr (kIsPair<Divisor>) {
          emit(at, select(0.0F < divisor, codes(), 0U));
        } else {
          emit(at, divisor > 0 ? codes() : splat<typename At::Words>(0U));
        }
      });
}

/// Quantises `x` into a tensor. `also(at)` runs beside each store.
template <class Tile, class Values, class Also>
MORTAR_FN void quantise(Tile& tile, const Values& x, const QuantisedRows& out, const Also& also) {
  CodeFormat format = out.quantiser.format;
  CodeRows codes{rows_of(tile, Low8{}, out.codes), format.bits == 4};
  auto emit = [=](auto at, auto encoded) {
    also(at);
    codes.put(at, encoded);
  };
  if (out.quantiser.rule == ScaleRule::given) {
    const float scale = out.quantiser.given();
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
  quantise_groups(tile, x, out.quantiser, emit_scale, emit);
}

/// Zeroes the scales that belong to no group: first those beside each row, then the spare rows.
template <class Team>
MORTAR_FN void clear_padding(Team& team, const QuantisedRows& out) {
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

// Quantisation alone, and its inverse.
#pragma once

#include "kernels/stages/quantise.hpp"

namespace mortar::MORTAR_BACKEND {

template <class Team, class Type>
MORTAR_FN void run(Team& team, Type type, const QuantizePlan& plan) {
  clear_padding(team, plan.out);
  team.for_each_tile([&](auto& tile) {
    auto x = rows_of(tile, type, plan.x);
    quantise(tile, tile.fetch(x), plan.out, [=](auto at) { x.anticipate(at); });
  });
}

template <class Team, class Type>
MORTAR_FN void run(Team& team, Type type, const DequantizePlan& plan) {
  Quantiser quantiser = plan.x.quantiser;
  ScaleRows scales = plan.x.scales;
  const float given = quantiser.given();
  team.for_each_tile([&](auto& tile) {
    CodeRows codes{rows_of(tile, Low8{}, plan.x.codes), quantiser.format.bits == 4};
    auto out = rows_of(tile, type, plan.out);
    const int64_t first_key = scales.keys.offset(tile.batch, tile.token, tile.first_row);
    auto scale_of = [&](int row, int group) -> Float {
      if (quantiser.rule == ScaleRule::given) return given;
      const Byte* from =
          scales.row(first_key + row * scales.keys.row_stride) + scales.column(group);
      const uint32_t stored =
          scales.one_byte ? *from
                          : __builtin_bit_cast(uint32_t, *reinterpret_cast<const float*>(from));
      return scale_from(quantiser, given, stored);
    };
    if (!codes.nibbles) tile.request(codes.bytes);
    tile.for_each_in_groups(quantiser.group, scale_of, [&](auto at, Float scale) {
      codes.bytes.anticipate(at);
      out.put(at, scaled(decode(quantiser.format, codes(at)), scale, type));
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND

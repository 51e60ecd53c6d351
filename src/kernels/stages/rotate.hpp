#pragma once

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

/// Which position axis (0, 1 or 2) each pair of a multimodal rotation follows.
template <class W>
MORTAR_FN W position_axis(const Rotation& rotation, W pair) {
  const auto time = static_cast<uint32_t>(rotation.sections[0]);
  const auto height = static_cast<uint32_t>(rotation.sections[1]);
  const auto width = static_cast<uint32_t>(rotation.sections[2]);
  if (rotation.section_layout == SectionLayout::chunked) {
    return select(pair < time, 0U, select(pair < time + height, 1U, 2U));
  }
  // Lanes have no integer division: pair / 3 is the integer nearest (pair - 1) / 3.
  const uint32_t anchor = __builtin_bit_cast(uint32_t, kIntegerAnchor);
  auto less_one = from_bits(pair + anchor) - (kIntegerAnchor + 1);
  W turn = bits(fma(less_one, 1.0F / 3, kIntegerAnchor)) - anchor;
  W axis = pair - (turn + turn + turn);
  return select(turn < select(axis == 1U, height, width), axis, 0U);
}

/// A token's entries of one table: by column for interleaved pairs, else as the table has them.
/// Those of even and of odd columns have their signs flipped by `even_sign` and `odd_sign`.
template <class Token>
MORTAR_FN auto hold_table(Token& token, const Rotation& rotation, const Rows& table,
                          uint32_t even_sign, uint32_t odd_sign) {
  const bool interleaved = rotation.pairing == Pairing::interleaved;
  const int half = rotation.dim / 2;
  AnyFloat type{table.dtype};
  const int width = interleaved || rotation.per_element ? rotation.dim : half;
  return token.hold_columns(width, [=, &token, &rotation, &table]<class At>(At at) {
    using Floats = typename At::Floats;
    const TokenIndices& indices = token.indices(at.row);
    auto entries_at = [&](int64_t position) -> Floats {
      TileRows<AnyFloat> row{
          type, {table.data + table.offset(token.batch, token.number(at.row), position)}};
      if (!interleaved || rotation.per_element) return row(at);
      return load_doubled<Floats>(type, row.address(at.moved(-at.column / 2)), at.extent);
    };
    Floats entries = entries_at(indices.time);
    if (rotation.positions.axes > 1) {
      auto columns = at.columns();
      const auto far = static_cast<uint32_t>(half);
      auto pair = interleaved ? columns >> 1 : select(columns < far, columns, columns - far);
      auto axis = position_axis(rotation, pair);
      entries = select(axis == 1U, entries_at(indices.height), entries);
      entries = select(axis == 2U, entries_at(indices.width), entries);
    }
    auto odd = lane_numbers(As<typename At::Words>{}, 0) & 1U;
    return from_bits(bits(entries) ^ select(odd == 0U, even_sign, odd_sign));
  });
}

template <class Table>
struct Angles {
  Table cos;
  Table sin;  ///< For interleaved pairs, negated where the formula subtracts.
};

template <class Token>
MORTAR_FN auto hold_angles(Token& token, const Rotation& rotation) {
  const uint32_t sign = rotation.inverse ? kSignBit : 0;
  const uint32_t even_sign = rotation.pairing == Pairing::interleaved ? sign ^ kSignBit : sign;
  auto cos = hold_table(token, rotation, rotation.cos, 0, 0);
  auto sin = hold_table(token, rotation, rotation.sin, even_sign, sign);
  return Angles<decltype(sin)>{cos, sin};
}

/// Puts every place of each rotated head in `sink`, after `x` was read there.
MORTAR_FN void rotate(Tile auto& tile, const auto& x, const auto& angles, const Rotation& rotation,
                      auto precision, const auto& sink) {
  const int begin = rotation.offset;
  const int end = begin + rotation.dim;
  const int half = rotation.dim / 2;
  const bool per_element = rotation.per_element;
  auto product = [=](auto value, auto factor) {
    return round_at<Rounding::rope>(precision, value * factor);
  };
  if (rotation.pairing == Pairing::neox) {
    tile.for_each_pair(begin, half, [&](auto at) {
      auto a = x(at);
      auto b = x(at.moved(half));
      auto cos = angles.cos(at.moved(-begin));
      auto sin = angles.sin(at.moved(-begin));
      sink.put(at, product(a, cos) - product(b, sin));
      if (per_element) {
        cos = angles.cos(at.moved(half - begin));
        sin = angles.sin(at.moved(half - begin));
      }
      sink.put(at.moved(half), product(b, cos) + product(a, sin));
    });
  } else {
    tile.for_each_between(begin, end, [&](auto at) {
      auto own = x(at);
      auto entry = at.moved(-begin);
      sink.put(at, product(own, angles.cos(entry)) + product(exchange(own, 1), angles.sin(entry)));
    });
  }
  MORTAR_NO_UNROLL
  for (int side = 0; side < 2; ++side) {
    tile.for_each_between(side == 0 ? 0 : end, side == 0 ? begin : tile.width,
                          [&](auto at) { sink.put(at, x(at)); });
  }
}

}  // namespace mortar::MORTAR_BACKEND

// The first and last stages of most fusions: reading a float tensor, and writing one.
#pragma once

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

/// The type of one of a call's activations. Only the AnyFloat kernels see types that differ.
MORTAR_FN AnyFloat type_of(const Rows& rows, AnyFloat /*type*/) { return {rows.dtype}; }

template <class Type>
MORTAR_FN Type type_of(const Rows& /*rows*/, Type type) {
  return type;
}

MORTAR_FN auto input(Tile auto& tile, auto type, const Rows& tensor) {
  return tile.read(tile.rows(type, tensor));
}

/// For a stage that also reads other columns than the one that it writes.
MORTAR_FN auto input_anywhere(Tile auto& tile, auto type, const Rows& tensor) {
  return tile.read_anywhere(tile.rows(type, tensor));
}

/// Puts `y` in a sink. `also(at)` runs between the last reading of each place and its store, so
/// both it and the sink may overwrite what `y` reads.
template <class Also = DoNothing>
MORTAR_FN void put_all(Tile auto& tile, const auto& sink, const auto& y, const Also& also = {}) {
  tile.for_each([&](auto at) {
    auto value = y(at);
    also(at);
    sink.put(at, value);
  });
}

/// Each kind of output has its own write_to().
template <class Also = DoNothing>
MORTAR_FN void write_to(Tile auto& tile, const Rows& out, const auto& y, auto precision,
                        const Also& also = {}) {
  put_all(tile, tile.rows(type_of(out, precision.type), out), y, also);
}

MORTAR_FN void clear_padding(Team auto& /*team*/, const Rows& /*out*/) {}

/// What a fused stage passes to the next.
MORTAR_FN auto handed_off(const auto& y, auto precision) {
  return [=](auto at) { return round_at<Rounding::handoff>(precision, y(at)); };
}

}  // namespace mortar::MORTAR_BACKEND

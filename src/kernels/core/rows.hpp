// Places in a tile, and a tile's rows of a tensor.
#pragma once

#include <cstdint>

#include "kernels/core/access.hpp"

namespace mortar::MORTAR_BACKEND {

/// A place in a tile: the lanes of `V` from `column` of `row`. A function of an At that gives the
/// values there is called an expression.
template <class V, class Extent>
struct At {
  using Floats = V;
  using Words = WordsOf<V>;

  int row;
  int column;
  Extent extent;

  [[nodiscard]] MORTAR_FN At moved(int columns) const { return {row, column + columns, extent}; }
  [[nodiscard]] MORTAR_FN Words columns() const { return lane_numbers(As<Words>{}, column); }
  [[nodiscard]] MORTAR_FN auto low() const {
    return At<typename V::Half, Extent>{row, column, extent};
  }
  [[nodiscard]] MORTAR_FN auto high() const {
    return At<typename V::Half, Extent>{row, column + kLanes<V> / 2, extent.after(kLanes<V> / 2)};
  }
};

MORTAR_FN At<Float, First> one_lane(int column) { return {0, column, {1}}; }

struct Zeros {
  template <class At>
  MORTAR_FN auto operator()(At /*at*/) const {
    return splat<typename At::Floats>(0.0F);
  }
};

struct DoNothing {
  template <class... Arguments>
  MORTAR_FN void operator()(Arguments... /*ignored*/) const {}
};

/// Where a tile starts.
struct Place {
  int64_t batch = 0;
  int64_t token = 0;
  int64_t first_row = 0;
  int part = 0;
  int width = 0;
};

/// Where rows start that are equally far apart. Null is an absent tensor.
struct Strided {
  Byte* first = nullptr;
  int64_t stride = 0;

  MORTAR_FN explicit operator bool() const { return first != nullptr; }
  MORTAR_FN Byte* operator()(int row) const { return first + row * stride; }
};

/// A tile's rows of one tensor: an expression that loads them, and a sink that stores to them.
template <class Type, class Starts = Strided>
struct TileRows {
  Type type;
  Starts start;
  int64_t ahead = 0;  ///< Bytes to the rows that will be read next.
  bool stream = false;

  MORTAR_FN explicit operator bool() const { return static_cast<bool>(start); }

  /// The same bytes, as elements of another type.
  template <class Other>
  [[nodiscard]] MORTAR_FN TileRows<Other, Starts> as(Other other) const {
    return {other, start, ahead, stream};
  }

  template <class At>
  [[nodiscard]] MORTAR_FN Byte* address(At at) const {
    return start(at.row) + int64_t{at.column} * size_in_bytes(type);
  }

  template <class At>
  MORTAR_FN auto operator()(At at) const {
    return load<typename At::Floats>(type, address(at), at.extent);
  }

  template <class At>
  MORTAR_FN void put(At at, typename At::Floats values) const {
    store(values, type, address(at), at.extent, stream);
  }
};

}  // namespace mortar::MORTAR_BACKEND

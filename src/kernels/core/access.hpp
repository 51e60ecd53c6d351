// Loads, stores and rounding for any length of vector, from the back end's read, write and rounded,
// which are included first. What a back end cannot do at once is done in halves.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/formats.hpp"
#include "mortar/rounding.hpp"

namespace mortar::MORTAR_BACKEND {

template <class V, class Type, class Extent>
concept ReadsAtOnce = requires(const Byte* from) {
  read(As<V>{}, Type{}, from, Extent{});
};

template <class V, class Type, class Extent>
concept WritesAtOnce = requires(V v, Byte* to) {
  write(v, Type{}, to, Extent{}, false);
};

template <class V, class Type>
concept RoundsAtOnce = requires(V v) {
  rounded(Type{}, v);
};

template <class V, class Type, class Extent>
MORTAR_FN V load(Type type, const Byte* from, Extent extent) {
  if constexpr (std::is_same_v<Type, AnyFloat>) {
    return with_type(type, [&](auto fixed) { return load<V>(fixed, from, extent); });
  } else if constexpr (ReadsAtOnce<V, Type, Extent>) {
    return read(As<V>{}, type, from, extent);
  } else {
    using Half = typename V::Half;
    const Byte* rest = from + kLanes<Half> * Type::kSize;
    return {load<Half>(type, from, extent), load<Half>(type, rest, extent.after(kLanes<Half>))};
  }
}

template <class Type>
MORTAR_FN float load_one(Type type, const Byte* from) {
  return with_type(type, [=]<class Fixed>(Fixed fixed) {
    if constexpr (kVectorLanes == 1 || std::is_same_v<Fixed, F16>) {
      return first_lane(load<Float>(fixed, from, First{1}));
    } else {  // Part of a vector is slow to load.
      uint32_t stored = 0;
      __builtin_memcpy(&stored, from, Fixed::kSize);
      return __builtin_bit_cast(float, stored << (32 - 8 * Fixed::kSize));
    }
  });
}

/// With `stream`, the bytes may bypass the cache.
template <class V, class Type, class Extent>
MORTAR_FN void store(V v, Type type, Byte* to, Extent extent, bool stream = false) {
  if constexpr (std::is_same_v<Type, AnyFloat>) {
    with_type(type, [&](auto fixed) { store(v, fixed, to, extent, stream); });
  } else if constexpr (WritesAtOnce<V, Type, Extent>) {
    write(v, type, to, extent, stream);
  } else {
    constexpr int kHalf = kLanes<V> / 2;
    store(v.low, type, to, extent, stream);
    store(v.high, type, to + kHalf * Type::kSize, extent.after(kHalf), stream);
  }
}

/// R(v): the nearest value of `type`, still as f32.
template <class V, class Type>
MORTAR_FN V round_to(Type type, V v) {
  if constexpr (std::is_same_v<Type, AnyFloat>) {
    return with_type(type, [&](auto fixed) { return round_to(fixed, v); });
  } else if constexpr (std::is_same_v<Type, F32>) {
    return v;
  } else if constexpr (RoundsAtOnce<V, Type>) {
    return rounded(type, v);
  } else {
    return {round_to(type, v.low), round_to(type, v.high)};
  }
}

/// The activations' type, and where values are rounded to it.
template <class Type>
struct Precision {
  Type type;
  Rounding rounding;

  [[nodiscard]] MORTAR_FN Precision without(Rounding point) const {
    return {type, rounding & ~point};
  }
};

/// Rounds if `kPoint` is among the call's. The code is laid out for the default.
template <Rounding kPoint, class V, class Type>
MORTAR_FN V round_at(Precision<Type> precision, V v) {
  if (__builtin_expect(has(precision.rounding, kPoint), has(Rounding::staged, kPoint))) {
    v = round_to(precision.type, v);
  }
  return v;
}

template <class Type>
MORTAR_FN int size_in_bytes(Type any_type) {
  return with_type(any_type, []<class Fixed>(Fixed /*type*/) { return Fixed::kSize; });
}

template <class V>
MORTAR_FN int count_of(Whole /*extent*/) {
  return kLanes<V>;
}

template <class V>
MORTAR_FN int count_of(First extent) {
  return extent.count < kLanes<V> ? extent.count : kLanes<V>;
}

MORTAR_FN Whole halved(Whole extent) { return extent; }
MORTAR_FN First halved(First extent) { return {extent.count / 2}; }

/// Half as many elements as there are lanes, each in two.
template <class V, class Type, class Extent>
MORTAR_FN V load_doubled(Type type, const Byte* from, Extent extent) {
  if constexpr (kIsPair<V>) {
    return doubled(load<typename V::Half>(type, from, halved(extent)));
  } else {
    return doubled(load<V>(type, from, First{count_of<V>(extent) / 2})).low;
  }
}

/// Every other element. Nothing past the last of them is read.
template <class V, class Type>
MORTAR_FN V load_alternate(Type type, const Byte* from, First extent) {
  auto both = load<Pair<V>>(type, from, First{2 * count_of<V>(extent) - 1});
  return evens(both.low, both.high);
}

template <class V, class Type>
MORTAR_FN V load_alternate(Type type, const Byte* from, Whole extent) {
  V first = load<V>(type, from, extent);
  V second = load<V>(type, from + (kLanes<V> - 1) * size_in_bytes(type), extent);
  return {evens(first.low, first.high), odds(second.low, second.high)};
}

/// Two 4-bit codes a byte, the even one low.
template <class V, class Extent>
MORTAR_FN WordsOf<V> load_nibbles(const Byte* from, Extent extent) {
  auto bytes = bits(load_doubled<V>(Low8{}, from, extent));
  return select((lane_numbers(As<WordsOf<V>>{}, 0) & 1U) == 0U, bytes & 0xFU, bytes >> 4);
}

template <class V, class Extent>
MORTAR_FN void store_nibbles(V codes, Byte* to, Extent extent) {
  auto bytes = from_bits(bits(evens(low_of(codes), high_of(codes))) |
                         (bits(odds(low_of(codes), high_of(codes))) << 4));
  if constexpr (kIsPair<V>) {
    store(bytes, Low8{}, to, halved(extent));
  } else {
    store(bytes, Low8{}, to, First{count_of<V>(extent) / 2});
  }
}

}  // namespace mortar::MORTAR_BACKEND

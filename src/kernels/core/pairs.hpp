// Lifts a back end's lane vocabulary, which is included first, to Pair. Any operand may be a plain
// number, which stands for itself in every lane.
#pragma once

#include <cstdint>

#include "kernels/core/types.hpp"

namespace mortar::MORTAR_BACKEND {

template <class V>
inline constexpr bool kIsPair = false;
template <class V>
inline constexpr bool kIsPair<Pair<V>> = true;

template <class V>
inline constexpr int kLanes = kVectorLanes;
template <class V>
inline constexpr int kLanes<Pair<V>> = 2 * kLanes<V>;

template <class V>
MORTAR_FN auto low_of(V v) {
  if constexpr (kIsPair<V>) {
    return v.low;
  } else {
    return v;
  }
}

template <class V>
MORTAR_FN auto high_of(V v) {
  if constexpr (kIsPair<V>) {
    return v.high;
  } else {
    return v;
  }
}

template <class V>
MORTAR_FN Pair<V> join(V low, V high) {
  return {low, high};
}

#define MORTAR_LIFT_OPERATOR(op)                                            \
  template <class A, class B>                                               \
  requires(kIsPair<A> || kIsPair<B>) MORTAR_FN auto operator op(A a, B b) { \
    return join(low_of(a) op low_of(b), high_of(a) op high_of(b));          \
  }

#define MORTAR_LIFT_FUNCTION(name)                                               \
  template <class... Operands>                                                   \
  requires(kIsPair<Operands> || ...) MORTAR_FN auto name(Operands... operands) { \
    return join(name(low_of(operands)...), name(high_of(operands)...));          \
  }

MORTAR_LIFT_OPERATOR(+)
MORTAR_LIFT_OPERATOR(-)
MORTAR_LIFT_OPERATOR(*)
MORTAR_LIFT_OPERATOR(/)
MORTAR_LIFT_OPERATOR(&)
MORTAR_LIFT_OPERATOR(|)
MORTAR_LIFT_OPERATOR(^)
MORTAR_LIFT_OPERATOR(<<)
MORTAR_LIFT_OPERATOR(>>)
MORTAR_LIFT_OPERATOR(<)  // Of floats, or of words below 2^31.
MORTAR_LIFT_OPERATOR(==)
MORTAR_LIFT_FUNCTION(bits)
MORTAR_LIFT_FUNCTION(from_bits)
MORTAR_LIFT_FUNCTION(to_float)  // Of signed integers.
MORTAR_LIFT_FUNCTION(sqrt)
MORTAR_LIFT_FUNCTION(fma)
MORTAR_LIFT_FUNCTION(min)  // Which operand a NaN gives differs between back ends.
MORTAR_LIFT_FUNCTION(max)
MORTAR_LIFT_FUNCTION(select)

#undef MORTAR_LIFT_OPERATOR
#undef MORTAR_LIFT_FUNCTION

template <class V>
using WordsOf = decltype(bits(V{}));

template <class V, class Number>
MORTAR_FN V splat(Number number) {
  if constexpr (kIsPair<V>) {
    auto half = splat<typename V::Half>(number);
    return {half, half};
  } else {
    return V(number);
  }
}

/// first, first + 1, ...
template <class W>
MORTAR_FN Pair<W> lane_numbers(As<Pair<W>> /*as*/, uint32_t first) {
  return {lane_numbers(As<W>{}, first), lane_numbers(As<W>{}, first + kLanes<W>)};
}

/// The even lanes of `first`, then those of `second`.
template <class V>
MORTAR_FN Pair<V> evens(Pair<V> first, Pair<V> second) {
  return {evens(first.low, first.high), evens(second.low, second.high)};
}

template <class V>
MORTAR_FN Pair<V> odds(Pair<V> first, Pair<V> second) {
  return {odds(first.low, first.high), odds(second.low, second.high)};
}

/// Each lane twice.
template <class V>
MORTAR_FN Pair<Pair<V>> doubled(Pair<V> v) {
  return {doubled(v.low), doubled(v.high)};
}

/// Lane i gets lane i ^ distance, for a power of two below the lane count.
template <class V>
MORTAR_FN Pair<V> exchange(Pair<V> v, int distance) {
  if (distance == kLanes<V>) return {v.high, v.low};
  return {exchange(v.low, distance), exchange(v.high, distance)};
}

template <int kBits, class W>
MORTAR_FN Pair<W> rotated_left(Pair<W> x) {
  return {rotated_left<kBits>(x.low), rotated_left<kBits>(x.high)};
}

template <class M>
MORTAR_FN uint64_t lane_bits(Pair<M> mask) {
  return lane_bits(mask.low) | lane_bits(mask.high) << kLanes<M>;
}

/// Calls `body(column, that lane of each of words...)` for each wanted lane, in order.
template <class M, class Body, class... Words>
MORTAR_FN void for_each_lane(Pair<M> wanted, int column, const Body& body, Words... words) {
  if constexpr (kVectorLanes == 1) {  // Registers cannot be indexed.
    for_each_lane(wanted.low, column, body, words.low...);
    for_each_lane(wanted.high, column + kLanes<M>, body, words.high...);
  } else {
    auto lane_of = [](const auto& vectors, int lane) {
      uint32_t word = 0;
      __builtin_memcpy(&word, reinterpret_cast<const Byte*>(&vectors) + 4 * lane, 4);
      return word;
    };
    for (uint64_t lanes = lane_bits(wanted); lanes != 0; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      body(column + lane, lane_of(words, lane)...);
    }
  }
}

/// Combines neighbouring vectors until one is left.
template <class V, class Combine>
MORTAR_FN auto fold(const V& v, const Combine& combine) {
  if constexpr (kIsPair<V>) {
    return combine(fold(v.low, combine), fold(v.high, combine));
  } else {
    return v;
  }
}

struct Plus {
  template <class V>
  MORTAR_FN V operator()(V a, V b) const {
    return a + b;
  }
};

template <class M>
MORTAR_FN bool any(Pair<M> mask) {
  return any(fold(mask, [](auto a, auto b) { return either(a, b); }));
}

MORTAR_FN uint32_t first_word(Word x) {
  return __builtin_bit_cast(uint32_t, first_lane(from_bits(x)));
}

/// Combines the lanes of one vector, where their order does not matter.
template <int kDistance = kVectorLanes / 2, class Combine>
MORTAR_FN uint32_t across_lanes(Word x, const Combine& combine) {
  if constexpr (kDistance == 0) {
    return first_word(x);
  } else {
    return across_lanes<kDistance / 2>(combine(x, bits(exchange(from_bits(x), kDistance))),
                                       combine);
  }
}

/// Puts `outside` in the lanes that are not in the row.
template <class V>
MORTAR_FN V within(Whole /*extent*/, V v, float /*outside*/ = 0) {
  return v;
}

template <class V>
MORTAR_FN V within(First extent, V v, float outside = 0) {
  const auto count = static_cast<uint32_t>(extent.count > 0 ? extent.count : 0);
  return select(lane_numbers(As<WordsOf<V>>{}, 0) < count, v, outside);
}

}  // namespace mortar::MORTAR_BACKEND

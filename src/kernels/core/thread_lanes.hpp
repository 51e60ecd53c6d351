// The lane vocabulary of one thread, for the scalar CPU path and for GPUs.
#pragma once

#include <cstdint>

#include "kernels/core/types.hpp"

namespace mortar::MORTAR_BACKEND {

using Float = float;
using Word = uint32_t;
inline constexpr int kVectorLanes = 1;

template <class To, class From>
MORTAR_FN To bit_cast(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof(to));
  return to;
}

MORTAR_FN Word bits(Float x) { return bit_cast<Word>(x); }
MORTAR_FN Float from_bits(Word x) { return bit_cast<Float>(x); }
MORTAR_FN Float fma(Float a, Float b, Float c) { return __builtin_fmaf(a, b, c); }
MORTAR_FN Float sqrt(Float x) { return __builtin_sqrtf(x); }
MORTAR_FN Float min(Float a, Float b) { return __builtin_fminf(a, b); }
MORTAR_FN Float max(Float a, Float b) { return __builtin_fmaxf(a, b); }
MORTAR_FN Word min(Word a, Word b) { return a < b ? a : b; }
MORTAR_FN Word max(Word a, Word b) { return a < b ? b : a; }
MORTAR_FN Float select(bool condition, Float yes, Float no) { return condition ? yes : no; }
MORTAR_FN Word select(bool condition, Word yes, Word no) { return condition ? yes : no; }

MORTAR_FN bool all(bool condition) { return condition; }
MORTAR_FN bool either(bool a, bool b) { return a || b; }
MORTAR_FN bool any(bool condition) { return condition; }
MORTAR_FN Float to_float(Word x) { return static_cast<Float>(static_cast<int32_t>(x)); }

template <int kBits>
MORTAR_FN Word rotated_left(Word x) {
  return x << kBits | x >> (32 - kBits);
}

MORTAR_FN uint64_t lane_bits(bool condition) { return condition ? 1 : 0; }
// nvcc has no __builtin_ctz.
MORTAR_FN int lowest_bit(uint64_t x) { return __builtin_popcountll(~x & (x - 1)); }

template <class Body, class... Words>
MORTAR_FN void for_each_lane(bool wanted, int column, const Body& body, Words... words) {
  if (wanted) body(column, words...);
}

MORTAR_FN Word lane_numbers(As<Word> /*as*/, uint32_t first) { return first; }
MORTAR_FN float first_lane(Float x) { return x; }
MORTAR_FN Float evens(Float first, Float /*second*/) { return first; }
MORTAR_FN Float odds(Float /*first*/, Float second) { return second; }
MORTAR_FN Pair<Float> doubled(Float x) { return {x, x}; }
MORTAR_FN Float exchange(Float x, int /*distance*/) { return x; }

}  // namespace mortar::MORTAR_BACKEND

// The lane vocabulary on Highway, for the one instruction set that this unit is compiled for.
#pragma once

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <concepts>
#include <cstdint>

#include "kernels/core/types.hpp"

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128 || HWY_HAVE_SCALABLE
#error "Highway did not pick AVX2, AVX-512 or NEON; remove -march from the compiler's flags"
#endif

namespace mortar::MORTAR_BACKEND {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::ScalableTag<uint32_t>;
using SignedTag = hn::ScalableTag<int32_t>;
inline constexpr int kVectorLanes = hn::MaxLanes(FloatTag{});

// Highway's vectors are wrapped so that a plain number converts to one.
template <class Number>
struct Vector {
  using Raw = hn::Vec<hn::ScalableTag<Number>>;
  Raw raw;

  Vector() = default;
  Vector(Raw lanes) : raw(lanes) {}
  template <std::same_as<Number> Same>
  Vector(Same number) : raw(hn::Set(hn::ScalableTag<Number>{}, number)) {}
};

using Float = Vector<float>;
using Word = Vector<uint32_t>;

struct Mask {
  hn::Mask<FloatTag> raw;
};

inline Word bits(Float x) { return hn::BitCast(WordTag{}, x.raw); }
inline Float from_bits(Word x) { return hn::BitCast(FloatTag{}, x.raw); }
inline float first_lane(Float x) { return hn::GetLane(x.raw); }

inline Float operator+(Float a, Float b) { return hn::Add(a.raw, b.raw); }
inline Float operator-(Float a, Float b) { return hn::Sub(a.raw, b.raw); }
inline Float operator*(Float a, Float b) { return hn::Mul(a.raw, b.raw); }
inline Float operator/(Float a, Float b) { return hn::Div(a.raw, b.raw); }
inline Float fma(Float a, Float b, Float c) { return hn::MulAdd(a.raw, b.raw, c.raw); }
inline Float sqrt(Float x) { return hn::Sqrt(x.raw); }
inline Float min(Float a, Float b) { return hn::Min(a.raw, b.raw); }
inline Float max(Float a, Float b) { return hn::Max(a.raw, b.raw); }
inline Mask operator<(Float a, Float b) { return {hn::Lt(a.raw, b.raw)}; }
inline Mask operator==(Float a, Float b) { return {hn::Eq(a.raw, b.raw)}; }
inline Float select(Mask m, Float yes, Float no) { return hn::IfThenElse(m.raw, yes.raw, no.raw); }
inline bool all(Mask m) { return hn::AllTrue(FloatTag{}, m.raw); }
inline Mask either(Mask a, Mask b) { return {hn::Or(a.raw, b.raw)}; }
inline bool any(Mask m) { return !hn::AllFalse(FloatTag{}, m.raw); }
inline Float to_float(Word x) { return hn::ConvertTo(FloatTag{}, hn::BitCast(SignedTag{}, x.raw)); }

inline Word operator+(Word a, Word b) { return hn::Add(a.raw, b.raw); }
inline Word operator-(Word a, Word b) { return hn::Sub(a.raw, b.raw); }
inline Word operator*(Word a, Word b) { return hn::Mul(a.raw, b.raw); }
inline Word operator&(Word a, Word b) { return hn::And(a.raw, b.raw); }
inline Word operator|(Word a, Word b) { return hn::Or(a.raw, b.raw); }
inline Word operator^(Word a, Word b) { return hn::Xor(a.raw, b.raw); }
inline Word operator<<(Word a, int by) {
  if (__builtin_constant_p(by)) return hn::ShiftLeftSame(a.raw, by);
  return hn::Shl(a.raw, Word(static_cast<uint32_t>(by)).raw);
}
inline Word operator>>(Word a, int by) {
  if (__builtin_constant_p(by)) return hn::ShiftRightSame(a.raw, by);
  return hn::Shr(a.raw, Word(static_cast<uint32_t>(by)).raw);
}
inline Word operator>>(Word a, Word by) { return hn::Shr(a.raw, by.raw); }
template <int kBits>
Word rotated_left(Word x) {
  return hn::RotateRight<32 - kBits>(x.raw);
}
inline Word min(Word a, Word b) { return hn::Min(a.raw, b.raw); }
inline Word max(Word a, Word b) { return hn::Max(a.raw, b.raw); }
inline Mask operator==(Word a, Word b) {
  return {hn::RebindMask(FloatTag{}, hn::Eq(a.raw, b.raw))};
}

inline Mask operator<(Word a, Word b) {
  const SignedTag tag;
  return {hn::RebindMask(FloatTag{}, hn::Lt(hn::BitCast(tag, a.raw), hn::BitCast(tag, b.raw)))};
}

inline Word select(Mask m, Word yes, Word no) {
  return hn::IfThenElse(hn::RebindMask(WordTag{}, m.raw), yes.raw, no.raw);
}

inline Word lane_numbers(As<Word> /*as*/, uint32_t first) {
  static constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Word(hn::LoadU(WordTag{}, kNumbers)) + first;
}

inline int lowest_bit(uint64_t x) { return __builtin_ctzll(x); }

/// Bit i is lane i.
inline uint64_t lane_bits(Mask m) {
  uint64_t lanes = 0;
  hn::StoreMaskBits(FloatTag{}, m.raw, reinterpret_cast<uint8_t*>(&lanes));
  return lanes;
}

inline Float evens(Float first, Float second) {
  return hn::ConcatEven(FloatTag{}, second.raw, first.raw);
}

inline Float odds(Float first, Float second) {
  return hn::ConcatOdd(FloatTag{}, second.raw, first.raw);
}

inline Float permuted(Float x, Word lanes) {
  return hn::TableLookupLanes(x.raw, hn::IndicesFromVec(FloatTag{}, lanes.raw));
}

inline Pair<Float> doubled(Float x) {
  return {permuted(x, lane_numbers(As<Word>{}, 0) >> 1),
          permuted(x, lane_numbers(As<Word>{}, kVectorLanes) >> 1)};
}

inline Float exchange(Float x, int distance) {
  if (__builtin_constant_p(distance)) {  // These take a fraction of a permutation's time.
    if (distance == 1) return hn::Shuffle2301(x.raw);
    if (distance == 2) return hn::Shuffle1032(x.raw);
#if HWY_TARGET == HWY_AVX2
    return hn::SwapAdjacentBlocks(x.raw);
#endif
  }
  return permuted(x, lane_numbers(As<Word>{}, 0) ^ static_cast<uint32_t>(distance));
}

}  // namespace mortar::MORTAR_BACKEND

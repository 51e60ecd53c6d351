// Conversions between whole vectors of narrow elements and f32 lanes, with AVX2 and NEON.
#pragma once

#include "cpu/highway_access.hpp"

namespace mortar::MORTAR_BACKEND {

#if HWY_ARCH_X86

inline HalfPair top_halves(Pair<Word> x) {
  const __m256i tops = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(2, 3, 6, 7, 10, 11, 14, 15, 2, 3, 6, 7, 10, 11, 14, 15));
  const __m256i both = _mm256_blend_epi32(_mm256_shuffle_epi8(x.low.raw.raw, tops),
                                          _mm256_shuffle_epi8(x.high.raw.raw, tops), 0xCC);
  return {_mm256_permute4x64_epi64(both, 0xD8)};
}

/// A broadcasting load leaves one shuffle to do, where widening and shifting would be two.
inline Float read(As<Float> /*as*/, Top16 /*type*/, const Byte* from, Whole extent) {
  const __m256i twice = _mm256_broadcastsi128_si256(get(HalfTag{}, from, extent).raw);
  Word sources =
      (lane_numbers(As<Word>{}, 0) << 17) + (lane_numbers(As<Word>{}, 0) << 25) + 0x01008080U;
  return from_bits(Word::Raw{_mm256_shuffle_epi8(twice, sources.raw.raw)});
}

/// Each 128 bits of the result hold the bytes of those 128 bits of all four vectors.
inline Word packed_in_blocks(Quad x) {
  auto pack = [](Pair<Word> two) { return _mm256_packus_epi32(two.low.raw.raw, two.high.raw.raw); };
  return Word::Raw{_mm256_packus_epi16(pack(bits(x.low)), pack(bits(x.high)))};
}

inline bool has_nan(Pair<Float> x) {
  return _mm256_movemask_ps(_mm256_cmp_ps(x.low.raw.raw, x.high.raw.raw, _CMP_UNORD_Q)) != 0;
}

#else

/// Or infinities of both signs.
inline bool has_nan(Pair<Float> x) {
  return !hn::AllFalse(FloatTag{}, hn::IsNaN((x.low + x.high).raw));
}

inline HalfPair top_halves(Pair<Word> x) {
  const HalfPairTag tag;
  return hn::ConcatOdd(tag, hn::BitCast(tag, x.high.raw), hn::BitCast(tag, x.low.raw));
}

inline Word packed_in_blocks(Quad x) {
  const hn::ScalableTag<uint8_t> tag;
  auto pack = [&](auto low, auto high) {
    return hn::ConcatEven(tag, hn::BitCast(tag, high), hn::BitCast(tag, low));
  };
  return hn::BitCast(
      WordTag{}, pack(pack(x.low.low.raw, x.low.high.raw), pack(x.high.low.raw, x.high.high.raw)));
}

#endif

inline bool has_nan(Quad x) {
  return has_nan(Pair<Float>{x.low.low + x.low.high, x.high.low + x.high.high});
}

/// As bf16_on_top, with one test for NaNs in place of one a vector.
template <class V>
auto all_on_top(Pair<V> x) {
  if (HWY_UNLIKELY(has_nan(x))) x = with_plain_nans(x);
  return bf16_number_on_top(x);
}

inline hn::Vec<HalfTag> to_bf16(Float x) { return top_halves(bf16_on_top(x)); }
inline HalfPair to_bf16(Pair<Float> x) { return top_halves(all_on_top(x)); }

inline Pair<HalfPair> to_bf16(Quad x) {
  auto [low, high] = all_on_top(x);
  return {top_halves(low), top_halves(high)};
}

inline Pair<Float> rounded(BF16 /*type*/, Pair<Float> x) {
  return from_bits(all_on_top(x) & 0xFFFF0000U);
}
inline Quad rounded(BF16 /*type*/, Quad x) { return from_bits(all_on_top(x) & 0xFFFF0000U); }

}  // namespace mortar::MORTAR_BACKEND

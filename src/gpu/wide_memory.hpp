// A thread's aligned accesses of up to 16 bytes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/thread_memory.hpp"

namespace mortar::gpu {

/// f32 in a block's shared memory. Every other type is in global memory.
struct SharedF32 : F32 {};

template <class Type>
concept ConvertsTwo = requires(Pair<Float> two) {
  narrow_two(Type{}, two);
};

template <int kWords>
struct alignas(4 * kWords) [[gnu::may_alias]] Access {
  uint32_t words[kWords];
};

template <class V, class Type>
inline constexpr int kBytesOf = kLanes<V>* Type::kSize;

template <class V, class Type>
concept FillsAccess = kBytesOf<Pair<V>, Type>
>= 4 && kBytesOf<Pair<V>, Type> <= 16;

template <class V, class Type>
MORTAR_FN auto* access_at(const Byte* address) {
  using Stored = Access<kBytesOf<V, Type> / 4>;
  expect_aligned(address, sizeof(Stored));
  if constexpr (!std::is_same_v<Type, SharedF32>) expect_global(address);
  return reinterpret_cast<Stored*>(const_cast<Byte*>(address));
}

template <class V, int kByte, class Type>
MORTAR_FN V unpack(Type type, const uint32_t* words) {
  if constexpr (kIsPair<V>) {
    using Half = typename V::Half;
    return {unpack<Half, kByte>(type, words),
            unpack<Half, kByte + kBytesOf<Half, Type>>(type, words)};
  } else {
    return widen(type, words[kByte / 4] >> (kByte % 4 * 8) & (~0U >> (32 - 8 * Type::kSize)));
  }
}

template <int kByte, class V, class Type>
MORTAR_FN void pack(const V& v, Type type, uint32_t* words) {
  if constexpr (kLanes<V> == 2 && ConvertsTwo<Type>) {
    words[kByte / 4] = narrow_two(type, v);
  } else if constexpr (kIsPair<V>) {
    pack<kByte>(v.low, type, words);
    pack<kByte + kBytesOf<V, Type> / 2>(v.high, type, words);
  } else {
    words[kByte / 4] |= narrow(type, v) << (kByte % 4 * 8);
  }
}

template <class V, class Type>
requires FillsAccess<V, Type> MORTAR_FN Pair<V> read(As<Pair<V>> /*as*/, Type type,
                                                     const Byte* from, Whole /*extent*/) {
  const auto access = *access_at<Pair<V>, Type>(from);
  return unpack<Pair<V>, 0>(type, access.words);
}

template <class V, class Type>
requires FillsAccess<V, Type> MORTAR_FN void write(const Pair<V>& v, Type type, Byte* to,
                                                   Whole /*extent*/, bool /*stream*/) {
  Access<kBytesOf<Pair<V>, Type> / 4> access{};
  pack<0>(v, type, access.words);
  *access_at<Pair<V>, Type>(to) = access;
}

template <ConvertsTwo Type>
MORTAR_FN Pair<Float> rounded(Type type, const Pair<Float>& two) {
  const Word both = narrow_two(type, two);
  return unpack<Pair<Float>, 0>(type, &both);
}

}  // namespace mortar::gpu

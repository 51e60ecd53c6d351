// The noise that `sample` adds to a token's logit.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>

namespace mortar::reference {

/// What MurmurHash3_x86_32 does to each word before it joins the state.
constexpr uint32_t scrambled(uint32_t word) {
  return std::rotl(word * 0xCC9E2D51, 15) * 0x1B873593;
}

/// MurmurHash3_x86_32 of 16 bytes, with a hash seed of 0.
constexpr uint32_t token_hash(uint64_t seed, uint64_t position, uint64_t token) {
  uint32_t h = 0;
  for (const uint64_t word : {seed, seed >> 32, position, token}) {
    h = std::rotl(h ^ scrambled(static_cast<uint32_t>(word)), 13) * 5 + 0xE6546B64;
  }
  h ^= 16;
  h = (h ^ h >> 16) * 0x85EBCA6B;
  h = (h ^ h >> 13) * 0xC2B2AE35;
  return h ^ h >> 16;
}

static_assert(token_hash(0, 0, 0) == 0x8134CDF8);
static_assert(token_hash(42, 7, 1000) == 0xC60A8070);

inline double gumbel_noise(uint32_t hash) {
  return -std::log(-std::log1p(-(hash + 0.5) * 0x1p-32));
}

}  // namespace mortar::reference

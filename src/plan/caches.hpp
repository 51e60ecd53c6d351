// The formats of a paged cache. In their Rows a batch is a block, a token a row of it, and a row a
// head. src/kernels/stages/caches.hpp writes and reads each.
#pragma once

#include <cstdint>

#include "plan/codes.hpp"
#include "plan/operands.hpp"

namespace mortar {

/// Elements of the activations' type, or FP8 codes under the caller's scale.
struct ElementCache {
  Rows rows;
  bool quantized = false;
  CodeFormat format;
  GivenFloat scale;
};

/// bf16, whatever the activations are.
struct Bf16Cache {
  Rows rows;
};

/// Preshuffled codes lie in square tiles of this side.
inline constexpr int kShuffleTile = 16;

/// One head of FP8 codes, with an f32 scale for each group of them.
struct GroupCache {
  Rows codes;
  Rows scales;  ///< They may be unaligned.
  Quantizer quantizer;
  int32_t run_stride = kShuffleTile;  ///< Bytes between a row's runs of kShuffleTile codes.
  int64_t tile_gap = 0;               ///< Bytes that are skipped after each kShuffleTile rows.
};

/// FlashMLA's slot: e4m3 codes, an f32 scale for each group of them, then the rotated key in bf16.
struct FlashMlaCache {
  static constexpr int kLatent = 512;
  static constexpr int kGroup = 128;
  static constexpr int kKey = 64;
  static constexpr int kKeyOffset = kLatent + 4 * (kLatent / kGroup);
  static constexpr int kSlotBytes = kKeyOffset + 2 * kKey;

  GroupCache latent;
  Bf16Cache key;
};

/// An MLA slot as the latent's elements, then the key's.
struct MlaCache {
  ElementCache latent;
  ElementCache key;
};

}  // namespace mortar

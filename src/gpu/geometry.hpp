// How a grid is laid over a GPU. A team of threads takes one row, or one segment of it, at a time.
// A team is part of a warp or else the whole block, so the warp's width never matters.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "plan/split.hpp"

namespace mortar::gpu {

inline constexpr int kPackLanes = 8;                  ///< Elements in one access.
inline constexpr int kQuad = kSumLanes / kPackLanes;  ///< Threads that span the accumulators.
inline constexpr int kMaxGroupThreads = 32;           ///< The most that shuffle together.
inline constexpr int kMaxBlockThreads = 512;

/// As Divisor, in a fifth of the instructions, for numbers up to kLargest (Granlund and
/// Montgomery).
class ShortDivisor {
 public:
  static constexpr int64_t kLargest = INT32_MAX;

  struct Division {
    uint32_t quotient;
    uint32_t remainder;
  };

  ShortDivisor() = default;
  /// `value` is 1 or more.
  explicit ShortDivisor(int64_t value)
      : value_(value),
        shift_(std::bit_width(value_ - 1)),
        multiplier_((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1) {}

  [[nodiscard]] MORTAR_SHARED uint32_t value() const { return value_; }

  [[nodiscard]] MORTAR_SHARED Division divide(uint32_t dividend) const {
    const auto high = static_cast<uint32_t>(uint64_t{dividend} * multiplier_ >> 32);
    const uint32_t quotient = (high + dividend) >> shift_;
    return {quotient, dividend - quotient * value_};
  }

 private:
  uint32_t value_ = 1;
  uint32_t shift_ = 0;
  uint32_t multiplier_ = 1;
};

/// Items are numbered by batch, token, row and last by segment.
template <class Index, class By>
struct Numbering {
  Index items = 0;
  By segments;
  By rows_per_token;
  By tokens;
};

struct Geometry {
  bool tuned = false;  ///< Aligned and whole accesses, and a row that fits in registers.
  int32_t packs = 0;   ///< How many accesses of a row a thread holds.
  int32_t blocks = 0;
  int32_t block_threads = 0;
  int32_t team_threads = 0;
  int32_t teams_per_block = 0;
  int32_t team_shift = 0;        ///< A thread's index, shifted right by this, is its team's.
  int32_t team_step = 1;         ///< Items between those of neighbouring teams: 1 or 2.
  int32_t reduction_floats = 0;  ///< Of shared memory, for each team.
  int32_t scratch_floats = 0;
  Numbering<uint32_t, ShortDivisor> tuned_numbering;
  Numbering<int64_t, Divisor> general_numbering;
  Split split;
  uint64_t* fault_word = nullptr;
  uint8_t caller = 0;

  [[nodiscard]] size_t shared_bytes() const {
    return sizeof(float) * teams_per_block * (reduction_floats + scratch_floats);
  }
};

/// What a kernel asks of its geometry.
struct Needs {
  int fewest_packs;
  int most_threads;
  bool reduces;
  bool uses_scratch;
};

Geometry lay_out(const Grid& grid, const Needs& needs);

/// For split rows: a block takes a row, or a slice of one where there are too few to fill the chip.
Geometry lay_out_split(const Grid& grid, const SplitNeeds& needs, size_t shared_bytes);

}  // namespace mortar::gpu

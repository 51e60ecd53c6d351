// Reads a token's indices. The CPU runs this over all tokens before it writes anything; a GPU runs
// it in the kernel. `report(argument, value, end)` hears of each value that is not below `end`.
#pragma once

#include <cstdint>

#include "plan/operands.hpp"

namespace mortar {

/// The arguments whose values are checked. For those from `temperature` on, a value is an f32's
/// bits.
enum class IndexArgument : uint8_t {
  slots,
  positions,
  counts,
  block_table,
  cumulative_lengths,
  ids,
  prompt_ids,
  output_ids,
  top_k,
  expert_ids,
  expert_map,
  routes,
  places,
  starts,
  ends,
  temperature,
  top_p,
  min_p,
  soft_cap,
  repetition_penalty,
  frequency_penalty,
  presence_penalty,
};

MORTAR_SHARED bool is_below(int64_t index, int64_t end) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(end);
}

/// A list for each row, of indices below `end` or of -1 for none.
struct IndexLists {
  static constexpr int64_t kFaulty = -2;

  Indices indices;
  int64_t length = 0;
  int64_t end = 0;
  IndexArgument argument = IndexArgument::ids;

  MORTAR_SHARED explicit operator bool() const { return static_cast<bool>(indices); }

  template <class Report>
  MORTAR_SHARED int64_t operator()(int64_t row, int64_t entry, const Report& report) const {
    const int64_t index = indices(entry, row);
    if (index == -1 || is_below(index, end)) return index;
    report(argument, index, end);
    return kFaulty;
  }
};

struct Slots {
  Indices indices;
  int64_t count = 0;     ///< Later tokens are padding.
  int64_t capacity = 0;  ///< Slots in the cache.
  Divisor block_size;
  bool used = false;  ///< False for an operator with no cache, whose tokens are never padding.
  int64_t cache_bytes = 0;
};

struct Positions {
  Indices indices;  ///< Absent when the tables have the tokens' shape.
  int64_t table_rows = 0;
  int32_t axes = 1;  ///< 3 for multimodal RoPE.
};

/// A row of a paged cache.
struct CacheRow {
  int64_t block = -1;
  int64_t row = 0;

  MORTAR_SHARED explicit operator bool() const { return block >= 0; }
};

enum class Outcome : uint8_t {
  compute,
  zeros,  ///< Padding, with a position outside the tables.
  skip,   ///< A fault was reported.
};

struct TokenIndices {
  Outcome outcome = Outcome::compute;
  CacheRow slot;  ///< Absent for padding.
  int64_t time = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t valid_rows = INT64_MAX;  ///< The token's later rows are left alone.
  int64_t run = 1;                 ///< Tokens, from this one, in neighbouring rows of its block.
};

// A look-up is a function of (batch, token, report) that gives a token's indices.

/// For an operator that has none.
struct NoIndices {
  template <class Report>
  MORTAR_SHARED TokenIndices operator()(int64_t /*batch*/, int64_t /*token*/,
                                        const Report& /*report*/) const {
    return {};
  }
};

template <class Report>
MORTAR_SHARED TokenIndices look_up_token(const Slots& slots, const Positions& positions,
                                         int64_t batch, int64_t token, const Report& report) {
  TokenIndices found;
  const int64_t slot = token < slots.count ? slots.indices(token) : -1;
  if (positions.indices) {
    found.time = found.height = found.width = positions.indices(token, batch);
    if (positions.axes > 1) {
      found.height = positions.indices(token, batch, 1);
      found.width = positions.indices(token, batch, 2);
    }
    const int64_t end = positions.table_rows;
    const int64_t suspect = !is_below(found.time, end)     ? found.time
                            : !is_below(found.height, end) ? found.height
                                                           : found.width;
    if (!is_below(suspect, end)) {
      if (slots.used && slot < 0) return {Outcome::zeros, {}};
      report(IndexArgument::positions, suspect, end);
      return {Outcome::skip, {}};
    }
  }
  if (slot >= slots.capacity) {
    report(IndexArgument::slots, slot, slots.capacity);
    return {Outcome::skip, {}};
  }
  if (slot >= 0) {
    Division place = slots.block_size.divide(slot);
    found.slot = {place.quotient, place.remainder};
  }
  return found;
}

struct SlotsAndPositions {
  const Slots& slots;
  const Positions& positions;

  template <class Report>
  MORTAR_SHARED TokenIndices operator()(int64_t batch, int64_t token, const Report& report) const {
    return look_up_token(slots, positions, batch, token, report);
  }
};

struct SlotsAlone {
  const Slots& slots;

  template <class Report>
  MORTAR_SHARED TokenIndices operator()(int64_t batch, int64_t token, const Report& report) const {
    return look_up_token(slots, {}, batch, token, report);
  }
};

/// The valid rows of each expert, which stands for a token.
struct RowCounts {
  Indices counts;  ///< If absent, every row is valid.
  int64_t rows = 0;

  template <class Report>
  MORTAR_SHARED TokenIndices operator()(int64_t /*batch*/, int64_t expert,
                                        const Report& report) const {
    if (!counts) return {};
    const int64_t count = counts(expert);
    if (is_below(count, rows + 1)) return {.valid_rows = count};
    report(IndexArgument::counts, count, rows + 1);
    return {Outcome::skip};
  }
};

/// Where the rows of a gather come from.
struct SequenceTable {
  Indices blocks;
  Indices starts;
  int64_t sequences = 0;
  int64_t longest = 0;  ///< Tokens that a row of the block table can hold.
  int64_t cache_blocks = 0;
  int64_t tokens = 0;  ///< Rows of the output.
  Divisor block_size;
  int64_t run_limit = int64_t{1} << 16;  ///< A power of two. No run passes a multiple of it.

  /// A sequence's block; negative after a fault.
  template <class Report>
  MORTAR_SHARED int64_t block_of(int64_t sequence, int64_t entry, const Report& report) const {
    const int64_t block = blocks(entry, sequence);
    if (is_below(block, cache_blocks)) return block;
    report(IndexArgument::block_table, block, cache_blocks);
    return -1;
  }

  /// The slot is absent past the last sequence and after a fault.
  template <class Report>
  MORTAR_SHARED TokenIndices operator()(int64_t /*batch*/, int64_t token,
                                        const Report& report) const {
    int64_t end = starts(sequences);
    if (!is_below(end, tokens + 1)) {
      report(IndexArgument::cumulative_lengths, end, tokens + 1);
      return {};
    }
    if (token >= end) return {.run = tokens - token};
    int64_t sequence = 0;
    for (int64_t after = sequences; after - sequence > 1;) {
      const int64_t middle = (sequence + after) / 2;
      const int64_t start = starts(middle);
      if (start <= token) {
        sequence = middle;
      } else {
        after = middle;
        end = start;
      }
    }
    const int64_t start = starts(sequence);
    if (!is_below(start, token + 1) || sequences == 0 || token - start >= longest) {
      report(IndexArgument::cumulative_lengths, start, token + 1);
      return {};
    }
    const auto [entry, row] = block_size.divide(token - start);
    const int64_t in_block = smaller(block_size.value() - row, run_limit - (row & (run_limit - 1)));
    return {.slot = {block_of(sequence, entry, report), row},
            .run = smaller(in_block, end - token)};
  }
};

}  // namespace mortar

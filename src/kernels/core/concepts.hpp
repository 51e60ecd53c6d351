// What kernels may ask of a back end. Tails, alignment, prefetches, shuffles and barriers all lie
// behind these.
#pragma once

#include <concepts>

#include "kernels/core/split_row.hpp"
#include "plan/lookup.hpp"

namespace mortar::MORTAR_BACKEND {

// clang-format off

/// The rows that a team works on together. A Float that stands for them has a lane for each.
template <class T>
concept Tile = std::derived_from<T, Place> &&
    requires(T tile, F32 type, const Rows& tensor, TileRows<F32> rows, Zeros values, DoNothing body,
             Float for_each_row, int column) {
  // Finding rows: in a tensor, in the token's slot of a cache, and in a slot that will be written.
  tile.rows(type, tensor);
  tile.slot_rows(type, tensor);
  tile.slot_rows_to_write(type, tensor);
  { tile.has_slot() } -> std::same_as<bool>;
  { tile.head(0) } -> std::same_as<int64_t>;

  // Declaring an input, which the back end then prefetches or loads as suits it. The first gives
  // an expression for the places of for_each(), sum() and the grouped loops alone.
  tile.read(rows);
  tile.read_anywhere(rows);

  // Evaluating an expression once: for those same places, or for any, as `fill(sink)` puts them.
  tile.hold(values);
  tile.collect(body);
  // Stores the values too, and calls `body(held, pending)`. `pending(at)` must run between the last
  // use of a place and the store of what was made from it.
  tile.write_and_hold(values, rows, true, body);

  // Loops, which call `body(at)`, or `body(row)` in one thread.
  tile.for_each(body);
  tile.for_each_between(column, column, body);
  tile.for_each_pair(column, column, body);
  tile.for_each_in_groups(column, values, body);
  tile.for_each_row(body);
  tile.copy(rows, rows);

  // A number for each row, and that as an expression.
  { tile.sum(values, body) } -> std::same_as<Float>;
  tile.broadcast(for_each_row);
};

/// Whoever owns a row: a CPU thread, part of a warp, or a block.
template <class T>
concept Team = requires(T team, DoNothing body, Zeros values, int width) {
  team.for_each_tile(body);
  // `body(token)`, where token.for_each_tile() visits its rows, token.indices(row) gives what the
  // look-up found, and token.hold_columns(width, values) evaluates what its heads share.
  team.for_each_token(NoIndices{}, body);
  team.for_each_index(0, body);
  team.hold_parameter(width, values, nullptr);
};

/// The threads that work on a SplitRow, or on a slice of one.
template <class T>
concept Workers = requires(T workers, Totals totals, Chunk chunk, Zeros values, uint64_t* sum,
                           uint32_t* count) {
  typename T::Step;  // The lanes that a thread takes at once.
  typename T::Stored;  // The type of an f32 in memory().
  T::kChunk;
  T::kBinBits;  // A histogram this large fits in T::kMemoryBytes, with a list this long.
  T::kListed;
  { workers.lane() } -> std::same_as<int>;
  { workers.size() } -> std::same_as<int>;
  { workers.aligned() } -> std::same_as<bool>;
  workers.synchronize();
  { workers.combine(Combine::sum, totals) } -> std::same_as<Totals>;  // Also synchronizes.
  workers.add(count, 1);                                              // Atomic in the team.
  { workers.add(sum, 1) } -> std::same_as<uint64_t>;                  // Gives the sum before.
  { workers.memory() } -> std::same_as<Byte*>;                        // The team's.
  workers.staging(chunk);                                             // f32, the thread's own.
  // An expression of the column alone, which a back end may keep between calls. It may be staged.
  workers.remembered(chunk, values);
  workers.reporter();
};

// clang-format on

}  // namespace mortar::MORTAR_BACKEND

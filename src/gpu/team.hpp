// A team's walk over a grid. Neighbouring teams take neighbouring rows, so a token's heads are
// worked on together, and the cache's layout does not change who writes what.
#pragma once

#include <cstdint>

#include "gpu/faults.hpp"
#include "gpu/tile.hpp"
#include "plan/lookup.hpp"

namespace mortar::gpu {

/// Weights and tables are loaded where they are used: the caches serve them to every team.
struct LazyColumns {
  template <class Values>
  MORTAR_FN static Values hold_columns(int /*width*/, const Values& values) {
    return values;
  }
  template <class Values>
  MORTAR_FN static Values hold_parameter(int /*width*/, const Values& values, Byte* /*as_f32*/) {
    return values;
  }
};

/// A token, of which this team has one row.
template <class Row>
struct Token : LazyColumns {
  int64_t batch;
  int64_t index;
  TokenIndices found;
  Row tile;

  [[nodiscard]] MORTAR_FN const TokenIndices& indices(int /*row*/ = 0) const { return found; }
  [[nodiscard]] MORTAR_FN int64_t number(int /*row*/) const { return index; }

  template <class Body>
  MORTAR_FN void for_each_tile(const Body& body) {
    body(tile);
  }
};

template <class Row, Span kSpan>
class GpuTeam : public LazyColumns {
 public:
  MORTAR_FN GpuTeam(const Grid& grid, const Geometry& geometry)
      : grid_(grid), geometry_(geometry) {}

  template <class LookUp, class Body>
  MORTAR_FN void for_each_token(const LookUp& look_up, const Body& body) const {
    if constexpr (Row::kIsTuned) {
      walk(geometry_.tuned_numbering, look_up, body);
    } else {
      walk(geometry_.general_numbering, look_up, body);
    }
  }

  template <class Body>
  MORTAR_FN void for_each_tile(const Body& body) const {
    for_each_token(NoIndices{}, [&](Token<Row>& token) { token.for_each_tile(body); });
  }

  template <class Body>
  MORTAR_FN void for_each_index(int64_t count, const Body& body) const {
    if (count == 0) return;
    const int64_t threads = int64_t{geometry_.blocks} * geometry_.block_threads;
    MORTAR_NO_UNROLL
    for (int64_t i = block_index() * geometry_.block_threads + thread_index(); i < count;
         i += threads)
      body(i);
  }

 private:
  template <class Index, class By, class LookUp, class Body>
  MORTAR_FN void walk(const Numbering<Index, By>& numbering, const LookUp& look_up,
                      const Body& body) const {
    const Geometry& geometry = geometry_;
    int in_block = (thread_index() >> geometry.team_shift) * geometry.team_step;
    if (in_block >= geometry.teams_per_block) in_block -= geometry.teams_per_block - 1;
    Index item = block_index() * geometry.teams_per_block + in_block;
    MORTAR_NO_UNROLL
    for (; item < numbering.items; item += geometry.blocks * geometry.teams_per_block) {
      // Most teams have one item, so nothing is worth a register from one to the next.
      const int thread = unhoisted(thread_index());
      const int team = thread >> geometry.team_shift;
      float* shared =
          shared_memory() + team * (geometry.reduction_floats + geometry.scratch_floats);
      const Members members{thread - team * geometry.team_threads, geometry.team_threads, shared};

      const auto segment = numbering.segments.divide(item);
      const auto row = numbering.rows_per_token.divide(segment.quotient);
      const auto token = numbering.tokens.divide(row.quotient);
      Index in_part = row.remainder;
      int part = 0;
      MORTAR_UNROLL
      for (int earlier = 0; earlier + 1 < kMaxParts; ++earlier) {
        const auto rows = static_cast<Index>(grid_.parts[earlier].rows);
        const bool past = part == earlier && in_part >= rows;
        in_part -= past ? rows : 0;
        part += past ? 1 : 0;
      }
      const Place place{token.quotient, token.remainder, in_part, part, grid_.parts[part].width};
      const TokenIndices found = look_up(place.batch, place.token, FaultReporter{geometry});
      const bool passed_over =
          found.outcome == Outcome::skip || (kSpan != Span::heads && !found.slot);
      if (passed_over || static_cast<int64_t>(row.remainder) >= found.valid_rows) continue;
      const Row tile(place, found.slot, members, static_cast<int>(segment.remainder),
                     numbering.segments.value() > 1, shared + geometry.reduction_floats);
      Token<Row> own{{}, place.batch, place.token, found, tile};
      body(own);
    }
  }

  const Grid& grid_;
  const Geometry& geometry_;
};

}  // namespace mortar::gpu

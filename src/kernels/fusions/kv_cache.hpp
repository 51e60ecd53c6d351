// Writes to a paged cache, and gathers from one.
#pragma once

#include "kernels/stages/cache.hpp"
#include "kernels/stages/quantise.hpp"

namespace mortar::MORTAR_BACKEND {

template <class Team, class Type>
MORTAR_FN void run(Team& team, Type type, const KvWritePlan& plan) {
  team.for_each_token([&](auto& token) {
    CacheRow slot = look_up_token(plan.slots, {}, 0, token.index, team.reporter()).slot;
    token.for_each_tile([&](auto& tile) {
      const Heads& heads = plan.parts[tile.part];
      tile.anticipate_slot(heads.cache.rows, plan.slots);
      write_heads(tile, type, heads, slot);
    });
  });
}

template <class Team, class Type>
MORTAR_FN void run(Team& team, Type type, const GatherPlan& plan) {
  team.for_each_token([&](auto& token) {
    CacheRow source = look_up_source(plan.table, token.index, team.reporter());
    if (!source) return;
    token.for_each_tile([&](auto& tile) {
      const Heads& heads = plan.parts[tile.part];
      const CacheRows& cache = heads.cache;
      auto out = rows_of(tile, type, heads.out);
      if (cache.quantised) {
        auto codes = cache_rows(tile, Low8{}, cache.rows, source);
        tile.request(codes);
        auto scale_of = [&](int row, int group) -> Float {
          if (!plan.flash) return cache.scale(tile.first_row + row);
          return from_bits(Word(get_scale(codes.first + kFlashLatent + 4 * group)));
        };
        const int group = plan.flash ? kFlashGroup : tile.width;
        tile.for_each_in_groups(group, scale_of, [&](auto at, Float scale) {
          out.put(at, scaled(decode(cache.format, bits(codes(at))), scale, type));
        });
      } else if (plan.flash) {
        auto key = cache_rows(tile, BF16{}, cache.rows, source);
        tile.for_each([&](auto at) { out.put(at, scaled(key(at), Float(1.0F), type)); });
      } else {
        with_exact_type(type, [&](auto exact) {
          copy(tile, cache_rows(tile, exact, cache.rows, source), rows_of(tile, exact, heads.out));
        });
      }
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND

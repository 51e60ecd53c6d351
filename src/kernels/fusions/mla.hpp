// RMSNorm of the latent, RoPE of the key, and both into one slot of an MLA cache.
#pragma once

#include "kernels/stages/cache.hpp"
#include "kernels/stages/norm.hpp"
#include "kernels/stages/quantise.hpp"
#include "kernels/stages/rotate.hpp"

namespace mortar::MORTAR_BACKEND {

template <class Team, class Type>
MORTAR_FN void run(Team& team, Type type, const MlaPlan& plan) {
  const Rounding rounding = plan.rounding;
  const bool handoff = has(rounding, Rounding::handoff);
  const bool flash = plan.flash;
  const Norm& norm = plan.parts[0].norm;
  auto weight = hold_weight(team, norm.weight ? plan.grid.parts[0].width : 0, norm);

  team.for_each_token([&](auto& token) {
    TokenIndices indices =
        look_up_token(plan.slots, plan.rotation.positions, 0, token.index, team.reporter());
    if (!indices.slot) return;
    auto angles = hold_angles(token, plan.rotation, indices);

    token.for_each_tile([&](auto& tile) {
      const Heads& part = plan.parts[tile.part];
      tile.anticipate_slot(part.cache.rows, plan.slots);
      auto x = rows_of(tile, type, part.in);
      CacheWriter<Type> cache(tile, type, part.cache, indices.slot, handoff);
      if (tile.part == 1) {
        auto flash_key = cache_rows(tile, BF16{}, part.cache.rows, indices.slot);
        return rotate(tile, x, angles, plan.rotation, rounding, type, [&](auto at, auto key) {
          x.anticipate(at);
          flash ? flash_key.put(at, round_if(handoff, type, key)) : cache.put(at, key);
        });
      }
      // The cache's writer does its own hand-off.
      const Rounding inner = flash ? rounding : rounding & ~Rounding::handoff;
      auto latent = rms_normalised_if_weighted(tile, tile.fetch(x), weight, norm, inner, type);
      if (!flash) {
        return tile.for_each([&](auto at) {
          x.anticipate(at);
          cache.put(at, latent(at));
        });
      }
      auto codes = cache_rows(tile, Low8{}, part.cache.rows, indices.slot);
      // Every amax up to this floor gives 2^-13, as raising a scale of 1e-4 does.
      Quantiser quantiser{code_format(DType::e4m3),
                          plan.pow2 ? ScaleRule::pow2 : ScaleRule::ratio,
                          kFlashGroup,
                          plan.pow2 ? 448 * 1e-4F : 0,
                          false,
                          {}};
      quantise_groups(
          tile, tile.hold(latent), quantiser,
          [&](int /*row*/, int group, uint32_t scale) {
            put_scale(codes.first + kFlashLatent + 4 * group, scale);
          },
          [=](auto at, auto encoded) {
            x.anticipate(at);
            store(from_bits(encoded), Low8{}, codes.address(at), at.extent);
          });
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND

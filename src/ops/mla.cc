#include "ops/lower.hpp"

namespace mortar {
namespace {

/// Rows of a view that has `leading` axes, perhaps one head, and a width.
Rows one_head(const Argument& argument, int leading) {
  argument.expect_rank(leading + 1, leading + 2);
  if (argument->rank == leading + 1) return argument.single_rows();
  return argument.expect_shape_but(argument, -2, 1).rows();
}

void lower_slot(Call& call, const Argument& slot, const MlaOptions& options, MlaPlan& plan) {
  const int64_t latent = plan.grid.parts[0].width;
  Rows rows = one_head(slot, 2);
  slot.expect_shape_but(slot, -1, latent + plan.grid.parts[1].width);
  cut_at(rows, latent);
  plan.cache.key = plan.cache.latent = lower_cache(call, rows, "scale", options.scale, 1);
  plan.cache.key.rows = shifted(rows, latent * size_of(slot->dtype));
}

void lower_slot(Call& call, const Argument& slot, const MlaOptions& options, FlashMlaPlan& plan) {
  const Rows rows = one_head(slot, 2);
  if (slot->size(-1) != FlashMlaCache::kSlotBytes ||
      plan.grid.parts[0].width != FlashMlaCache::kLatent ||
      plan.grid.parts[1].width != FlashMlaCache::kKey) {
    slot.refuse_shape(
        "FlashMLA's 656 bytes a slot, with a latent of 512 and a k_rope of 64, for u8; "
        "view any other cache as its FP8 type");
  }
  plan.cache = lower_flash_cache(call, rows, options.scale, options.pow2);
  plan.grid.group = FlashMlaCache::kGroup;
}

}  // namespace

void mla_norm_rope_cache(const View& latent, const View& k_rope, const View& weight,
                         const Rope& rope, const View& positions, const MutableView& cache,
                         const View& slots, const MlaOptions& options, const Context& context) {
  Call call(Operator::mla_norm_rope_cache, context);
  const auto write = [&](auto&& plan) {
    plan.latent = one_head(call.input("latent", latent, kFloats), 1);
    const Argument& key = call.input("k_rope", k_rope, latent.dtype);
    plan.key = one_head(key, 1);
    const int64_t tokens = latent.size(0);
    key.expect_shape_but(key, -key->rank, tokens);
    const auto latent_width = static_cast<int32_t>(latent.size(-1));
    const auto key_width = static_cast<int32_t>(k_rope.size(-1));
    plan.grid = {.parts = {{1, latent_width}, {1, key_width}},
                 .dtype = latent.dtype,
                 .effort = 2,
                 .traffic = 2 * size_of(latent.dtype)};
    plan.norm = lower_norm(call, "weight", weight, latent_width, options.eps, 0);
    if (rope.cos || rope.sin || rope.dim != 0) {
      plan.rotation = lower_rope(call, rope, positions, std::span(&tokens, 1), key_width);
    }
    const Argument& slot = call.output("cache", cache, kFp8 | DType::u8 | latent.dtype);
    lower_slot(call, slot, options, plan);
    cut_by(plan.rotation, plan.cache.key.rows);
    plan.slots = lower_slots(call, slots, slot, tokens, options.padded);
    plan.grid.tokens = plan.slots.count;
    check_tokens(call, plan.grid, plan.slots, plan.rotation.positions);
    call.launch(plan, options.rounding);
  };
  cache.dtype == DType::u8 ? write(FlashMlaPlan{}) : write(MlaPlan{});
}

}  // namespace mortar

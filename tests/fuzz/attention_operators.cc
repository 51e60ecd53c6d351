/// Valid calls of RoPE and the cache operators.
#include <array>

#include "operators.hpp"

namespace mortar::fuzz {
namespace {

constexpr int64_t kTableRows = 6;
constexpr int64_t kBlocks = 3;
constexpr int64_t kFlashMlaBytes = 656;

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

int64_t any_tokens(Call& call) { return call.one_of({1, 2, 3, 5, 4, 0}); }

struct Rotation {
  mortar_rope rope{};
  mortar_view positions{};

  void describe(Call& call, const Shape& tokens, int64_t head) {
    const int64_t pairs = call.between(1, head / 2);
    call.option(rope.dim, 2 * pairs);
    call.option(rope.offset, call.between(0, head - rope.dim));
    call.option(rope.pairing, call.one_of({MORTAR_NEOX, MORTAR_INTERLEAVED}));
    call.option(rope.inverse, call.coin());
    const bool indexed = call.between(0, 3) != 3;
    const bool multimodal = indexed && pairs >= 3 && call.coin();
    call.option(rope.sections[0], multimodal ? pairs - pairs / 3 * 2 : 0);
    call.option(rope.sections[1], multimodal ? pairs / 3 : 0);
    call.option(rope.sections[2], multimodal ? pairs / 3 : 0);
    call.option(rope.section_layout,
                multimodal && call.coin() ? MORTAR_SECTIONS_INTERLEAVED : MORTAR_SECTIONS_CHUNKED);

    const mortar_dtype dtype = any_float(call);
    const Shape table = joined(indexed ? Shape{kTableRows} : tokens, {pairs * call.between(1, 2)});
    call.input(rope.cos, dtype, table);
    call.input(rope.sin, dtype, table);
    if (!indexed) return;
    call.indices(positions, multimodal ? joined({3}, tokens) : tokens,
                 [&](int64_t) { return call.between(0, kTableRows - 1); });
  }
};

/// Some tokens are padding: their slot is -1, or is missing from the end.
void any_slots(Call& call, mortar_view& slots, int64_t tokens, int64_t block) {
  call.indices(slots, {tokens}, [&](int64_t) { return call.between(0, kBlocks * block) - 1; });
}

/// Returns the rows that a gather's output needs, and sometimes one more.
int64_t any_sequences(Call& call, mortar_sequences& sequences, int64_t block) {
  const int64_t count = call.one_of({1, 2, 3, 0});
  const int64_t blocks = call.between(1, 2);
  call.indices(sequences.block_table, {count, blocks},
               [&](int64_t) { return call.between(0, kBlocks - 1); });
  int64_t tokens = 0;
  call.indices(sequences.cumulative_lengths, {count + 1}, [&](int64_t index) {
    return tokens += index == 0 ? 0 : call.between(0, blocks * block);
  });
  return tokens + call.between(0, 1);
}

/// A cache of the activations' type, or an FP8 one with a scale.
mortar_dtype any_cache_type(Call& call, mortar_dtype activations, mortar_scale& scale,
                            int64_t heads) {
  if (call.coin()) return activations;
  any_scale(call, scale, call.coin() ? heads : 1);
  return call.one_of({MORTAR_E4M3, MORTAR_E4M3FNUZ, MORTAR_E5M2});
}

struct CacheWrite {
  mortar_view v{};
  mortar_view slots{};
  mortar_kv_cache cache{};

  CacheWrite(Call& call, const mortar_view& k) {
    const int64_t heads = k.shape[1];
    const int64_t block = call.between(1, 4);
    call.input(v, k.dtype, {k.shape[0], heads, call.between(1, 80)});
    call.output(cache.k, any_cache_type(call, k.dtype, cache.k_scale, heads),
                {kBlocks, block, heads, k.shape[2]});
    call.output(cache.v, any_cache_type(call, k.dtype, cache.v_scale, heads),
                {kBlocks, block, heads, v.shape[2]});
    any_slots(call, slots, k.shape[0], block);
  }
};

struct Heads : Rotation {
  mortar_view q{}, k{}, q_out{}, k_out{};
  int64_t head;

  Heads(Call& call, bool cached) : head(call.between(2, 130)) {
    Shape tokens{any_tokens(call)};
    if (!cached && call.coin()) tokens.push_back(any_tokens(call));
    call.input(q, any_float(call), joined(tokens, {call.between(1, 3), head}));
    call.output_like(q_out, q);
    if (cached || call.coin()) {
      call.input(k, q.dtype, joined(tokens, {call.between(1, 2), head}));
      if (!cached || call.coin()) call.output_like(k_out, k);
    }
    describe(call, tokens, head);
  }
};

struct NormedHeads : Heads {
  mortar_view q_weight{}, k_weight{};
  float eps = 0;
  mortar_qk_norm_options options{};

  NormedHeads(Call& call, bool cached) : Heads(call, cached) {
    maybe_weight(call, q_weight, head);
    if (k.rank != 0) maybe_weight(call, k_weight, head);
    call.ignored_without(k_weight, k);
    call.option(eps, 1e-6F);
    call.option(options.weight_offset, 0);
    any_rounding(call, options.rounding);
  }
};

struct IndexerCache {
  mortar_indexer_format& format;
  mortar_view view{};
  int64_t block;
  int64_t head;

  IndexerCache(Call& call, mortar_indexer_format& fields, bool written) : format(fields) {
    call.option(format.format, call.one_of({MORTAR_FORMAT_E4M3, MORTAR_FORMAT_E4M3FNUZ}));
    call.option(format.no_pow2, call.coin());
    call.option(format.preshuffle, call.coin());
    block = format.preshuffle ? 16 : call.between(1, 4);
    head = format.preshuffle ? call.one_of({128, 16, 48}) : call.one_of({128, 32, 4, 20});
    (call.*(written ? &Call::output : &Call::input))(view, MORTAR_U8, {kBlocks, block, head + 4},
                                                     Strides::contiguous);
  }

  [[nodiscard]] mortar_dtype codes() const {
    return format.format == MORTAR_FORMAT_E4M3 ? MORTAR_E4M3 : MORTAR_E4M3FNUZ;
  }
};

void apply_rope(Call& call) {
  Heads a(call, false);
  mortar_rope_options options{};
  any_rounding(call, options.rounding);
  call.run([&](const mortar_context* context) {
    return mortar_apply_rope(&a.q, &a.k, &a.rope, &a.positions, &a.q_out, &a.k_out, &options,
                             context);
  });
}

void qk_norm_rope(Call& call) {
  NormedHeads a(call, false);
  call.run([&](const mortar_context* context) {
    return mortar_qk_norm_rope(&a.q, &a.k, &a.q_weight, &a.k_weight, a.eps, &a.rope, &a.positions,
                               &a.q_out, &a.k_out, &a.options, context);
  });
}

void qk_norm_rope_cache(Call& call) {
  NormedHeads a(call, true);
  CacheWrite write(call, a.k);
  call.run([&](const mortar_context* context) {
    return mortar_qk_norm_rope_cache(&a.q, &a.k, &write.v, &a.q_weight, &a.k_weight, a.eps, &a.rope,
                                     &a.positions, &write.cache, &write.slots, &a.q_out, &a.k_out,
                                     &a.options, context);
  });
}

void write_kv_cache(Call& call) {
  mortar_view k{};
  const Shape shape{any_tokens(call), call.between(1, 3), call.between(1, 130)};
  call.input(k, any_float(call), shape);
  CacheWrite write(call, k);
  call.run([&](const mortar_context* context) {
    return mortar_write_kv_cache(&k, &write.v, &write.cache, &write.slots, context);
  });
}

void gather_kv_cache(Call& call) {
  mortar_view cache{}, out{};
  mortar_sequences sequences{};
  mortar_scale scale{};
  const mortar_dtype dtype = any_float(call);
  const int64_t block = call.between(1, 4);
  const int64_t tokens = any_sequences(call, sequences, block);
  if (call.between(0, 3) == 3) {
    call.input(cache, MORTAR_U8, {kBlocks, block, kFlashMlaBytes}, Strides::contiguous);
    call.output(out, dtype, {tokens, 576});
  } else {
    const int64_t heads = call.between(1, 3);
    Shape slot{call.between(1, 130)};
    if (heads > 1) slot = joined({heads}, slot);
    call.input(cache, any_cache_type(call, dtype, scale, heads), joined({kBlocks, block}, slot));
    call.output(out, dtype, joined({tokens}, slot));
  }
  call.run([&](const mortar_context* context) {
    return mortar_gather_kv_cache(&cache, &sequences, &out, &scale, context);
  });
}

void mla_norm_rope_cache(Call& call) {
  mortar_view latent{}, k_rope{}, weight{}, cache{}, slots{};
  Rotation rotation;
  mortar_mla_options options{};
  float eps = 0;
  const bool flash = call.between(0, 3) == 3;
  const int64_t width = flash ? 512 : call.between(1, 200);
  const int64_t rotated = flash ? 64 : call.between(2, 70);
  const int64_t tokens = any_tokens(call);
  const int64_t block = call.between(1, 4);
  const Shape one_head = call.coin() ? Shape{1} : Shape{};
  call.input(latent, any_float(call), joined(joined({tokens}, one_head), {width}));
  call.input(k_rope, latent.dtype, {tokens, rotated});
  maybe_weight(call, weight, width);
  if (call.coin()) rotation.describe(call, {tokens}, rotated);
  call.ignored_without(rotation.positions, rotation.rope.cos);
  call.output(
      cache, flash ? MORTAR_U8 : any_cache_type(call, latent.dtype, options.scale, 1),
      joined(joined({kBlocks, block}, one_head), {flash ? kFlashMlaBytes : width + rotated}),
      flash ? Strides::contiguous : Strides::outer_free);
  any_slots(call, slots, tokens, block);
  call.option(eps, 1e-6F);
  any_rounding(call, options.rounding);
  call.run([&](const mortar_context* context) {
    return mortar_mla_norm_rope_cache(&latent, &k_rope, &weight, eps, &rotation.rope,
                                      &rotation.positions, &cache, &slots, &options, context);
  });
}

void indexer_rope_quantize_cache(Call& call) {
  mortar_view q{}, k{}, head_weights{}, k_weight{}, k_bias{}, slots{}, q_codes{}, weights{};
  mortar_indexer_options options{};
  IndexerCache cache(call, options.cache_format, true);
  Rotation rotation;
  float eps = 0;
  float weights_scale = 0;
  const int64_t tokens = any_tokens(call);
  const int64_t heads = call.between(1, 3);
  call.input(q, any_float(call), {tokens, heads, cache.head});
  call.input(k, q.dtype, {tokens, cache.head});
  call.input(head_weights, any_float(call), {tokens, heads});
  maybe_weight(call, k_weight, cache.head);
  maybe_weight(call, k_bias, cache.head);
  rotation.describe(call, {tokens}, cache.head);
  any_slots(call, slots, tokens, cache.block);
  call.output(q_codes, cache.codes(), {tokens, heads, cache.head});
  call.output(weights, MORTAR_F32, {tokens, heads});
  call.option(eps, 1e-6F);
  call.option(weights_scale, 0.125F);
  call.option(options.hadamard, (cache.head & (cache.head - 1)) == 0 && call.coin());
  any_rounding(call, options.rounding);
  call.run([&](const mortar_context* context) {
    return mortar_indexer_rope_quantize_cache(
        &q, &k, &head_weights, weights_scale, &k_weight, &k_bias, eps, &rotation.rope,
        &rotation.positions, &cache.view, &slots, &q_codes, &weights, &options, context);
  });
}

void write_indexer_cache(Call& call) {
  mortar_view k{}, slots{};
  mortar_indexer_format format{};
  IndexerCache cache(call, format, true);
  const int64_t tokens = any_tokens(call);
  call.input(k, any_float(call), {tokens, cache.head});
  any_slots(call, slots, tokens, cache.block);
  call.run([&](const mortar_context* context) {
    return mortar_write_indexer_cache(&k, &cache.view, &slots, &format, context);
  });
}

void gather_indexer_cache(Call& call) {
  mortar_view codes{}, scales{};
  mortar_sequences sequences{};
  mortar_indexer_format format{};
  IndexerCache cache(call, format, false);
  const int64_t tokens = any_sequences(call, sequences, cache.block);
  call.output(codes, cache.codes(), {tokens, cache.head});
  call.output(scales, MORTAR_F32, {tokens});
  call.run([&](const mortar_context* context) {
    return mortar_gather_indexer_cache(&cache.view, &sequences, &codes, &scales, &format, context);
  });
}

constexpr auto kAttentionOperators = std::to_array<Operator>({
    {"apply_rope", apply_rope},
    {"qk_norm_rope", qk_norm_rope},
    {"qk_norm_rope_cache", qk_norm_rope_cache},
    {"write_kv_cache", write_kv_cache},
    {"gather_kv_cache", gather_kv_cache},
    {"mla_norm_rope_cache", mla_norm_rope_cache},
    {"indexer_rope_quantize_cache", indexer_rope_quantize_cache},
    {"write_indexer_cache", write_indexer_cache},
    {"gather_indexer_cache", gather_indexer_cache},
});

}  // namespace

std::span<const Operator> attention_operators() { return kAttentionOperators; }

}  // namespace mortar::fuzz

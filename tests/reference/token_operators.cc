// The operators that look up each token's position or slot: rotations and paged caches.
#include <functional>

#include "reference/formulas.hpp"
#include "reference/reference.hpp"

namespace mortar::reference {
namespace {

struct Token {
  int64_t index;
  Angles angles;
  int64_t slot;  ///< Negative if nothing goes to a cache.
};

/// Visits each token that is not skipped. Only padding tokens come with angles outside the table.
void for_each_token(int64_t tokens, const Rope& rope, const View& positions, const View& cache,
                    const View& slots, const std::function<void(const Token&)>& visit) {
  for (int64_t index = 0; index < tokens; ++index) {
    const int64_t slot = index < element_count(slots) ? integer_at(slots, index) : -1;
    const Token token{index, angles_of(rope, positions, index), slot};
    const bool padding = cache && slot < 0;
    const bool slot_exists = !cache || slot < cache.size(0) * cache.size(1);
    if (padding || (token.angles.in_table && slot_exists)) visit(token);
  }
}

/// Visits the slot of each token of each sequence, with its row in the gathered output.
void for_each_slot(const View& cache, const Sequences& sequences,
                   const std::function<void(int64_t row, int64_t slot)>& visit) {
  const View& table = sequences.block_table;
  const int64_t block_size = cache.size(1);
  for (int64_t sequence = 0; sequence < table.size(0); ++sequence) {
    const int64_t first = integer_at(sequences.cumulative_lengths, sequence);
    const int64_t end = integer_at(sequences.cumulative_lengths, sequence + 1);
    for (int64_t t = 0; t < end - first; ++t) {
      const int64_t block = integer_at(table, sequence * table.size(1) + t / block_size);
      if (block >= 0 && block < cache.size(0))
        visit(first + t, block * block_size + t % block_size);
    }
  }
}

/// `values` are before their last rounding, which an FP8 cache sees only with Rounding::handoff.
void expect_cached(const Row& row, const Reals& values, double scale, Narrowing narrow,
                   Expected& expected) {
  expected.expect(row, size_of(row.dtype) == 1 ? divided(narrow.handoff(values), scale) : values);
}

/// FlashMLA's 656 bytes of a slot.
struct FlashMlaSlot {
  static constexpr int64_t kGroups = 4;
  static constexpr int64_t kGroup = 128;
  Row bytes;

  [[nodiscard]] Row codes(int64_t group) const { return bytes.as(DType::e4m3, group * 128, 128); }
  [[nodiscard]] Row scale(int64_t group) const { return bytes.as(DType::f32, 512 + 4 * group, 1); }
  [[nodiscard]] Row rope() const { return bytes.as(DType::bf16, 528, 64); }
};

/// A slot of an indexer cache, whose block holds all its codes and then all its scales.
struct IndexerSlot {
  IndexerSlot(const View& cache, int64_t slot, const IndexerFormat& cache_format)
      : block_size(cache.size(1)),
        width(cache.size(2) - 4),
        t(slot % block_size),
        block(row_of(cache, slot - t)),
        format(cache_format) {}

  [[nodiscard]] Row code(int64_t d) const {
    const int64_t shuffled = t / 16 * 16 * width + d / 16 * 256 + t % 16 * 16 + d % 16;
    return block.as(code_type(format.format), format.preshuffle ? shuffled : t * width + d, 1);
  }
  [[nodiscard]] Row scale() const { return block.as(DType::f32, block_size * width + 4 * t, 1); }

  void expect(const Reals& k, Expected& expected) const {
    const Group group = quantized(k, {format.format, kPerRow, format.pow2, 1e-4F});
    for (int64_t d = 0; d < width; ++d) expected.expect(code(d), group.quotients[d]);
    expected.expect(scale(), group.scale);
  }

  int64_t block_size;
  int64_t width;
  int64_t t;
  Row block;
  IndexerFormat format;
};

/// One of q, k and v: what is done to its heads, and where they go.
struct Heads {
  View x;
  View weight;
  Rope rope;
  View out;
  View cache;
  Scale scale;

  void expect(const Token& token, const QkNormOptions& options, Expected& expected) const {
    const Narrowing narrow{x.dtype, options.rounding};
    const int64_t heads = x ? x.size(-2) : 0;
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t row = token.index * heads + head;
      Reals y = read(row_of(x, row));
      if (weight) {
        y = narrow.handoff(rms_normalized(y, weight, options.eps, options.weight_offset, narrow));
      }
      if (rope.cos) y = rotated(y, rope, token.angles, narrow);
      if (out) expected.expect(row_of(out, row), token.angles.in_table ? y : Reals(y.size()));
      if (cache && token.slot >= 0) {
        expect_cached(row_of(cache, token.slot * heads + head), y, scale_of(scale, head), narrow,
                      expected);
      }
    }
  }
};

}  // namespace

void qk_norm_rope_cache(const View& q, const View& k, const View& v, const View& q_weight,
                        const View& k_weight, const Rope& rope, const View& positions,
                        const KvCache& cache, const View& slots, const MutableView& q_out,
                        const MutableView& k_out, const QkNormOptions& options,
                        Expected& expected) {
  const int64_t tokens = leading_count(q ? q : k, 2);
  for_each_token(tokens, rope, positions, cache.k, slots, [&](const Token& token) {
    Heads{q, q_weight, rope, q_out, {}, {}}.expect(token, options, expected);
    Heads{k, k_weight, rope, k_out, cache.k, cache.k_scale}.expect(token, options, expected);
    Heads{v, {}, {}, {}, cache.v, cache.v_scale}.expect(token, options, expected);
  });
}

void qk_norm_rope(const View& q, const View& k, const View& q_weight, const View& k_weight,
                  const Rope& rope, const View& positions, const MutableView& q_out,
                  const MutableView& k_out, const QkNormOptions& options, Expected& expected) {
  qk_norm_rope_cache(q, k, {}, q_weight, k_weight, rope, positions, {}, {}, q_out, k_out, options,
                     expected);
}

void apply_rope(const View& q, const View& k, const Rope& rope, const View& positions,
                const MutableView& q_out, const MutableView& k_out, const RopeOptions& options,
                Expected& expected) {
  qk_norm_rope(q, k, {}, {}, rope, positions, q_out, k_out, {.rounding = options.rounding},
               expected);
}

void write_kv_cache(const View& k, const View& v, const KvCache& cache, const View& slots,
                    Expected& expected) {
  qk_norm_rope_cache({}, k, v, {}, {}, {}, {}, cache, slots, {}, {}, {}, expected);
}

void gather_kv_cache(const View& cache, const Sequences& sequences, const MutableView& out,
                     const Scale& scale, Expected& expected) {
  const int64_t heads = cache.rank == 4 ? cache.size(2) : 1;
  for_each_slot(cache, sequences, [&](int64_t row, int64_t slot) {
    for (int64_t head = 0; head < heads; ++head) {
      const Row from = row_of(cache, slot * heads + head);
      const Row to = row_of(out, row * heads + head);
      if (cache.dtype != DType::u8) {
        expected.expect(to, decoded(read(from), scale_of(scale, head), out.dtype));
        continue;
      }
      const FlashMlaSlot packed{from};
      for (int64_t group = 0; group < FlashMlaSlot::kGroups; ++group) {
        expected.expect(to.part(group * FlashMlaSlot::kGroup, FlashMlaSlot::kGroup),
                        decoded(read(packed.codes(group)), packed.scale(group)[0], out.dtype));
      }
      expected.expect(to.part(512, 64), decoded(read(packed.rope()), 1, out.dtype));
    }
  });
}

void mla_norm_rope_cache(const View& latent, const View& k_rope, const View& weight,
                         const Rope& rope, const View& positions, const MutableView& cache,
                         const View& slots, const MlaOptions& options, Expected& expected) {
  const Narrowing narrow{latent.dtype, options.rounding};
  for_each_token(latent.size(0), rope, positions, cache, slots, [&](const Token& token) {
    if (token.slot < 0) return;
    Reals front = read(row_of(latent, token.index));
    if (weight) front = rms_normalized(front, weight, options.eps, 0, narrow);
    const Reals back = rotated(read(row_of(k_rope, token.index)), rope, token.angles, narrow);
    const Row row = row_of(cache, token.slot);
    if (cache.dtype != DType::u8) {
      front.insert(front.end(), back.begin(), back.end());
      expect_cached(row, front, scale_of(options.scale), narrow, expected);
      return;
    }
    const FlashMlaSlot packed{row};
    front = narrow.handoff(front);
    for (int64_t group = 0; group < FlashMlaSlot::kGroups; ++group) {
      const auto x = std::span(front).subspan(group * FlashMlaSlot::kGroup, FlashMlaSlot::kGroup);
      const Group coded =
          quantized(x, {Format::e4m3, kPerRow, options.pow2, options.pow2 ? 448e-4F : 0});
      expected.expect(packed.codes(group), coded.quotients);
      expected.expect(packed.scale(group), coded.scale);
    }
    expected.expect(packed.rope(), narrow.handoff(back));
  });
}

void indexer_rope_quantize_cache(const View& q, const View& k, const View& head_weights,
                                 const View& k_weight, const View& k_bias, const Rope& rope,
                                 const View& positions, const MutableView& cache, const View& slots,
                                 const MutableView& q_codes, const MutableView& weights,
                                 const IndexerOptions& options, Expected& expected) {
  const Narrowing narrow{q.dtype, options.rounding};
  const IndexerFormat& format = options.cache_format;
  for_each_token(q.size(0), rope, positions, cache, slots, [&](const Token& token) {
    const auto turned = [&](const Reals& head) {
      const Reals y = narrow.handoff(rotated(head, rope, token.angles, narrow));
      return options.hadamard ? narrow.handoff(hadamard(y)) : y;
    };
    for (int64_t row = token.index * q.size(1); row < (token.index + 1) * q.size(1); ++row) {
      Reals codes(q.size(2));
      Real weight = 0;
      if (token.angles.in_table) {
        const Group group =
            quantized(turned(read(row_of(q, row))), {format.format, kPerRow, format.pow2, 1e-10F});
        codes = group.quotients;
        weight = value_at(head_weights, row) * group.scale * options.weights_scale;
      }
      expected.expect(row_of(q_codes, row), codes);
      expected.expect(element_of(weights, row), weight);
    }
    if (token.slot < 0) return;
    const Reals key = layer_normalized(read(row_of(k, token.index)), k_weight, k_bias, options.eps);
    IndexerSlot(cache, token.slot, format).expect(turned(narrow.handoff(key)), expected);
  });
}

void write_indexer_cache(const View& k, const MutableView& cache, const View& slots,
                         const IndexerFormat& format, Expected& expected) {
  for_each_token(k.size(0), {}, {}, cache, slots, [&](const Token& token) {
    if (token.slot < 0) return;
    IndexerSlot(cache, token.slot, format).expect(read(row_of(k, token.index)), expected);
  });
}

void gather_indexer_cache(const View& cache, const Sequences& sequences, const MutableView& codes,
                          const MutableView& scales, const IndexerFormat& format,
                          Expected& expected) {
  for_each_slot(cache, sequences, [&](int64_t row, int64_t slot) {
    const IndexerSlot from(cache, slot, format);
    for (int64_t d = 0; d < from.width; ++d) {
      expected.expect(row_of(codes, row).part(d, 1), from.code(d)[0]);
    }
    expected.expect(element_of(scales, row), from.scale()[0]);
  });
}

}  // namespace mortar::reference

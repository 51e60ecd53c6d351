#include <bit>
#include <cmath>

#include "ops/lower.hpp"

namespace mortar {
namespace {

constexpr float kQueryFloor = 1e-10F;
constexpr float kKeyFloor = 1e-4F;
constexpr int kScaleBytes = 4;

DType code_type(const Call& call, const IndexerFormat& format) {
  call.expect(format.format == Format::e4m3 || format.format == Format::e4m3fnuz, "format",
              static_cast<int>(format.format), "e4m3 or e4m3fnuz");
  return format.format == Format::e4m3 ? DType::e4m3 : DType::e4m3fnuz;
}

int32_t head_width(const Argument& head) {
  const int64_t width = head->size(-1);
  if (width < 1 || width > kMaxIndexerWidth)
    head.refuse_shape("a width of 1 to " + std::to_string(kMaxIndexerWidth));
  return static_cast<int32_t>(width);
}

Quantizer quantizer_for(const Call& call, const IndexerFormat& format, int32_t width, float floor) {
  return {code_format(code_type(call, format)), format.pow2 ? ScaleRule::pow2 : ScaleRule::ratio,
          width, floor};
}

/// A block holds all its codes, then all its scales.
GroupCache lower_indexer_cache(Call& call, const Argument& cache, int32_t width,
                               const IndexerFormat& format) {
  cache.expect_shape({kAny, kAny, width + kScaleBytes});
  const int64_t block_size = cache->size(1);
  if (cache.data != nullptr &&
      (cache->stride(2) != 1 || (block_size > 1 && cache->stride(1) != cache->size(2)))) {
    cache.refuse_strides("each block to be contiguous");
  }
  if (format.preshuffle && (block_size % kShuffleTile != 0 || width % kShuffleTile != 0)) {
    cache.refuse_shape("a block size and a head size that are multiples of 16, for preshuffle");
  }
  const int64_t block_stride = cache.byte_stride(0);
  if ((reinterpret_cast<uintptr_t>(cache.data) | block_stride) % 8 != 0) call.note_unaligned();
  const Rows scales{cache.data, block_stride, kScaleBytes, 0, DType::f32};
  GroupCache lowered{{cache.data, block_stride, width, 0, DType::u8},
                     shifted(scales, block_size * width),
                     quantizer_for(call, format, width, kKeyFloor)};
  if (format.preshuffle) {
    lowered.codes.token_stride = kShuffleTile;
    lowered.run_stride = kShuffleTile * kShuffleTile;
    lowered.tile_gap = kShuffleTile * (width - kShuffleTile);
  }
  return lowered;
}

/// [N, H] as rows of one element.
Rows one_for_each_head(const Argument& values) {
  return {values.data, 0, values.byte_stride(0), values.byte_stride(1), values->dtype};
}

}  // namespace

void indexer_rope_quantize_cache(const View& q, const View& k, const View& head_weights,
                                 const View& k_weight, const View& k_bias, const Rope& rope,
                                 const View& positions, const MutableView& cache, const View& slots,
                                 const MutableView& q_codes, const MutableView& weights,
                                 const IndexerOptions& options, const Context& context) {
  Call call(Operator::indexer_rope_quantize_cache, context);
  const Argument& queries = call.input("q", q, kFloats).expect_rank(3, 3);
  const int64_t tokens = q.size(0);
  const int64_t heads = q.size(1);
  const int32_t width = head_width(queries);
  if (options.hadamard && !std::has_single_bit(static_cast<uint32_t>(width))) {
    queries.refuse_shape("a width that is a power of two, for hadamard");
  }
  call.expect(std::isfinite(options.weights_scale), "weights_scale", options.weights_scale,
              "a finite number");
  const IndexerFormat& format = options.cache_format;
  IndexerPlan plan;
  plan.in[0] = queries.rows();
  plan.in[1] = call.input("k", k, q.dtype).expect_shape({tokens, width}).single_rows();
  plan.q_quantizer = quantizer_for(call, format, width, kQueryFloor);
  plan.k_norm = lower_norm(call, "k_weight", k_weight, width, options.eps, 0);
  plan.k_norm.bias = lower_parameter(call, "k_bias", k_bias, width);
  plan.rotation = lower_rope(call, rope, positions, std::span(&tokens, 1), width);
  plan.hadamard = options.hadamard;
  plan.head_weights = one_for_each_head(
      call.input("head_weights", head_weights, kFloats).expect_shape({tokens, heads}));
  plan.q_codes =
      call.output("q_codes", q_codes, code_type(call, format)).expect_shape(queries.shape()).rows();
  plan.weights =
      one_for_each_head(call.output("weights", weights, DType::f32).expect_shape({tokens, heads}));
  plan.weights_scale = options.weights_scale;
  const Argument& blocks = call.output("cache", cache, DType::u8);
  plan.cache = lower_indexer_cache(call, blocks, width, format);
  plan.slots = lower_slots(call, slots, blocks, tokens, format.padded);
  plan.grid = {.tokens = tokens,
               .parts = {{heads, width}, {1, width}},
               .dtype = q.dtype,
               .group = width,
               .effort = 4,
               .traffic = size_of(q.dtype) + 1};
  check_tokens(call, plan.grid, plan.slots, plan.rotation.positions);
  call.launch(plan, options.rounding);
}

void write_indexer_cache(const View& k, const MutableView& cache, const View& slots,
                         const IndexerFormat& format, const Context& context) {
  Call call(Operator::write_indexer_cache, context);
  const Argument& keys = call.input("k", k, kFloats).expect_rank(2, 2);
  const int32_t width = head_width(keys);
  const Argument& blocks = call.output("cache", cache, DType::u8);
  IndexerWritePlan plan;
  plan.in[0] = keys.single_rows();
  plan.caches[0] = lower_indexer_cache(call, blocks, width, format);
  plan.slots = lower_slots(call, slots, blocks, k.size(0), format.padded);
  plan.grid = {.tokens = plan.slots.count,
               .parts = {{1, width}},
               .dtype = k.dtype,
               .group = width,
               .effort = 8,
               .traffic = size_of(k.dtype) + 1};
  check_tokens(call, plan.grid, plan.slots, {});
  call.launch(plan);
}

void gather_indexer_cache(const View& cache, const Sequences& sequences, const MutableView& codes,
                          const MutableView& scales, const IndexerFormat& format,
                          const Context& context) {
  Call call(Operator::gather_indexer_cache, context);
  const Argument& blocks = call.input("cache", cache, DType::u8);
  const Argument& out = call.output("codes", codes, code_type(call, format)).expect_rank(2, 2);
  const int64_t tokens = codes.size(0);
  const Argument& out_scales = call.output("scales", scales, DType::f32).expect_shape({tokens});
  IndexerGatherPlan plan;
  const int32_t width = head_width(out);
  plan.cache = lower_indexer_cache(call, blocks, width, format);
  plan.table = lower_sequences(call, sequences, blocks, tokens);
  if (format.preshuffle) plan.table.run_limit = kShuffleTile;
  plan.out = {out.single_rows(), {out_scales.data, 0, out_scales.byte_stride(0)}};
  plan.grid = {.tokens = tokens, .parts = {{1, width}}, .traffic = 2};
  call.launch(plan);
}

}  // namespace mortar

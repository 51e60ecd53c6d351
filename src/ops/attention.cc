// The operators on q, k and v: RoPE, its fusions, and the paged cache.
#include "ops/lower.hpp"

namespace mortar {
namespace {

/// The widest row that is made of several heads. A GPU keeps one this wide in registers.
constexpr int64_t kMostJoined = 16384;

struct QkViews {
  const View& q;
  const View& k;
  const View& q_weight;
  const View& k_weight;
  const MutableView& q_out;
  const MutableView& k_out;
};

/// Everything of a QkPlan but the cache. Returns k, or q if there is none.
const Argument& lower_qk(Call& call, const QkViews& views, const Rope& rope, const View& positions,
                         const QkNormOptions& options, bool cached, QkPlan& plan) {
  const Argument& q = call.input("q", views.q, kFloats).expect_rank(3, cached ? 3 : 4);
  const DType dtype = q->dtype;
  const auto lower_heads = [&](int part, const Argument& in, const char* weight_name,
                               const View& weight) {
    plan.parts[part].in = in.rows();
    plan.parts[part].norm =
        lower_norm(call, weight_name, weight, q->size(-1), options.eps, options.weight_offset);
    plan.grid.parts[part] = heads_of(in);
  };
  plan.grid = {.batches = q->rank == 4 ? q->size(0) : 1,
               .tokens = q->size(-3),
               .dtype = dtype,
               .traffic = 2 * size_of(dtype)};
  lower_heads(0, q, "q_weight", views.q_weight);
  plan.rotation = lower_rope(call, rope, positions, q.shape().first(q->rank - 2), q->size(-1));
  plan.parts[0].out = call.output("out", views.q_out, dtype, {&q}).expect_shape(q.shape()).rows();
  if (!views.k && !cached) {
    call.expect_absent(static_cast<bool>(views.k_out), "k_out", "none, since k is absent");
    return q;
  }
  const Argument& k = call.input("k", views.k, dtype).expect_shape_but(q, -2, kAny);
  lower_heads(1, k, "k_weight", views.k_weight);
  if (views.k_out || !cached) {
    plan.parts[1].out =
        call.output("k_out", views.k_out, dtype, {&k}).expect_shape(k.shape()).rows();
  }
  return k;
}

void launch_qk(Call& call, QkPlan& plan, Rounding rounding) {
  Heads& q = plan.parts[0];
  Heads& k = plan.parts[1];
  for (Rows* rotated : {&q.out, &k.out, &k.cache.rows}) cut_by(plan.rotation, *rotated);
  check_tokens(call, plan.grid, plan.slots, plan.rotation.positions);
  const bool plain =
      !q.norm.weight && !k.norm.weight && !k.cache.quantized && !(k.out && k.cache.rows);
  plain ? call.launch<RopePlan>(plan, rounding) : call.launch(plan, rounding);
}

void rotate(Operator op, const QkViews& views, const Rope& rope, const View& positions,
            const QkNormOptions& options, const Context& context) {
  Call call(op, context);
  QkPlan plan;
  lower_qk(call, views, rope, positions, options, false, plan);
  launch_qk(call, plan, options.rounding);
}

/// Lowers v, both halves of the cache, and the slots.
Slots lower_kv(Call& call, const Argument& k, const View& v_view, const KvCache& cache,
               const View& slots, Rows& v_rows, Part& v_part, ElementCache& k_half,
               ElementCache& v_half) {
  const int64_t count = k->size(1);
  const Types types = kFp8 | k->dtype;
  const Argument& v = call.input("v", v_view, k->dtype).expect_shape_but(k, -1, kAny);
  const Argument& k_cache =
      call.output("k_cache", cache.k, types).expect_shape({kAny, kAny, count, k->size(2)});
  const Argument& v_cache =
      call.output("v_cache", cache.v, types).expect_shape_but(k_cache, -1, v->size(2));
  k_half = lower_cache(call, k_cache.rows(), "k_scale", cache.k_scale, count);
  v_rows = v.rows();
  v_half = lower_cache(call, v_cache.rows(), "v_scale", cache.v_scale, count);
  v_part = heads_of(v);
  return lower_slots(call, slots, k_cache, k->size(0), cache.padded);
}

}  // namespace

void apply_rope(const View& q, const View& k, const Rope& rope, const View& positions,
                const MutableView& q_out, const MutableView& k_out, const RopeOptions& options,
                const Context& context) {
  rotate(Operator::apply_rope, {q, k, {}, {}, q_out, k_out}, rope, positions,
         {.eps = 0, .rounding = options.rounding}, context);
}

void qk_norm_rope(const View& q, const View& k, const View& q_weight, const View& k_weight,
                  const Rope& rope, const View& positions, const MutableView& q_out,
                  const MutableView& k_out, const QkNormOptions& options, const Context& context) {
  rotate(Operator::qk_norm_rope, {q, k, q_weight, k_weight, q_out, k_out}, rope, positions, options,
         context);
}

void qk_norm_rope_cache(const View& q, const View& k, const View& v, const View& q_weight,
                        const View& k_weight, const Rope& rope, const View& positions,
                        const KvCache& cache, const View& slots, const MutableView& q_out,
                        const MutableView& k_out, const QkNormOptions& options,
                        const Context& context) {
  Call call(Operator::qk_norm_rope_cache, context);
  QkPlan plan;
  const Argument& keys = lower_qk(call, {q, k, q_weight, k_weight, q_out, k_out}, rope, positions,
                                  options, true, plan);
  plan.slots = lower_kv(call, keys, v, cache, slots, plan.parts[2].in, plan.grid.parts[2],
                        plan.parts[1].cache, plan.parts[2].cache);
  launch_qk(call, plan, options.rounding);
}

void write_kv_cache(const View& k, const View& v, const KvCache& cache, const View& slots,
                    const Context& context) {
  Call call(Operator::write_kv_cache, context);
  const Argument& keys = call.input("k", k, kFloats).expect_rank(3, 3);
  KvWritePlan plan;
  plan.in[0] = keys.rows();
  plan.grid = {.parts = {heads_of(keys)}, .dtype = k.dtype, .traffic = 2 * size_of(k.dtype)};
  plan.slots = lower_kv(call, keys, v, cache, slots, plan.in[1], plan.grid.parts[1], plan.caches[0],
                        plan.caches[1]);
  plan.grid.tokens = plan.slots.count;
  check_tokens(call, plan.grid, plan.slots, {});
  call.launch(plan);
}

void gather_kv_cache(const View& cache, const Sequences& sequences, const MutableView& out,
                     const Scale& scale, const Context& context) {
  Call call(Operator::gather_kv_cache, context);
  const Argument& to = call.output("out", out, kFloats);
  const Argument& from = call.input("cache", cache, kFp8 | DType::u8 | out.dtype).expect_rank(3, 4);
  const bool has_heads = cache.rank == 4;
  const int64_t heads = has_heads ? cache.size(2) : 1;
  const bool flash = cache.dtype == DType::u8;
  if (flash && (heads != 1 || cache.size(-1) != FlashMlaCache::kSlotBytes)) {
    from.refuse_shape("FlashMLA's 656 bytes a slot for u8; view any other cache as its FP8 type");
  }
  const int64_t width = flash ? FlashMlaCache::kLatent + FlashMlaCache::kKey : cache.size(-1);
  has_heads ? to.expect_shape({kAny, heads, width}) : to.expect_shape({kAny, width});
  const Rows source = has_heads ? from.rows() : from.single_rows();
  const auto gather = [&](auto& plan, Part first, Part second) {
    plan.out = has_heads ? to.rows() : to.single_rows();
    plan.grid = {.tokens = out.size(0),
                 .parts = {first, second},
                 .dtype = out.dtype,
                 .traffic = 2 * size_of(out.dtype)};
    plan.table = lower_sequences(call, sequences, from, out.size(0));
    call.launch(plan);
  };
  if (flash) {
    FlashMlaGatherPlan plan;
    plan.cache = lower_flash_cache(call, source, scale, true);
    return gather(plan, {1, FlashMlaCache::kLatent}, {1, FlashMlaCache::kKey});
  }
  GatherPlan plan;
  plan.cache = lower_cache(call, source, "scale", scale, heads);
  // Heads that touch on both sides, and share a scale, are one long row.
  const bool touch = has_heads && cache.stride(2) == width && out.stride(1) == width &&
                     plan.cache.scale.stride == 0 && heads * width <= kMostJoined;
  gather(plan, {touch ? 1 : heads, static_cast<int32_t>(touch ? heads * width : width)}, {});
}

}  // namespace mortar

#include "support/separate.hpp"

#include "reference/rows.hpp"
#include "support/arena.hpp"

namespace mortar::test {
namespace {

class Chain {
 public:
  explicit Chain(const Call& call)
      : call_(call),
        r_(call.recipe),
        device_(call.arguments.begin()->second.view.device),
        scratch_(device_, 0) {}

  void run() {
    if (r_.op <= Op::gated_activation_quantize) {
      rows_then_quantize();
    } else if (r_.op <= Op::qk_norm_rope_cache) {
      norm_rope_cache();
    } else if (r_.op == Op::mla_norm_rope_cache) {
      mla();
    } else {
      indexer();
    }
    synchronize(device_);  // Before the scratch memory goes.
  }

 private:
  [[nodiscard]] MutableView at(std::string_view name) const { return call_.find(name); }

  MutableView like(const View& view) {
    if (!view) return {};
    return scratch_.allocate(view.dtype, Shape(view.shape.begin(), view.shape.begin() + view.rank));
  }

  View normalised(const View& x, const View& weight, float weight_offset) {
    if (!weight) return x;
    const MutableView y = like(x);
    rms_norm(x, weight, y, {r_.eps, weight_offset, {}, r_.rounding});
    return y;
  }

  /// Rotates [N, H, D], or [N, D] as one head.
  View rotated(const View& x) {
    const View heads = x.rank == 2 ? x.unflatten(1, 1, x.size(1)) : x;
    if (r_.rope.dim == 0) return heads;
    const MutableView y = like(heads);
    apply_rope(heads, {}, call_.rope(), at("positions"), y, {}, {r_.rounding});
    return y;
  }

  void rows_then_quantize() {
    Call first = call_;
    first.recipe.op = r_.op == Op::rms_norm_quantize     ? Op::rms_norm
                      : r_.op == Op::layer_norm_quantize ? Op::layer_norm
                                                         : Op::gated_activation;
    first.arguments["out"].view = like(at("x") ? at("x") : at("gate"));
    first.launch();
    quantize(first["out"], call_.quantized());
  }

  void norm_rope_cache() {
    const View q = normalised(at("q"), at("q_weight"), r_.weight_offset);
    const View k = normalised(at("k"), at("k_weight"), r_.weight_offset);
    const MutableView k_out = at("k_out") ? at("k_out") : like(k);
    apply_rope(q, k, call_.rope(), at("positions"), at("out"), k_out, {r_.rounding});
    if (at("v")) write_kv_cache(k_out, at("v"), call_.kv_cache(), at("slots"));
  }

  /// With no weight and no rope, the operator only writes.
  void mla() {
    const View k_rope = rotated(at("k_rope"));
    mla_norm_rope_cache(normalised(at("latent"), at("weight"), 0),
                        r_.rank == 3 ? k_rope : k_rope.select(1, 0), {}, {}, {}, at("cache"),
                        at("slots"),
                        {r_.eps, call_.scale("scale"), r_.rounding, r_.indexer.pow2, r_.padded});
  }

  void indexer() {
    const MutableView k = like(at("k"));
    layer_norm(at("k"), at("k_weight"), at("k_bias"), k, {r_.eps, {}, r_.rounding});
    write_indexer_cache(rotated(k).select(1, 0), at("cache"), at("slots"), call_.indexer_format());

    const MutableView scales = scratch_.allocate(DType::f32, {r_.tokens, r_.heads, 1});
    quantize(rotated(at("q")),
             {{r_.indexer.format, kPerRow, r_.indexer.pow2}, at("q_codes"), scales, {}});
    synchronize(device_);
    reference::generate(at("weights"), [&](int64_t i) {
      const auto head_weight = static_cast<float>(reference::value_at(at("head_weights"), i));
      return head_weight * static_cast<float>(reference::value_at(scales, i)) * r_.weights_scale;
    });
  }

  const Call& call_;
  const Recipe& r_;
  Device device_;
  Arena scratch_;
};

}  // namespace

bool has_separate_calls(const Recipe& recipe) {
  // apply_rope has no padding tokens, and quantize no masked experts.
  return is_one_of(recipe.op,
                   {Op::rms_norm_quantize, Op::layer_norm_quantize, Op::gated_activation_quantize,
                    Op::qk_norm_rope, Op::qk_norm_rope_cache, Op::mla_norm_rope_cache,
                    Op::indexer_rope_quantize_cache}) &&
         !recipe.padding && !recipe.counts && !recipe.hadamard;
}

void call_separately(const Call& call) { Chain(call).run(); }

}  // namespace mortar::test

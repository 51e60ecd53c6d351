#include "support/separate.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "reference/rows.hpp"
#include "support/arena.hpp"

namespace mortar::test {
namespace {

/// NAME, for the operator NAME_quantize.
std::optional<Op> unquantised(Op op) {
  for (const Op each : all_operators()) {
    if (name_of(each) + "_quantize" == name_of(op)) return each;
  }
  return std::nullopt;
}

class Chain {
 public:
  explicit Chain(const Invocation& call)
      : call_(call),
        r_(call.recipe),
        device_(call.arguments.begin()->second.view.device),
        scratch_(device_, 0) {}

  void run() {
    if (const std::optional<Op> first = unquantised(r_.op)) {
      View values = at(signature_of(r_.op).applied("Quantized")->over);
      if (at("routes")) values.shape[0] = at("routes").size(0);
      const MutableView y = like(values);
      step(*first, {{"out", y}});
      step(Op::quantize, {{"x", y}});
    } else if (r_.op == Op::mla_norm_rope_cache) {
      mla();
    } else if (r_.op == Op::indexer_rope_quantize_cache) {
      indexer();
    } else {
      norm_rope_cache();
    }
    synchronize(device_);  // Before the scratch memory goes.
  }

 private:
  [[nodiscard]] MutableView at(std::string_view name) const { return call_.find(name); }

  /// Calls `op` with the fusion's arguments of the same names, but for these.
  void step(Op op, const std::map<std::string_view, MutableView>& views,
            const Scalars& numbers = {}) {
    Invocation part = call_;
    part.recipe.op = op;
    for (const auto& [name, view] : views) part.arguments[name].view = view;
    for (const auto& [name, value] : numbers) part.numbers[name] = value;
    part.launch();
  }

  MutableView like(const View& view) {
    if (!view) return {};
    return scratch_.allocate(view.dtype, Shape(view.shape.begin(), view.shape.begin() + view.rank));
  }

  MutableView normalised(const MutableView& x, const MutableView& weight) {
    if (!weight) return x;
    const MutableView y = like(x);
    step(Op::rms_norm, {{"x", x}, {"weight", weight}, {"out", y}});
    return y;
  }

  /// Rotates [N, H, D], or [N, D] as one head.
  MutableView rotated(const MutableView& x) {
    const MutableView heads = x.rank == 2 ? x.unflatten(1, 1, x.size(1)) : x;
    if (r_.rope.dim == 0) return heads;
    const MutableView y = like(heads);
    step(Op::apply_rope, {{"q", heads}, {"k", {}}, {"out", y}});
    return y;
  }

  void norm_rope_cache() {
    const MutableView q = normalised(at("q"), at("q_weight"));
    const MutableView k = normalised(at("k"), at("k_weight"));
    const MutableView k_out = at("k_out") ? at("k_out") : like(k);
    step(Op::apply_rope, {{"q", q}, {"k", k}, {"k_out", k_out}});
    if (at("v")) step(Op::write_kv_cache, {{"k", k_out}});
  }

  /// With no weight and no rope, the operator only writes.
  void mla() {
    const MutableView k_rope = rotated(at("k_rope"));
    Invocation write = call_;
    write["latent"] = normalised(at("latent"), at("weight"));
    write["k_rope"] = r_.rank == 3 ? k_rope : k_rope.select(1, 0);
    for (const char* name : {"weight", "cos", "sin", "positions"}) write.arguments.erase(name);
    write.set(Rope());
    write.launch();
  }

  void indexer() {
    const MutableView k = like(at("k"));
    step(Op::layer_norm,
         {{"x", at("k")}, {"weight", at("k_weight")}, {"bias", at("k_bias")}, {"out", k}});
    step(Op::write_indexer_cache, {{"k", rotated(k).select(1, 0)}});

    const MutableView scales = scratch_.allocate(DType::f32, {r_.tokens, r_.heads, 1});
    step(Op::quantize, {{"x", rotated(at("q"))}, {"codes", at("q_codes")}, {"scales", scales}},
         {{"group", kPerRow}});
    synchronize(device_);
    reference::generate(at("weights"), [&](int64_t i) {
      const auto head_weight = static_cast<float>(reference::value_at(at("head_weights"), i));
      return head_weight * static_cast<float>(reference::value_at(scales, i)) *
             call_.get<float>("weights_scale");
    });
  }

  const Invocation& call_;
  const Recipe& r_;
  Device device_;
  Arena scratch_;
};

}  // namespace

bool has_separate_calls(const Recipe& recipe) {
  constexpr std::array kChained = {Op::qk_norm_rope, Op::qk_norm_rope_cache,
                                   Op::mla_norm_rope_cache, Op::indexer_rope_quantize_cache};
  // apply_rope has no padding tokens, and quantize no masked experts.
  return (unquantised(recipe.op) || std::ranges::count(kChained, recipe.op) > 0) &&
         !recipe.padding && !recipe.counts && !recipe.option("hadamard").as<bool>();
}

void call_separately(const Invocation& call) { Chain(call).run(); }

}  // namespace mortar::test

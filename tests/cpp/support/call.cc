#include "support/call.hpp"

#include <algorithm>

#include "reference/reference.hpp"

namespace mortar::test {
namespace {

Residual residual_of(const Call& call) {
  return {call.find("residual"), call.find("residual_out")};
}

/// `last` is a Context for mortar or an Expected for the reference, and picks the overload.
template <class Last>
void invoke(const Call& call, Last& last) {
  const Recipe& r = call.recipe;
  const auto at = [&](std::string_view name) { return call.find(name); };
  const QkNormOptions qk{r.eps, r.weight_offset, r.rounding};
  switch (r.op) {
    case Op::rms_norm:
      return rms_norm(at("x"), at("weight"), at("out"), call.rms_norm_options(), last);
    case Op::layer_norm:
      return layer_norm(at("x"), at("weight"), at("bias"), at("out"), call.layer_norm_options(),
                        last);
    case Op::gated_activation:
      return gated_activation(at("gate"), at("up"), r.activation, at("out"), call.gate_options(),
                              last);
    case Op::quantize:
      return quantize(at("x"), call.quantized(), last);
    case Op::dequantize:
      return dequantize(call.quantized(), at("out"), last);
    case Op::rms_norm_quantize:
      return rms_norm_quantize(at("x"), at("weight"), call.quantized(), call.rms_norm_options(),
                               last);
    case Op::layer_norm_quantize:
      return layer_norm_quantize(at("x"), at("weight"), at("bias"), call.quantized(),
                                 call.layer_norm_options(), last);
    case Op::gated_activation_quantize:
      return gated_activation_quantize(at("gate"), at("up"), r.activation, call.quantized(),
                                       call.gate_options(), last);
    case Op::apply_rope:
      return apply_rope(at("q"), at("k"), call.rope(), at("positions"), at("out"), at("k_out"),
                        {r.rounding}, last);
    case Op::qk_norm_rope:
      return qk_norm_rope(at("q"), at("k"), at("q_weight"), at("k_weight"), call.rope(),
                          at("positions"), at("out"), at("k_out"), qk, last);
    case Op::write_kv_cache:
      return write_kv_cache(at("k"), at("v"), call.kv_cache(), at("slots"), last);
    case Op::qk_norm_rope_cache:
      return qk_norm_rope_cache(at("q"), at("k"), at("v"), at("q_weight"), at("k_weight"),
                                call.rope(), at("positions"), call.kv_cache(), at("slots"),
                                at("out"), at("k_out"), qk, last);
    case Op::mla_norm_rope_cache:
      return mla_norm_rope_cache(
          at("latent"), at("k_rope"), at("weight"), call.rope(), at("positions"), at("cache"),
          at("slots"), {r.eps, call.scale("scale"), r.rounding, r.indexer.pow2, r.padded}, last);
    case Op::indexer_rope_quantize_cache:
      return indexer_rope_quantize_cache(
          at("q"), at("k"), at("head_weights"), at("k_weight"), at("k_bias"), call.rope(),
          at("positions"), at("cache"), at("slots"), at("q_codes"), at("weights"),
          {r.eps, r.weights_scale, call.indexer_format(), r.hadamard, r.rounding}, last);
    case Op::write_indexer_cache:
      return write_indexer_cache(at("k"), at("cache"), at("slots"), call.indexer_format(), last);
    case Op::gather_kv_cache:
      return gather_kv_cache(at("cache"), {at("block_table"), at("cumulative_lengths")}, at("out"),
                             call.scale("scale"), last);
    case Op::gather_indexer_cache:
      return gather_indexer_cache(at("cache"), {at("block_table"), at("cumulative_lengths")},
                                  at("codes"), at("scales"), r.indexer, last);
  }
}

}  // namespace

MutableView Call::find(std::string_view name) const {
  const auto found = arguments.find(name);
  return found == arguments.end() ? MutableView() : found->second.view;
}

Rope Call::rope() const {
  Rope rope = recipe.rope;
  rope.cos = find("cos");
  rope.sin = find("sin");
  return rope.dim == 0 && !rope.cos ? Rope() : rope;
}

Scale Call::scale(std::string_view name) const {
  const auto number = numbers.find(name);
  return number == numbers.end() ? Scale(find(name)) : Scale(number->second);
}

MutableQuantized Call::quantized() const {
  return {recipe.quant, find("codes"), find("scales"), scale("scale")};
}

KvCache Call::kv_cache() const {
  return {find("k_cache"), find("v_cache"), scale("k_scale"), scale("v_scale"), recipe.padded};
}

IndexerFormat Call::indexer_format() const {
  IndexerFormat format = recipe.indexer;
  format.padded = recipe.padded;
  return format;
}

RmsNormOptions Call::rms_norm_options() const {
  return {recipe.eps, recipe.weight_offset, residual_of(*this), recipe.rounding};
}

LayerNormOptions Call::layer_norm_options() const {
  return {recipe.eps, residual_of(*this), recipe.rounding};
}

GateOptions Call::gate_options() const {
  GateOptions options = recipe.gate;
  options.counts = find("counts");
  options.rounding = recipe.rounding;
  return options;
}

Call Call::tokens(int64_t begin, int64_t end) const {
  Call part = *this;
  for (auto& [name, argument] : part.arguments) {
    if (argument.token_axis < 0) continue;
    const int64_t size = argument.view.size(argument.token_axis);  // slots may be short.
    argument.view =
        argument.view.slice(argument.token_axis, std::min(begin, size), std::min(end, size));
  }
  return part;
}

void Call::launch(const Context& context) const { invoke(*this, context); }
void Call::predict(reference::Expected& expected) const { invoke(*this, expected); }

void copy_arguments(const Call& from, const Call& to) {
  for (const auto& [name, argument] : from.arguments) {
    const MutableView target = to.find(name);
    for (int64_t i = 0; i < reference::element_count(target); ++i) {
      reference::element_of(target, i).set_bits(0, reference::element_of(argument.view, i).bits(0));
    }
  }
}

}  // namespace mortar::test

// The flat form of each operator. The order in which a binding reads its arguments is their order
// in Python and in torch.ops.mortar. Braced lists are evaluated from left to right.
#include "operators.hpp"

#include "mortar/mortar.hpp"

namespace mortar::python {
namespace {

constexpr auto kActivations = std::to_array<Named<Activation>>({
    {"silu", Activation::silu},
    {"gelu", Activation::gelu},
    {"gelu_tanh", Activation::gelu_tanh},
    {"relu2", Activation::relu2},
});

constexpr auto kPairings = std::to_array<Named<Pairing>>({
    {"neox", Pairing::neox},
    {"interleaved", Pairing::interleaved},
});

constexpr auto kSectionLayouts = std::to_array<Named<SectionLayout>>({
    {"chunked", SectionLayout::chunked},
    {"interleaved", SectionLayout::interleaved},
});

constexpr auto kFormats = std::to_array<Named<Format>>({
    {"e4m3", Format::e4m3},
    {"e4m3fnuz", Format::e4m3fnuz},
    {"e5m2", Format::e5m2},
    {"int8", Format::int8},
    {"mxfp8", Format::mxfp8},
    {"mxfp4", Format::mxfp4},
    {"nvfp4", Format::nvfp4},
});

constexpr auto kScaleLayouts = std::to_array<Named<ScaleLayout>>({
    {"plain", ScaleLayout::plain},
    {"column_major", ScaleLayout::plain},  // It differs only in the strides that Python allocates.
    {"swizzled", ScaleLayout::swizzled},
    {"packed", ScaleLayout::packed},
});

Rounding read_rounding(Call& call) { return static_cast<Rounding>(call.bit_set("rounding")); }

Scale read_scale(Call& call, const char* tensor = "scale", const char* number = "scale_value") {
  Scale scale(call.optional_input(tensor));
  scale.number = call.optional_number(number);
  return scale;
}

Residual read_residual(Call& call) {
  const View in = call.optional_input("residual");
  return {in, call.optional_output("residual_out")};
}

RmsNormOptions read_rms_norm_options(Call& call) {
  return {.eps = call.number("eps"),
          .weight_offset = call.number("weight_offset"),
          .residual = read_residual(call),
          .rounding = read_rounding(call)};
}

LayerNormOptions read_layer_norm_options(Call& call) {
  return {
      .eps = call.number("eps"), .residual = read_residual(call), .rounding = read_rounding(call)};
}

GateOptions read_gate_options(Call& call) {
  return {.limit = call.optional_number("limit").value_or(GateOptions().limit),
          .alpha = call.number("alpha"),
          .up_bias = call.number("up_bias"),
          .counts = call.optional_input("counts"),
          .rounding = read_rounding(call)};
}

QkNormOptions read_qk_norm_options(Call& call) {
  return {.eps = call.number("eps"),
          .weight_offset = call.number("weight_offset"),
          .rounding = read_rounding(call)};
}

Rope read_rope(Call& call) {
  return {.cos = call.optional_input("cos"),
          .sin = call.optional_input("sin"),
          .dim = call.integer("dim"),
          .pairing = call.choice("pairing", kPairings),
          .offset = call.integer("offset"),
          .inverse = call.flag("inverse"),
          .sections = call.optional_triple("sections"),
          .section_layout = call.choice("section_layout", kSectionLayouts)};
}

Quant read_quant(Call& call) {
  return {.format = call.choice("format", kFormats),
          .group = call.integer("group"),
          .pow2 = call.flag("pow2"),
          .amax_floor = call.number("amax_floor"),
          .max_code = call.optional_number("max_code").value_or(0),
          .ocp = call.flag("ocp"),
          .scale_layout = call.choice("scale_layout", kScaleLayouts)};
}

MutableQuantized read_quantized_output(Call& call) {
  return {.quant = read_quant(call),
          .codes = call.output("codes"),
          .scales = call.optional_output("scales"),
          .scale = read_scale(call)};
}

KvCache read_kv_cache(Call& call) {
  return {.k = call.output("k_cache"),
          .v = call.output("v_cache"),
          .k_scale = read_scale(call, "k_scale", "k_scale_value"),
          .v_scale = read_scale(call, "v_scale", "v_scale_value")};
}

Sequences read_sequences(Call& call) {
  return {.block_table = call.input("block_table"),
          .cumulative_lengths = call.input("cumulative_lengths")};
}

IndexerFormat read_indexer_format(Call& call) {
  return {.format = call.choice("format", kFormats),
          .pow2 = call.flag("pow2"),
          .preshuffle = call.flag("preshuffle")};
}

void bind_rms_norm(Call& call) {
  const View x = call.input("x");
  const View weight = call.optional_input("weight");
  const RmsNormOptions options = read_rms_norm_options(call);
  const MutableView out = call.output("out");
  call.run(x, [&](const Context& context) { rms_norm(x, weight, out, options, context); });
}

void bind_layer_norm(Call& call) {
  const View x = call.input("x");
  const View weight = call.optional_input("weight");
  const View bias = call.optional_input("bias");
  const LayerNormOptions options = read_layer_norm_options(call);
  const MutableView out = call.output("out");
  call.run(x, [&](const Context& context) { layer_norm(x, weight, bias, out, options, context); });
}

void bind_rms_norm_quantize(Call& call) {
  const View x = call.input("x");
  const View weight = call.optional_input("weight");
  const RmsNormOptions options = read_rms_norm_options(call);
  const MutableQuantized out = read_quantized_output(call);
  call.run(x, [&](const Context& context) { rms_norm_quantize(x, weight, out, options, context); });
}

void bind_layer_norm_quantize(Call& call) {
  const View x = call.input("x");
  const View weight = call.optional_input("weight");
  const View bias = call.optional_input("bias");
  const LayerNormOptions options = read_layer_norm_options(call);
  const MutableQuantized out = read_quantized_output(call);
  call.run(x, [&](const Context& context) {
    layer_norm_quantize(x, weight, bias, out, options, context);
  });
}

void bind_gated_activation(Call& call) {
  const View gate = call.input("gate");
  const View up = call.input("up");
  const Activation activation = call.choice("activation", kActivations);
  const GateOptions options = read_gate_options(call);
  const MutableView out = call.output("out");
  call.run(gate, [&](const Context& context) {
    gated_activation(gate, up, activation, out, options, context);
  });
}

void bind_gated_activation_quantize(Call& call) {
  const View gate = call.input("gate");
  const View up = call.input("up");
  const Activation activation = call.choice("activation", kActivations);
  const GateOptions options = read_gate_options(call);
  const MutableQuantized out = read_quantized_output(call);
  call.run(gate, [&](const Context& context) {
    gated_activation_quantize(gate, up, activation, out, options, context);
  });
}

void bind_quantize(Call& call) {
  const View x = call.input("x");
  const MutableQuantized out = read_quantized_output(call);
  call.run(x, [&](const Context& context) { quantize(x, out, context); });
}

void bind_dequantize(Call& call) {
  const Quantized x{.quant = read_quant(call),
                    .codes = call.input("codes"),
                    .scales = call.optional_input("scales"),
                    .scale = read_scale(call)};
  const MutableView out = call.output("out");
  call.run(out, [&](const Context& context) { dequantize(x, out, context); });
}

void bind_apply_rope(Call& call) {
  const View q = call.input("q");
  const View k = call.optional_input("k");
  const Rope rope = read_rope(call);
  const View positions = call.optional_input("positions");
  const RopeOptions options{.rounding = read_rounding(call)};
  const MutableView q_out = call.output("q_out");
  const MutableView k_out = call.optional_output("k_out");
  call.run(q, [&](const Context& context) {
    apply_rope(q, k, rope, positions, q_out, k_out, options, context);
  });
}

void bind_qk_norm_rope(Call& call) {
  const View q = call.input("q");
  const View k = call.optional_input("k");
  const View q_weight = call.optional_input("q_weight");
  const View k_weight = call.optional_input("k_weight");
  const Rope rope = read_rope(call);
  const View positions = call.optional_input("positions");
  const QkNormOptions options = read_qk_norm_options(call);
  const MutableView q_out = call.output("q_out");
  const MutableView k_out = call.optional_output("k_out");
  call.run(q, [&](const Context& context) {
    qk_norm_rope(q, k, q_weight, k_weight, rope, positions, q_out, k_out, options, context);
  });
}

void bind_write_kv_cache(Call& call) {
  const View k = call.input("k");
  const View v = call.input("v");
  KvCache cache = read_kv_cache(call);
  const View slots = call.input("slots");
  cache.padded = call.flag("padded", false);
  call.run(k, [&](const Context& context) { write_kv_cache(k, v, cache, slots, context); });
}

void bind_qk_norm_rope_cache(Call& call) {
  const View q = call.input("q");
  const View k = call.input("k");
  const View v = call.input("v");
  const View q_weight = call.optional_input("q_weight");
  const View k_weight = call.optional_input("k_weight");
  const Rope rope = read_rope(call);
  const View positions = call.optional_input("positions");
  KvCache cache = read_kv_cache(call);
  const View slots = call.input("slots");
  const QkNormOptions options = read_qk_norm_options(call);
  const MutableView out = call.output("out");
  const MutableView k_out = call.optional_output("k_out");
  cache.padded = call.flag("padded", false);
  call.run(q, [&](const Context& context) {
    qk_norm_rope_cache(q, k, v, q_weight, k_weight, rope, positions, cache, slots, out, k_out,
                       options, context);
  });
}

void bind_gather_kv_cache(Call& call) {
  const View cache = call.input("cache");
  const Sequences sequences = read_sequences(call);
  const Scale scale = read_scale(call);
  const MutableView out = call.output("out");
  call.run(out,
           [&](const Context& context) { gather_kv_cache(cache, sequences, out, scale, context); });
}

void bind_mla_norm_rope_cache(Call& call) {
  const View latent = call.input("latent");
  const View k_rope = call.input("k_rope");
  const View weight = call.optional_input("weight");
  const Rope rope = read_rope(call);
  const View positions = call.optional_input("positions");
  const MutableView cache = call.output("cache");
  const View slots = call.input("slots");
  const MlaOptions options{.eps = call.number("eps"),
                           .scale = read_scale(call),
                           .rounding = read_rounding(call),
                           .pow2 = call.flag("pow2", true),
                           .padded = call.flag("padded", false)};
  call.run(latent, [&](const Context& context) {
    mla_norm_rope_cache(latent, k_rope, weight, rope, positions, cache, slots, options, context);
  });
}

void bind_indexer_rope_quantize_cache(Call& call) {
  const View q = call.input("q");
  const View k = call.input("k");
  const View head_weights = call.input("head_weights");
  const View k_weight = call.optional_input("k_weight");
  const View k_bias = call.optional_input("k_bias");
  const Rope rope = read_rope(call);
  const View positions = call.optional_input("positions");
  const MutableView cache = call.output("cache");
  const View slots = call.input("slots");
  IndexerOptions options{.eps = call.number("eps"),
                         .weights_scale = call.number("weights_scale"),
                         .cache_format = read_indexer_format(call),
                         .hadamard = call.flag("hadamard"),
                         .rounding = read_rounding(call)};
  const MutableView q_codes = call.output("q_codes");
  const MutableView weights = call.output("weights");
  options.cache_format.padded = call.flag("padded", false);
  call.run(q, [&](const Context& context) {
    indexer_rope_quantize_cache(q, k, head_weights, k_weight, k_bias, rope, positions, cache, slots,
                                q_codes, weights, options, context);
  });
}

void bind_write_indexer_cache(Call& call) {
  const View k = call.input("k");
  const MutableView cache = call.output("cache");
  const View slots = call.input("slots");
  IndexerFormat format = read_indexer_format(call);
  format.padded = call.flag("padded", false);
  call.run(k,
           [&](const Context& context) { write_indexer_cache(k, cache, slots, format, context); });
}

void bind_gather_indexer_cache(Call& call) {
  const View cache = call.input("cache");
  const Sequences sequences = read_sequences(call);
  const IndexerFormat format{.format = call.choice("format", kFormats),
                             .preshuffle = call.flag("preshuffle")};
  const MutableView codes = call.output("codes");
  const MutableView scales = call.output("scales");
  call.run(codes, [&](const Context& context) {
    gather_indexer_cache(cache, sequences, codes, scales, format, context);
  });
}

constexpr auto kOperators = std::to_array<Operator>({
    {"rms_norm", bind_rms_norm},
    {"layer_norm", bind_layer_norm},
    {"rms_norm_quantize", bind_rms_norm_quantize},
    {"layer_norm_quantize", bind_layer_norm_quantize},
    {"gated_activation", bind_gated_activation},
    {"gated_activation_quantize", bind_gated_activation_quantize},
    {"quantize", bind_quantize},
    {"dequantize", bind_dequantize},
    {"apply_rope", bind_apply_rope},
    {"qk_norm_rope", bind_qk_norm_rope},
    {"write_kv_cache", bind_write_kv_cache},
    {"qk_norm_rope_cache", bind_qk_norm_rope_cache},
    {"gather_kv_cache", bind_gather_kv_cache},
    {"mla_norm_rope_cache", bind_mla_norm_rope_cache},
    {"indexer_rope_quantize_cache", bind_indexer_rope_quantize_cache},
    {"write_indexer_cache", bind_write_indexer_cache},
    {"gather_indexer_cache", bind_gather_indexer_cache},
});

}  // namespace

std::span<const Operator> operators() { return kOperators; }

}  // namespace mortar::python

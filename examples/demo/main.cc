// One layer each of Qwen3-8B and DeepSeek V3.2, through a prefill and a decode step. Random numbers
// stand in for the results of the matrix multiplications and of attention, which are not mortar's.
//
// Each step hands the harness a lambda that makes one call. `context`, the last argument of every
// operator, is optional in your own code. The harness uses it to make the same call to an f64
// reference, and then checks and times mortar's.
#include <cmath>
#include <cstdint>
#include <exception>
#include <iostream>

#include "harness.hpp"
#include "mortar/mortar.hpp"

namespace {

using mortar::Activation;
using mortar::DType;
using mortar::Format;
using mortar::MutableQuantized;
using mortar::MutableView;
using mortar::Pairing;
using mortar::Rope;
using mortar::View;

constexpr float kEps = 1e-6F;

void qwen3_layer(demo::Harness& harness) {
  const int64_t tokens = harness.tokens();
  const View positions = harness.positions();
  const View slots = harness.slots();

  const View x = harness.random(DType::bf16, {tokens, 4096});
  const View weight = harness.random(DType::bf16, {4096});
  const MutableView residual = harness.random(DType::bf16, {tokens, 4096});
  const MutableView hidden = harness.empty(DType::bf16, {tokens, 4096});
  harness.step("add + RMSNorm, twice a layer", {x, residual, weight}, [&](auto& context) {
    rms_norm(x, weight, hidden, {.eps = kEps, .residual = residual}, context);
  });

  // q, k and v are read where the projection left them.
  const View qkv = harness.random(DType::bf16, {tokens, 32 + 8 + 8, 128});
  const View q = qkv.slice(1, 0, 32);
  const View k = qkv.slice(1, 32, 40);
  const View v = qkv.slice(1, 40, 48);
  const MutableView q_out = harness.empty(DType::bf16, {tokens, 32, 128});
  const View q_weight = harness.random(DType::bf16, {128});
  const View k_weight = harness.random(DType::bf16, {128});
  const auto [cos, sin] = harness.rope_tables(128, 1e6);
  const Rope rope{.cos = cos, .sin = sin, .dim = 128, .pairing = Pairing::neox};
  const mortar::KvCache cache{
      .k = harness.empty(DType::bf16, {demo::kBlocks, demo::kBlock, 8, 128}),
      .v = harness.empty(DType::bf16, {demo::kBlocks, demo::kBlock, 8, 128})};
  harness.step("Q/K norm + RoPE + KV write", {qkv}, [&](auto& context) {
    qk_norm_rope_cache(q, k, v, q_weight, k_weight, rope, positions, cache, slots, q_out, {},
                       {.eps = kEps}, context);
  });

  const View gate_up = harness.random(DType::bf16, {tokens, 24576});
  const View gate = gate_up.slice(1, 0, 12288);
  const View up = gate_up.slice(1, 12288, 24576);
  const MutableView activated = harness.empty(DType::bf16, {tokens, 12288});
  harness.step("SwiGLU", {gate_up}, [&](auto& context) {
    gated_activation(gate, up, Activation::silu, activated, {}, context);
  });
}

/// After the last layer, the last token's logits give the next token.
void qwen3_sampling(demo::Harness& harness) {
  const View logits = harness.random(DType::bf16, {1, 151936});
  const View position = harness.positions().slice(0, harness.tokens() - 1, harness.tokens());
  const MutableView token = harness.empty(DType::i64, {1});
  const int64_t seed = 42;
  harness.step("top-p sampling, once a step", {logits}, [&](auto& context) {
    sample(logits, seed, position, token, {.temperature = 0.6F, .top_p = 0.95F}, context);
  });
}

void qwen3_step(demo::Harness& harness) {
  qwen3_layer(harness);
  qwen3_sampling(harness);
}

/// The input of an FP8 matrix multiplication: e4m3 codes, with a scale for every 128.
MutableQuantized fp8_rows(demo::Harness& harness, int64_t rows, int64_t width) {
  return {.quant = {.format = Format::e4m3, .group = 128, .pow2 = true},
          .codes = harness.empty(DType::e4m3, {rows, width}),
          .scales = harness.empty(DType::f32, {rows, width / 128})};
}

void deepseek_attention(demo::Harness& harness) {
  const int64_t tokens = harness.tokens();
  const View positions = harness.positions();
  const View slots = harness.slots();

  const View x = harness.random(DType::bf16, {tokens, 7168});
  const View weight = harness.random(DType::bf16, {7168});
  const MutableView residual = harness.random(DType::bf16, {tokens, 7168});
  const MutableQuantized hidden = fp8_rows(harness, tokens, 7168);
  harness.step("add + RMSNorm + FP8", {x, residual, weight}, [&](auto& context) {
    rms_norm_quantize(x, weight, hidden, {.eps = kEps, .residual = residual}, context);
  });

  // One projection gives the query's latent, the cache's latent and the key's rotated part.
  const View projected = harness.random(DType::bf16, {tokens, 1536 + 512 + 64});
  const View q_latent = projected.slice(1, 0, 1536);
  const View q_weight = harness.random(DType::bf16, {1536});
  const MutableQuantized q_normed = fp8_rows(harness, tokens, 1536);
  harness.step("query RMSNorm + FP8", {q_latent, q_weight}, [&](auto& context) {
    rms_norm_quantize(q_latent, q_weight, q_normed, {.eps = kEps}, context);
  });

  const auto [cos, sin] = harness.rope_tables(64, 1e4);
  const Rope rope{.cos = cos, .sin = sin, .dim = 64, .pairing = Pairing::interleaved};
  const MutableView q_rope = harness.random(DType::bf16, {tokens, 128, 192}).slice(2, 128, 192);
  harness.step("query RoPE", {q_rope}, [&](auto& context) {
    apply_rope(q_rope, {}, rope, positions, q_rope, {}, {}, context);
  });

  // A u8 cache of 656 bytes a slot is FlashMLA's FP8 format.
  const View latent = projected.slice(1, 1536, 2048);
  const View k_rope = projected.slice(1, 2048, 2112);
  const View latent_weight = harness.random(DType::bf16, {512});
  const MutableView cache = harness.empty(DType::u8, {demo::kBlocks, demo::kBlock, 656});
  harness.step("MLA norm + RoPE + FP8 write", {latent, k_rope, latent_weight}, [&](auto& context) {
    mla_norm_rope_cache(latent, k_rope, latent_weight, rope, positions, cache, slots, {.eps = kEps},
                        context);
  });
}

void deepseek_indexer(demo::Harness& harness) {
  const int64_t tokens = harness.tokens();
  const View positions = harness.positions();
  const View slots = harness.slots();

  const View q = harness.random(DType::bf16, {tokens, 64, 128});
  const View k = harness.random(DType::bf16, {tokens, 128});
  const View head_weights = harness.random(DType::bf16, {tokens, 64});
  const View k_weight = harness.random(DType::f32, {128});  // The model keeps these two in f32.
  const View k_bias = harness.random(DType::f32, {128});
  const auto [cos, sin] = harness.rope_tables(64, 1e4);
  const Rope rope{.cos = cos, .sin = sin, .dim = 64, .pairing = Pairing::neox};
  const MutableView cache = harness.empty(DType::u8, {demo::kBlocks, demo::kBlock, 128 + 4});
  const MutableView q_codes = harness.empty(DType::e4m3, {tokens, 64, 128});
  const MutableView weights = harness.empty(DType::f32, {tokens, 64});
  const float weights_scale = 1 / std::sqrt(128.0F * 64);
  harness.step("indexer", {q, k, head_weights}, [&](auto& context) {
    indexer_rope_quantize_cache(q, k, head_weights, k_weight, k_bias, rope, positions, cache, slots,
                                q_codes, weights, {.eps = kEps, .weights_scale = weights_scale},
                                context);
  });
}

void deepseek_experts(demo::Harness& harness) {
  const int64_t rows = harness.tokens() * 8;  // Each token goes to eight experts.
  const View gate = harness.random(DType::bf16, {rows, 2048});
  const View up = harness.random(DType::bf16, {rows, 2048});
  const MutableQuantized activated = fp8_rows(harness, rows, 2048);
  harness.step("experts' SwiGLU + FP8", {gate, up}, [&](auto& context) {
    gated_activation_quantize(gate, up, Activation::silu, activated, {}, context);
  });
}

void deepseek_layer(demo::Harness& harness) {
  deepseek_attention(harness);
  deepseek_indexer(harness);
  deepseek_experts(harness);
}

}  // namespace

int main() try {
  demo::Harness harness;
  harness.prefill_and_decode("Qwen3-8B", qwen3_step);
  harness.prefill_and_decode("DeepSeek V3.2", deepseek_layer);
  return harness.finish();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// A description of any call to any operator, from which a Case builds the arguments.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "mortar/mortar.hpp"
#include "support/arena.hpp"

namespace mortar::test {

enum class Op {
  rms_norm,
  layer_norm,
  gated_activation,
  quantize,
  dequantize,
  rms_norm_quantize,
  layer_norm_quantize,
  gated_activation_quantize,
  apply_rope,
  qk_norm_rope,
  write_kv_cache,
  qk_norm_rope_cache,
  mla_norm_rope_cache,
  indexer_rope_quantize_cache,
  write_indexer_cache,
  gather_kv_cache,
  gather_indexer_cache,
};

std::vector<Op> all_operators();
std::string name_of(Op op);
bool is_one_of(Op op, std::initializer_list<Op> choices);

inline constexpr std::array kFloatTypes = {DType::f32, DType::f16, DType::bf16};

enum class Data {
  gaussian,
  special,  ///< Rows with NaNs of each class, infinities, subnormals, -0 and the largest values.
};

enum class ResidualKind { none, in_place, separate };
enum class ScaleKind { number, tensor, per_head };

/// Each operator reads the fields that concern it. The first group alone decides where the
/// arguments lie, and never changes their values.
struct Recipe {
  Op op = Op::rms_norm;
  Placement placement = Placement::contiguous;
  bool in_place = false;          ///< Outputs are their inputs, where the types allow.
  std::string_view strided{};     ///< This argument has a last stride of 2.
  bool interleaved_gate = false;  ///< gate and up are alternate columns of one buffer.

  uint64_t seed = 1;
  Data data = Data::gaussian;
  DType dtype = DType::bf16;
  DType weight_dtype = DType::f32;
  DType table_dtype = DType::f32;
  DType index_dtype = DType::i32;
  std::optional<DType> up_dtype{};
  std::optional<DType> out_dtype{};  ///< Of gated_activation.
  Rounding rounding = Rounding::staged;

  /// Rows are [width], [tokens, width], [tokens, heads, width] or [2, tokens, heads, width]. Heads
  /// of q and k have that batch axis at rank 4; MLA has an axis of one head at rank 3.
  int rank = 2;
  int64_t tokens = 5;
  int64_t heads = 3;
  int64_t kv_heads = 2;  ///< 0 leaves k out of a rotation.
  int64_t width = 128;
  int64_t second_width = 64;  ///< Of v, or of MLA's k_rope.

  float eps = 1e-6F;
  bool weight = true;
  bool second_weight = true;  ///< The bias, or k's weight beside q's.
  float weight_offset = 0;
  ResidualKind residual = ResidualKind::none;

  Activation activation = Activation::silu;
  GateOptions gate{};
  bool counts = false;  ///< Needs rank 3: `tokens` experts of `heads` rows.

  Rope rope{.cos = {}, .sin = {}, .dim = 64, .pairing = Pairing::neox};  ///< A dim of 0 is none.
  bool full_tables = false;  ///< An entry for each element, not each pair.
  bool positions = true;
  bool shared_batch = false;  ///< Positions or tables have a batch of 1.
  int64_t table_rows = 16;

  std::optional<DType> cache_dtype{};  ///< Else `dtype`. u8 is FlashMLA's format.
  int64_t block_size = 4;
  bool padding = false;  ///< Some slots are negative, and the last is missing.
  bool padded = true;
  bool k_out = true;

  Quant quant{.group = 32};
  ScaleKind scale_kind = ScaleKind::number;
  float scale = 0.03F;

  IndexerFormat indexer{};  ///< Its `pow2` serves FlashMLA too.
  bool hadamard = false;
  float weights_scale = 0.011F;
};

/// The operator and the sizes, types and flags, for a failure's message.
std::string describe(const Recipe& recipe);

/// The recipe, changed by `change`.
template <class Change>
Recipe with(Recipe recipe, Change change) {
  change(recipe);
  return recipe;
}

/// One recipe for each main way to use `op`: each activation, format, pairing, cache and so on.
std::vector<Recipe> variants(Op op);

/// A valid call with everything drawn at random.
Recipe random_recipe(Op op, uint64_t seed);

}  // namespace mortar::test

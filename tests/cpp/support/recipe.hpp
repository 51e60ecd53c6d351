// A description of any call to any operator, from which build() makes the arguments.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "mortar/mortar.hpp"
#include "reference/random.hpp"
#include "support/arena.hpp"
#include "support/signature.hpp"

namespace mortar::test {

inline constexpr std::array kFloatTypes = {DType::f32, DType::f16, DType::bf16};

enum class Data {
  gaussian,
  special,   ///< Rows with NaNs of each class, infinities, subnormals, -0 and the largest values.
  as_found,  ///< Whatever the memory held. Only indices and given scales are set.
};

enum class ResidualKind { none, in_place, separate };
enum class ScaleKind { number, tensor, per_head };

/// Each operator reads the fields that concern it. The first group alone decides where the
/// arguments lie, and never changes their values.
struct Recipe {
  Op op = Op::rms_norm;
  Placement placement = Placement::contiguous;
  bool in_place = false;       ///< Outputs are their inputs, where the types allow.
  std::string_view strided{};  ///< This argument has a last stride of 2.
  bool interleaved = false;    ///< The inputs that may be are alternate columns of one buffer.

  uint64_t seed = 1;
  Data data = Data::gaussian;
  DType dtype = DType::bf16;
  DType weight_dtype = DType::f32;
  DType table_dtype = DType::f32;
  DType index_dtype = DType::i32;
  std::map<std::string_view, DType> types{};  ///< Of the tensors that do not follow those above.
  Rounding rounding = Rounding::staged;

  /// "..." is [], [tokens], [tokens, heads] or [2, tokens, heads]. "S?" is there at rank 4 and "1?"
  /// at rank 3. "H?" is there but for rank 3; beside "...", with `head_weights` from rank 3.
  int rank = 2;
  int64_t tokens = 5;         ///< N
  int64_t heads = 3;          ///< Hq
  int64_t kv_heads = 2;       ///< H
  int64_t width = 128;        ///< D
  int64_t second_width = 64;  ///< Dv

  Scalars options{};  ///< Those that do not have their ordinary values, and the sizes of free axes.
  std::set<std::string_view> without{};  ///< Optional tensors that no field below decides.
  std::set<std::string_view> extras{};   ///< Those of Parameter::is_extra(), and the axis "N?".

  bool weight = true;
  bool second_weight = true;  ///< The bias, or k's weight beside q's.
  bool head_weights = false;  ///< A row operator's weights have their optional axis of heads.
  ResidualKind residual = ResidualKind::none;
  bool counts = false;  ///< Needs rank 3: `tokens` experts of `heads` rows.

  Rope rope{.cos = {}, .sin = {}, .dim = 64, .pairing = Pairing::neox};  ///< A dim of 0 is none.
  bool full_tables = false;  ///< An entry for each element, not each pair.
  bool positions = true;
  bool shared_batch = false;  ///< Positions or tables have a batch of 1.
  int64_t table_rows = 16;

  std::optional<DType> cache_dtype{};  ///< Else `dtype`. u8 is FlashMLA's format.
  int64_t block_size = 4;
  bool padding = false;  ///< Some slots are negative, and the last is missing.

  Quant quant{.group = 32};
  /// Of options for each row too: their tensors mix values, and `per_head` makes only some tensors.
  ScaleKind scale_kind = ScaleKind::number;
  float scale = 0.03F;

  /// The value of an option of the operator, or 0 if it has none of that name.
  [[nodiscard]] Scalar option(std::string_view name) const;
};

/// The operator and the sizes, types and flags, for a failure's message.
std::string describe(const Recipe& recipe);

/// The recipe, changed by `change`.
template <class Change>
Recipe with(Recipe recipe, Change change) {
  change(recipe);
  return recipe;
}

/// Folds a name into a seed. Seeds come from names, so that a new operator changes no other's.
uint64_t mix_name(uint64_t seed, std::string_view name);

/// One recipe for each main way to use `op`: each activation, format, pairing, cache and so on.
std::vector<Recipe> variants(Op op);

/// A valid call with everything drawn at random, but for the `fixed` options.
Recipe random_recipe(Op op, uint64_t seed, const Scalars& fixed = {});
/// The same, of a few thousand elements at most.
Recipe small_random_recipe(Op op, reference::Random& random);

}  // namespace mortar::test

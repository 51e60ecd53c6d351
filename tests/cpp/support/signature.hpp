// The table of operators, as the tests see it. python/mortar/_kinds.py explains its words.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "mortar/mortar.hpp"
#include "ops/operator.hpp"

namespace mortar::test {

using Op = Operator;

// A test that went by the operators' order would skip a new one in silence, or reseed the others.
bool operator<(Op, Op) = delete;
bool operator<=(Op, Op) = delete;
bool operator>(Op, Op) = delete;
bool operator>=(Op, Op) = delete;

/// A number, an integer, a flag or an enumerator. It holds each exactly.
class Scalar {
 public:
  template <class T = int, class = std::enable_if_t<std::is_scalar_v<T>>>
  Scalar(T value = 0) {
    if constexpr (std::is_enum_v<T>) {
      value_ = static_cast<std::underlying_type_t<T>>(value);
    } else {
      value_ = static_cast<long double>(value);
    }
  }

  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(value_);
    } else {
      return static_cast<T>(static_cast<int64_t>(value_));
    }
  }

  friend bool operator==(Scalar, Scalar) = default;

 private:
  long double value_ = 0;
};

using Scalars = std::map<std::string_view, Scalar>;

enum class Kind { tensor, number_or_tensor, number, integer, flag, choice, triple, rounding };

enum class Content {
  none,
  values,
  weights,
  biases,
  tables,
  codes,
  scales,
  cache,
  indexer_cache,
  positions,
  slots,
  counts,
  block_table,
  cumulative_lengths,
  workspace,
  token_ids,
  token_counts,
  token_mask,
  expert_ids,
  expert_map,
  routes,
  places,
  offsets,
  starts,
  ends,
  window_blocks,
  candidates,
};

/// One argument of a flat call.
struct Parameter {
  std::string_view name;
  Kind kind;
  std::string_view bundle{};  ///< "Rope" or "Quantized", whose members must agree with each other.
  std::string_view needs{};
  Scalar needed_choice{};
  std::vector<Scalar> values{};  ///< An option's, to test. The first is the ordinary one.

  std::string_view shape{};
  Content holds = Content::none;
  std::string_view like{};  ///< The tensor whose type it has, unless it has one of `types`.
  std::vector<DType> types{};
  std::string_view follows{};
  std::vector<std::string_view> may_alias{};
  bool optional = false;
  bool written = false;
  bool interleaves = false;

  [[nodiscard]] bool is_input() const { return holds == Content::values && !written; }
  [[nodiscard]] bool is_weight() const {
    return holds == Content::weights || holds == Content::biases;
  }
  /// An option of which each row may have its own value.
  [[nodiscard]] bool is_per_row() const { return kind == Kind::number_or_tensor && shape == "N"; }
  /// A mask, a history, given experts or a window, which an ordinary call lacks.
  [[nodiscard]] bool is_extra() const;
  /// An option that a test may set by itself.
  [[nodiscard]] bool is_free_option() const { return bundle.empty() && !values.empty(); }
  [[nodiscard]] bool allows(DType dtype) const;
};

struct Signature {
  /// A bundle, and the tensor whose rows it rotates or codes.
  struct Applied {
    std::string_view bundle;
    std::string_view over;
    bool optional;
  };

  std::string_view name;
  std::string_view family;
  std::vector<Parameter> parameters;
  std::vector<Applied> bundles;
  std::map<std::string_view, int64_t> sizes;

  /// Each is null if there is none.
  [[nodiscard]] const Parameter* find(std::string_view parameter) const;
  [[nodiscard]] const Parameter* holding(Content content) const;
  [[nodiscard]] const Applied* applied(std::string_view bundle) const;

  /// Whether some tensor's shape has this text in it.
  [[nodiscard]] bool has_axis(std::string_view axis) const;
  /// Whether it shares long rows among blocks, in several launches and through a workspace.
  [[nodiscard]] bool splits_rows() const { return holding(Content::workspace) != nullptr; }
  /// Whether its tensors are rows with any leading axes, and not tokens' heads.
  [[nodiscard]] bool takes_rows() const { return has_axis("..."); }
};

/// In the order of Op. Generated.
std::vector<Signature> make_signatures();

const Signature& signature_of(Op op);
/// In the interpreter of SASS, which has no atomics, none of sampling or of experts.
std::vector<Op> all_operators();
/// Those that have a parameter of this name. Throws if there is none.
std::vector<Op> operators_taking(std::string_view parameter);
std::string name_of(Op op);

/// The name in mortar's errors, which the tests use too, for a name of the flat call.
constexpr std::string_view plain_name(std::string_view name) {
  return name == "q_out" ? "out" : name;
}

}  // namespace mortar::test

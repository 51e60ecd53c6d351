// The views of one call, by the names that error messages use for them.
#pragma once

#include <map>
#include <string_view>

#include "mortar/mortar.hpp"
#include "reference/expected.hpp"
#include "support/arena.hpp"
#include "support/recipe.hpp"

namespace mortar::test {

struct Argument {
  MutableView view;
  bool written = false;
  int token_axis = -1;  ///< -1 if all tokens share it.
};

/// A call that is ready to make. Tests may change any part of it first.
struct Call {
  Recipe recipe;
  std::map<std::string_view, Argument> arguments;
  std::map<std::string_view, float> numbers;  ///< Scales that are given as numbers.

  /// An argument that must be present.
  MutableView& operator[](std::string_view name) { return arguments.at(name).view; }
  /// An argument, or an absent view.
  [[nodiscard]] MutableView find(std::string_view name) const;

  [[nodiscard]] Rope rope() const;
  [[nodiscard]] Scale scale(std::string_view name) const;
  [[nodiscard]] MutableQuantized quantized() const;
  [[nodiscard]] KvCache kv_cache() const;
  [[nodiscard]] IndexerFormat indexer_format() const;
  [[nodiscard]] RmsNormOptions rms_norm_options() const;
  [[nodiscard]] LayerNormOptions layer_norm_options() const;
  [[nodiscard]] GateOptions gate_options() const;

  /// The same call on tokens `begin` up to `end`.
  [[nodiscard]] Call tokens(int64_t begin, int64_t end) const;

  /// Calls mortar, without waiting for a GPU and without allocating.
  void launch(const Context& context = {}) const;
  /// Calls the reference.
  void predict(reference::Expected& expected) const;
};

/// Allocates and fills every argument.
Call make_call(const Recipe& recipe, Arena& arena);

/// Overwrites the contents of each argument of `to` with those of `from`, which has its shapes.
void copy_arguments(const Call& from, const Call& to);

}  // namespace mortar::test

// The arguments of one call, by the names that error messages use for them.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string_view>

#include "mortar/mortar.hpp"
#include "reference/expected.hpp"
#include "support/arena.hpp"
#include "support/recipe.hpp"

namespace mortar::test {

inline constexpr std::array<std::string_view, 3> kSections = {"sections.0", "sections.1",
                                                              "sections.2"};

struct Argument {
  MutableView view;
  bool written = false;
  int token_axis = -1;  ///< -1 if all tokens share it.
};

/// A call that is ready to make. Tests may change its arguments and numbers first.
struct Invocation {
  Recipe recipe;  ///< What it was built from. Only its `op` still has an effect.
  std::map<std::string_view, Argument> arguments;
  Scalars numbers;  ///< The options, and the scales that are given as numbers.

  /// An argument that must be present.
  MutableView& operator[](std::string_view name) { return arguments.at(name).view; }
  /// An argument, or an absent view.
  [[nodiscard]] MutableView find(std::string_view name) const;
  /// One of the numbers, or else the ordinary value of that option.
  template <class T>
  [[nodiscard]] T get(std::string_view name) const {
    const auto found = numbers.find(name);
    return (found != numbers.end() ? found->second : recipe.option(name)).as<T>();
  }

  /// Each sets the numbers of a bundle.
  void set(const Quant& quant);
  void set(const Rope& rope);

  /// The same call on tokens `begin` up to `end`.
  [[nodiscard]] Invocation tokens(int64_t begin, int64_t end) const;

  /// Calls mortar, without waiting for a GPU and without allocating.
  void launch(const Context& context = {}) const;
  /// Calls the reference.
  void predict(reference::Expected& expected) const;
};

/// As Arena::allocate.
using Allocate = std::function<MutableView(DType, const Shape&, Placement, int dense_axes)>;

/// Allocates and fills every argument, by the shapes in the table of operators.
Invocation build(const Recipe& recipe, const Allocate& allocate);

/// Overwrites the contents of each argument of `to` with those of `from`, which has its shapes.
void copy_arguments(const Invocation& from, const Invocation& to);

}  // namespace mortar::test

// What every plan starts with: all that a back end reads of it.
#pragma once

#include <cstdint>

#include "mortar/rounding.hpp"
#include "plan/operands.hpp"
#include "plan/split.hpp"

namespace mortar {

struct Plan {
  /// Whether Grid::uniform can be false.
  static constexpr bool kMayMixTypes = false;
  /// Whether the kernel neither sums a row nor looks for a group's largest element.
  static constexpr bool kElementwise = false;
  /// Whether the kernel calls collect().
  static constexpr bool kCollects = false;
  /// Whether rows are narrow, and the kernel has many values alive at once.
  static constexpr bool kNeedsRegisters = false;
  static constexpr Span kSpan = Span::heads;

  Grid grid;
  Rounding rounding = Rounding::staged;
};

/// For a kernel that takes a SplitRow at a time, in place of tiles. A token of the grid is one row.
struct SplitRowPlan : Plan {
  SplitNeeds needs;
};

template <class AnyPlan>
concept SplitsRows = __is_base_of(SplitRowPlan, AnyPlan);

}  // namespace mortar

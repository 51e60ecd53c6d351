// What an operator's row in the table cannot say. Most operators need none of it. One that does
// sets its customs in a file of its own in this folder, as indexer_customs.cc does.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/invocation.hpp"

namespace mortar::test {

struct Customs {
  /// The widest row that the operator takes.
  int64_t widest = kMaxWidth;
  /// More variants than the table suggests.
  std::function<std::vector<Recipe>(Op)> variants = [](Op) { return std::vector<Recipe>(); };
  /// The size of a free axis that the recipe does not give.
  std::function<std::optional<int64_t>(const Recipe&, std::string_view)> size =
      [](const Recipe&, std::string_view) { return std::nullopt; };
  /// Draws what depends on other sizes and options, for a random recipe.
  std::function<void(Recipe&, reference::Random&)> draw = [](Recipe&, reference::Random&) {};
  /// Makes a variant or a drawn recipe valid, where sizes and options depend on each other.
  std::function<void(Recipe&)> fit = [](Recipe&) {};
  /// Refills, replaces or adds any arguments, once build() has made those that it can.
  std::function<void(Invocation&, const Allocate&)> finish = [](Invocation&, const Allocate&) {};
  /// What is wrong with outputs that lie within the reference's ranges, or "". It serves results
  /// that no range can pin, such as a choice between near ties.
  std::function<std::string(const Invocation&)> judge = [](const Invocation&) { return ""; };
};

Customs& customs_of(Op op);

/// Returns true, so that it can initialise a constant before main() starts.
bool set_customs(std::initializer_list<Op> operators, const Customs& customs);

}  // namespace mortar::test

// Ways to make any argument of any valid call invalid.
#pragma once

#include <span>
#include <string_view>

#include "support/invocation.hpp"

namespace mortar::test {

struct Damage {
  const char* description;
  /// False if the change would leave this argument valid; then the call is unchanged.
  bool (*apply)(Invocation& call, std::string_view name);
  /// False where two arguments merely disagree, so that the error may blame either.
  bool blames_argument = true;
};

std::span<const Damage> all_damages();

}  // namespace mortar::test

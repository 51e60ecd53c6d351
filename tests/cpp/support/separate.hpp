// Each fusion as the chain of simpler calls that it must equal.
#pragma once

#include "support/invocation.hpp"

namespace mortar::test {

/// False for operators that fuse nothing, and for options that no other operator offers.
bool has_separate_calls(const Recipe& recipe);

/// Writes the call's outputs, and waits. The recipe's rounding includes Rounding::handoff.
void call_separately(const Invocation& call);

}  // namespace mortar::test

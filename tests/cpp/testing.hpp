// What the GoogleTest files share.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string_view>

#include "support/case.hpp"
#include "support/values.hpp"

namespace mortar {

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks this name up.
inline void PrintTo(Operator op, std::ostream* stream) { *stream << test::name_of(op); }

}  // namespace mortar

namespace mortar::test {

/// A suite of this fixture runs once for each operator.
using EveryOperator = testing::TestWithParam<Op>;

/// The call succeeded, wrote what the reference expects, and wrote nothing else.
testing::AssertionResult is_right(const Invocation& call, const Outcome& outcome);
testing::AssertionResult runs_right(Case& test);
testing::AssertionResult runs_right(const Recipe& recipe);

/// Right, and with the bits that gave `hash`.
testing::AssertionResult is_same(const Invocation& call, const Outcome& outcome, uint64_t hash);

/// The call threw an error that names the operator and `argument`, and says what was expected.
testing::AssertionResult names(const Invocation& call, const Outcome& outcome,
                               std::string_view argument);

/// As names(), for a call made now, which must also write nothing. An empty `argument` is any.
testing::AssertionResult is_refused(Case& test, std::string_view argument);

/// Whether a call can be cut into calls on fewer tokens.
bool splits_by_token(const Recipe& recipe);

}  // namespace mortar::test

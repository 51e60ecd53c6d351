// What the GoogleTest files share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string_view>
#include <vector>

#include "support/case.hpp"
#include "support/values.hpp"

namespace mortar {

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks this name up.
inline void PrintTo(Operator op, std::ostream* stream) { *stream << test::name_of(op); }

}  // namespace mortar

namespace mortar::test {

using Values = std::vector<double>;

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

struct Mistake {
  std::string_view blamed;
  std::function<void(Case&)> make;
};

void expect_refused(const Recipe& recipe, const std::vector<Mistake>& mistakes);
/// The mistake of giving an option this value.
Mistake setting(std::string_view option, Scalar value);

/// The CPU refuses the call. A GPU skips the token, computes the others and reports it afterwards.
void expect_index_fault(Case& test, std::string_view name);

/// Gives the call a tensor that repeats `values`, in place of any number of that name.
void give(Case& test, std::string_view name, DType dtype, const Shape& shape, const Values& values);

/// Makes the call, holds it to the reference, and returns what it wrote to `output`.
Values result_of(Case& test, std::string_view output = "out");

/// Whether a call can be cut into calls on fewer tokens.
bool splits_by_token(const Recipe& recipe);

}  // namespace mortar::test

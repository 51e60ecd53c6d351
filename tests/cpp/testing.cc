#include "testing.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <string>

namespace mortar::test {
namespace {

testing::AssertionResult failure(const Invocation& call) {
  return testing::AssertionFailure() << describe(call.recipe) << ":\n  ";
}

bool has_word(std::string text, std::string_view word) {
  const auto separates = [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; };
  std::replace_if(text.begin(), text.end(), separates, ' ');
  return (" " + text + " ").find(" " + std::string(word) + " ") != std::string::npos;
}

}  // namespace

testing::AssertionResult is_right(const Invocation& call, const Outcome& outcome) {
  if (outcome.is_right()) return testing::AssertionSuccess();
  return failure(call) << (outcome.error.empty() ? outcome.problem : outcome.error);
}

testing::AssertionResult runs_right(Case& test) { return is_right(test, test.check()); }

testing::AssertionResult runs_right(const Recipe& recipe) {
  Case test(recipe);
  return runs_right(test);
}

testing::AssertionResult is_same(const Invocation& call, const Outcome& outcome, uint64_t hash) {
  if (outcome.is_right() && outcome.hash != hash) return failure(call) << "the bits changed";
  return is_right(call, outcome);
}

testing::AssertionResult names(const Invocation& call, const Outcome& outcome,
                               std::string_view argument) {
  const std::string& error = outcome.error;
  const std::string prefix = name_of(call.recipe.op) + ": ";
  if (error.empty()) return failure(call) << "accepted, with a bad '" << argument << "'";
  if (!error.starts_with(prefix) || !has_word(error, "expected") ||
      (!argument.empty() && !has_word(error.substr(prefix.size()), argument))) {
    return failure(call) << "a bad '" << argument << "' gave: " << error;
  }
  if (!outcome.problem.empty()) return failure(call) << error << "\n  but " << outcome.problem;
  return testing::AssertionSuccess();
}

testing::AssertionResult is_refused(Case& test, std::string_view argument) {
  // A residual that is updated in place is one argument to its caller.
  const bool in_place = test.find("residual").data == test.find("residual_out").data;
  if (argument == "residual_out" && in_place) argument = "residual";
  return names(test, test.check_refusal(), argument);
}

void expect_refused(const Recipe& recipe, const std::vector<Mistake>& mistakes) {
  for (const Mistake& mistake : mistakes) {
    Case test(recipe);
    mistake.make(test);
    EXPECT_TRUE(is_refused(test, mistake.blamed)) << "mistake " << &mistake - mistakes.data();
  }
}

Mistake setting(std::string_view option, Scalar value) {
  return {option, [=](Case& c) { c.numbers[option] = value; }};
}

void expect_index_fault(Case& test, std::string_view name) {
  EXPECT_TRUE(names(test, test.device.is_gpu() ? test.check() : test.check_refusal(), name));
  EXPECT_NO_THROW(synchronize(test.device)) << "reporting a fault clears it";
}

void give(Case& test, std::string_view name, DType dtype, const Shape& shape,
          const Values& values) {
  test.numbers.erase(name);
  test.arguments[name] = {test.arena.allocate(dtype, shape), false, 0};
  fill(test[name], values);
}

Values result_of(Case& test, std::string_view output) {
  EXPECT_TRUE(runs_right(test));
  return values_of(test[output]);
}

bool splits_by_token(const Recipe& recipe) {
  return signature_of(recipe.op).find("cumulative_lengths") == nullptr &&
         recipe.op != Op::moe_sort && recipe.rank != 1 &&
         recipe.quant.scale_layout == ScaleLayout::plain;
}

}  // namespace mortar::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (const int status = mortar::test::announce_backend(); status != 0) return status;
  const int status = RUN_ALL_TESTS();
  if (testing::UnitTest::GetInstance()->test_to_run_count() > 0) return status;
  std::puts("the filter selects no test");
  return 1;
}

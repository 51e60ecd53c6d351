// What the tests of the operators on logits share.
#pragma once

#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "testing.hpp"

namespace mortar::test {

using Values = std::vector<double>;

inline constexpr double kDropped = -HUGE_VAL;
inline constexpr std::array kOnLogits = {Op::sample, Op::filter_logits, Op::logprobs, Op::softmax,
                                         Op::log_softmax};

/// A call in f32 with no bias, mask or history.
inline Recipe on_logits(Op op, int64_t rows, int64_t width, Scalars options = {}) {
  return {.op = op,
          .dtype = DType::f32,
          .tokens = rows,
          .width = width,
          .options = std::move(options),
          .weight = false};
}

/// Gives the call a tensor that repeats `values`, in place of any number of that name.
inline void give(Case& test, std::string_view name, DType dtype, const Shape& shape,
                 const Values& values) {
  test.numbers.erase(name);
  test.arguments[name] = {test.arena.allocate(dtype, shape), false, 0};
  fill(test[name], values);
}

/// Makes the call, holds it to the reference, and returns what it wrote to `output`.
inline Values result_of(Case& test, std::string_view output = "out") {
  EXPECT_TRUE(runs_right(test));
  return values_of(test[output]);
}

/// Without the reference, for a test that has its own expectation of many rows.
inline Values launched(Case& test) {
  test.launch();
  synchronize(test.device);
  return values_of(test["out"]);
}

}  // namespace mortar::test

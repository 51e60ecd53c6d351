// What the tests of the operators on logits share.
#pragma once

#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "testing.hpp"

namespace mortar::test {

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

/// Without the reference, for a test that has its own expectation of many rows.
inline Values launched(Case& test) {
  test.launch();
  synchronize(test.device);
  return values_of(test["out"]);
}

}  // namespace mortar::test

// The top-k of sparse attention.
#include <cmath>
#include <functional>

#include "testing.hpp"

namespace mortar::test {
namespace {

using reference::Random;

Recipe selecting(int64_t rows, int64_t width, int64_t k) {
  return {.op = Op::top_k_indices,
          .dtype = DType::f32,
          .tokens = rows,
          .width = width,
          .options = {{"K", k}}};
}

Values best_of(const Values& scores, int64_t k) {
  Case test(selecting(1, std::ssize(scores), k));
  fill(test["scores"], scores);
  return result_of(test);
}

TEST(TopK, KeepsNoTies) {
  EXPECT_EQ(best_of({1, 2, 1, 1, 0}, 2), (Values{0, 1}));
  EXPECT_EQ(best_of({-1, -0.0, 0, -0.0, 0}, 3), (Values{1, 2, 3}));
}

TEST(TopK, ListsIndicesAscendingAndPads) {
  EXPECT_EQ(best_of({5, 1, 7, 9}, 3), (Values{0, 2, 3}));
  EXPECT_EQ(best_of({5, NAN}, 4), (Values{0, 1, -1, -1}));
  EXPECT_EQ(best_of({}, 2), (Values{-1, -1}));
}

TEST(TopK, RanksANanBelowMinusInfinity) {
  const Values scores = {NAN, -HUGE_VAL, -NAN, -3e38, NAN, HUGE_VAL};
  EXPECT_EQ(best_of(scores, 1), Values{5});
  EXPECT_EQ(best_of(scores, 3), (Values{1, 3, 5}));
  EXPECT_EQ(best_of(scores, 5), (Values{0, 1, 2, 3, 5}));
}

TEST(TopK, CountsFromTheWindowsStart) {
  Case test(selecting(3, 6, 2));
  fill(test["scores"], {9, 1, 3, 0, 2, 9});
  give(test, "starts", DType::i32, {3}, {1, 4, 6});
  give(test, "ends", DType::i64, {3}, {5, 5, 6});
  EXPECT_EQ(result_of(test), (Values{1, 3, 0, -1, -1, -1}));
}

TEST(TopK, MapsIndicesToSlots) {
  Case test(selecting(1, 8, 3));
  fill(test["scores"], {0, 5, 0, 0, 5, 0, 0, 5});
  give(test, "block_table", DType::i32, {1, 3}, {7, -1, 2});
  test.numbers["block_size"] = 3;
  EXPECT_EQ(result_of(test), (Values{22, -1, 7}));

  // The reference holds no index so large.
  fill(test["block_table"], {(1 << 29) - 1, 0, 0});
  test.numbers["block_size"] = 4;
  fill(test["scores"], {0, 0, 0, 5, 5, 5, 0, 0});
  test.launch();
  synchronize(test.device);
  EXPECT_EQ(values_of(test["out"]), (Values{INT32_MAX, 0, 1}));
}

/// Gives the score of a column, in one kind of row.
using ScoreRule = std::function<double(int64_t, Random&)>;

std::vector<ScoreRule> score_rules() {
  return {
      [](int64_t, Random& random) { return random.uniform(); },
      [](int64_t, Random&) { return 0; },
      [](int64_t, Random& random) { return random.one_in(3000) ? random.uniform() : 0; },
      [](int64_t, Random& random) {
        return random.pick({0.0, -0.0, -0x1p-149, 0x1p-149});
      },
      [](int64_t i, Random&) { return i; },
      [](int64_t i, Random&) { return -i; },
      [](int64_t i, Random&) { return i % 64; },
      [](int64_t, Random& random) { return random.one_in(50) ? -HUGE_VAL : NAN; },
      [](int64_t, Random& random) {
        return random.pick({HUGE_VAL, -HUGE_VAL, double{NAN}, 1.0});
      },
      [](int64_t, Random& random) { return 1 + static_cast<double>(random.below(4)) * 0x1p-23; },
  };
}

void expect_right_indices(Recipe recipe) {
  const std::vector<ScoreRule> kinds = score_rules();
  recipe.tokens = std::ssize(kinds);
  Case test(recipe);
  Random random(recipe.width);
  reference::generate(test["scores"],
                      [&](int64_t i) { return kinds[i / recipe.width](i % recipe.width, random); });
  EXPECT_TRUE(runs_right(test));
}

TEST(TopK, HoldsForEveryKindOfRow) {
  for (const auto& [width, k] : std::vector<std::pair<int64_t, int64_t>>{{2, 1},
                                                                         {300, 1},
                                                                         {2049, 2048},
                                                                         {2048, 2048},
                                                                         {3001, 2900},
                                                                         {9000, 512},
                                                                         {40003, 2048}}) {
    expect_right_indices(selecting(0, width, k));
  }
}

TEST(TopK, HoldsInWindowsThroughABlockTable) {
  for (const DType dtype : kFloatTypes) {
    expect_right_indices(with(selecting(0, 6001, 512), [&](Recipe& r) {
      r.dtype = dtype;
      r.extras = {"starts", "ends", "block_table"};
      r.block_size = dtype == DType::f32 ? 64 : 7;
    }));
  }
}

/// The kernel guesses a bound from one column in each 16. Here those alone are high, or low.
TEST(TopK, SurvivesRowsThatMisleadItsSample) {
  constexpr int64_t kWidth = 4096;
  Case test(selecting(2, kWidth, 400));
  Random random(1);
  reference::generate(test["scores"], [&](int64_t i) {
    const auto run = static_cast<uint32_t>(i % kWidth / 16);
    const bool sampled = i % 16 == run * 0x9E3779B9U >> 28;
    return random.uniform() + (sampled == (i < kWidth) ? 2 : 0);
  });
  EXPECT_TRUE(runs_right(test));
}

TEST(OnCpuTopK, TakesAMillionCandidates) {
  const std::vector<ScoreRule> kinds = score_rules();
  Case test(selecting(1, (1 << 20) + 5, 2048));
  Random random(1);
  for (const int kind : {0, 2, 4}) {
    reference::generate(test["scores"], [&](int64_t i) { return kinds[kind](i, random); });
    EXPECT_TRUE(runs_right(test)) << kind;
  }
}

}  // namespace
}  // namespace mortar::test

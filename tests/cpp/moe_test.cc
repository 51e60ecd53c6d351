// Sorting, permuting and combining.
#include <cmath>

#include "testing.hpp"

namespace mortar::test {
namespace {

Recipe sorting(int64_t tokens, int64_t count, int64_t experts, int64_t block = 1) {
  return {.op = Op::moe_sort,
          .tokens = tokens,
          .width = experts,
          .options = {{"K", count}, {"block", block}}};
}

/// In f32, with places and no shared expert.
Recipe combining(int64_t tokens, int64_t count, int64_t width) {
  return {.op = Op::moe_combine,
          .dtype = DType::f32,
          .tokens = tokens,
          .width = width,
          .options = {{"K", count}},
          .without = {"shared"}};
}

TEST(MoeFaults, TheCountOfExpertsNeedNotFillATile) {
  Case test(
      with(sorting(3, 2, 5), [](Recipe& r) { r.options["R"] = r.options["route_blocks"] = 6; }));
  fill(test["ids"], {4, 0, 0, 2, 4, 2});
  EXPECT_EQ(result_of(test, "offsets"), (Values{0, 2, 2, 4, 4, 6}));
  EXPECT_EQ(values_of(test["routes"]), (Values{1, 2, 3, 5, 0, 4}));
  EXPECT_EQ(values_of(test["places"]), (Values{4, 0, 1, 2, 5, 3}));
  EXPECT_EQ(values_of(test["block_experts"]), (Values{0, 0, 2, 2, 4, 4}));
}

TEST(MoeFaults, UnwrittenRowsAreNotSummed) {
  Case sort(sorting(2, 2, 2));
  fill(sort["ids"], {1, -1, -1, -1});
  Case test(combining(2, 2, 1));
  fill(test["places"], result_of(sort, "places"));
  fill(test["y"], {4, NAN, NAN, NAN, NAN});
  fill(test["weights"], 0.5);
  EXPECT_EQ(result_of(test), (Values{2, 0}));
  fill(test["weights"], {0.5, NAN, HUGE_VAL, NAN});
  EXPECT_EQ(result_of(test), (Values{2, 0}));

  fill(test["places"], {-1, 0, -1, -1});
  fill(test["weights"], 0.5);
  EXPECT_EQ(result_of(test), (Values{2, 0})) << "a later place still counts";
}

TEST(MoeSort, PadsTheLocalExpertsToBlocks) {
  Case test(sorting(3, 2, 2, 2));
  give(test, "expert_map", DType::i32, {4}, {-1, 1, -1, 0});
  fill(test["ids"], {1, 0, 3, 1, -1, 1});
  EXPECT_EQ(result_of(test, "routes"), (Values{2, 6, 0, 3, 5, 6, 6, 6}));
  EXPECT_EQ(values_of(test["places"]), (Values{2, -1, 0, 3, -1, 4}));
  EXPECT_EQ(values_of(test["offsets"]), (Values{0, 2, 6}));
  EXPECT_EQ(values_of(test["block_experts"]), (Values{0, 1, 1, -1}));
}

TEST(MoeSort, OfNoRoutesStillWritesOffsetsAndFillers) {
  for (const Recipe& recipe : {sorting(0, 2, 3, 2), sorting(4, 0, 3, 2)}) {
    Case test(recipe);
    EXPECT_EQ(result_of(test, "offsets"), Values(4, 0));
    EXPECT_EQ(values_of(test["routes"]), Values(2, 0));
    EXPECT_EQ(values_of(test["block_experts"]), Values{-1});
  }
}

/// A GPU counts up to 256 spans of tokens apart, and fewer as the experts grow.
TEST(MoeSort, IsStableForEveryCountOfRoutesAndExperts) {
  for (const int64_t experts : Shape{1, 5, 288, 384, 896, kMaxExperts}) {
    for (const auto& [tokens, count, block] : std::vector<std::array<int64_t, 3>>{
             {1, 8, 64}, {3, kMaxExpertsOfToken, 1}, {67, 3, 7}, {1031, 6, 1}, {700, 8, 16}}) {
      Recipe recipe = sorting(tokens, count, experts, block);
      if (tokens % 3 == 1 && block > 1) recipe.extras = {"expert_map"};
      ASSERT_TRUE(runs_right(recipe));
    }
  }
}

TEST(MoeSort, TheLeastLengthHoldsTheMostPadding) {
  Case test(sorting(12, 2, 8, 16));
  for (const Values& ids : {Values{0, 1, 2, 3, 4, 5, 6, 7}, Values{7}}) {
    fill(test["ids"], ids);
    EXPECT_TRUE(runs_right(test));
  }
  // Expert 0 has one route more than a block, and each other has one.
  reference::generate(test["ids"], [](int64_t i) { return i < 8 ? i : 0; });
  EXPECT_EQ(result_of(test, "offsets").back(), test["routes"].size(0));
}

TEST(MoePermute, CopiesEachRoutesTokenAndZeroesFillers) {
  Case test({.op = Op::moe_permute, .tokens = 4, .width = 2, .options = {{"top_k", 3}}});
  fill(test["x"], {1, 2, 3, 4});
  fill(test["routes"], {5, 6, 2, 3});
  EXPECT_EQ(result_of(test), (Values{3, 4, 0, 0, 1, 2, 3, 4}));
}

TEST(MoePermute, MovesEveryBitPattern) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Case test({.op = Op::moe_permute, .dtype = dtype, .tokens = 2, .width = 65536});
    fill_with_all_patterns(test["x"]);
    fill(test["routes"], 0);
    EXPECT_TRUE(runs_right(test));
  }
}

// Long rows that repeat are visited by token on the CPU, and their codes and scales are copied.
TEST(MoePermute, RepeatedLongRowsReachEveryPlace) {
  for (const Op op : {Op::moe_permute, Op::moe_permute_quantize}) {
    for (Recipe recipe : variants(op)) {
      recipe.tokens = 262;
      recipe.width = 640;
      Case test(recipe);
      EXPECT_TRUE(runs_right(test)) << describe(recipe);
    }
  }
}

TEST(MoePermute, OfNoTokensGivesZeros) {
  for (const Op op : {Op::moe_permute, Op::moe_permute_quantize}) {
    Case test({.op = op});
    test["x"] = test["x"].slice(0, 0, 0);
    fill(test["routes"], 0);
    EXPECT_EQ(result_of(test, op == Op::moe_permute ? "out" : "codes"), Values(640, 0));
  }
}

TEST(MoeCombine, AddsInTheOrderOfChoicesAndRoundsOnce) {
  Case test(combining(1, 3, 1));
  fill(test["y"], {0x1p30, -0x1p30, 1, NAN});
  fill(test["weights"], 1);
  fill(test["places"], {0, 1, 2});
  EXPECT_EQ(result_of(test), Values{1});
  fill(test["places"], {2, 0, 1});
  EXPECT_EQ(result_of(test), Values{0});

  Case narrow(with(combining(1, 3, 1), [](Recipe& r) { r.dtype = DType::bf16; }));
  fill(narrow["y"], {256, 1, 1, NAN});
  fill(narrow["weights"], 1);
  fill(narrow["places"], {0, 1, 2});
  EXPECT_EQ(result_of(narrow), Values{258});
}

TEST(MoeCombine, ScalesTheRoutedExpertsAndGatesTheSharedOne) {
  Case test(with(combining(1, 2, 1), [](Recipe& r) { r.without = {"places"}; }));
  test.numbers["scale"] = 3;
  fill(test["y"], {2, 8});
  fill(test["weights"], {0.5, 0.25});
  fill(test["shared"], 10);
  fill(test["shared_gate"], 0);
  EXPECT_EQ(result_of(test), Values{14});
  test.arguments.erase("shared_gate");
  EXPECT_EQ(result_of(test), Values{19});
}

TEST(MoeCombine, TakesAnyCountOfChoicesAtAnyWidth) {
  for (const int64_t count : Shape{0, 1, 17, kMaxExpertsOfToken}) {
    for (const int64_t width : {1, 200}) {
      for (const char* absent : {"places", "shared"}) {
        ASSERT_TRUE(
            runs_right(with(combining(3, count, width), [&](Recipe& r) { r.without = {absent}; })));
      }
    }
  }
}

}  // namespace
}  // namespace mortar::test

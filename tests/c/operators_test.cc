/// Each C operator writes the bytes that the C++ one does.
#include <gtest/gtest.h>

#include <functional>

#include "support/case.hpp"
#include "support/values.hpp"
#include "through_c.hpp"

namespace mortar::test {
namespace {

constexpr int64_t kTokens = 7;

void expect_same_as_cpp(Case& test, const std::function<mortar_status()>& in_c) {
  SCOPED_TRACE(describe(test.recipe));
  test.arena.remember();
  const uint64_t before = test.arena.digest();
  test.launch();
  const uint64_t expected = test.arena.digest();
  test.arena.restore();
  ASSERT_EQ(in_c(), MORTAR_OK) << mortar_last_error();
  EXPECT_EQ(test.arena.digest(), expected);
  // Only a drawn call, which has fewer tokens, may have nothing to write.
  EXPECT_TRUE(expected != before || test.recipe.tokens < kTokens) << "the call shows nothing";
}

Case on_cpu(Recipe recipe) {
  recipe.tokens = kTokens;
  return Case(recipe, Device::cpu());
}

TEST(COperators, GiveTheBitsOfCpp) {
  for (const Op op : all_operators()) {
    for (Recipe recipe : variants(op)) {
      for (const Rounding rounding : {Rounding::once, Rounding::staged, Rounding::eager}) {
        recipe.rounding = rounding;
        Case test = on_cpu(recipe);
        expect_same_as_cpp(test, [&] { return call_through_c(test); });
      }
    }
    for (uint64_t seed = 0; seed < 40; ++seed) {
      Case test(random_recipe(op, seed), Device::cpu());
      expect_same_as_cpp(test, [&] { return call_through_c(test); });
    }
  }
}

TEST(COperators, TakeNullForAnAbsentViewAndForDefaultOptions) {
  Case norm = on_cpu({.op = Op::rms_norm, .in_place = true, .weight = false});
  const mortar_view x = c_view(norm["x"]);
  expect_same_as_cpp(norm,
                     [&] { return mortar_rms_norm(&x, nullptr, 1e-6F, &x, nullptr, nullptr); });

  Case gated = on_cpu({.op = Op::gated_activation});
  const mortar_view gate = c_view(gated["gate"]);
  const mortar_view up = c_view(gated["up"]);
  const mortar_view out = c_view(gated["out"]);
  expect_same_as_cpp(gated, [&] {
    return mortar_gated_activation(&gate, &up, MORTAR_SILU, &out, nullptr, nullptr);
  });

  Case indexer = on_cpu({.op = Op::write_indexer_cache});
  const mortar_view k = c_view(indexer["k"]);
  const mortar_view cache = c_view(indexer["cache"]);
  const mortar_view slots = c_view(indexer["slots"]);
  expect_same_as_cpp(
      indexer, [&] { return mortar_write_indexer_cache(&k, &cache, &slots, nullptr, nullptr); });
}

TEST(COperators, TellANumberOfZeroFromTheDefault) {
  Case test =
      on_cpu({.op = Op::sample, .options = {{"seeds", 0}, {"positions", 0}}, .weight = false});
  const mortar_view logits = c_view(test["logits"]);
  const mortar_view out = c_view(test["out"]);
  const mortar_row_integers zero = MORTAR_NUMBER(0);
  const mortar_row_integers none = {};
  expect_same_as_cpp(test,
                     [&] { return mortar_sample(&logits, &zero, &zero, &out, nullptr, nullptr); });
  EXPECT_EQ(mortar_sample(&logits, &none, &zero, &out, nullptr, nullptr), MORTAR_BAD_INPUT);

  test.numbers["temperature"] = 0;
  fill(test["out"], -1);
  const mortar_sampling_options greedy = {.temperature = MORTAR_NUMBER(0)};
  expect_same_as_cpp(
      test, [&] { return mortar_sample(&logits, nullptr, nullptr, &out, &greedy, nullptr); });
}

TEST(COperators, KnowTheSizeOfAWorkspace) {
  for (const bool histories : {false, true}) {
    EXPECT_EQ(mortar_sampling_workspace_bytes(3, 1000, histories),
              sampling_workspace_bytes(3, 1000, histories));
  }
}

TEST(COperators, KnowTheLengthOfSortedRoutes) {
  EXPECT_EQ(mortar_moe_sorted_length(6, 5, 4), 20);
  EXPECT_EQ(mortar_moe_sorted_length(6, 5, 0), 6) << "a block of 0 is the default";
}

TEST(COperators, UpdateAResidualWithNoOutputInPlace) {
  Case test = on_cpu({.residual = ResidualKind::in_place});
  Invocation without_output = test;
  without_output.arguments.erase("residual_out");
  expect_same_as_cpp(test, [&] { return call_through_c(without_output); });
}

TEST(COperators, GiveAZeroRowTheAmaxFloor) {
  for (const float floor : {1e-10F, 0.0F, 50.0F}) {
    Case test = on_cpu({.op = Op::quantize, .quant = {.group = 64, .amax_floor = floor}});
    fill(test["x"], 0);
    expect_same_as_cpp(test, [&] { return call_through_c(test); });
  }
}

}  // namespace
}  // namespace mortar::test

// Routing: literal results, which do not depend on the reference, then every size and kind of row.
#include <algorithm>
#include <cmath>

#include "testing.hpp"

namespace mortar::test {
namespace {

constexpr double kLowest = -HUGE_VAL;
constexpr std::array kScorings = {Scoring::softmax, Scoring::sigmoid, Scoring::sqrt_softplus};

/// A call in f32 with no bias and no expert's scales.
Recipe routing(int64_t tokens, int64_t experts, Scalars options) {
  return {.op = Op::moe_route,
          .dtype = DType::f32,
          .tokens = tokens,
          .width = experts,
          .options = std::move(options),
          .weight = false,
          .second_weight = false};
}

struct Routed {
  Values ids;
  Values weights;
};

/// One token, with these other tensors.
Routed route(const Values& logits, const Scalars& options,
             const std::map<std::string_view, Values>& tensors = {}) {
  Case test(routing(1, std::ssize(logits), options));
  fill(test["logits"], logits);
  for (const auto& [name, values] : tensors) {
    const int64_t size = std::ssize(values);
    const bool ids = name == "ids";
    give(test, name, ids ? DType::i64 : DType::f32, ids ? Shape{1, size} : Shape{size}, values);
  }
  return {result_of(test, "expert_ids"), values_of(test["weights"])};
}

Scalars sigmoid(int64_t count, Scalars options = {}) {
  options.insert({{"scoring", Scoring::sigmoid}, {"K", count}});
  return options;
}

void expect_near(const Values& actual, const Values& wanted, double error = 1e-6) {
  ASSERT_EQ(actual.size(), wanted.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], wanted[i], error) << i;
}

void expect_no_answer(const Routed& routed) {
  EXPECT_EQ(routed.ids, (Values{0, 1}));
  EXPECT_TRUE(std::ranges::all_of(routed.weights, [](double x) { return std::isnan(x); }));
}

TEST(MoeFaults, NoExpertIsChosenTwice) {
  const Routed routed = route({0, 0, 0, 0}, sigmoid(3), {{"bias", {kLowest, 0, kLowest, kLowest}}});
  EXPECT_EQ(routed.ids, (Values{1, 0, 2}));
  EXPECT_EQ(routed.weights, Values(3, 0.5));
  EXPECT_EQ(route({kLowest, kLowest, 1, kLowest}, {{"K", 4}}).ids, (Values{2, 0, 1, 3}));
}

TEST(MoeFaults, ADroppedGroupNeverWins) {
  const Scalars options = sigmoid(2, {{"groups", 2}});
  EXPECT_EQ(route({0, 0, 0, 0}, options, {{"bias", {-1, -2, -3, -4}}}).ids, (Values{0, 1}));
  EXPECT_EQ(route({0, 0, 0, 0}, options, {{"bias", {kLowest, kLowest, kLowest, 9}}}).ids,
            (Values{0, 1}));
  EXPECT_EQ(route({1, 1, kLowest, 2}, options).ids, (Values{3, 2}));
}

TEST(MoeFaults, TiesDoNotFollowTheBatch) {
  for (const Scoring scoring : kScorings) {
    for (const int64_t tokens : {1, 300}) {
      Case test(
          routing(tokens, 12, {{"scoring", scoring}, {"groups", 3}, {"top_groups", 2}, {"K", 5}}));
      fill(test["logits"], 0.25);
      const Values ids = result_of(test, "expert_ids");
      for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(ids[i], i % 5);
    }
  }
  EXPECT_EQ(route({-0.0, 0, -1, 0}, {{"K", 2}}).ids, (Values{0, 1}));
}

TEST(MoeFaults, TheBiasDoesNotSwallowTheWeight) {
  const Scalars options = sigmoid(2, {{"renormalize", true}});
  const Routed routed = route({-17, -18, -30}, options, {{"bias", {12, 12, 0}}});
  EXPECT_EQ(routed.ids, (Values{0, 1}));
  expect_near(routed.weights, {0.7311, 0.2689}, 5e-5);
  EXPECT_EQ(route({-200, -200, -200}, options, {{"bias", {12, 12, 0}}}).weights, (Values{0, 0}));
}

TEST(MoeRoute, ScoresAndScalesAsDefined) {
  const Values logits = {0, std::log(5.0), std::log(2.0)};
  expect_near(route(logits, {{"K", 2}}).weights, {5.0 / 8, 2.0 / 8});
  expect_near(route(logits, {{"K", 2}, {"renormalize", true}}).weights, {5.0 / 7, 2.0 / 7});
  expect_near(route(logits, sigmoid(2, {{"scale", 3}})).weights, {2.5, 2});
  expect_near(route(logits, {{"K", 2}, {"scoring", Scoring::sqrt_softplus}}).weights,
              {std::sqrt(std::log(6.0)), std::sqrt(std::log(3.0))});
  const Routed scaled =
      route(logits, {{"K", 2}, {"renormalize", true}}, {{"expert_scales", {99, 0.7, 14}}});
  EXPECT_EQ(scaled.ids, (Values{1, 2}));
  expect_near(scaled.weights, {0.5, 4});
}

TEST(MoeRoute, ChoosesOnTheLogitsWhereScoresWouldTie) {
  EXPECT_EQ(route({30, 50, 40}, sigmoid(2)).ids, (Values{1, 2}));
  EXPECT_EQ(route({30, 50, 40}, sigmoid(2), {{"bias", {0, 0, 0}}}).ids, (Values{0, 1}));
}

TEST(MoeRoute, KeepsEveryBitOfAnF32Bias) {
  EXPECT_EQ(route({0, 0}, sigmoid(1), {{"bias", {1, 1 + 0x1p-23}}}).ids, Values{1});
}

TEST(MoeRoute, AGroupCountsItsBestTwoOnlyWithABias) {
  const Values logits = {3, -3, -3, 2, 2, -9};
  const Scalars options = sigmoid(1, {{"groups", 2}});
  EXPECT_EQ(route(logits, options).ids, Values{0});
  EXPECT_EQ(route(logits, options, {{"bias", Values(6, 0)}}).ids, Values{3});
}

TEST(MoeRoute, WeighsGivenIdsInTheirOrder) {
  const Routed routed = route({0, std::log(5.0), std::log(2.0)}, {{"K", 3}, {"renormalize", true}},
                              {{"ids", {2, -1, 0}}, {"bias", {NAN, 9, 0}}});
  EXPECT_EQ(routed.ids, (Values{2, -1, 0}));
  expect_near(routed.weights, {2.0 / 3, 0, 1.0 / 3});
}

TEST(MoeRoute, ARowWithANanHasNoAnswer) {
  for (const Scoring scoring : kScorings) {
    for (const int groups : {1, 2}) {
      const Scalars options = {{"scoring", scoring}, {"groups", groups}, {"K", 2}};
      expect_no_answer(route({0, 1, 2, 3, 4, NAN}, options));
      expect_no_answer(route({-NAN, 1, 2, 3, 4, 5}, options));
      expect_no_answer(route({0, 1, 2, 3}, options, {{"bias", {NAN, 0, 0, 0}}}));
    }
  }
  expect_no_answer(route(Values(3, kLowest), {{"K", 2}}));
  expect_no_answer(
      route({0, 0, 0, 0}, sigmoid(2, {{"groups", 2}}), {{"bias", {0, 0, HUGE_VAL, kLowest}}}));
}

TEST(MoeRoute, InfiniteLogitsShareASoftmax) {
  const Routed routed = route({3, HUGE_VAL, kLowest, HUGE_VAL}, {{"K", 3}});
  EXPECT_EQ(routed.ids, (Values{1, 3, 0}));
  EXPECT_EQ(routed.weights, (Values{0.5, 0.5, 0}));
}

TEST(MoeRoute, TheJudgeOfANearTieRefusesAnyOtherResult) {
  Case test(routing(1, 3, sigmoid(2)));
  fill(test["logits"], {0, 0x1p-25, -1});
  give(test, "bias", DType::f32, {3}, {0});
  const auto passes = [&](const Values& ids, double weight) {
    const auto pretend = [&] {
      fill(test["expert_ids"], ids);
      fill(test["weights"], weight);
    };
    return test.check(pretend).is_right();
  };
  EXPECT_TRUE(passes({0, 1}, 0.5));
  EXPECT_TRUE(passes({1, 0}, 0.5));
  EXPECT_FALSE(passes({1, 1}, 0.5));
  EXPECT_FALSE(passes({0, 2}, 0.5));
  EXPECT_FALSE(passes({0, 1}, 0.500001));
}

/// Rows of few values, where the lower index must decide; and of a wide range.
void expect_right_routes(const Recipe& recipe) {
  Case test(recipe);
  EXPECT_TRUE(runs_right(test));
  EXPECT_TRUE(runs_right(with(recipe, [](Recipe& r) { r.data = Data::special; })));
  reference::Random random(recipe.seed);
  reference::generate(test["logits"], [&](int64_t) { return random.uniform() * 100; });
  EXPECT_TRUE(runs_right(test));
  reference::generate(test["logits"], [&](int64_t) { return random.below(3); });
  if (test.find("bias")) fill(test["bias"], {0, 0.25, kLowest, 0, 0.25});
  EXPECT_TRUE(runs_right(test));
}

TEST(MoeRoute, HoldsForEveryCountOfExpertsAndGroups) {
  struct Model {
    int64_t experts, count, groups, top_groups;
  };
  const std::vector<Model> models = {{1, 1, 1, 1},
                                     {5, 5, 1, 1},
                                     {5, 2, 5, 3},
                                     {21, 6, 7, 2},
                                     {288, 8, 1, 1},
                                     {288, 9, 32, 1},
                                     {384, 8, 1, 1},
                                     {384, 16, 3, 2},
                                     {896, 16, 1, 1},
                                     {896, 12, 128, 5},
                                     {kMaxExperts, 8, 1, 1},
                                     {4095, 16, 65, 64},
                                     {kMaxExperts, kMaxExpertsOfToken, kMaxExpertsOfToken, 17}};
  uint64_t seed = 0;
  for (const auto& [experts, count, groups, top_groups] : models) {
    for (const Scoring scoring : kScorings) {
      for (const bool bias : {false, true}) {
        Recipe recipe = routing(experts > 1000 ? 1 : 4, experts,
                                {{"scoring", scoring},
                                 {"K", count},
                                 {"groups", groups},
                                 {"top_groups", top_groups},
                                 {"renormalize", seed % 5 < 2}});
        recipe.seed = ++seed;
        recipe.dtype = kFloatTypes[seed / 5 % 3];
        recipe.weight = bias;
        recipe.second_weight = seed % 7 < 3;
        expect_right_routes(recipe);
      }
    }
  }
}

}  // namespace
}  // namespace mortar::test

// The operators on logits: literal results, which do not depend on the reference, and refusals.
#include <algorithm>
#include <functional>
#include <set>

#include "sampling_cases.hpp"

namespace mortar::test {
namespace {

Values on_row(Op op, const Values& logits, const Scalars& options = {},
              std::string_view output = "out") {
  Case test(on_logits(op, 1, std::ssize(logits), options));
  fill(test["logits"], logits);
  return result_of(test, output);
}

/// The columns that are not -inf.
Values survivors(const Values& filtered) {
  Values columns;
  for (size_t i = 0; i < filtered.size(); ++i) {
    if (filtered[i] != kDropped) columns.push_back(static_cast<double>(i));
  }
  return columns;
}

Values kept(const Values& logits, const Scalars& options) {
  return survivors(on_row(Op::filter_logits, logits, options));
}

bool all_nan(const Values& values) {
  return std::ranges::all_of(values, [](double value) { return std::isnan(value); });
}

TEST(SamplingFaults, ALaneThatSeesOnlyMinusInfinityAddsNothing) {
  Values logits(4099, kDropped);
  logits[4097] = 0;
  logits[4098] = std::log(3.0);
  const Values p = on_row(Op::softmax, logits);
  EXPECT_NEAR(p[4097], 0.25, 1e-7);
  EXPECT_NEAR(p[4098], 0.75, 1e-7);
  EXPECT_EQ(std::ranges::count(p, 0.0), 4097);
}

TEST(SamplingFaults, TopKKeepsNoTies) {
  EXPECT_EQ(kept({1, 2, 1, 1, 0}, {{"top_k", 2}}), (Values{0, 1}));
  EXPECT_EQ(kept({-0.0, 0, -1, 0}, {{"top_k", 2}}), (Values{0, 1}));
  EXPECT_EQ(on_row(Op::sample, {-1, -0.0, 0}, {{"temperature", 0}}), Values{1});
}

TEST(SamplingFaults, FiltersFollowTheTemperature) {
  const Values logits = {std::log(0.6), std::log(0.3), std::log(0.1)};
  EXPECT_EQ(kept(logits, {{"temperature", 0.5}, {"top_p", 0.7}}), Values{0});
  EXPECT_EQ(kept(logits, {{"top_p", 0.7}}), (Values{0, 1}));
  EXPECT_EQ(kept(logits, {{"temperature", 0.5}, {"min_p", 0.3}}), Values{0});
  EXPECT_EQ(kept(logits, {{"top_k", 2}, {"top_p", 0.65}}), Values{0});
}

TEST(SamplingFaults, APaddedVocabularyIsClosed) {
  Case test(on_logits(Op::filter_logits, 2, 40));
  test["logits"] = test.arena.allocate(DType::f32, {2, 48}).slice(1, 0, 40);
  fill(test["logits"], 0);
  fill(test["logits"].select(1, 35), 9);
  give(test, "mask", DType::i32, {2, 1}, {8 - 0x1p31});
  EXPECT_EQ(survivors(result_of(test)), (Values{3, 31, 40 + 3, 40 + 31}));
}

TEST(SamplingFaults, MinusOneInAHistoryIsNoToken) {
  Recipe recipe = on_logits(
      Op::filter_logits, 1, 4,
      {{"repetition_penalty", 2}, {"frequency_penalty", 0.5}, {"presence_penalty", 0.25}});
  recipe.extras = {"output_ids"};
  Case test(recipe);
  fill(test["logits"], {4, -4, 1, 1});
  give(test, "output_ids", DType::i64, {1, 4}, {0, 0, 1, -1});
  EXPECT_EQ(result_of(test), (Values{0.75, -8.75, 1, 1}));

  test.arguments.erase("output_ids");
  give(test, "output_counts", DType::i32, {1, 4}, {2, 1, 0, 0});
  give(test, "prompt_ids", DType::i32, {1, 3}, {-1, 2, 2});
  EXPECT_EQ(result_of(test), (Values{0.75, -8.75, 0.5, 1}));
}

TEST(SamplingFaults, ANeighbourDoesNotChangeTheDraw) {
  Case batch(on_logits(Op::sample, 24, 3000, {{"top_p", 0.9}}));
  batch["logits"].strides[0] = 0;
  give(batch, "positions", DType::i64, {24}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  const Values together = result_of(batch);
  EXPECT_GT(std::set(together.begin(), together.end()).size(), 6U);
  give(batch, "top_k", DType::i32, {24}, {0, 1});
  const Values beside_greedy = result_of(batch);
  for (int64_t row = 0; row < 24; row += 2) {
    EXPECT_EQ(together[row], together[row % 12]);
    EXPECT_EQ(beside_greedy[row], together[row]);
    fill(batch["out"], -7);
    batch.tokens(row, row + 1).launch();
    synchronize(batch.device);
    EXPECT_EQ(values_of(batch["out"])[row], together[row]);
  }
}

TEST(SamplingRules, ATemperatureOfZeroGivesTheBestTokenAllTheProbability) {
  const Values logits = {1, 3, 3, 2};
  const Scalars greedy = {{"temperature", 0}, {"top", 2}};
  EXPECT_EQ(on_row(Op::softmax, logits, greedy), (Values{0, 1, 0, 0}));
  EXPECT_EQ(on_row(Op::log_softmax, logits, greedy), (Values{kDropped, 0, kDropped, kDropped}));
  EXPECT_EQ(on_row(Op::filter_logits, logits, greedy), (Values{kDropped, 3, kDropped, kDropped}));
  EXPECT_EQ(on_row(Op::logprobs, logits, greedy, "top_ids"), (Values{1, 2}));
  EXPECT_EQ(on_row(Op::logprobs, logits, greedy, "top_values"), (Values{0, kDropped}));
}

TEST(SamplingRules, TopPStandsForTheLeastNumberThatRoundsToIt) {
  for (int tenths = 1; tenths <= 10; ++tenths) {
    EXPECT_EQ(std::ssize(kept(Values(10, 5), {{"top_p", tenths / 10.0}})), tenths);
  }
  EXPECT_EQ(kept(Values(10, 5), {{"top_p", 1e-30}}), Values{0});
}

TEST(SamplingRules, TokensAtInfinityAreTheOnlyCandidates) {
  const Values logits = {3e38, HUGE_VAL, kDropped, HUGE_VAL};
  EXPECT_EQ(kept(logits, {}), (Values{1, 3}));
  EXPECT_EQ(kept(logits, {{"top_p", 0.5}, {"min_p", 0.1}}), Values{1});
  EXPECT_EQ(on_row(Op::softmax, logits), (Values{0, 0.5, 0, 0.5}));
  std::set<double> drawn;
  for (int seed = 0; seed < 12; ++seed) {
    drawn.insert(on_row(Op::sample, logits, {{"seeds", seed}})[0]);
  }
  EXPECT_EQ(drawn, (std::set<double>{1, 3}));
}

TEST(SamplingRules, ARowWithNoAnswerGivesMinusOneAndNan) {
  for (const Values& logits : {Values{1, NAN, 2}, Values{kDropped, kDropped}}) {
    EXPECT_EQ(on_row(Op::sample, logits), Values{-1});
    EXPECT_EQ(on_row(Op::logprobs, logits, {{"top", 2}}, "top_ids"), (Values{-1, -1}));
    EXPECT_TRUE(all_nan(on_row(Op::logprobs, logits, {}, "logsumexp")));
    for (const Op op : {Op::filter_logits, Op::softmax, Op::log_softmax}) {
      EXPECT_TRUE(all_nan(on_row(op, logits)));
    }
  }
  // A masked NaN, a mask that allows nothing, and a sound row; then a mask of no words.
  Case test(on_logits(Op::sample, 3, 2));
  fill(test["logits"], {1, NAN, 1, 2, 1, 2});
  give(test, "mask", DType::i32, {3, 1}, {1, 0, 1});
  EXPECT_EQ(result_of(test), (Values{-1, -1, 0}));
  test["mask"] = test["mask"].slice(1, 0, 0);
  EXPECT_EQ(result_of(test), (Values{-1, -1, -1}));
}

TEST(SamplingRules, ARankCountsTheTokensAtLeastAsLarge) {
  Case test(on_logits(Op::logprobs, 4, 5, {{"top", 5}}));
  fill(test["logits"], {2, 7, 2, kDropped, 0});
  fill(test["ids"], {1, 0, 3, -1});
  EXPECT_EQ(result_of(test, "ranks"), (Values{1, 3, 5, -1}));
  EXPECT_EQ(values_of(test["top_ids"].select(0, 3)), (Values{1, 0, 2, 4, 3}));
  EXPECT_TRUE(std::isnan(values_of(test["chosen"])[3]));
}

TEST(SamplingRules, LogprobsHaveTheBitsOfLogSoftmax) {
  const Scalars options = {{"temperature", 0.7}, {"soft_cap", 30}, {"top", kMaxTopLogprobs}};
  Case few(on_logits(Op::logprobs, 1, 5003, options));
  Case all(on_logits(Op::log_softmax, 1, 5003, options));
  fill(few["ids"], 4321);
  const Values row = result_of(all);
  const Values ids = result_of(few, "top_ids");
  Values wanted;
  for (const double id : ids) wanted.push_back(row.at(static_cast<size_t>(id)));
  EXPECT_EQ(values_of(few["top_values"]), wanted);
  EXPECT_EQ(values_of(few["chosen"]), Values{row[4321]});
}

/// With every argument that the operator has. Its options are numbers, and it has 3 rows of 100.
Recipe complete(Op op) {
  Recipe recipe = on_logits(op, 3, 100, {{"top", 2}});
  recipe.index_dtype = DType::i64;
  recipe.extras = {"mask", "prompt_ids", "output_ids", "prompt_counts", "output_counts"};
  recipe.weight = true;
  return recipe;
}

/// The CPU refuses the call. A GPU gives that row no answer, and reports it afterwards.
void expect_bad_value(Case& test, std::string_view name) {
  expect_index_fault(test, name);
  if (test.device.is_gpu() && test.recipe.op == Op::sample) {
    const Values ids = values_of(test["out"]);
    EXPECT_TRUE(ids[0] >= 0 && ids[1] == -1 && ids[2] >= 0) << name;
  }
}

std::vector<Op> on_logits_taking(std::string_view name) {
  std::vector<Op> all = operators_taking(name);
  std::erase_if(all, [](Op op) { return signature_of(op).family != "sampling"; });
  return all;
}

TEST(SamplingErrors, AnOptionOutOfRangeIsRefusedAsANumberAndInATensor) {
  const std::vector<std::pair<std::string_view, Values>> all = {
      {"temperature", {-1, NAN, HUGE_VAL}},   {"top_k", {-1}},
      {"top_p", {0, -0.5, 1.001, NAN}},       {"min_p", {-0.1, 1.5, NAN}},
      {"soft_cap", {-1, NAN, HUGE_VAL}},      {"repetition_penalty", {0, -1, NAN, HUGE_VAL}},
      {"frequency_penalty", {NAN, HUGE_VAL}}, {"presence_penalty", {NAN, -HUGE_VAL}}};
  for (const auto& [name, values] : all) {
    for (const Op op : on_logits_taking(name)) {
      for (const double value : values) {
        SCOPED_TRACE(testing::Message() << name << " is " << value);
        Case test(complete(op));
        const auto ordinary = test.get<double>(name);
        test.numbers[name] = value;
        EXPECT_TRUE(is_refused(test, name));
        give(test, name, signature_of(op).find(name)->types[0], {3}, {ordinary, value, ordinary});
        expect_bad_value(test, name);
      }
    }
  }
}

TEST(SamplingErrors, AnIdPastTheVocabularyIsReported) {
  for (const char* name : {"prompt_ids", "output_ids", "ids"}) {
    for (const Op op : on_logits_taking(name)) {
      // The wider row is split, and its bad id belongs to no slice.
      for (const int64_t width : {100, 9000}) {
        for (const double id : {static_cast<double>(width), -2.0, 0x1p32, -0x1p62}) {
          Case test(with(complete(op), [&](Recipe& r) { r.width = width; }));
          reference::row_of(test[name].slice(0, 1, 2)).set(0, id);
          expect_bad_value(test, name);
        }
      }
    }
  }
}

void expect_refused_after(Op op, std::string_view name, const std::function<void(Case&)>& spoil) {
  Case test(complete(op));
  spoil(test);
  EXPECT_TRUE(is_refused(test, name));
}

TEST(SamplingErrors, ShapesAreRefusedByName) {
  for (const Op op : operators_taking("mask")) {
    for (const char* name : {"mask", "prompt_ids", "output_ids", "output_counts", "bias"}) {
      expect_refused_after(op, name, [&](Case& c) { c[name] = c[name].slice(0, 0, 2); });
    }
    expect_refused_after(op, "mask", [](Case& c) { c["mask"] = c["mask"].select(1, 0); });
    expect_refused_after(op, "mask", [](Case& c) { give(c, "mask", DType::i64, {3, 4}, {1}); });
    expect_refused_after(op, "top_p", [](Case& c) { give(c, "top_p", DType::f32, {2}, {1}); });
  }
  for (const Op op : kOnLogits) {
    expect_refused_after(op, "logits", [](Case& c) { c["logits"] = c["logits"].select(0, 0); });
    expect_refused_after(op, "logits", [](Case& c) { c["logits"] = c["logits"].slice(1, 0, 0); });
    expect_refused_after(op, "logits", [](Case& c) { c["logits"].shape[1] = kMaxVocabulary + 1; });
    expect_refused_after(op, "temperature", [](Case& c) {
      give(c, "temperature", DType::f32, {3}, {1});
      c.numbers["temperature"] = 1;
    });
  }
  for (const auto& [width, top] :
       {std::pair<int64_t, int64_t>{5, 6}, {2000, kMaxTopLogprobs + 1}}) {
    Case test(on_logits(Op::logprobs, 1, width, {{"top", top}}));
    EXPECT_TRUE(is_refused(test, "top_ids"));
  }
  expect_refused_after(Op::logprobs, "ids", [](Case& c) { c.arguments.erase("ids"); });
}

TEST(SamplingErrors, APenaltyNeedsItsHistory) {
  for (const Op op : operators_taking("output_ids")) {
    for (const char* name : {"repetition_penalty", "frequency_penalty", "presence_penalty"}) {
      Case test(on_logits(op, 2, 10));
      if (name[0] != 'r') give(test, "prompt_counts", DType::i32, {2, 10}, {1});
      test.numbers[name] = 1.5;
      EXPECT_TRUE(is_refused(test, name));
      give(test, name, DType::f32, {2}, {1.5});
      EXPECT_TRUE(is_refused(test, name));
    }
  }
}

TEST(SamplingErrors, OnlyAGreedyCallMayLackSeedsAndPositions) {
  for (const char* name : {"seeds", "positions"}) {
    Case test(on_logits(Op::sample, 2, 10));
    test.numbers.erase(name);
    EXPECT_TRUE(is_refused(test, name));
    test.numbers["temperature"] = 0;
    EXPECT_TRUE(runs_right(test));
    give(test, "temperature", DType::f32, {2}, {0});
    EXPECT_TRUE(is_refused(test, name));
  }
}

TEST(OnGpu, AWorkspaceMustBeThereAndWhole) {
  if (!test_device().is_gpu()) GTEST_SKIP() << "needs a GPU back end";
  for (const Op op : kOnLogits) {
    const auto refused = std::bind_front(expect_refused_after, op, "workspace");
    refused([](Case& c) { c.arguments.erase("workspace"); });
    refused([](Case& c) { c["workspace"].shape[0] -= 16; });
    refused([](Case& c) {
      c["workspace"] = c.arena.allocate(DType::u8, {99999}, Placement::misaligned);
    });
    refused([](Case& c) {
      c["workspace"] = c.arena.allocate(DType::u8, {1 << 18}).slice(0, 0, 1 << 18, 2);
    });
  }
}

TEST(OnCpuSampling, AWorkspaceIsLeftAlone) {
  Case test(complete(Op::sample), Device::cpu());
  give(test, "workspace", DType::u8, {3}, {7});
  EXPECT_TRUE(runs_right(test));
  EXPECT_EQ(values_of(test["workspace"]), (Values{7, 7, 7}));
}

}  // namespace
}  // namespace mortar::test

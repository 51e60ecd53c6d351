// Rows of logits of every kind and length, whole and split over threads or blocks.
#include <algorithm>
#include <thread>

#include "sampling_cases.hpp"

namespace mortar::test {
namespace {

using reference::Random;

enum class RowKind {
  usual,
  flat,
  peaked,
  equal,
  rising,
  steps,
  sparse,
  infinite,
  nan,
  empty,
  count
};
constexpr auto kKinds = static_cast<int64_t>(RowKind::count);

double logit_of(RowKind kind, int64_t token, int64_t width, Random& random) {
  const double noise = random.gaussian();
  const bool last = token == width - 1;
  switch (kind) {
    case RowKind::flat:
      return 0.01 * noise - 40;
    case RowKind::peaked:
      return random.one_in(width / 3 + 1) ? 25 + noise : 3 * noise;
    case RowKind::equal:
      return 1.5;
    case RowKind::rising:
      return 30.0 * static_cast<double>(token) / static_cast<double>(width);
    case RowKind::steps:
      return std::round(noise);
    case RowKind::sparse:
      return last || random.one_in(300) ? noise : kDropped;
    case RowKind::infinite:
      return random.one_in(width / 4 + 1) ? HUGE_VAL : (random.one_in(5) ? kDropped : noise);
    case RowKind::nan:
      return last ? NAN : noise;
    case RowKind::empty:
      return kDropped;
    default:
      return 3 * noise;
  }
}

/// Row r is of the kind `first` + r.
void fill_rows(Case& test, int64_t first) {
  Random random(test.recipe.seed);
  const int64_t width = test.recipe.width;
  reference::generate(test["logits"], [&](int64_t i) {
    return logit_of(static_cast<RowKind>((first + i / width) % kKinds), i % width, width, random);
  });
}

/// The settings of filters that take different paths. A small top_p takes many draws.
Recipe with_filters(Recipe recipe, int64_t number) {
  const Scalars penalties = {
      {"repetition_penalty", 1.3}, {"frequency_penalty", -0.4}, {"presence_penalty", 0.6}};
  const std::vector<Scalars> all = {
      {},
      {{"top_p", 0.9}, {"temperature", 0.7}},
      {{"top_p", 0.002}, {"temperature", 4}},
      {{"top_k", 50}},
      {{"top_k", recipe.width * 2 / 3}, {"top_p", 0.1}},
      {{"top_k", 1500}, {"min_p", 0.02}, {"top_p", 0.999}},
      {{"temperature", 0}},
  };
  recipe.options = all[number % std::ssize(all)];
  recipe.options["seeds"] = number;
  if (number % 3 == 1) recipe.extras = {"mask"};
  if (number % 4 == 2) {
    recipe.options.insert(penalties.begin(), penalties.end());
    recipe.options.insert({{"prompt", 700}, {"output", recipe.width / 8 + 1}});
    recipe.extras.insert({"prompt_ids", "output_ids"});
  }
  recipe.options["top"] = std::min<int64_t>(recipe.width, number % 2 == 0 ? 20 : 700);
  recipe.dtype = kFloatTypes[number / 2 % 3];
  if (recipe.op != Op::sample) recipe.types["out"] = DType::f32;
  recipe.seed = number;
  return recipe;
}

using Rows = EveryOperator;
INSTANTIATE_TEST_SUITE_P(, Rows, testing::ValuesIn(kOnLogits), testing::PrintToStringParamName());

TEST_P(Rows, OfEveryKindAreRight) {
  int64_t number = 0;
  int64_t elements = 0;
  int64_t near_ties = 0;
  for (const int64_t width : {1, 2, 31, 33, 257, 3001}) {
    for (int filters = 0; filters < (signature_of(GetParam()).find("top_k") ? 7 : 2); ++filters) {
      Case test(with_filters(on_logits(GetParam(), kKinds, width), number++));
      fill_rows(test, 0);
      const Outcome outcome = test.check();
      ASSERT_TRUE(is_right(test, outcome));
      elements += outcome.verdict.elements;
      near_ties += outcome.verdict.near_ties;
    }
  }
  EXPECT_LE(near_ties * 200, elements) << "the reference leaves too much open";
}

TEST_P(Rows, AreRightAtTheEndsOfEachOptionsRange) {
  const std::vector<std::pair<std::string_view, Values>> all = {
      {"temperature", {1e-44, 1e-35, 1e-30, 1e-6, 0.013, 77, 1e30, 3e38}},
      {"top_k", {2, 299, 300, 0x1p62}},
      {"top_p", {0x1p-126, 1e-9, 1 - 0x1p-24}},
      {"min_p", {1e-44, 1e-20, 1 - 0x1p-24, 1}},
      {"soft_cap", {1e-44, 1e-20, 0.1, 1e20, 3e38}},
      {"repetition_penalty", {0x1p-126, 3e38}},
      {"frequency_penalty", {-3e38, 3e38}}};
  for (const auto& [name, values] : all) {
    if (signature_of(GetParam()).find(name) == nullptr) continue;
    for (const double value : values) {
      Recipe recipe = on_logits(GetParam(), kKinds, 300, {{name, value}});
      if (name.ends_with("penalty")) recipe.extras = {"output_ids"};
      Case test(recipe);
      fill_rows(test, 0);
      EXPECT_TRUE(runs_right(test));
    }
  }
}

/// Runs the tasks one at a time in a new order at each use, and notes the most that it was given.
struct ShuffledPool {
  Random random{1};
  int64_t most_tasks = 0;

  static void run_all(int64_t tasks, TaskRange run, void* closure, void* self) {
    auto& pool = *static_cast<ShuffledPool*>(self);
    pool.most_tasks = std::max(pool.most_tasks, tasks);
    for (const int64_t task : pool.random.permutation(tasks)) run(task, task + 1, closure);
  }
};

void a_thread_for_each(int64_t tasks, TaskRange run, void* closure, void* /*pool*/) {
  std::vector<std::jthread> threads;
  threads.reserve(tasks);
  for (int64_t task = 0; task < tasks; ++task) threads.emplace_back(run, task, task + 1, closure);
}

/// One thread is right, and many threads or blocks give its bits.
void expect_same_when_split(const Recipe& recipe, int64_t first_kind) {
  Case whole(recipe, Device::cpu());
  fill_rows(whole, first_kind);
  const Outcome alone = whole.check({.threads = 1});
  ASSERT_TRUE(is_right(whole, alone)) << "rows from kind " << first_kind;
  if (test_device().is_gpu()) {
    Case blocks(recipe);
    fill_rows(blocks, first_kind);
    ASSERT_TRUE(is_same(blocks, blocks.check(), alone.hash)) << "rows from kind " << first_kind;
    return;
  }
  ShuffledPool pool;
  for (const Context& context : {Context{nullptr, 64, ShuffledPool::run_all, &pool},
                                 Context{nullptr, 5, a_thread_for_each}}) {
    ASSERT_TRUE(is_same(whole, whole.repeat([&] { whole.launch(context); }), alone.hash))
        << "rows from kind " << first_kind;
  }
  // A greedy row is too little work to share, unless it is very long.
  if (recipe.op != Op::sample || recipe.option("temperature") != Scalar(0)) {
    EXPECT_GT(pool.most_tasks, recipe.tokens) << "no row was split: " << describe(recipe);
  }
}

TEST_P(Rows, SplitOverThreadsOrBlocksKeepTheirBits) {
  // A GPU splits shorter rows.
  const int64_t width = test_device().is_gpu() ? 12'345 : 90'001;
  const int64_t calls = GetParam() == Op::sample ? 28 : (GetParam() == Op::filter_logits ? 14 : 5);
  for (int64_t number = 0; number < calls; ++number) {
    const int64_t rows = GetParam() == Op::sample || test_device().is_gpu() ? 2 : 1;
    const Recipe recipe = on_logits(GetParam(), rows, width + number % 2 * 7);
    expect_same_when_split(with_filters(recipe, number), number * 3 + number / 7);
  }
}

TEST_P(Rows, OfTheLargestVocabulariesAreRight) {
  expect_same_when_split(with_filters(on_logits(GetParam(), 1, 262'144), 1), 0);
  if (GetParam() == Op::softmax || GetParam() == Op::log_softmax) return;
  expect_same_when_split(with_filters(on_logits(GetParam(), 1, 300'007), 18), 1);
}

/// `sample` never finds the tokens that top_p keeps, so this is no tautology.
TEST(Sampling, DrawsFromTheSurvivorsOfFilterLogits) {
  constexpr int64_t kWidth = 4500;
  constexpr int64_t kWords = (kWidth + 31) / 32;
  for (int64_t number = 1; number <= (on_simulator() ? 6 : 42); ++number) {
    Case filter(with_filters(on_logits(Op::filter_logits, kKinds, kWidth), number));
    Case draw(with_filters(on_logits(Op::sample, kKinds, kWidth), number));
    fill_rows(filter, 0);
    fill_rows(draw, 0);
    const Values filtered = launched(filter);
    const Values ids = launched(draw);

    Values words(kKinds * kWords);
    for (int64_t i = 0; i < kKinds * kWidth; ++i) {
      const int64_t token = i % kWidth;
      if (filtered[i] > kDropped) words[i / kWidth * kWords + token / 32] += 1U << token % 32;
    }
    give(draw, "mask", DType::i32, {kKinds, kWords}, words);
    for (const char* name : {"top_k", "top_p", "min_p"}) draw.numbers.erase(name);
    ASSERT_EQ(launched(draw), ids) << describe(draw.recipe);
  }
}

}  // namespace
}  // namespace mortar::test

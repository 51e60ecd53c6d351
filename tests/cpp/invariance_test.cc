// A token's bits depend on its own inputs alone.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <functional>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "testing.hpp"

namespace mortar::test {
namespace {

using Invariance = EveryOperator;
INSTANTIATE_TEST_SUITE_P(, Invariance, testing::ValuesIn(all_operators()),
                         testing::PrintToStringParamName());

/// Every variant gives the same bits after `change` as in contiguous buffers.
void expect_same_bits(const std::vector<Recipe>& recipes, void (*change)(Recipe&)) {
  for (Recipe recipe : recipes) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      recipe.dtype = dtype;
      ++recipe.seed;
      Case changed(with(recipe, change));
      ASSERT_TRUE(is_same(changed, changed.check(), Case(recipe).check().hash));
    }
  }
}

TEST_P(Invariance, PaddedRows) {
  expect_same_bits(variants(GetParam()), [](Recipe& r) { r.placement = Placement::padded; });
}

TEST_P(Invariance, MisalignedAddresses) {
  expect_same_bits(variants(GetParam()), [](Recipe& r) { r.placement = Placement::misaligned; });
}

TEST_P(Invariance, HeadsThatAreNotAdjacent) {
  expect_same_bits(variants(GetParam()), [](Recipe& r) { r.placement = Placement::transposed; });
}

TEST_P(Invariance, NegativeStrides) {
  expect_same_bits(variants(GetParam()), [](Recipe& r) { r.placement = Placement::reversed; });
}

TEST_P(Invariance, SlicesOfOneBuffer) {
  expect_same_bits(variants(GetParam()), [](Recipe& r) { r.placement = Placement::packed; });
}

TEST_P(Invariance, InPlaceInOneBuffer) {
  expect_same_bits(variants(GetParam()), [](Recipe& r) {
    r.placement = Placement::packed;
    r.in_place = true;
  });
}

TEST_P(Invariance, OffsetsPast32Bits) {
  // Three tokens pass 2^32 elements. Few rows keep the address space small.
  std::vector<Recipe> recipes = variants(GetParam());
  for (Recipe& recipe : recipes) recipe.tokens = recipe.table_rows = 3;
  expect_same_bits(recipes, [](Recipe& r) { r.placement = Placement::far; });
}

TEST_P(Invariance, ALastStrideOfTwoIsComputedOrRefused) {
  for (const Recipe& recipe : variants(GetParam())) {
    Case plain(recipe);
    const uint64_t hash = plain.check().hash;
    for (const auto& [name, argument] : plain.arguments) {
      Recipe changed = recipe;
      changed.strided = name;
      Case test(changed);
      if (test.check_refusal().error.empty()) {
        Case fresh(changed);
        ASSERT_TRUE(is_same(fresh, fresh.check(), hash)) << name;
      } else {
        ASSERT_TRUE(is_refused(test, name));
      }
    }
  }
}

TEST_P(Invariance, InputsMayBroadcast) {
  Case test({.op = GetParam()});
  for (auto& [name, argument] : test.arguments) {
    if (!argument.written && argument.view.rank > 1) argument.view.strides[0] = 0;
  }
  if (test.find("block_table")) fill(test["block_table"], 1);
  EXPECT_TRUE(runs_right(test));
}

TEST_P(Invariance, ZeroTokensDoNothing) {
  for (Recipe recipe : variants(GetParam())) {
    recipe.tokens = 0;
    Case test(recipe);
    for (auto& [name, argument] : test.arguments) {
      if (reference::element_count(argument.view) == 0) argument.view.data = nullptr;
    }
    // A sort of nothing still has offsets.
    ASSERT_TRUE(is_right(test, test.find("offsets") ? test.check() : test.check_refusal()));
  }
  EXPECT_TRUE(runs_right({.op = GetParam()}));
}

bool selects(Op op) { return op == Op::moe_route || op == Op::top_k_indices; }

TEST_P(Invariance, MoreTokensThanAGridAxisHolds) {
  if (on_simulator() && (signature_of(GetParam()).splits_rows() || selects(GetParam()))) {
    GTEST_SKIP() << "a block for each row is too much to simulate";
  }
  for (const int64_t tokens : {65536, 65536 + 4099}) {
    if (on_simulator() && tokens == 65536)
      continue;  // The larger count covers it, at half the time.
    ASSERT_TRUE(runs_right({.op = GetParam(),
                            .tokens = tokens,
                            .heads = 1,
                            .kv_heads = 1,
                            .width = 4,
                            .second_width = 2,
                            .rope = {.cos = {}, .sin = {}, .dim = 2, .pairing = Pairing::neox},
                            .block_size = 128,
                            .quant = {.group = kPerRow}}));
  }
}

void expect_same_in_batches(const Recipe& recipe, std::initializer_list<int64_t> sizes) {
  Case test(recipe);
  const Outcome whole = test.check();
  ASSERT_TRUE(is_right(test, whole));
  for (const int64_t size : sizes) {
    const Outcome parts = test.repeat([&] {
      for (int64_t first = 0; first < recipe.tokens; first += size) {
        test.tokens(first, first + size).launch();
      }
    });
    ASSERT_TRUE(is_same(test, parts, whole.hash)) << "in batches of " << size;
  }
}

TEST(Batches, DoNotChangeAnyOperatorsBits) {
  for (const Op op : all_operators()) {
    for (Recipe recipe : variants(op)) {
      recipe.dtype = DType::f32;  // Narrower results would hide most changes in a sum's order.
      recipe.tokens = 20;
      if (splits_by_token(recipe)) expect_same_in_batches(recipe, {1, 7});
    }
  }
}

TEST(Batches, DoNotChangeTheOrderOfALongSum) {
  const int64_t tokens = on_simulator() ? 260 : 1024;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    expect_same_in_batches({.dtype = dtype, .tokens = tokens, .width = 4096}, {1, 255, 256});
  }
  expect_same_in_batches({.op = Op::layer_norm, .dtype = DType::f32, .tokens = 260, .width = 4096},
                         {1});
}

/// Only some lanes of a head rotate, which once left a shuffle in a divergent branch.
TEST(Batches, DoNotChangePartlyRotatedHeads) {
  for (const Op op : {Op::apply_rope, Op::qk_norm_rope, Op::qk_norm_rope_cache}) {
    const int64_t tokens = op == Op::qk_norm_rope ? 256 : 32;
    expect_same_in_batches({.op = op, .tokens = tokens, .heads = 32, .kv_heads = 8}, {1});
  }
}

// The rest concerns the host's threads, and CTest runs it on the CPU paths alone.
using OnCpu = EveryOperator;
INSTANTIATE_TEST_SUITE_P(, OnCpu, testing::ValuesIn(all_operators()),
                         testing::PrintToStringParamName());

/// Enough work that the call is shared between threads, in a count that none divides evenly.
Recipe large(Op op) {
  const bool has_heads = signature_of(op).has_axis("Hq") || signature_of(op).has_axis("H D");
  return {.op = op,
          .dtype = DType::f32,
          .tokens = 251,
          .width = has_heads ? 256 : 1024,
          .second_width = 256,
          .residual = ResidualKind::in_place};
}

bool uses_threads(Op op) { return op != Op::moe_sort; }

/// A pool that starts a thread for each of three uneven ranges, and counts its uses.
void three_threads(int64_t tasks, TaskRange run, void* closure, void* uses) {
  ++*static_cast<std::atomic<int>*>(uses);
  const std::jthread last(run, tasks / 2, tasks, closure);
  const std::jthread middle(run, tasks / 5, tasks / 2, closure);
  const std::jthread first(run, 0, tasks / 5, closure);
}

TEST_P(OnCpu, ThreadCountsChangeNothing) {
  Case test(large(GetParam()), Device::cpu());
  const uint64_t serial = test.check({.threads = 1}).hash;
  for (const int32_t threads : {0, 2, 7}) {
    ASSERT_TRUE(is_same(test, test.repeat([&] { test.launch({.threads = threads}); }), serial));
  }
}

TEST(OnCpuNorm, StartsNoMoreThreadsThanTheMachineCanUse) {
  const auto running = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const int64_t usable = std::max<int64_t>(std::thread::hardware_concurrency(), default_threads());
  const int64_t before = running();
  Case test(large(Op::rms_norm), Device::cpu());
  EXPECT_TRUE(is_right(test, test.check({.threads = INT32_MAX})));
  EXPECT_LT(running() - before, usable);
}

/// Without the reference, which is too slow for large calls: `again` must write what one thread
/// does.
void expect_same_memory(Case& test, const std::function<void()>& again) {
  test.arena.remember();
  const uint64_t before = test.arena.digest();
  test.launch({.threads = 1});
  const uint64_t serial = test.arena.digest();
  ASSERT_NE(serial, before);
  test.arena.restore();
  again();
  EXPECT_EQ(test.arena.digest(), serial) << describe(test.recipe);
}

/// Many tasks cut tokens between their heads, and running them backwards exposes any dependence.
TEST_P(OnCpu, EveryVariantMayBeCutIntoManyTasks) {
  const auto backwards = [](int64_t tasks, TaskRange run, void* closure, void* count) {
    *static_cast<int64_t*>(count) = tasks;
    for (int64_t task = tasks; task > 0; --task) run(task - 1, task, closure);
  };
  for (Recipe recipe : variants(GetParam())) {
    recipe.tokens = 4099;
    Case test(recipe, Device::cpu());
    int64_t tasks = 0;
    expect_same_memory(test, [&] { test.launch({nullptr, 13, backwards, &tasks}); });
    EXPECT_EQ(tasks > 1, uses_threads(GetParam())) << describe(recipe);
  }
}

/// Past the last-level cache, stores bypass it. Calls on a sixteenth of the tokens do not.
TEST_P(OnCpu, CallsLargerThanTheCacheChangeNothing) {
  if (signature_of(GetParam()).splits_rows() && GetParam() != Op::softmax) {
    GTEST_SKIP() << "softmax stands for the operators on logits, which share its stores";
  }
  if (selects(GetParam())) GTEST_SKIP() << "it stores single numbers, which are never streamed";
  Recipe recipe = large(GetParam());
  if (!splits_by_token(recipe)) {
    recipe.tokens = GetParam() == Op::gather_kv_cache ? 2200 : 17000;
    EXPECT_TRUE(runs_right(recipe));
    return;
  }
  recipe.dtype = DType::bf16;
  recipe.tokens = 12000;
  recipe.kv_heads = 3;
  recipe.heads = GetParam() == Op::indexer_rope_quantize_cache ? 4 : 1;
  const Recipe awkward = with(recipe, [](Recipe& r) {
    r.dtype = DType::f16;
    r.placement = Placement::misaligned;
    r.width -= 7;
    r.quant.group = kPerRow;
  });
  recipe.residual = ResidualKind::none;
  for (const Recipe& each : {recipe, awkward}) {
    Case test(each, Device::cpu());
    expect_same_memory(test, [&] {
      for (int64_t first = 0; first < 12000; first += 750) test.tokens(first, first + 750).launch();
    });
  }
}

TEST_P(OnCpu, ASuppliedPoolRunsLargeCallsOnly) {
  std::atomic<int> uses = 0;
  const Context pool{.threads = 3, .parallel_for = three_threads, .pool = &uses};
  Case small({.op = GetParam(), .tokens = 2}, Device::cpu());
  EXPECT_TRUE(is_right(small, small.check(pool)));
  EXPECT_EQ(uses, 0);
  Case test(large(GetParam()), Device::cpu());
  const uint64_t serial = test.check({.threads = 1}).hash;
  EXPECT_TRUE(is_same(test, test.repeat([&] { test.launch(pool); }), serial));
  EXPECT_EQ(uses > 0, uses_threads(GetParam()));
}

TEST_P(OnCpu, AForkedChildFinishesWithTheSameBits) {
  Case test(large(GetParam()), Device::cpu());
  const uint64_t parent = test.check({.threads = 2}).hash;
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);  // Turns a hang into a failure.
    const Outcome outcome = test.repeat([&] { test.launch({.threads = 2}); });
    _exit(outcome.is_right() && outcome.hash == parent && default_threads() == 1 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

#if defined(__x86_64__)
constexpr uint64_t kFlushing = 0x8040;                   // Flush to zero, and denormals are zero.
uint64_t float_mode() { return _mm_getcsr() & ~0x3FU; }  // Without the exception flags.
void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
constexpr uint64_t kFlushing = 1 << 24;
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

/// Makes the call with flushing on, which new threads inherit, and sees that it stays on.
void launch_while_flushing(const Invocation& call, const Context& context) {
  const uint64_t mode = float_mode();
  set_float_mode(mode | kFlushing);
  call.launch(context);
  const uint64_t after = float_mode();
  set_float_mode(mode);
  EXPECT_EQ(after, mode | kFlushing);
}

TEST_P(OnCpu, TheCallersFlushModeChangesNothingAndIsKept) {
  Recipe recipe = large(GetParam());
  recipe.quant.amax_floor = 0;
  if (GetParam() == Op::write_kv_cache || GetParam() == Op::gather_kv_cache) {
    recipe.cache_dtype = DType::e4m3;
    recipe.scale = 0x1p-126F;
  }
  Case test(recipe, Device::cpu());
  for (const Parameter& each : signature_of(GetParam()).parameters) {
    const std::string_view name = each.name;
    // A tiny gate times a tiny `up` would leave nothing.
    if (!(each.is_input() || each.holds == Content::scales) || name == "gate") continue;
    if (!test.find(name)) continue;
    const std::vector<double> values = values_of(test[name]);
    reference::generate(test[name], [&](int64_t i) { return std::ldexp(values[i], -130); });
  }
  const uint64_t hash = test.check({.threads = 1}).hash;
  std::atomic<int> uses = 0;
  for (const Context& context :
       {Context{.threads = 1}, Context{.threads = 2}, Context{nullptr, 3, three_threads, &uses}}) {
    ASSERT_TRUE(is_same(test, test.repeat([&] { launch_while_flushing(test, context); }), hash));
  }
}

TEST(OnCpuNorm, KeepsSubnormalsWhileTheCallerFlushes) {
  Case test({.dtype = DType::f32,
             .tokens = 4096,
             .width = 1024,
             .options = {{"eps", 0x1p-20}},
             .weight = false},
            Device::cpu());
  fill(test["x"], 0x1p-130);
  launch_while_flushing(test, {.threads = 2});
  const auto* out = static_cast<const float*>(test["out"].data);
  const int64_t count = reference::element_count(test["out"]);
  EXPECT_EQ(std::count(out, out + count, 0x1p-120F), count);
}

TEST(ManyCallers, GetTheSameBitsAtOnce) {
  const auto hashes = [](uint64_t seed) {
    std::atomic<int> uses = 0;
    std::vector<uint64_t> all;
    for (const Op op : all_operators()) {
      Case test(op == Op::rms_norm ? large(op) : random_recipe(op, seed));
      const Outcome outcome = test.check({nullptr, 3, three_threads, &uses});
      EXPECT_TRUE(is_right(test, outcome));
      all.push_back(outcome.hash);
    }
    return all;
  };
  std::vector<std::vector<uint64_t>> together(4);
  {
    std::vector<std::jthread> callers(4);
    for (uint64_t i = 0; i < 4; ++i) callers[i] = std::jthread([&, i] { together[i] = hashes(i); });
  }
  for (uint64_t i = 0; i < 4; ++i) EXPECT_EQ(together[i], hashes(i));
}

}  // namespace
}  // namespace mortar::test

// Calls use no heap memory once they have run, and leave none behind.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <thread>
#include <vector>

#include "heap.hpp"
#include "other_threads.hpp"
#include "testing.hpp"

namespace mortar::test {
namespace {

TEST(Memory, ASteadyStateCallAllocatesNothing) {
  const int64_t before_probe = heap_allocations();
  const std::vector<Op> operators = all_operators();
  ASSERT_GT(heap_allocations(), before_probe) << "the count does not work";
  for (const Op op : operators) {
    for (Recipe recipe : variants(op)) {
      for (const int64_t tokens : {1, 600}) {
        recipe.tokens = tokens;
        const Case test(recipe, Device::cpu());
        // The first calls start the workers, and may size a row of scratch for each.
        for (int warm_up = 0; warm_up < 2; ++warm_up) test.launch({.threads = 2});
        // A call does not wait for a new worker, which allocates as it starts.
        for (const pid_t worker : other_threads()) wait_until_asleep(worker);
        const int64_t before = heap_allocations();
        for (int call = 0; call < 3; ++call) test.launch({.threads = 2});
        const int64_t allocations = heap_allocations() - before;
        ASSERT_EQ(allocations, 0) << describe(recipe);
      }
    }
  }
}

/// In bytes.
int64_t resident_memory() {
  int64_t all = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

/// Two rows, each of which a LayerNorm holds in scratch with its weight and bias.
class WideRows {
 public:
  explicit WideRows(int64_t width) : width_(width), values_(3 * width, to_bf16(1)) {}

  void normalise(const Context& context) {
    const MutableView all(values_.data(), {3, width_});
    const MutableView x = all.slice(0, 0, 2);
    layer_norm(x, all.select(0, 2), all.select(0, 2), x, {.eps = 1e-5F}, context);
  }

 private:
  int64_t width_;
  std::vector<bf16> values_;
};

TEST(Memory, ScratchForHugeRowsIsReleased) {
  const auto two_threads = [](int64_t tasks, TaskRange run, void* closure, void* /*pool*/) {
    const std::jthread helper(run, 0, 1, closure);
    run(1, tasks, closure);
  };
  const Context contexts[] = {
      {.threads = 1}, {.threads = 2}, {.threads = 2, .parallel_for = two_threads}};
  // malloc would keep the pages of the smaller, once it had seen a block of that size freed.
  for (const int64_t width : {1 << 20, 1 << 20, 1 << 22}) {
    WideRows rows(width);
    const int64_t before = resident_memory();
    ASSERT_GT(before, 0);
    for (const Context& context : contexts) {
      rows.normalise(context);
      EXPECT_LT(resident_memory() - before, 2 << 20) << width << " on " << context.threads;
    }
  }
}

TEST(Memory, ScratchForRowsAsWideAsAVocabularyIsKeptEvenPastAHugeCall) {
  WideRows rows(262'144);
  rows.normalise({.threads = 1});
  WideRows(1 << 20).normalise({.threads = 1});
  const int64_t allocations = heap_allocations();
  const int64_t faults = page_faults();
  rows.normalise({.threads = 1});
  EXPECT_EQ(heap_allocations(), allocations);
  EXPECT_LT(page_faults() - faults, 64) << "a row of scratch is 256 pages";
}

/// The heap in use, and the address space in all, in bytes.
std::pair<int64_t, int64_t> memory_in_use() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return {mallinfo2().uordblks, pages * sysconf(_SC_PAGESIZE)};
}

TEST(Memory, AMillionCallsLeaveNothingBehind) {
  std::vector<Case> tests;
  for (const Op op : all_operators()) {
    tests.emplace_back(Recipe{.op = op, .tokens = 1, .heads = 1, .width = 64}, Device::cpu());
  }
  const Case refused({.options = {{"eps", -1}}}, Device::cpu());
  const auto make_calls = [&](size_t count) {
    for (size_t call = 0; call < count; ++call) {
      tests[call % tests.size()].launch();
      if (call % 100 == 0) {
        EXPECT_THROW(refused.launch(), Error);
      }
    }
    return memory_in_use();
  };
  make_calls(1000);
  const auto before = make_calls(1000);
  ASSERT_GT(before.second, 0);
  EXPECT_EQ(make_calls(1'000'000), before);
}

}  // namespace
}  // namespace mortar::test

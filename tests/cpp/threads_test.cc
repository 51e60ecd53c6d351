// The threads that mortar starts itself. No test here depends on how long a call takes.
#include <omp.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_group.h>
#include <poll.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "other_threads.hpp"
#include "testing.hpp"

namespace mortar::test {
namespace {

/// Whether an RMSNorm that is large enough to share wrote every row.
bool normalises_every_row(const Context& context = {}) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kWidth = 4096;
  std::vector<float> values(kRows * kWidth, 2);
  const MutableView x(values.data(), {kRows, kWidth});
  rms_norm(x, {}, x, {.eps = 0}, context);
  return values == std::vector<float>(values.size(), 1);
}

/// Holds every other thread in a signal handler, as if it had no core. They go free after ten
/// seconds, so that a call that waits for one fails its test and does not hang.
class StoppedThreads {
 public:
  StoppedThreads() {
    released = false;
    std::signal(SIGUSR1, hold);
    for (const pid_t thread : other_threads()) {
      wait_until_asleep(thread);
      const int before = held;
      tgkill(getpid(), thread, SIGUSR1);
      while (held == before) poll(nullptr, 0, 1);
    }
  }
  ~StoppedThreads() {
    released = true;
    while (held > 0) poll(nullptr, 0, 1);
  }
  StoppedThreads(const StoppedThreads&) = delete;
  StoppedThreads& operator=(const StoppedThreads&) = delete;

  static inline std::atomic<int> held = 0;

 private:
  static void hold(int /*signal*/) {
    ++held;
    for (int step = 0; step < 1000 && !released; ++step) poll(nullptr, 0, 10);
    --held;
  }

  static inline std::atomic<bool> released = false;
};

class Threads : public testing::Test {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has no workers yet.
    if (omp_get_num_procs() < 2) GTEST_SKIP() << "one processor needs no workers";
  }
};

TEST_F(Threads, ACallDoesNotWaitForAWorkerThatCannotRun) {
  ASSERT_TRUE(normalises_every_row({.threads = 2}));
  const StoppedThreads stopped;
  const int workers = StoppedThreads::held;
  ASSERT_GT(workers, 0);
  EXPECT_TRUE(normalises_every_row({.threads = 2}));
  EXPECT_EQ(StoppedThreads::held, workers);
}

TEST_F(Threads, NorDoMoreCallersThanThereAreCores) {
  ASSERT_TRUE(normalises_every_row({.threads = 2}));
  const StoppedThreads stopped;
  const int workers = StoppedThreads::held;
  {
    std::vector<std::jthread> callers(8);
    for (std::jthread& caller : callers) {
      caller = std::jthread([] {
        for (int call = 0; call < 10; ++call) EXPECT_TRUE(normalises_every_row({.threads = 2}));
      });
    }
  }
  EXPECT_EQ(StoppedThreads::held, workers);
}

TEST_F(Threads, CallsWorkInsideTheProgramsOwnTasks) {
  tbb::parallel_for(0, 32, [](int) { EXPECT_TRUE(normalises_every_row({.threads = 2})); });
}

TEST_F(Threads, CancellingTheTaskRoundACallLeavesNoRowUnwritten) {
  tbb::task_group group;
  bool written = false;
  group.run_and_wait([&] {
    group.cancel();
    written = normalises_every_row({.threads = 2});
  });
  EXPECT_TRUE(written);
}

TEST_F(Threads, ACallersPoolMayMakeAnotherCallAsItWaits) {
  const auto pool = [](int64_t tasks, TaskRange run, void* closure, void* /*pool*/) {
    run(0, 1, closure);
    EXPECT_TRUE(normalises_every_row({.threads = 2}));
    run(1, tasks, closure);
  };
  EXPECT_TRUE(normalises_every_row({.threads = 2, .parallel_for = pool}));
}

TEST_F(Threads, AChildForkedAsTheWorkersWindDownRunsAndExits) {
  for (int round = 0; round < 20; ++round) {
    ASSERT_TRUE(normalises_every_row({.threads = 2}));
    std::fflush(nullptr);
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);  // Turns a hang into a failure.
      // NOLINTNEXTLINE(concurrency-mt-unsafe): the libraries' destructors must run too.
      std::exit(normalises_every_row({.threads = 2}) && other_threads().empty() ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0);
  }
}

/// The exit status is the number of other threads.
[[noreturn]] void exit_after_a_call(const Context& context = {}) {
  _exit(normalises_every_row(context) ? static_cast<int>(other_threads().size()) : -1);
}

TEST_F(Threads, OpenMpsCountIsTheDefaultAndAContextOverridesIt) {
  using testing::ExitedWithCode;
  const int before = omp_get_max_threads();
  omp_set_num_threads(1);
  EXPECT_EQ(default_threads(), 1);
  EXPECT_EXIT(exit_after_a_call(), ExitedWithCode(0), "");
  EXPECT_EXIT(exit_after_a_call({.threads = 2}), ExitedWithCode(1), "");
  omp_set_num_threads(2);
  EXPECT_EXIT(exit_after_a_call(), ExitedWithCode(1), "");
  EXPECT_EXIT(exit_after_a_call({.threads = 1}), ExitedWithCode(0), "");
  omp_set_num_threads(before);
}

[[noreturn]] void exit_after_calls_in_a_region() {
#pragma omp parallel num_threads(2)
  if (!normalises_every_row({.threads = 2})) _exit(-1);
  _exit(static_cast<int>(other_threads().size()));
}

TEST_F(Threads, ACallInAnOpenMpRegionStartsNone) {
  EXPECT_EXIT(exit_after_calls_in_a_region(), testing::ExitedWithCode(1), "");
}

int processors_of(pid_t thread) {
  cpu_set_t processors{};
  sched_getaffinity(thread, sizeof processors, &processors);
  return CPU_COUNT(&processors);
}

[[noreturn]] void exit_after_a_call_from_a_bound_thread() {
  if (!normalises_every_row({.threads = 2}) || other_threads().size() != 1) _exit(1);
  _exit(processors_of(gettid()) == 1 && processors_of(other_threads()[0]) > 1 ? 0 : 2);
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
TEST_F(Threads, WorkersDoNotShareTheOneCoreThatOpenMpBindsTheCallerTo) {
  setenv("OMP_PLACES", "threads", 1);
  EXPECT_EXIT(exit_after_a_call_from_a_bound_thread(), testing::ExitedWithCode(0), "");
  unsetenv("OMP_PLACES");
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace mortar::test

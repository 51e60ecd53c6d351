// Times RMSNorm on the default threads and on one: idle, beside a busy process for each core, and
// with every thread pinned to one core after start-up. It gives means, since a median hides the few
// calls that wait a whole time slice.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "mortar/mortar.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

class BusyProcess {
 public:
  BusyProcess() : id_(fork()) {
    if (id_ < 0) throw std::runtime_error("cannot start a busy process");
    if (id_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (true) asm volatile("");
  }
  ~BusyProcess() {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }
  BusyProcess(const BusyProcess&) = delete;
  BusyProcess& operator=(const BusyProcess&) = delete;

 private:
  pid_t id_;
};

void pin_every_thread_to_this_core() {
  cpu_set_t core{};
  CPU_SET(sched_getcpu(), &core);
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (sched_setaffinity(std::stoi(thread.path().filename()), sizeof core, &core) != 0) {
      throw std::runtime_error("cannot pin a thread");
    }
  }
}

struct Mean {
  Microseconds total{};
  int64_t calls = 0;

  [[nodiscard]] double microseconds() const { return total.count() / static_cast<double>(calls); }
};

void compare_with_one_thread(const char* machine) {
  constexpr int64_t kWidth = 4096;
  constexpr int kRounds = 10;
  constexpr std::chrono::milliseconds kTurn(50);
  for (const int64_t tokens : {1, 16, 64, 256, 4096}) {
    const std::vector<mortar::bf16> values(tokens * kWidth, mortar::to_bf16(3));
    std::vector<mortar::bf16> results(values.size());
    const mortar::View x(values.data(), {tokens, kWidth});
    const mortar::View weight(values.data(), {kWidth});
    const mortar::MutableView out(results.data(), {tokens, kWidth});
    const auto take_turn = [&](int32_t threads, Mean& mean) {
      const Clock::time_point start = Clock::now();
      for (; Clock::now() - start < kTurn; ++mean.calls) {
        mortar::rms_norm(x, weight, out, {.eps = 1e-6F}, {.threads = threads});
      }
      mean.total += Clock::now() - start;
    };
    Mean all;
    Mean one;
    for (int round = 0; round < kRounds; ++round) {
      take_turn(0, all);
      take_turn(1, one);
    }
    std::printf("%-8s %6ld %12.2f %12.2f %6.2f\n", machine, tokens, all.microseconds(),
                one.microseconds(), all.microseconds() / one.microseconds());
  }
}

}  // namespace

int main() try {
  std::printf("Mean microseconds of a bf16 RMSNorm of width 4096\n");
  std::printf("%-8s %6s %4d threads %12s %6s\n", "machine", "tokens", mortar::default_threads(),
              "1 thread", "ratio");
  compare_with_one_thread("idle");
  {
    const std::vector<BusyProcess> neighbours(std::thread::hardware_concurrency());
    compare_with_one_thread("busy");
  }
  pin_every_thread_to_this_core();
  compare_with_one_thread("pinned");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

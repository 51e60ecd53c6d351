// In oneTBB the caller runs every task that no worker has begun, whereas an OpenMP region waits for
// each of its threads to get a core. OpenMP only says how many threads to use, and where.
#include "cpu/threads.hpp"

#include <omp.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <forward_list>
#include <mutex>
#include <thread>
#include <vector>

namespace mortar::cpu {
namespace {

// oneTBB's workers do not survive a fork, and its locks may be held by one of them.
bool forked = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

/// The processors that OMP_PLACES or OMP_PROC_BIND binds threads to; none by default.
cpu_set_t bound_processors() {
  cpu_set_t processors{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET(id, &processors);
  }
  return processors;
}

/// oneTBB gives its workers the processors that the main thread has when it is first asked. If
/// OpenMP has bound that thread to one place, it gets all of them for that moment.
int find_processors() {
  const cpu_set_t all = bound_processors();
  cpu_set_t own{};
  const bool widened = CPU_COUNT(&all) > 0 && sched_getaffinity(getpid(), sizeof own, &own) == 0 &&
                       sched_setaffinity(getpid(), sizeof all, &all) == 0;
  const int processors = tbb::info::default_concurrency();
  if (widened) sched_setaffinity(getpid(), sizeof own, &own);
  return processors;
}

/// An arena that no other call is in, since a caller that finds one full waits for its workers.
class BorrowedArena {
 public:
  explicit BorrowedArena(int threads) : entry_(borrow(threads)) {}
  ~BorrowedArena() { entry_.borrowed.store(false, std::memory_order_release); }
  BorrowedArena(const BorrowedArena&) = delete;
  BorrowedArena& operator=(const BorrowedArena&) = delete;

  tbb::task_arena* operator->() const { return &entry_.arena; }

 private:
  struct Entry {
    explicit Entry(int count) : threads(count), arena(count) {}
    int threads;
    tbb::task_arena arena;
    std::atomic<bool> borrowed = true;
  };

  static Entry& borrow(int threads) {
    static std::mutex mutex;
    // Never destroyed, since other threads may still be in a call as the program exits.
    static auto& entries = *new std::forward_list<Entry>;
    const std::scoped_lock lock(mutex);
    for (Entry& entry : entries) {
      if (entry.threads == threads && !entry.borrowed.exchange(true)) return entry;
    }
    return entries.emplace_front(threads);
  }

  Entry& entry_;
};

/// One call's tasks. A caller with none left spins until the workers' end, for up to twice as long
/// as its own took. oneTBB would yield, and a busy neighbour would keep the core for a time slice.
class Tasks {
 public:
  Tasks(int64_t count, TaskRange run, void* closure)
      : count_(count), run_(run), closure_(closure) {}

  void run(int64_t task) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    ++begun_;
    run_(task, task + 1, closure_);
    ++ended_;
    if (std::this_thread::get_id() != caller_ || begun_ < count_) return;
    const Clock::time_point now = Clock::now();
    const Clock::time_point deadline = now + 2 * (now - start);
    while (ended_ < count_ && Clock::now() < deadline) {
    }
  }

 private:
  int64_t count_;
  TaskRange run_;
  void* closure_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<int64_t> begun_ = 0;
  std::atomic<int64_t> ended_ = 0;
};

}  // namespace

int usable_threads(const Context& context) {
  const int wanted = context.threads > 0 ? context.threads : default_threads();
  if (context.parallel_for != nullptr) return wanted;
  // In a parallel region, the program has given each core its work already.
  if (wanted == 1 || forked || omp_in_parallel() != 0) return 1;
  static const int processors = find_processors();
  return std::min(wanted, processors);
}

void share_tasks(int64_t tasks, TaskRange run, void* closure, const Context& context) {
  if (context.parallel_for != nullptr) {
    context.parallel_for(tasks, run, closure, context.pool);
    return;
  }
  const int threads = usable_threads(context);
  if (threads == 1) {
    run(0, tasks, closure);
    return;
  }
  Tasks all(tasks, run, closure);
  BorrowedArena(threads)->execute([&] {
    // Isolated, so that cancelling the caller's own tasks cannot leave rows unwritten.
    tbb::task_group_context group(tbb::task_group_context::isolated);
    const auto body = [&](int64_t task) { all.run(task); };
    tbb::parallel_for(int64_t{0}, tasks, body, tbb::simple_partitioner(), group);
  });
}

}  // namespace mortar::cpu

int mortar::default_threads() { return cpu::forked ? 1 : omp_get_max_threads(); }

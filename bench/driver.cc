// What Python calls: it builds a program of native calls, which Google Benchmark then times.

#include "driver.hpp"

#include <benchmark/benchmark.h>
#include <omp.h>

#include <exception>
#include <stdexcept>
#include <utility>
#include <vector>

namespace bench {

struct Program {
  int threads = 1;
  Arguments pending;
  std::vector<Deferred> calls;
  std::string error;
};

namespace {

class Stopwatch : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    seconds_ = runs.at(0).real_accumulated_time;
  }
  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  double seconds_ = 0;
};

/// Runs `action` on the program's threads, and returns the message of what it threw, or null.
template <class Action>
const char* guarded(Program& program, Action action) {
  const int callers_threads = omp_get_max_threads();
  omp_set_num_threads(program.threads);
  const char* message = nullptr;
  try {
    action();
  } catch (const std::exception& error) {
    program.error = error.what();
    message = program.error.c_str();
  }
  omp_set_num_threads(callers_threads);
  return message;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Program* bench_create(int32_t threads) { return new Program{threads, {}, {}, {}}; }

void bench_destroy(Program* program) { delete program; }

void bench_number(Program* program, const char* name, double value) {
  program->pending.numbers[name] = value;
}

void bench_text(Program* program, const char* name, const char* text) {
  program->pending.texts[name] = text;
}

void bench_view(Program* program, const char* name, void* data, int32_t dtype, int32_t rank,
                const int64_t* shape, const int64_t* strides) {
  mortar::MutableView& view = program->pending.views[name];
  view.data = data;
  view.dtype = mortar::DType{dtype};
  view.rank = rank;
  for (int axis = 0; axis < rank; ++axis) {
    view.shape.at(axis) = shape[axis];
    view.strides.at(axis) = strides[axis];
  }
}

/// Adds a call that takes the arguments given since the last one.
const char* bench_append(Program* program, const char* layer, const char* operation) {
  return guarded(*program, [&] {
    Deferred call = bind(layer, operation, std::exchange(program->pending, {}));
    if (!call) throw std::invalid_argument(std::string(layer) + " has no " + operation);
    program->calls.push_back(std::move(call));
  });
}

const char* bench_time(Program* program, int64_t repeats, double* seconds) {
  return guarded(*program, [&] {
    const auto loop = [program](benchmark::State& state) {
      while (state.KeepRunning()) {
        for (const Deferred& call : program->calls) call();
      }
    };
    benchmark::ClearRegisteredBenchmarks();
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it.
    benchmark::RegisterBenchmark("program", loop)->Iterations(repeats)->UseRealTime();
    Stopwatch stopwatch;
    benchmark::RunSpecifiedBenchmarks(&stopwatch, "program");
    *seconds = stopwatch.seconds();
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace bench

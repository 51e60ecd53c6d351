#include "harness.hpp"

#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>

#include "reference/rows.hpp"

namespace demo {
namespace {

using mortar::DType;
using mortar::MutableView;
using mortar::View;
using mortar::reference::element_count;
using mortar::reference::generate;

/// The mean time of a call, over about a millisecond of them.
double microseconds(const std::function<void()>& call) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  std::chrono::duration<double, std::micro> elapsed{};
  int calls = 0;
  while (elapsed.count() < 1000) {
    for (const int doubled = 2 * calls + 1; calls < doubled; ++calls) call();
    elapsed = Clock::now() - start;
  }
  return elapsed.count() / calls;
}

/// Each call's median time. They take turns, so that other load on the machine falls on all.
std::vector<double> median_times(const std::vector<std::function<void()>>& calls) {
  constexpr size_t kRounds = 9;
  std::vector<std::array<double, kRounds>> times(calls.size());
  for (size_t round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < calls.size(); ++i) times[i][round] = microseconds(calls[i]);
  }
  std::vector<double> medians;
  for (auto& rounds : times) {
    std::sort(rounds.begin(), rounds.end());
    medians.push_back(rounds[kRounds / 2]);
  }
  return medians;
}

void copy_on_threads(void* to, const void* from, int64_t bytes) {
  const int threads = mortar::default_threads();
  tbb::parallel_for(0, threads, [=](int part) {
    const int64_t first = bytes * part / threads;
    std::memcpy(static_cast<char*>(to) + first, static_cast<const char*>(from) + first,
                bytes * (part + 1) / threads - first);
  });
}

}  // namespace

Harness::Harness() {
  std::printf("mortar %s, instruction set %s, %d threads\n", mortar::version(),
              mortar::instruction_set(), mortar::default_threads());
}

void Harness::prefill_and_decode(const char* model, void (*layer)(Harness&)) {
  for (const bool prefill : {true, false}) {
    first_position_ = prefill ? 0 : kPrefillTokens;
    tokens_ = prefill ? kPrefillTokens : 1;
    const std::string title = std::string(model) + (prefill ? ", prefill of " : ", decode of ") +
                              std::to_string(tokens_) + (prefill ? " tokens" : " token");
    std::printf("\n%-38s %12s %7s %10s  %s\n", title.c_str(), "microseconds", "GB/s", "of a copy",
                "check");
    layer(*this);
    buffers_.clear();
  }
}

int Harness::finish() const {
  std::printf(
      "\n\"of a copy\" is the speed beside memcpy moving as many bytes, on the faster of one\n"
      "thread and all. %" PRId64 " outputs were checked against the f64 reference: %" PRId64
      " wrong.\n",
      checked_, wrong_);
  return wrong_ == 0 && checked_ > 0 ? 0 : 1;
}

View Harness::positions() {
  const MutableView view = empty(DType::i64, {tokens_});
  generate(view, [&](int64_t token) { return first_position_ + token; });
  return view;
}

View Harness::slots() {
  const MutableView view = empty(DType::i64, {tokens_});
  generate(view, [&](int64_t token) {
    const int64_t position = first_position_ + token;
    return block_table_[position / kBlock] * kBlock + position % kBlock;
  });
  return view;
}

MutableView Harness::empty(DType dtype, std::initializer_list<int64_t> shape) {
  constexpr size_t kCacheLine = 64;
  MutableView view(nullptr, dtype, shape);
  const size_t bytes = element_count(view) * size_of(dtype);
  size_t space = bytes + kCacheLine;
  view.data = buffers_.emplace_back(space).data();
  std::align(kCacheLine, bytes, view.data, space);
  return view;
}

MutableView Harness::random(DType dtype, std::initializer_list<int64_t> shape) {
  const MutableView view = empty(dtype, shape);
  generate(view, [&](int64_t) { return random_.gaussian(); });
  return view;
}

std::pair<View, View> Harness::rope_tables(int64_t dim, double theta) {
  const int64_t pairs = dim / 2;
  const auto angle = [&](int64_t i) {
    const int64_t position = i / pairs;
    const double exponent = static_cast<double>(i % pairs) / static_cast<double>(pairs);
    return static_cast<double>(position) / std::pow(theta, exponent);
  };
  const MutableView cos = empty(DType::f32, {kPrefillTokens + 1, pairs});
  const MutableView sin = empty(DType::f32, {kPrefillTokens + 1, pairs});
  generate(cos, [&](int64_t i) { return std::cos(angle(i)); });
  generate(sin, [&](int64_t i) { return std::sin(angle(i)); });
  return {cos, sin};
}

void Harness::report(const char* name, std::initializer_list<View> inputs,
                     const mortar::reference::Expected& expected,
                     const std::function<void()>& call) {
  call();
  const mortar::reference::Verdict verdict = expected.compare();
  checked_ += verdict.elements;
  wrong_ += verdict.wrong;

  int64_t bytes = expected.bytes();
  for (const View& input : inputs) bytes += element_count(input) * size_of(input.dtype);
  const int64_t half = bytes / 2;  // A copy reads and writes each byte.
  void* to = empty(DType::u8, {half}).data;
  const void* from = empty(DType::u8, {half}).data;
  const std::vector<double> times = median_times(
      {call, [&] { std::memcpy(to, from, half); }, [&] { copy_on_threads(to, from, half); }});

  std::printf("  %-36s %12.2f %7.1f %9.0f%%  %s\n", name, times[0],
              static_cast<double>(bytes) / times[0] / 1000,
              100 * std::min(times[1], times[2]) / times[0],
              verdict.wrong == 0 ? "ok" : verdict.first_wrong.c_str());
}

}  // namespace demo

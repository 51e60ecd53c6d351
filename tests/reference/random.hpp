// Seeded numbers that are the same with every compiler and C library, which <random>'s
// distributions are not.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace mortar::reference {

/// Folds `value` into `state`, with SplitMix64's constants.
constexpr uint64_t mix(uint64_t state, uint64_t value) {
  uint64_t bits = (state + 0x9E3779B97F4A7C15) ^ value;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// Draw at most once in an expression: compilers order the operands differently.
class Random {
 public:
  explicit Random(uint64_t seed) : stream_(mix(seed, 0)) {}
  /// For a fuzzer: each choice takes a byte of `script`, or 0 once that has run out.
  explicit Random(std::span<const uint8_t> script) : stream_(0), script_(script) {}

  uint64_t bits() { return mix(stream_, ++drawn_); }
  int64_t below(int64_t limit) {
    if (!script_) return static_cast<int64_t>(bits() % static_cast<uint64_t>(limit));
    return drawn_ < script_->size() ? (*script_)[drawn_++] % limit : 0;
  }
  int64_t between(int64_t first, int64_t last) { return first + below(last - first + 1); }
  bool one_in(int64_t count) { return below(count) == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int64_t>(choices.size()))];
  }

  /// From -1 up to 1.
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-52 - 1; }

  /// Close to a standard normal variable: the sum of nine uniform 21-bit integers.
  double gaussian() {
    int64_t sum = -9 * (int64_t{1} << 20);
    for (int draw = 0; draw < 3; ++draw) {
      const auto word = static_cast<int64_t>(bits() >> 1);
      sum += (word & 0x1FFFFF) + (word >> 21 & 0x1FFFFF) + (word >> 42);
    }
    return static_cast<double>(sum) * (0x1p-20 / 1.7320508075688772);
  }

  std::vector<int64_t> permutation(int64_t count) {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
    return order;
  }

 private:
  uint64_t stream_;
  uint64_t drawn_ = 0;
  std::optional<std::span<const uint8_t>> script_;
};

}  // namespace mortar::reference

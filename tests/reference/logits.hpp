// One row of logits after the adjustments, sorted, and the filters on it.
#pragma once

#include <cstdint>
#include <vector>

#include "mortar/sampling.hpp"
#include "reference/real.hpp"

namespace mortar::reference {

int64_t integer_of(const RowIntegers& option, int64_t row);

class SortedLogits {
 public:
  struct Token {
    int64_t id;
    double logit;
  };

  /// The filters keep the first `by_formula` tokens. Rounding decides from `surely` to `at_most`.
  struct Kept {
    int64_t surely;
    int64_t by_formula;
    int64_t at_most;
  };

  SortedLogits(const View& logits, int64_t row, const SamplingOptions& options);

  double temperature;
  /// By id. Each adjustment rounds to f32, and only the soft cap leaves a range.
  Reals adjusted;
  /// Best first. Empty if the row has no answer.
  std::vector<Token> tokens;
  /// How far the soft cap may move two logits against each other.
  double slack = 0;

  /// The logarithm of a token's probability, over the best one's. A temperature of 0 counts as 1.
  [[nodiscard]] double log_weight(const Token& token) const;
  [[nodiscard]] double divisor() const { return temperature == 0 ? 1 : temperature; }
  /// The logarithm of the sum of the first `count` weights.
  [[nodiscard]] double log_total(int64_t count) const;
  [[nodiscard]] Kept kept() const;
  /// The number of tokens whose logit is at least `logit`.
  [[nodiscard]] int64_t count_from(double logit) const;

 private:
  /// With every threshold moved by `leaning` times its rounding error.
  [[nodiscard]] int64_t count_kept(int leaning) const;

  int64_t top_k_;
  double top_p_;
  double min_p_;
};

}  // namespace mortar::reference

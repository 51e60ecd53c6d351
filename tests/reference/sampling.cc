// The operators on logits.
#include <algorithm>
#include <cmath>

#include "reference/logits.hpp"
#include "reference/noise.hpp"
#include "reference/reference.hpp"

namespace mortar::reference {
namespace {

/// The f32 numbers within 2e-6 of `value`, or 2 ulp where that is more; and `slack` further.
Real near(double value, double slack) {
  if (std::isinf(value)) return value;
  const double error = std::max(2e-6, 2 * unit_at(DType::f32, value)) + slack;
  Real range(value, value - error, value + error);
  if (!range.is_finite()) return range;
  if (range.low < value - error) range.low = std::nextafter(range.low, kInfinity);
  if (range.high > value + error) range.high = std::nextafter(range.high, -kInfinity);
  return range;
}

/// A probability below f32's normal range may be 0.
Real probability(const Real& logarithm) {
  Real p = apply_rising(logarithm, [](double x) { return std::exp(x); });
  if (p.low < 0x1p-126F) p.low = 0;
  return p;
}

SamplingOptions without_filters(const SoftmaxOptions& options) {
  return {.temperature = options.temperature, .soft_cap = options.soft_cap};
}

/// A row's log-probabilities.
class Normalized : public SortedLogits {
 public:
  Normalized(const View& logits, int64_t row, const SoftmaxOptions& options)
      : SortedLogits(logits, row, without_filters(options)) {
    if (tokens.empty()) return;
    kept_ = kept();
    log_total_ = log_total(kept_.by_formula);
  }

  /// What the token at a place may get. Near ties for the best matter at a temperature of 0.
  [[nodiscard]] Reals at(int64_t place) const {
    if (temperature != 0) {
      return {near(log_weight(tokens[place]) - log_total_, slack / temperature)};
    }
    if (place >= kept_.at_most) return {-kInfinity};
    if (place < kept_.surely) return {0};
    return place == 0 ? Reals{0, -kInfinity} : Reals{-kInfinity, 0};
  }

  [[nodiscard]] Real logsumexp() const {
    return near(tokens[0].logit / divisor() + log_total_, slack / divisor());
  }

  /// The ids that may stand at a place.
  [[nodiscard]] Reals ids_at(int64_t place) const {
    Reals ids = {static_cast<double>(tokens[place].id)};
    if (slack == 0) return ids;
    const int64_t end = count_from(tokens[place].logit - slack);
    for (int64_t other = count_from(tokens[place].logit + 1.01 * slack); other < end; ++other) {
      ids.emplace_back(tokens[other].id);
    }
    return ids;
  }

  [[nodiscard]] Real rank_at(int64_t place) const {
    const auto count = [&](double margin) {
      return static_cast<double>(count_from(tokens[place].logit + margin));
    };
    return {count(0), std::max(count(slack), 1.0), count(-slack)};
  }

 private:
  Kept kept_{};
  double log_total_ = 0;
};

/// `outcomes(place)` is what the token at each place may get.
template <class Outcomes>
void expect_row(const SortedLogits& sorted, const Row& out, Expected& expected, Outcomes outcomes) {
  if (sorted.tokens.empty()) return expected.expect(out, kNan);
  std::vector<int64_t> places(out.width);
  for (int64_t place = 0; place < out.width; ++place) places[sorted.tokens[place].id] = place;
  for (int64_t id = 0; id < out.width; ++id) {
    expected.expect_one_of(out.part(id, 1), outcomes(places[id]));
  }
}

/// The winner by the formula, then those within rounding of winning.
Reals winners(const SortedLogits& sorted, int64_t seed, int64_t position) {
  if (sorted.tokens.empty()) return {-1};
  const auto [surely, by_formula, at_most] = sorted.kept();
  std::vector<double> scores;
  for (const auto& token : std::span(sorted.tokens).first(at_most)) {
    const double noise = gumbel_noise(token_hash(seed, position, token.id));
    scores.push_back(sorted.log_weight(token) + (sorted.temperature > 0 ? noise : 0));
  }
  const auto leader = [&](int64_t count) {
    return std::max_element(scores.begin(), scores.begin() + count) - scores.begin();
  };
  const double rounding = 1e-5 + sorted.slack / sorted.divisor();
  const double to_beat = surely > 0 ? scores[leader(surely)] - rounding : -HUGE_VAL;
  const int64_t winner = leader(by_formula);
  Reals ids = {static_cast<double>(sorted.tokens[winner].id)};
  for (int64_t place = 0; place < at_most; ++place) {
    if (place != winner && scores[place] >= to_beat) ids.emplace_back(sorted.tokens[place].id);
  }
  return ids;
}

}  // namespace

void sample(const View& logits, const RowIntegers& seeds, const RowIntegers& positions,
            const MutableView& out, const SamplingOptions& options, Expected& expected) {
  expected.allow_scratch(options.workspace);
  for (int64_t row = 0; row < logits.size(0); ++row) {
    expected.expect_one_of(
        element_of(out, row),
        winners({logits, row, options}, integer_of(seeds, row), integer_of(positions, row)));
  }
}

void filter_logits(const View& logits, const MutableView& out, const SamplingOptions& options,
                   Expected& expected) {
  expected.allow_scratch(options.workspace);
  for (int64_t row = 0; row < logits.size(0); ++row) {
    const SortedLogits sorted(logits, row, options);
    const auto kept = sorted.tokens.empty() ? SortedLogits::Kept{} : sorted.kept();
    expect_row(sorted, row_of(out, row), expected, [&](int64_t place) -> Reals {
      if (place >= kept.at_most) return {-kInfinity};
      const Real value = sorted.adjusted[sorted.tokens[place].id] / sorted.divisor();
      if (place < kept.surely) return {value};
      return place < kept.by_formula ? Reals{value, -kInfinity} : Reals{-kInfinity, value};
    });
  }
}

void logprobs(const View& logits, const View& ids, const LogprobsOutputs& out,
              const SoftmaxOptions& options, Expected& expected) {
  expected.allow_scratch(options.workspace);
  for (int64_t row = 0; row < logits.size(0); ++row) {
    const auto expect = [&](const MutableView& numbers, const Reals& outcomes) {
      if (numbers) expected.expect_one_of(element_of(numbers, row), outcomes);
    };
    const Normalized sorted(logits, row, options);
    const auto chosen =
        std::ranges::find(sorted.tokens, ids ? integer_at(ids, row) : -1, &SortedLogits::Token::id);
    const bool found = chosen != sorted.tokens.end();
    expect(out.chosen, found ? sorted.at(chosen - sorted.tokens.begin()) : Reals{kNan});
    expect(out.ranks, {found ? sorted.rank_at(chosen - sorted.tokens.begin()) : -1});
    const bool answers = !sorted.tokens.empty();
    expect(out.logsumexp, {answers ? sorted.logsumexp() : kNan});
    const Row top_ids = row_of(out.top_ids, row);
    for (int64_t place = 0; place < top_ids.width; ++place) {
      expected.expect_one_of(top_ids.part(place, 1), answers ? sorted.ids_at(place) : Reals{-1});
      expected.expect_one_of(row_of(out.top_values, row).part(place, 1),
                             answers ? sorted.at(place) : Reals{kNan});
    }
  }
}

void softmax(const View& logits, const MutableView& out, const SoftmaxOptions& options,
             Expected& expected) {
  expected.allow_scratch(options.workspace);
  for (int64_t row = 0; row < logits.size(0); ++row) {
    const Normalized sorted(logits, row, options);
    expect_row(sorted, row_of(out, row), expected, [&](int64_t place) {
      Reals outcomes = sorted.at(place);
      std::ranges::transform(outcomes, outcomes.begin(), probability);
      return outcomes;
    });
  }
}

void log_softmax(const View& logits, const MutableView& out, const SoftmaxOptions& options,
                 Expected& expected) {
  expected.allow_scratch(options.workspace);
  for (int64_t row = 0; row < logits.size(0); ++row) {
    const Normalized sorted(logits, row, options);
    expect_row(sorted, row_of(out, row), expected, [&](int64_t place) { return sorted.at(place); });
  }
}

}  // namespace mortar::reference

#include "reference/logits.hpp"

#include <algorithm>
#include <cmath>

#include "reference/rows.hpp"

namespace mortar::reference {
namespace {

double number_of(const RowFloats& option, int64_t row, float usual) {
  return option.tensor ? value_at(option.tensor, row) : option.number.value_or(usual);
}

Real soft_capped(const Real& x, double cap) {
  const Real ratio = x / cap;
  const double tanh = std::tanh(double{ratio.low});
  const double error = std::abs(tanh) * 8 * kRoundoff;
  if (tanh == 0 || std::isnan(tanh)) return tanh;
  return Real(std::tanh(ratio.ideal), tanh - error, tanh + error) * cap;
}

bool is_allowed(const Row& mask, int64_t token) {
  return token / 32 < mask.width && (mask.bits(token / 32) >> token % 32 & 1) != 0;
}

/// How often each token occurs. Empty if an id is out of range.
std::vector<double> occurrences(const View& ids, const View& counts, int64_t row, int64_t width) {
  std::vector<double> found(width);
  const Row given = row_of(counts, row);
  for (int64_t token = 0; token < given.width; ++token) found[token] = std::max(given[token], 0.0);
  const Row history = row_of(ids, row);
  for (int64_t entry = 0; entry < history.width; ++entry) {
    if (history[entry] < -1 || history[entry] >= static_cast<double>(width)) return {};
    if (history[entry] != -1) ++found[static_cast<int64_t>(history[entry])];
  }
  return found;
}

/// Empty if an option or an id is out of range.
Reals adjust(const Row& logits, int64_t row, const SamplingOptions& options) {
  const Penalties& penalties = options.penalties;
  const double cap = number_of(options.soft_cap, row, 0);
  const double repetition = number_of(penalties.repetition, row, 1);
  const double frequency = number_of(penalties.frequency, row, 0);
  const double presence = number_of(penalties.presence, row, 0);
  const auto prompt = occurrences(penalties.prompt_ids, penalties.prompt_counts, row, logits.width);
  const auto output = occurrences(penalties.output_ids, penalties.output_counts, row, logits.width);
  if (cap < 0 || repetition <= 0 || !std::isfinite(cap + repetition + frequency + presence) ||
      prompt.empty() || output.empty()) {
    return {};
  }
  const Row bias = row_of(options.bias, row);
  const Row mask = row_of(options.mask, row);
  Reals adjusted;
  for (int64_t token = 0; token < logits.width; ++token) {
    Real x = logits[token];
    if (cap > 0) x = soft_capped(x, cap);
    if (options.bias) x = x + bias[token];
    if (options.mask && !is_allowed(mask, token) && !x.is_nan()) x = -kInfinity;
    if (prompt[token] + output[token] > 0) {
      x = apply_rising(x, [&](double y) { return y > 0 ? y / repetition : y * repetition; });
    }
    if (output[token] > 0) x = x - Real(output[token]) * frequency - presence;
    adjusted.push_back(x);
  }
  return adjusted;
}

}  // namespace

int64_t integer_of(const RowIntegers& option, int64_t row) {
  return option.tensor ? integer_at(option.tensor, row) : option.number.value_or(0);
}

SortedLogits::SortedLogits(const View& logits, int64_t row, const SamplingOptions& options)
    : temperature(number_of(options.temperature, row, 1)),
      adjusted(adjust(row_of(logits, row), row, options)),
      top_k_(integer_of(options.top_k, row)),
      top_p_(number_of(options.top_p, row, 1)),
      min_p_(number_of(options.min_p, row, 0)) {
  const bool valid = temperature >= 0 && std::isfinite(temperature) && top_k_ >= 0 && top_p_ > 0 &&
                     top_p_ <= 1 && min_p_ >= 0 && min_p_ <= 1;
  if (!valid || std::ranges::any_of(adjusted, &Real::is_nan)) return;
  for (const Real& x : adjusted) {
    tokens.push_back({std::ssize(tokens), x.is_single() ? x.low : (double{x.low} + x.high) / 2});
    if (!x.is_single()) slack = std::max(slack, double{x.high} - x.low);
  }
  std::ranges::stable_sort(tokens, std::ranges::greater(), &Token::logit);
  if (!tokens.empty() && tokens[0].logit == -kInfinity) tokens.clear();
}

double SortedLogits::log_weight(const Token& token) const {
  const double best = tokens[0].logit;
  return token.logit == best ? 0 : (token.logit - best) / divisor();
}

double SortedLogits::log_total(int64_t count) const {
  double total = 0;
  for (int64_t place = 0; place < count; ++place) total += std::exp(log_weight(tokens[place]));
  return std::log(total);
}

int64_t SortedLogits::count_from(double logit) const {
  return std::ranges::upper_bound(tokens, logit, std::ranges::greater(), &Token::logit) -
         tokens.begin();
}

int64_t SortedLogits::count_kept(int leaning) const {
  if (temperature == 0) return 1;
  const double moved = leaning * 2 * slack / temperature;
  const double least = std::log(min_p_) - moved - (min_p_ < 1 ? leaning * 3e-7 : 0);
  int64_t count = 1;
  while (count < std::ssize(tokens) && log_weight(tokens[count]) > -HUGE_VAL &&
         log_weight(tokens[count]) >= least) {
    ++count;
  }
  if (top_k_ > 0) count = std::min(count, top_k_);
  if (top_p_ == 1) return count;
  const double wanted = top_p_ * std::exp(log_total(count) + moved + leaning * 2e-6);
  int64_t run = 1;
  for (double mass = 1; run < count && mass < wanted; ++run) {
    mass += std::exp(log_weight(tokens[run]));
  }
  return run;
}

SortedLogits::Kept SortedLogits::kept() const {
  Kept kept{count_kept(-1), count_kept(0), count_kept(1)};
  if (slack == 0 || std::isinf(tokens[0].logit)) return kept;
  // Tokens this near to either end may lie on its other side.
  if (kept.surely < std::ssize(tokens)) {
    kept.surely = std::min(kept.surely, count_from(tokens[kept.surely].logit + 1.01 * slack));
  }
  kept.at_most = count_from(tokens[kept.at_most - 1].logit - slack);
  return kept;
}

}  // namespace mortar::reference

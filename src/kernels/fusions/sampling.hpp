// From a row of logits to a token, to the logits that are left, or to probabilities.
#pragma once

#include <cstdint>

#include "kernels/stages/draw.hpp"
#include "kernels/stages/whole_rows.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
MORTAR_FN void run(SplitRow<Threads>& row, const SamplePlan& plan) {
  Logits logits(row, plan);
  Key winner = logits.best;
  if (logits.best != 0 && logits.settings.temperature > 0) {
    const Distribution distribution(logits.best, logits.settings.temperature);
    keep_candidates(logits);
    keep_min_p(logits, distribution);
    keep_top_k(logits);
    winner = draw_within_top_p(logits, distribution,
                               TokenHash(plan.seeds(row.index), plan.positions(row.index)));
  }
  row.finish([&] {
    if (row.lane() == 0) put_number<int64_t>(plan.ids, row.index, column_of(winner));
  });
}

template <Workers Threads>
MORTAR_FN void run(SplitRow<Threads>& row, const FilterPlan& plan) {
  Logits logits(row, plan);
  const float temperature = logits.settings.temperature;
  if (logits.best != 0) {
    const Distribution distribution(logits.best, temperature);
    keep_candidates(logits);
    keep_min_p(logits, distribution);
    keep_top_k(logits);
    keep_top_p(logits, distribution);
  }
  const bool divides = temperature != 0 && temperature != 1;
  write_row(logits, plan.out, -kInfinity, [=](auto x) { return divides ? x / temperature : x; });
}

template <Workers Threads>
MORTAR_FN void run(SplitRow<Threads>& row, const SoftmaxPlan& plan) {
  Logits logits(row, plan);
  const Distribution distribution(logits.best, logits.settings.temperature);
  if (logits.best != 0) keep_candidates(logits);
  if (logits.best != 0 && !plan.logarithm && plan.out.dtype == DType::f32) {
    return softmax_in_place(logits, distribution, row_of(F32{}, plan.out, row.index));
  }
  const uint64_t total = logits.best != 0 ? total_mass(logits, distribution) : 1;
  if (plan.logarithm) {
    const auto log_total = static_cast<float>(log_of_mass(total));
    return write_row(logits, plan.out, -kInfinity,
                     [=](auto x) { return distribution.log_probability(x, log_total); });
  }
  write_row(logits, plan.out, 0, [=, inverse = inverse_of_mass(total)](auto x) {
    auto [mantissa, power] = distribution.exponential(x);
    return mantissa * power * inverse;
  });
}

MORTAR_FN void write_no_logprobs(const auto& row, const LogprobsPlan& plan) {
  row.for_each_index(plan.top, [&](int64_t place) {
    put_number<int64_t>(plan.top_ids, row.index, -1, place);
    put_number(plan.top_values, row.index, kNan, place);
  });
  if (row.lane() != 0) return;
  put_number(plan.chosen, row.index, kNan);
  put_number<int64_t>(plan.ranks, row.index, -1);
  put_number(plan.logsumexp, row.index, kNan);
}

template <Workers Threads>
MORTAR_FN void run(SplitRow<Threads>& row, const LogprobsPlan& plan) {
  Logits logits(row, plan);
  const int64_t id = plan.ids ? plan.ids(row.index, 0, row.reporter()) : -1;
  if (logits.best == 0) return row.finish([&] { write_no_logprobs(row, plan); });
  const bool greedy = logits.settings.temperature == 0;
  const Distribution distribution(logits.best, logits.settings.temperature);
  const Key chosen = id >= 0 ? logits.key_at(id) : 0;
  const bool counts = plan.ranks && chosen > logits.kNoFloor;
  const Totals sums = row.reduce(Combine::sum, {}, [&](Chunk chunk, Totals& mass_and_rank) {
    if (!greedy) mass_and_rank.first += weigh(logits, distribution, chunk);
    if (counts) mass_and_rank.second += count_from(logits, chunk, value_of(chosen));
  });
  row.finish([&] {
    const double log_total = greedy ? 0 : log_of_mass(sums.first);
    auto log_probability = [&](Key key) {
      const float x = greedy && key != logits.best ? -kInfinity : value_of(key);
      return first_lane(distribution.log_probability(Float(x), static_cast<float>(log_total)));
    };
    if (plan.top > 0) {
      const Key last = kth_best(logits, plan.top, key_of(-kInfinity, row.width - 1));
      Selection(row).for_each_in_order(
          {last, logits.best}, tokens_of(logits, EachWeighsOne{}), [&](int place, Key key) {
            put_number<int64_t>(plan.top_ids, row.index, column_of(key), place);
            put_number(plan.top_values, row.index, log_probability(key), place);
          });
    }
    if (row.lane() != 0) return;
    put_number(plan.chosen, row.index, id < 0 ? kNan : log_probability(chosen));
    put_number<int64_t>(plan.ranks, row.index,
                        id < 0   ? -1
                        : counts ? static_cast<int64_t>(sums.second)
                                 : row.width);
    put_number(plan.logsumexp, row.index,
               static_cast<float>(value_of(logits.best) * distribution.inverse + log_total));
  });
}

}  // namespace mortar::MORTAR_BACKEND

// From a row of logits to a token, to the logits that are left, or to probabilities.
#pragma once

#include <cstdint>

#include "kernels/stages/draw.hpp"

namespace mortar::MORTAR_BACKEND {

/// Writes `formula(x)` for each logit x: `dropped` below the floor, and NaN if the row has no
/// answer.
MORTAR_FN void write_row(auto& logits, const Rows& tensor, float dropped, const auto& formula) {
  auto out = row_of(tensor, logits.row.index);
  logits.row.write([&](Chunk chunk) {
    if (logits.best == 0 || !logits.may_pass(chunk, logits.floor)) {
      const float value = logits.best == 0 ? kNan : dropped;
      return logits.row.for_each_place(
          chunk, [=]<class At>(At at) { out.put(at, splat<typename At::Floats>(value)); });
    }
    auto x = logits.values(chunk);
    logits.row.for_each_place(chunk, [=](auto at) { out.put(at, formula(x(at))); });
  });
}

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
  auto total = static_cast<uint64_t>(kUnitMass);
  if (logits.best != 0) {
    keep_candidates(logits);
    total = total_mass(logits, distribution);
  }
  if (plan.logarithm) {
    const auto log_total = static_cast<float>(log_of_mass(total));
    return write_row(logits, plan.out, -kInfinity,
                     [=](auto x) { return distribution.log_probability(x, log_total); });
  }
  const auto inverse = static_cast<float>(kUnitMass / static_cast<double>(total));
  write_row(logits, plan.out, 0, [=](auto x) {
    auto [mantissa, power] = distribution.exponential(x);
    return mantissa * inverse * power;
  });
}

/// How many of a chunk's logits are at least `value`, which is above -inf.
MORTAR_FN uint32_t count_from(const auto& logits, Chunk chunk, float value) {
  if (logits.top(chunk) < value) return 0;
  Word count = 0U;
  logits.with_values(chunk, [&](auto x) {
    logits.row.for_each_step(
        chunk, [&](auto at) { count = count + fold(select(x(at) < value, 0U, 1U), Plus{}); });
  });
  return across_lanes(count, Plus{});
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

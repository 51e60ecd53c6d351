// Routing, sorting, combining and top-k. The permuting operators are in row_operators.cc.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/formulas.hpp"
#include "reference/reference.hpp"
#include "reference/router.hpp"

namespace mortar::reference {
namespace {

using Indices = std::vector<int64_t>;

/// An index that is out of range counts as -1.
int64_t index_at(const View& view, int64_t place, int64_t end) {
  const int64_t index = integer_at(view, place);
  return index >= 0 && index < end ? index : -1;
}

/// Indices up to 2^24, which a Real holds exactly.
void expect_indices(const Row& row, const Indices& indices, Expected& expected) {
  expected.expect(row, Reals(indices.begin(), indices.end()));
}

/// Adds a product to a sum with one rounding, and keeps the value in f64 beside it.
Real accumulated(const Real& total, const Real& a, const Real& b) {
  if (total.is_anything()) return total;
  Real result = multiply_add(a, b, total);
  if (!result.is_nan()) result.ideal = a.ideal * b.ideal + total.ideal;
  return result;
}

Indices best_candidates(const Row& window, int64_t k) {
  std::vector<double> scores(window.width);
  for (int64_t i = 0; i < window.width; ++i) scores[i] = window[i];
  Indices order(window.width);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return scores[a] > scores[b] || (std::isnan(scores[b]) && !std::isnan(scores[a]));
  });
  order.resize(std::min(k, window.width));
  std::ranges::sort(order);
  return order;
}

/// Empty if its bounds are out of range.
Row window_of(const View& scores, int64_t row, const TopKOptions& options) {
  const int64_t start = options.starts ? integer_at(options.starts, row) : 0;
  const int64_t end = options.ends ? integer_at(options.ends, row) : scores.size(1);
  if (start < 0 || end < start || end > scores.size(1)) return {};
  if (options.block_table && end - start > options.block_table.size(1) * options.block_size) {
    return {};
  }
  return row_of(scores, row).part(start, end - start);
}

}  // namespace

void moe_route(const View& logits, Scoring scoring, const MutableView& weights,
               const MutableView& expert_ids, const RouteOptions& options, Expected& expected) {
  const int64_t count = weights.size(1);
  for (int64_t token = 0; token < logits.size(0); ++token) {
    const TokenRouter router(logits, token, scoring, options);
    const bool chooses = router.has_answer() && !options.ids;
    Indices ids = chooses ? router.best(count) : Indices(count);
    for (int64_t j = 0; j < count && !chooses; ++j) {
      ids[j] = options.ids ? index_at(options.ids, token * count + j, logits.size(1)) : j;
    }
    if (chooses && !router.is_certain(ids)) {
      // No range can pin these. The operator's judge holds them to may_choose() and weights().
      expected.expect(row_of(expert_ids, token), Real::anything());
      expected.expect(row_of(weights, token), Real::anything());
    } else {
      expect_indices(row_of(expert_ids, token), ids, expected);
      expected.expect(row_of(weights, token), router.weights(ids));
    }
  }
}

void moe_sort(const View& ids, const SortedRoutes& out, const SortOptions& options,
              Expected& expected) {
  const int64_t experts = out.offsets.size(0) - 1;
  const int64_t filler = element_count(ids);
  const View& map = options.expert_map;
  std::vector<Indices> routes_of(experts);
  for (int64_t route = 0; route < filler; ++route) {
    int64_t expert = index_at(ids, route, map ? map.size(0) : experts);
    if (map && expert >= 0) expert = index_at(map, expert, experts);
    if (expert >= 0) routes_of[expert].push_back(route);
  }
  Indices routes;
  Indices places(filler, -1);
  Indices offsets = {0};
  Indices block_experts;
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (const int64_t route : routes_of[expert]) {
      places[route] = std::ssize(routes);
      routes.push_back(route);
    }
    while (std::ssize(routes) % options.block != 0) routes.push_back(filler);
    offsets.push_back(std::ssize(routes));
    block_experts.resize(routes.size() / options.block, expert);
  }
  routes.resize(out.routes.size(0), filler);
  block_experts.resize(out.block_experts.size(0), -1);
  expect_indices(row_of(out.routes), routes, expected);
  for (int64_t route = 0; route < filler; ++route) {
    expect_indices(element_of(out.places, route), {places[route]}, expected);
  }
  expect_indices(row_of(out.offsets), offsets, expected);
  expect_indices(row_of(out.block_experts), block_experts, expected);
}

void moe_combine(const View& y, const View& weights, const View& places, const MutableView& out,
                 const CombineOptions& options, Expected& expected) {
  const int64_t count = weights.size(1);
  for (int64_t token = 0; token < out.size(0); ++token) {
    Reals totals(out.size(1));
    bool faulty = false;
    for (int64_t route = token * count; route < (token + 1) * count; ++route) {
      const int64_t place = places ? integer_at(places, route) : route;
      faulty = faulty || place < -1 || place >= row_count(y);
      if (place == -1 || faulty) continue;
      const Row row = row_of(y, place);
      const double weight = value_at(weights, route);
      for (int64_t i = 0; i < row.width; ++i) totals[i] = accumulated(totals[i], weight, row[i]);
    }
    if (faulty) continue;
    const Row shared = row_of(options.shared, token);
    const View& gate = options.shared_gate;
    const Real share = gate ? activated(Activation::sigmoid, value_at(gate, token)) : 1;
    for (int64_t i = 0; i < out.size(1); ++i) {
      totals[i] = options.shared ? accumulated(share * shared[i], totals[i], options.scale)
                                 : totals[i] * options.scale;
    }
    expected.expect(row_of(out, token), totals);
  }
}

void top_k_indices(const View& scores, const MutableView& out, const TopKOptions& options,
                   Expected& expected) {
  const View& table = options.block_table;
  const int64_t size = options.block_size;
  for (int64_t row = 0; row < scores.size(0); ++row) {
    Indices best = best_candidates(window_of(scores, row, options), out.size(1));
    for (int64_t& index : best) {
      if (!table) break;
      const int64_t block = index_at(table, row * table.size(1) + index / size, (1L << 31) / size);
      index = block < 0 ? -1 : block * size + index % size;
    }
    best.resize(out.size(1), -1);
    expect_indices(row_of(out, row), best, expected);
  }
}

}  // namespace mortar::reference

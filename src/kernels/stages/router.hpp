// The steps from a token's logits to its experts and their weights.
#pragma once

#include <cstdint>

#include "kernels/stages/distribution.hpp"
#include "kernels/stages/groups.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
class Router {
  using Row = SplitRow<Threads>;
  using Step = typename Row::Step;
  using Local = LocalRow<typename Row::Stored>;

 public:
  /// The team's memory holds a rank for each expert, a number for each choice, then keys.
  MORTAR_FN Router(Row& row, const RoutePlan& plan)
      : row_(row),
        plan_(plan),
        logits_(row_of(plan.logits, row.index)),
        ranks_{row.memory(), 0},
        chosen_{ranks_.address(RoutePlan::padded(row.width)), 0},
        keys_(reinterpret_cast<Key*>(chosen_.address(RoutePlan::padded(plan.top_k)))),
        on_logits_(!plan.bias && plan.groups == 1) {}

  /// Finds the largest logit and the sum of a softmax, as far as the weights need them.
  MORTAR_FN void normalize() {
    if (plan_.scoring != Scoring::softmax) return;
    auto larger_lanes = [](Float a, Float b) { return max(a, b); };
    Float most = -kInfinity;
    for_each_logit([&](auto /*at*/, Step x) { most = max(most, fold(x, larger_lanes)); });
    const uint32_t rank = across_lanes(rank_of(most), [](Word a, Word b) { return max(a, b); });
    const Key best = row_.combine(Combine::largest, {key_of(rank, 0)}).first;
    spoiled_ = value_of(best) == -kInfinity;
    softmax_ = Distribution(best, 1);
    // Renormalizing cancels the sum, and the best score keeps its 1e-20 from mattering.
    if (plan_.renormalize && on_logits_ && !plan_.given) return;
    uint64_t total = 0;
    MassSum sum;
    for_each_logit([&, softmax = softmax_](auto at, Step x) {
      auto [high, low] = softmax(x);
      sum.add(high, low);
      if (at.column % 1024 == 0) total += sum.total(), sum = {};
    });
    total = row_.combine(Combine::sum, {total + sum.total()}).first;
    inverse_total_ = inverse_of_mass(total);
  }

  /// Returns whether the row has an answer.
  MORTAR_FN bool rank_experts() {
    auto bias = row_of(plan_.bias, 0);
    for_each_logit([&](auto at, Step x) {
      spoiled_ = spoiled_ || any(kInfinityBits < magnitude_bits(x));
      if (!on_logits_) {
        x = score(x);
        if (bias) x = x + row_.read(bias, at);
        spoiled_ = spoiled_ || any(kInfinityBits < magnitude_bits(x));
      }
      ranks_.put(at, within(First{row_.width - at.column}, from_bits(rank_of(x))));
    });
    if (plan_.groups > plan_.top_groups)
      spoiled_ = keep_best_groups(row_, plan_, ranks_, keys_) || spoiled_;
    return row_.combine(Combine::largest, {spoiled_ ? 1U : 0U}).first == 0;
  }

  /// Calls `take(j, expert)` for each choice. Each step keeps its two best that are left, so a
  /// round searches one step, and the next round need not wait for that.
  MORTAR_FN void choose(const auto& take) const {
    auto leaders = [keys = keys_](int column) {
      return keys + 2 * (static_cast<unsigned>(column) / kLanes<Step>);
    };
    row_.for_each_own_step(row_.width,
                           [&](auto at) { leaders(at.column)[0] = best_of(at, bits(ranks_(at))); });
    auto find_second = [&, ranks = ranks_](auto at) {
      Key* two = leaders(at.column);
      two[1] = best_below(two[0], at, bits(ranks(at)));
    };
    row_.for_each_own_step(row_.width, find_second);
    for (int j = 0; j < plan_.top_k; ++j) {
      Key best = 0;
      row_.for_each_own_step(row_.width,
                             [&](auto at) { best = larger(best, *leaders(at.column)); });
      const int expert = column_of(row_.combine(Combine::largest, {best}).first);
      const int step = expert / kLanes<Step>;
      if (step % row_.size() != row_.lane()) continue;
      take(j, expert);
      leaders(expert)[0] = leaders(expert)[1];
      find_second(At<Step, Whole>{0, step * kLanes<Step>, {}});
    }
  }

  /// An expert of -1 is none.
  MORTAR_FN void take(int j, int expert) const {
    put_number<int32_t>(plan_.ids, row_.index, expert, j);
    chosen_.at_column(j) = expert < 0 ? -kInfinity : number_of(logits_, expert);
  }

  MORTAR_FN void write_weights(bool valid) const {
    row_.synchronize();
    row_.for_each_own_step(plan_.top_k, [&](auto at) {
      chosen_.put(at, score(within(First{plan_.top_k - at.column}, chosen_(at))));
    });
    row_.synchronize();
    float sum = 0;
    for (int j = 0; j < plan_.top_k; ++j) sum += chosen_.at_column(j);
    const float divisor = !valid ? kNan : plan_.renormalize ? sum + 1e-20F : 1;
    const auto* ids = reinterpret_cast<const int32_t*>(row_of(plan_.ids, row_.index).start(0));
    row_.for_each_index(plan_.top_k, [&](int j) {
      float weight = chosen_.at_column(j) / divisor * plan_.scale;
      if (plan_.expert_scales && ids[j] >= 0)
        weight *= number_of(row_of(plan_.expert_scales, 0), ids[j]);
      put_number(plan_.weights, row_.index, weight, j);
    });
    row_.synchronize();  // The next row reuses the memory.
  }

 private:
  MORTAR_FN static float number_of(const TileRows<AnyFloat>& values, int column) {
    return load_one(values.type, values.address(one_lane(column)));
  }

  /// Past the row's end, logits are -inf.
  MORTAR_FN void for_each_logit(const auto& body) const {
    row_.for_each_own_step(row_.width, [&](auto at) {
      Step x = row_.read(logits_, at);
      if (at.column + kLanes < Step >> row_.width)
        x = within(First{row_.width - at.column}, x, -kInfinity);
      body(at, x);
    });
  }

  [[nodiscard]] MORTAR_FN Step score(Step x) const {
    if (plan_.scoring == Scoring::sigmoid) return sigmoid(x);
    if (plan_.scoring == Scoring::sqrt_softplus) return sqrt(softplus(x));
    auto [mantissa, power] = softmax_.exponential(x);
    return mantissa * inverse_total_ * power;
  }

  Row& row_;
  const RoutePlan& plan_;
  TileRows<AnyFloat> logits_;
  Local ranks_;
  Local chosen_;
  Key* keys_;
  bool on_logits_;
  bool spoiled_ = false;
  Distribution softmax_{key_of(0.0F, 0), 1};
  float inverse_total_ = 1;
};

}  // namespace mortar::MORTAR_BACKEND

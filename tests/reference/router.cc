#include "reference/router.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "reference/rows.hpp"

namespace mortar::reference {
namespace {

/// Within `roundings` of `value`. What f32 holds only as a subnormal may be 0.
Real about(double value, double roundings) {
  if (!std::isfinite(value)) return value;
  const double error = value * roundings * kRoundoff + 0x1p-125;
  return {value, std::max(value - error, 0.0), value + error};
}

/// Logits of +inf share everything.
Reals softmax(const Row& logits) {
  double most = -HUGE_VAL;
  for (int64_t i = 0; i < logits.width; ++i) most = std::max(most, logits[i]);
  const auto gap = [&](int64_t i) { return logits[i] == HUGE_VAL ? 0 : most - logits[i]; };
  double total = 0;
  for (int64_t i = 0; i < logits.width; ++i) total += std::exp(-gap(i));
  Reals scores;
  for (int64_t i = 0; i < logits.width; ++i) {
    // The gap is itself rounded.
    scores.push_back(gap(i) == HUGE_VAL ? 0 : about(std::exp(-gap(i)) / total, 16 + gap(i)));
  }
  return scores;
}

Real score(Scoring scoring, double x) {
  if (x == -HUGE_VAL) return 0;
  if (scoring == Scoring::sigmoid) return about(1 / (1 + std::exp(-x)), 6);
  const double softplus = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  // The root comes first, since the range of the largest softplus would end at +inf.
  const Real root = about(std::sqrt(softplus), 6);
  return softplus < 0x1p-125 ? Real(root.ideal, 0, root.high + 0x1p-74) : root;
}

/// The indices of the best `count`. Keys are f32, so it sorts by an end of their ranges.
template <class Rivals>
TokenRouter::Ids best_of(Rivals rivals, int64_t count) {
  std::ranges::stable_sort(rivals, std::ranges::greater(),
                           [](const auto& each) { return each.key.low; });
  TokenRouter::Ids indices;
  for (const auto& each : std::span(rivals).first(count)) indices.push_back(each.index);
  return indices;
}

}  // namespace

bool TokenRouter::Rival::may_precede(const Rival& other) const {
  if (key.high == other.key.low || inputs == other.inputs) return index < other.index;
  return key.high > other.key.low;
}

TokenRouter::TokenRouter(const View& logits, int64_t token, Scoring scoring,
                         const RouteOptions& options)
    : options_(options), group_size_(logits.size(1) / options.groups) {
  const Row row = row_of(logits, token);
  const Row bias = options.ids ? Row() : row_of(options.bias);
  if (scoring == Scoring::softmax) scores_ = softmax(row);
  for (int64_t i = 0; i < row.width; ++i) {
    if (scoring != Scoring::softmax) scores_.push_back(score(scoring, row[i]));
    const double added = bias.width > 0 ? bias[i] : 0;
    const Real key = options.bias || options.groups > 1 ? scores_[i] + added : row[i];
    experts_.push_back({i, key, {{row[i], added}}});
    has_answer_ = has_answer_ && !key.is_nan() && !scores_[i].is_nan();
  }
  if (!has_answer_ || options.ids) return;
  const bool competes = options.top_groups < options.groups;
  for (int64_t i = 0; i < options.groups; ++i) {
    groups_.push_back(competes ? group(i) : Rival{i, 0, {}});
    has_answer_ = has_answer_ && !groups_[i].key.is_nan();
  }
}

TokenRouter::Rival TokenRouter::group(int64_t index) const {
  const auto members = std::span(experts_).subspan(index * group_size_, group_size_);
  const int counted = options_.bias && group_size_ > 1 ? 2 : 1;
  std::vector<float> lows;
  std::vector<float> highs;
  for (const Rival& expert : members) {
    lows.push_back(expert.key.low);
    highs.push_back(expert.key.high);
  }
  std::ranges::sort(lows, std::ranges::greater());
  std::ranges::sort(highs, std::ranges::greater());
  const auto at = [&](int place) { return Real(lows[place], lows[place], highs[place]); };
  Rival whole{index, counted == 2 ? at(0) + at(1) : at(0), {}};
  for (const Rival& expert : members) {  // Only those that may be counted.
    const auto& own = expert.inputs[0];
    if (expert.key.high >= lows[counted - 1] && std::ranges::count(whole.inputs, own) < counted) {
      whole.inputs.push_back(own);
    }
  }
  std::ranges::sort(whole.inputs);
  return whole;
}

bool TokenRouter::is_surely_kept(int64_t group) const {
  const auto may_lead = [&](const Rival& other) { return other.may_precede(groups_[group]); };
  return std::ranges::count_if(groups_, may_lead) < options_.top_groups;
}

bool TokenRouter::may_be_kept(int64_t group) const {
  const auto may_trail = [&](const Rival& other) { return groups_[group].may_precede(other); };
  return std::ranges::count_if(groups_, may_trail) >= options_.groups - options_.top_groups;
}

TokenRouter::Ids TokenRouter::best(int64_t count) const {
  const Ids kept = best_of(groups_, options_.top_groups);
  std::vector<Rival> left = experts_;
  std::erase_if(
      left, [&](const Rival& each) { return std::ranges::count(kept, group_of(each.index)) == 0; });
  return best_of(left, count);
}

template <class Holds>
bool TokenRouter::for_all_passed_over(const Ids& ids, const std::vector<bool>& kept,
                                      Holds holds) const {
  std::vector<bool> taken(experts_.size());
  for (const int64_t id : ids) {
    if (taken[id]) return false;
    taken[id] = true;
    for (const Rival& other : experts_) {
      if (!taken[other.index] && kept[group_of(other.index)] && !holds(experts_[id], other)) {
        return false;
      }
    }
  }
  return true;
}

bool TokenRouter::is_certain(const Ids& best) const {
  std::vector<bool> kept(groups_.size());
  for (int64_t i = 0; i < options_.groups; ++i) kept[i] = is_surely_kept(i);
  return std::ranges::count(kept, true) == options_.top_groups &&
         for_all_passed_over(best, kept, [](const Rival& chosen, const Rival& other) {
           return !other.may_precede(chosen);
         });
}

bool TokenRouter::may_choose(const Ids& ids) const {
  std::vector<bool> kept(groups_.size());
  for (int64_t i = 0; i < options_.groups; ++i) kept[i] = is_surely_kept(i);
  for (const int64_t id : ids) {
    if (id < 0 || id >= std::ssize(experts_) || !may_be_kept(group_of(id))) return false;
    kept[group_of(id)] = true;
  }
  return std::ranges::count(kept, true) <= options_.top_groups &&
         for_all_passed_over(ids, kept, [](const Rival& chosen, const Rival& other) {
           return chosen.may_precede(other);
         });
}

Reals TokenRouter::weights(const Ids& ids) const {
  Reals chosen;
  for (const int64_t id : ids) chosen.push_back(id < 0 ? 0 : scores_[id]);
  const Real divisor = options_.renormalize ? sum(chosen) + 1e-20F : 1;
  for (size_t j = 0; j < ids.size(); ++j) {
    chosen[j] = has_answer_ ? chosen[j] / divisor * options_.scale : kNan;
    if (options_.expert_scales && ids[j] >= 0) {
      chosen[j] = chosen[j] * value_at(options_.expert_scales, ids[j]);
    }
  }
  return chosen;
}

}  // namespace mortar::reference

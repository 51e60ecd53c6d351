// One token's scores, and the experts that they choose.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "mortar/moe.hpp"
#include "reference/real.hpp"

namespace mortar::reference {

class TokenRouter {
 public:
  using Ids = std::vector<int64_t>;

  /// `options` must outlive it.
  TokenRouter(const View& logits, int64_t token, Scoring scoring, const RouteOptions& options);

  /// False for a row with a NaN, and for a softmax of nothing but -inf.
  [[nodiscard]] bool has_answer() const { return has_answer_; }
  /// The formula's choice, best first.
  [[nodiscard]] Ids best(int64_t count) const;
  /// Whether the rounding of the scores leaves no choice but best()'s.
  [[nodiscard]] bool is_certain(const Ids& best) const;
  /// Whether it leaves this one.
  [[nodiscard]] bool may_choose(const Ids& ids) const;
  /// An id of -1 has a score of 0.
  [[nodiscard]] Reals weights(const Ids& ids) const;

 private:
  /// An expert or a group.
  struct Rival {
    int64_t index;
    Real key;
    /// Logits and biases. Equal ones must give equal keys, however those are rounded.
    std::vector<std::pair<double, double>> inputs;

    [[nodiscard]] bool may_precede(const Rival& other) const;
  };

  [[nodiscard]] Rival group(int64_t index) const;
  [[nodiscard]] int64_t group_of(int64_t expert) const { return expert / group_size_; }
  [[nodiscard]] bool is_surely_kept(int64_t group) const;
  [[nodiscard]] bool may_be_kept(int64_t group) const;
  /// Whether `holds(chosen, other)` for each choice and each expert of these groups left after it.
  template <class Holds>
  bool for_all_passed_over(const Ids& ids, const std::vector<bool>& kept, Holds holds) const;

  const RouteOptions& options_;
  int64_t group_size_;
  Reals scores_;
  std::vector<Rival> experts_;
  std::vector<Rival> groups_;
  bool has_answer_ = true;
};

}  // namespace mortar::reference

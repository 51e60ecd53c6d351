// Probabilities before they are normalized: exp((x - max) / temperature). A mass is that in fixed
// point, so that sums of masses have no order.
#pragma once

#include <cstdint>

#include "kernels/stages/logits.hpp"

namespace mortar::MORTAR_BACKEND {

/// The best token's mass.
inline constexpr double kUnitMass = 0x1p40;

/// A positive number as the sum of two positive floats, for a product that is rounded once.
struct Factor {
  float high;
  float low;

  MORTAR_FN explicit Factor(double value) : high(static_cast<float>(value)) {
    if (high > value) high = just_below(high);
    low = larger(static_cast<float>(value - high), 0x1p-126F);
  }
};

/// A mass in two words, each of which has an anchor's bits added.
template <class W>
struct Limbs {
  static constexpr float kCoarse = 0x1.8p3F;  // Its last place is 2^-20.
  static constexpr float kFine = 0x1.8p-17F;  // And this one's 2^-40.

  W coarse;
  W fine;
};

/// For the sums of `count` tokens' limbs, which may have wrapped round.
MORTAR_FN uint64_t mass_of(uint32_t coarse, uint32_t fine, uint32_t count = 1) {
  coarse -= count * __builtin_bit_cast(uint32_t, Limbs<Word>::kCoarse);
  fine -= count * __builtin_bit_cast(uint32_t, Limbs<Word>::kFine);
  return (uint64_t{coarse} << 20) + static_cast<int32_t>(fine);
}

class Distribution {
 public:
  /// Outside these temperatures the factors would leave f32's range.
  MORTAR_FN Distribution(Key best, float temperature)
      : inverse(1 / static_cast<double>(smaller(larger(temperature, 1e-30F), 1e30F))),
        to_nats(inverse),
        max_(value_of(best)),
        to_bits_(inverse / kLn2),
        least_(-127 / to_bits_.high) {}

  double inverse;  ///< Of the temperature.
  Factor to_nats;

  /// x - max, where +inf is as far from +inf as any number is from itself.
  template <class V>
  MORTAR_FN V distance(V x) const {
    if (__builtin_expect(max_ == kInfinity, 0))
      return select(x == kInfinity, 0.0F, splat<V>(-kInfinity));
    return x - max_;
  }

  template <class V>
  MORTAR_FN Exponential<V> exponential(V x) const {
    V d = max(distance(x), least_);
    V anchored = fma(d, to_bits_.high, kPowerAnchor);
    return power_of_two(anchored,
                        fma(d, to_bits_.low, fma(d, to_bits_.high, kPowerAnchor - anchored)));
  }

  template <class V>
  MORTAR_FN Limbs<WordsOf<V>> limbs(V x) const {
    using Anchors = Limbs<Word>;
    auto [mantissa, power] = exponential(x);
    V coarse = fma(mantissa, power, Anchors::kCoarse);
    return {bits(coarse), bits(fma(mantissa, power, (Anchors::kCoarse + Anchors::kFine) - coarse))};
  }

  /// Whether the mass of this logit rounds to 0.
  [[nodiscard]] MORTAR_FN bool is_weightless(float x) const {
    return (x - max_) * to_bits_.high < -42;
  }

  /// `log_total` is from log_of_mass().
  template <class V>
  MORTAR_FN V log_probability(V x, float log_total) const {
    V d = distance(x);
    return fma(d, to_nats.high, fma(d, to_nats.low, 0.0F - log_total));
  }

  /// The least logit with `share` of the best one's probability.
  [[nodiscard]] MORTAR_FN float logit_with(double share) const {
    const double exact = max_ + precise_log(share) / inverse;
    const auto nearest = static_cast<float>(exact);
    return nearest < exact ? -just_below(-nearest) : nearest;
  }

 private:
  float max_;
  Factor to_bits_;
  float least_;
};

MORTAR_FN double log_of_mass(uint64_t mass) {
  return precise_log(static_cast<double>(mass) / kUnitMass);
}

/// The mass that holds `share` of `total`. A share stands for the least number that rounds to it,
/// so that 0.3 of ten equal tokens is three of them.
MORTAR_FN uint64_t share_of(uint64_t total, float share) {
  return static_cast<uint64_t>(static_cast<double>(total) * share * (1 - 0x1p-24)) + 1;
}

/// A chunk's mass; and second, if `kMarked`, the mass of its tokens that are better than `mark`.
template <bool kMarked = false>
MORTAR_FN Totals weigh(const auto& logits, Distribution distribution, Chunk chunk, Key mark = 0) {
  if (!logits.may_pass(chunk, logits.floor) || distribution.is_weightless(logits.top(chunk)))
    return {};
  auto plus = [](Word a, Word b) { return a + b; };
  auto add = [=](Limbs<Word>& sums, auto coarse, auto fine) {
    sums = {sums.coarse + fold(coarse, plus), sums.fine + fold(fine, plus)};
  };
  auto total = [=](Limbs<Word> sums) {
    return mass_of(across_lanes(sums.coarse, plus), across_lanes(sums.fine, plus),
                   chunk.end - chunk.begin);
  };
  auto is_ahead = better_than(mark);
  Limbs<Word> every{0U, 0U};
  Limbs<Word> ahead{0U, 0U};
  logits.with_values(chunk, [&](auto x) {
    logits.row.for_each_step(chunk, [&](auto at) {
      auto [coarse, fine] = distribution.limbs(x(at));
      add(every, coarse, fine);
      if constexpr (kMarked) {
        auto wanted = is_ahead(at, x(at));
        add(ahead, select(wanted, coarse, __builtin_bit_cast(uint32_t, Limbs<Word>::kCoarse)),
            select(wanted, fine, __builtin_bit_cast(uint32_t, Limbs<Word>::kFine)));
      }
    });
  });
  return {total(every), kMarked ? total(ahead) : 0};
}

/// A step: the mass of the chunks for which `wanted(chunk)`.
MORTAR_FN uint64_t total_mass(auto& logits, Distribution distribution, const auto& wanted) {
  auto add = [&](Chunk chunk, Totals& sum) {
    if (wanted(chunk)) sum.first += weigh(logits, distribution, chunk).first;
  };
  return logits.row.reduce(Combine::sum, {}, add).first;
}

MORTAR_FN uint64_t total_mass(auto& logits, Distribution distribution) {
  return total_mass(logits, distribution, [](Chunk /*chunk*/) { return true; });
}

}  // namespace mortar::MORTAR_BACKEND

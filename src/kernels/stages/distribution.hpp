// Probabilities before they are normalized: exp((x - max) / temperature). A mass is that in fixed
// point, so that sums of masses have no order.
#pragma once

#include <cstdint>

#include "kernels/stages/maths.hpp"
#include "kernels/stages/selection.hpp"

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

/// In units of 2^-40. Adding an anchor rounds a number to that anchor's last place.
template <class V>
MORTAR_FN Weights<WordsOf<V>> masses_of(Exponential<V> e) {
  constexpr float kHigh = 0x1.8p3F;
  constexpr float kLow = 0x1.8p-17F;
  V high = fma(e.mantissa, e.power, kHigh);
  V low = fma(e.mantissa, e.power, (kHigh + kLow) - high);
  return {bits(high) - __builtin_bit_cast(uint32_t, kHigh),
          bits(low) - __builtin_bit_cast(uint32_t, kLow)};
}

class Distribution {
 public:
  /// A temperature of 0 counts as 1, since only the best token is left then.
  MORTAR_FN Distribution(Key best, float temperature)
      : inverse(temperature == 0 ? 1 : 1 / static_cast<double>(temperature)),
        stretch(inverse > 1e30 ? 0x1p64F : (inverse < 1e-30 ? 0x1p-64F : 1)),
        to_nats(inverse / stretch),
        max_(value_of(best)),
        to_bits_(inverse / stretch / kLn2),
        least_(-127 / to_bits_.high) {}

  double inverse;  ///< Of the temperature.
  float stretch;   ///< Of distances, where the factors would otherwise leave f32's range.
  Factor to_nats;

  /// x - max, where +inf is as far from +inf as any number is from itself.
  template <class V>
  MORTAR_FN V distance(V x) const {
    if (__builtin_expect(max_ == kInfinity, 0))
      return select(x == kInfinity, 0.0F, splat<V>(-kInfinity));
    if (__builtin_expect(stretch != 1, 0)) return (x - max_) * stretch;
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
  MORTAR_FN auto operator()(V x) const {
    return masses_of(exponential(x));
  }

  /// Whether the mass of this logit rounds to 0.
  [[nodiscard]] MORTAR_FN bool is_weightless(float x) const {
    return (x - max_) * stretch * to_bits_.high < -42;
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

MORTAR_FN float inverse_of_mass(uint64_t mass) {
  return static_cast<float>(kUnitMass / static_cast<double>(mass));
}

MORTAR_FN double log_of_mass(uint64_t mass) {
  return precise_log(static_cast<double>(mass) / kUnitMass);
}

/// The mass that holds `share` of `total`. A share stands for the least number that rounds to it,
/// so that 0.3 of ten equal tokens is three of them.
MORTAR_FN uint64_t share_of(uint64_t total, float share) {
  return static_cast<uint64_t>(static_cast<double>(total) * share * (1 - 0x1p-24)) + 1;
}

/// The masses of up to 2048 tokens.
struct MassSum {
  Weights<Word> lanes{0U, 0U};

  template <class W>
  MORTAR_FN void add(W high, W low) {
    lanes = {lanes.high + fold(high, Plus{}), lanes.low + fold(low, Plus{})};
  }
  [[nodiscard]] MORTAR_FN uint64_t total() const {
    return weight_of(across_lanes(lanes.high, Plus{}), across_lanes(lanes.low, Plus{}));
  }
};

}  // namespace mortar::MORTAR_BACKEND

// Functions that vendors round differently, from operations that IEEE 754 fixes.
#pragma once

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

/// Coefficients run from the constant term up.
template <class V, class... Higher>
MORTAR_FN V polynomial(V x, float constant, float linear, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return fma(x, linear, constant);
  } else {
    return fma(polynomial(x, linear, higher...), x, constant);
  }
}

/// mantissa · power. The caller multiplies, and can fuse that with its next step.
template <class V>
struct Exponential {
  V mantissa;
  V power;
};

/// exp(-x), to the last place; 0 or an overflowing product at the ends. With -x = n·ln 2 - r, it is
/// 2·exp(-r) · 2^(n - 1), where the factor of 2 keeps the power finite wherever the result is.
template <class V>
MORTAR_FN Exponential<V> exp_of_minus(V x) {
  constexpr float kLog2E = 1.44269502F;
  constexpr float kLn2High = 0.693147182F;
  constexpr float kLn2Low = -1.90465421e-9F;
  constexpr float kAnchor = kIntegerAnchor + (kExponentBias - 1);
  x = max(min(x, 87.5F), -89.0F);
  V anchored = fma(x, -kLog2E, kAnchor);
  V n = anchored - kAnchor;
  V r = fma(n, kLn2Low, fma(n, kLn2High, x));
  // A minimax fit on |r| <= ln 2 / 2, within 2e-9.
  V mantissa = polynomial(r, 2.0F, -2.0F, 0.999999881F, -0.333328605F, 0.0833360106F,
                          -0.0167484209F, 0.00276872073F);
  return {mantissa, from_bits(bits(anchored) << kMantissaBits)};
}

/// A sum with this holds the exponent of 2^n, for the integer n that is nearest the other term.
inline constexpr float kPowerAnchor = kIntegerAnchor + kExponentBias;

/// 2^(n + fraction), within 1e-7. An n of -127 gives a power of 0.
template <class V>
MORTAR_FN Exponential<V> power_of_two(V anchored, V fraction) {
  V mantissa = polynomial(fraction, 1.0F, 0.693147004F, 0.240222469F, 0.0555071123F, 0.00967129506F,
                          0.00132694165F);
  return {mantissa, from_bits(bits(anchored) << kMantissaBits)};
}

/// 2^x for x up to 128, in fewer steps than exp_of_minus. It suits an argument that was rounded.
template <class V>
MORTAR_FN Exponential<V> power_of_two(V x) {
  x = max(x, -127.0F);
  V anchored = x + kPowerAnchor;
  return power_of_two(anchored, x - (anchored - kPowerAnchor));
}

/// g / (1 + e).
template <class G, class V>
MORTAR_FN V over_one_plus(G g, Exponential<V> e) {
  return g / fma(e.mantissa, e.power, 1.0F);
}

/// Within 4 ulp, and NaN for NaN.
template <class V>
MORTAR_FN V tanh_of(V x) {
  V size = from_bits(magnitude_bits(x));
  auto e = exp_of_minus(size + size);
  V large = over_one_plus(fma(0.0F - e.mantissa, e.power, 1.0F), e);
  V small = x * polynomial(x * x, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835);
  return select(0.25F < size, from_bits(bits(large) | (bits(x) & kSignBit)), small);
}

inline constexpr double kLn2 = 0.6931471805599453;

/// ln(1 + x), for 1 + x between √½ and √2, as 2·atanh(x / (2 + x)).
template <class V>
MORTAR_FN V log_of_one_plus(V x) {
  V s = x / (x + 2.0F);
  return s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
}

/// 2^exponent · (1 + excess), with the second factor between √½ and √2.
template <class V>
struct NearPower {
  V exponent;
  V excess;
};

/// For a positive normal x.
template <class V>
MORTAR_FN NearPower<V> near_power(V x) {
  constexpr uint32_t kRootOfHalf = 0x3F3504F3;
  auto exponent = (bits(x) - kRootOfHalf) & (kSignBit | kInfinityBits);
  return {to_float(exponent) * 0x1p-23F, from_bits(bits(x) - exponent) - 1.0F};
}

template <class V>
MORTAR_FN V log_of(NearPower<V> x) {
  return fma(x.exponent, static_cast<float>(kLn2), log_of_one_plus(x.excess));
}

/// ln(1 + x), given that sum, which need not be exact where x is small.
template <class V>
MORTAR_FN V log_of_sum(V sum, V x) {
  auto parts = near_power(sum);
  parts.excess = select(parts.exponent == 0.0F, x, parts.excess);
  return log_of(parts);
}

/// ln(1 + exp(x)), and NaN for NaN.
template <class V>
MORTAR_FN V softplus(V x) {
  auto [mantissa, power] = exp_of_minus(from_bits(magnitude_bits(x)));
  V small = mantissa * power;
  return select(x < 0.0F, 0.0F, x) + log_of_sum(small + 1.0F, small);
}

/// ln x within 1e-7, however large that is, for one number in f32's normal range.
MORTAR_FN double precise_log(double x) {
  const auto rounded = static_cast<float>(x);
  auto [exponent, excess] = near_power(Float(rounded));
  return first_lane(exponent) * kLn2 + first_lane(log_of_one_plus(excess)) + (x / rounded - 1);
}

template <class V>
MORTAR_FN V sigmoid(V x) {
  auto e = exp_of_minus(x);
  return select(x == x, 1.0F / fma(e.mantissa, e.power, 1.0F),
                x);  // NOLINT(misc-redundant-expression)
}

/// The standard normal distribution function, (1 + erf(x / √2)) / 2, for x from -16 to 0.
template <class V>
MORTAR_FN Exponential<V> normal_tail(V x) {
  // A minimax fit of its logarithm. Below -7 it falls too fast, and is out by less than 1e-12.
  return power_of_two(polynomial(x, -1.0F, 1.15110636F, -0.459199458F, 0.0525111929F,
                                 0.00705458643F, 9.02761894e-5F, -2.35461688e-4F, -6.34795797e-5F,
                                 -8.71959128e-6F, -6.47198988e-7F, -2.04809503e-8F));
}

}  // namespace mortar::MORTAR_BACKEND

#include "reference/formulas.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numbers>

#include "reference/numbers.hpp"

namespace mortar::reference {
namespace {

Real mean(const Reals& terms) { return sum(terms) / static_cast<double>(terms.size()); }

/// 1 / sqrt(mean(x²) + eps), or NaN if the sum overflows.
Real inverse_rms(Reals x, float eps) {
  std::transform(x.begin(), x.end(), x.begin(), square);
  const Real variance = mean(x);
  if (variance.low == kInfinity) return kNan;
  return 1.0 / apply_rising(variance + eps, [](double value) { return std::sqrt(value); });
}

/// Adding nothing leaves -0 as it is.
Real plus_option(const Real& x, float option) { return option == 0 ? x : x + option; }

/// The relative error allowed to an activation in f32. An exponential magnifies the rounding of
/// its argument by that argument's size, and only plain SiLU's argument is exact.
double activation_error(Activation activation, double g, double alpha) {
  const double tail = std::max(-g, 0.0);
  if (is_logistic(activation)) return (8 + (alpha == 1 ? 0 : 2 * alpha * tail)) * kRoundoff;
  return (16 + 4 * tail * tail) * kRoundoff;
}

/// Which of the three position axes turns `pair`.
int64_t position_axis(const Rope& rope, int64_t pair) {
  const auto& [time, height, width] = rope.sections;
  if (time + height + width == 0) return 0;
  if (rope.section_layout == SectionLayout::chunked) {
    return pair < time ? 0 : (pair < time + height ? 1 : 2);
  }
  return pair / 3 < rope.sections[pair % 3] ? pair % 3 : 0;
}

/// The least power of two that is not below `value`.
double raised_to_power_of_two(double value) {
  const double below = std::ldexp(1.0, std::ilogb(value));
  return below == value ? value : 2 * below;
}

Real dynamic_scale(const Real& amax, const Quant& quant, double top, double tensor_scale) {
  if (quant.format == Format::nvfp4) return round_to(DType::e4m3, amax / (Real(6) * tensor_scale));
  if (quant.ocp) {
    const int emax = quant.format == Format::mxfp8 ? 8 : 2;
    return apply_rising(amax, [&](double size) {
      return size == 0 ? 0x1p-127 : std::ldexp(1.0, std::max(std::ilogb(size) - emax, -127));
    });
  }
  const Real scale = clamp(clamp(amax, quant.amax_floor, kInfinity) / top, 0x1p-126, kInfinity);
  const bool pow2 = quant.pow2 || scale_type(quant.format) == DType::e8m0;
  return pow2 ? apply_rising(scale, raised_to_power_of_two) : scale;
}

}  // namespace

Reals Narrowing::at(Rounding point, Reals values) const {
  for (Real& value : values) value = at(point, value);
  return values;
}

Reals read(const Row& row) {
  Reals values;
  values.reserve(row.width);
  for (int64_t i = 0; i < row.width; ++i) {
    if (row.dtype == DType::e2m1x2) {
      values.emplace_back(decode(row.dtype, row.bits(i) & 15));
      values.emplace_back(decode(row.dtype, row.bits(i) >> 4));
    } else {
      values.emplace_back(row[i]);
    }
  }
  return values;
}

Reals rms_normalized(Reals h, const View& weight, float eps, float weight_offset,
                     Narrowing narrow) {
  const Real r = inverse_rms(h, eps);
  const Row w = row_of(weight);
  for (int64_t i = 0; i < std::ssize(h); ++i) {
    h[i] = narrow.at(Rounding::norm, h[i] * r) * plus_option(weight ? w[i] : 1, weight_offset);
  }
  return h;
}

Reals layer_normalized(Reals h, const View& weight, const View& bias, float eps) {
  const bool finite = std::all_of(h.begin(), h.end(), std::mem_fn(&Real::is_finite));
  const Real centre = finite ? mean(h) : kNan;
  for (Real& value : h) value = value - centre;
  const Real r = inverse_rms(h, eps);
  const Row w = row_of(weight);
  const Row b = row_of(bias);
  const Real either_zero(0, -0.0, 0.0);
  for (int64_t i = 0; i < std::ssize(h); ++i) {
    const Real shift = bias && b[i] != 0 ? b[i] : either_zero;
    h[i] = multiply_add(h[i] * r, weight ? w[i] : 1, shift);
  }
  return h;
}

double activation_of(Activation activation, double g, double alpha) {
  switch (activation) {
    case Activation::silu:
      return g / (1 + std::exp(-alpha * g));
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-g));
    case Activation::gelu:
      return g * std::erfc(-g / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return g / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g)));
    default:
      return g < 0 ? 0 : g * g;
  }
}

Real activated(Activation activation, const Real& gate, double alpha) {
  const double g = gate.low;
  if (activation == Activation::relu2) return square(clamp(gate, 0, kInfinity));
  if (activation == Activation::sigmoid && std::isinf(g)) return g > 0 ? 1 : 0;
  if (gate.is_nan() || g == kInfinity) return gate;
  if (g == -kInfinity) return Real::anything();
  const double value = activation_of(activation, g, alpha);
  const bool far_tail = is_logistic(activation) ? alpha * g < -80 : g < -5;
  const double error = far_tail ? 1e-7 : std::abs(value) * activation_error(activation, g, alpha);
  if (std::abs(value) < 0x1p-100 && !far_tail) {  // May be zero.
    return {value, std::min(-0.0, value - error - 0x1p-149),
            std::max(0.0, value + error + 0x1p-149)};
  }
  const double top = largest(DType::f32);
  return {value, value - error, std::min(value + error, top)};
}

Reals gated(const Row& gate, const Row& up, Activation activation, const GateOptions& options) {
  const Narrowing narrow{gate.dtype, options.rounding};
  // Adding -0 changes nothing. Beside a limit, a bias of 0 may be added, which turns -0 into 0.
  const Real bias = options.up_bias != 0
                        ? options.up_bias
                        : Real(-0.0, -0.0, options.limit == kInfinity ? -0.0 : 0.0);
  Reals y(gate.width);
  for (int64_t i = 0; i < gate.width; ++i) {
    const Real g = clamp(gate[i], -kInfinity, options.limit);
    const Real u = clamp(up[i], -options.limit, options.limit) + bias;
    y[i] = narrow.at(Rounding::gate, activated(activation, g, options.alpha)) * u;
  }
  return y;
}

Angles angles_of(const Rope& rope, const View& positions, int64_t token) {
  if (!rope.cos) return {};
  const int64_t rows = row_count(rope.cos);
  const int64_t axes = rope.sections == std::array<int64_t, 3>{} ? 1 : 3;
  std::array<int64_t, 3> row_for_axis = {token % rows};
  if (positions) {
    // A batch of 1 has fewer entries than there are tokens, and repeats.
    const int64_t per_axis = element_count(positions) / axes;
    for (int64_t axis = 0; axis < axes; ++axis) {
      row_for_axis[axis] = integer_at(positions, axis * per_axis + token % per_axis);
      if (row_for_axis[axis] < 0 || row_for_axis[axis] >= rows) return {{}, {}, false};
    }
  }
  Angles angles;
  for (int64_t j = 0; j < rope.dim; ++j) {
    const int64_t pair = rope.pairing == Pairing::neox ? j % (rope.dim / 2) : j / 2;
    const int64_t row = row_for_axis[position_axis(rope, pair)];
    const int64_t column = rope.cos.size(-1) == rope.dim ? j : pair;
    const double sine = row_of(rope.sin, row)[column];
    angles.cos.emplace_back(row_of(rope.cos, row)[column]);
    angles.sin.emplace_back(rope.inverse ? -sine : sine);
  }
  return angles;
}

Reals rotated(Reals head, const Rope& rope, const Angles& angles, Narrowing narrow) {
  const bool neox = rope.pairing == Pairing::neox;
  const auto product = [&](const Real& x, const Real& factor) {
    return narrow.at(Rounding::rope, round_to(DType::f32, x * factor));
  };
  for (int64_t pair = 0; pair < std::ssize(angles.cos) / 2; ++pair) {
    const int64_t first = neox ? pair : 2 * pair;
    const int64_t second = neox ? pair + rope.dim / 2 : 2 * pair + 1;
    const Real a = head[rope.offset + first];
    const Real b = head[rope.offset + second];
    head[rope.offset + first] = product(a, angles.cos[first]) - product(b, angles.sin[first]);
    head[rope.offset + second] = product(b, angles.cos[second]) + product(a, angles.sin[second]);
  }
  return head;
}

Reals hadamard(const Reals& x) {
  const double exact_factor = 1 / std::sqrt(static_cast<double>(x.size()));
  const Real factor(exact_factor, exact_factor * (1 - 2 * kRoundoff),
                    exact_factor * (1 + 2 * kRoundoff));
  Reals y(x.size());
  Reals terms(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    for (size_t j = 0; j < x.size(); ++j) {
      const bool negate = std::popcount(i & j) % 2 == 1;
      terms[j] = negate ? Real(-x[j].ideal, -x[j].high, -x[j].low) : x[j];
    }
    const Real total = sum(terms);
    // The sign of a zero sum depends on the order of its terms.
    y[i] = (total.low == 0 && total.high == 0 ? Real(0, -0.0, 0.0) : total) * factor;
  }
  return y;
}

DType code_type(Format format) {
  constexpr std::array kTypes = {DType::e4m3, DType::e4m3fnuz, DType::e5m2,  DType::i8,
                                 DType::e4m3, DType::e2m1x2,   DType::e2m1x2};
  return kTypes.at(static_cast<size_t>(format));
}

DType scale_type(Format format) {
  if (format == Format::nvfp4) return DType::e4m3;
  return format == Format::mxfp8 || format == Format::mxfp4 ? DType::e8m0 : DType::f32;
}

int64_t group_size(const Quant& quant, int64_t width) {
  if (quant.group == kFormatGroup) return quant.format == Format::nvfp4 ? 16 : 32;
  return quant.group > 0 ? quant.group : width;
}

double scale_of(const Scale& scale, int64_t head) {
  if (!scale.tensor) return scale.number.value_or(1);
  return value_at(scale.tensor, head % element_count(scale.tensor));
}

Group quantized(std::span<const Real> x, const Quant& quant, double tensor_scale) {
  const double top = quant.max_code > 0 ? quant.max_code : largest(code_type(quant.format));
  const auto all = [&](const Real& scale, const Real& code) {
    return Group{scale, Reals(x.size(), code)};
  };
  Real scale = tensor_scale;
  Real divisor = tensor_scale;
  if (quant.group != kStatic) {
    const auto special = [](const Real& v) { return v.is_single() && !v.is_finite(); };
    if (std::any_of(x.begin(), x.end(), special)) return all(kNan, 0);
    Real amax = 0;
    for (const Real& value : x) {
      if (!value.is_finite()) return all(Real::anything(), Real::anything());
      const Real size = magnitude(value);
      amax = {std::max(amax.ideal, size.ideal), std::max(amax.low, size.low),
              std::max(amax.high, size.high)};
    }
    scale = dynamic_scale(amax, quant, top, tensor_scale);
    if (scale.low == 0) return all(scale, scale.high == 0 ? 0 : Real::anything());
    divisor = scale * tensor_scale;
  }
  Reals quotients = divided(Reals(x.begin(), x.end()), divisor);
  if (quant.max_code > 0) {
    for (Real& quotient : quotients) quotient = clamp(quotient, -top, top);
  }
  return {scale, quotients};
}

Reals decoded(Reals codes, const Real& scale, DType dtype) {
  for (Real& code : codes) {
    const double top = code.is_finite() && scale.is_finite() ? largest(dtype) : kInfinity;
    code = clamp(code * scale, -top, top);
  }
  return codes;
}

Reals divided(Reals x, const Real& divisor) {
  for (Real& value : x) value = value / divisor;
  return x;
}

}  // namespace mortar::reference

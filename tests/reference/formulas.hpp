// The formula of each stage, on one row. None rounds its result to the activation type.
#pragma once

#include <cstdint>
#include <span>

#include "mortar/mortar.hpp"
#include "reference/real.hpp"
#include "reference/rows.hpp"

namespace mortar::reference {

/// The activation type, and the points at which values are rounded to it.
struct Narrowing {
  DType dtype;
  Rounding flags;

  [[nodiscard]] Real at(Rounding point, const Real& value) const {
    return has(flags, point) ? round_to(dtype, value) : value;
  }
  [[nodiscard]] Reals at(Rounding point, Reals values) const;
  [[nodiscard]] Reals handoff(const Reals& values) const { return at(Rounding::handoff, values); }
};

/// A row's values; for e2m1x2, two for each byte.
Reals read(const Row& row);

Reals rms_normalized(Reals h, const View& weight, float eps, float weight_offset, Narrowing narrow);
Reals layer_normalized(Reals h, const View& weight, const View& bias, float eps);

inline bool is_logistic(Activation activation) {
  return activation == Activation::silu || activation == Activation::sigmoid;
}

/// act(g) in f64, in forms that do not cancel.
double activation_of(Activation activation, double g, double alpha = 1);
Real activated(Activation activation, const Real& gate, double alpha = 1);
Reals gated(const Row& gate, const Row& up, Activation activation, const GateOptions& options);

/// One token's cosine and sine for each of the rope's `dim` elements.
struct Angles {
  Reals cos;
  Reals sin;
  bool in_table = true;
};

/// `token` counts through all the token axes. A rope with no tables has no angles.
Angles angles_of(const Rope& rope, const View& positions, int64_t token);
Reals rotated(Reals head, const Rope& rope, const Angles& angles, Narrowing narrow);

/// The Sylvester Hadamard transform, times width^-1/2.
Reals hadamard(const Reals& x);

DType code_type(Format format);
DType scale_type(Format format);
/// The elements that share a scale, in a row of `width`.
int64_t group_size(const Quant& quant, int64_t width);
/// The caller's scale for `head`; 1 where there is none.
double scale_of(const Scale& scale, int64_t head = 0);

/// A group's stored scale, and its values over the scale, which rounding turns into codes.
struct Group {
  Real scale;
  Reals quotients;
};

Group quantized(std::span<const Real> x, const Quant& quant, double tensor_scale = 1);
/// code · scale, which saturates at the largest value of `dtype` where both are finite.
Reals decoded(Reals codes, const Real& scale, DType dtype);
Reals divided(Reals x, const Real& divisor);

}  // namespace mortar::reference

#pragma once

#include "kernels/stages/maths.hpp"
#include "kernels/stages/tensors.hpp"

namespace mortar::MORTAR_BACKEND {

/// Rows whose elements may alternate with another tensor's. Only the AnyFloat kernels see those.
struct MaybeAlternating : TileRows<AnyFloat> {
  bool alternates;

  template <class At>
  MORTAR_FN auto operator()(At at) const {
    if (!alternates) return TileRows::operator()(at);
    return load_alternate<typename At::Floats>(type, address(at.moved(at.column)), at.extent);
  }
};

MORTAR_FN auto input(Tile auto& tile, AnyFloat /*type*/, const GateInput& tensor) {
  return tile.read(MaybeAlternating{tile.rows(AnyFloat{tensor.dtype}, tensor), tensor.alternates});
}

template <class V>
MORTAR_FN V activate(const Gate& gate, V g) {
  if (gate.activation == Activation::silu) {
    V x = g;
    if (gate.alpha != 1) x = g * gate.alpha;
    return over_one_plus(g, exp_of_minus(x));
  }
  if (gate.activation == Activation::gelu_tanh) {
    // (1 + tanh z) / 2 = 1 / (1 + exp(-2z)), which does not cancel.
    constexpr float kLinear = -2.30220819F;  // -2·√(2/π) / ln 2
    constexpr float kCubic = -0.102943242F;  // kLinear · 0.044715
    return over_one_plus(g, power_of_two(min(g * fma(g * g, kCubic, kLinear), 128.0F)));
  }
  if (gate.activation == Activation::gelu) {
    // g·Φ(g) = max(g, 0) - |g|·Φ(-|g|), which does not cancel either.
    V left = max(from_bits(bits(g) | kSignBit), -16.0F);
    auto tail = normal_tail(left);
    return fma(left * tail.power, tail.mantissa, select(g < 0.0F, -0.0F, g));
  }
  if (gate.activation == Activation::sigmoid) return sigmoid(g);
  return select(g < 0.0F, 0.0F, g * g);
}

// The clamps compare, because min and max would hide a NaN.

template <class V>
MORTAR_FN V activated(const Gate& gate, V g) {
  if (__builtin_expect(gate.adjusted, 0)) g = select(gate.limit < g, gate.limit, g);
  return activate(gate, g);
}

/// act(g) · u.
template <class V>
MORTAR_FN V gated(const Gate& gate, auto precision, V activation, V u) {
  if (__builtin_expect(gate.adjusted, 0)) {
    u = select(gate.limit < u, gate.limit, select(u < -gate.limit, -gate.limit, u)) + gate.up_bias;
  }
  return round_at<Rounding::gate>(precision, activation) * u;
}

}  // namespace mortar::MORTAR_BACKEND

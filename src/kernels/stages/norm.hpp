#pragma once

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

/// A weight or bias of any float type, plus `offset`; `absent` stands for a missing one.
MORTAR_FN auto hold_parameter(Team auto& team, int width, const Rows& parameter, float absent,
                              float offset) {
  TileRows<AnyFloat> values{{parameter.dtype}, {parameter.data}};
  auto shifted = [=]<class At>(At at) {
    auto value = values ? values(at) : splat<typename At::Floats>(absent);
    return offset == 0 ? value : value + offset;
  };
  const bool as_stored = parameter.dtype == DType::f32 && offset == 0;
  return team.hold_parameter(width, shifted, as_stored ? parameter.data : nullptr);
}

MORTAR_FN auto hold_weight(Team auto& team, int width, const Norm& norm) {
  return hold_parameter(team, width, norm.weight, 1.0F, norm.weight_offset);
}

MORTAR_FN auto hold_weight_if_any(Team auto& team, int width, const Norm& norm) {
  return hold_weight(team, norm.weight ? width : 0, norm);
}

MORTAR_FN auto hold_bias(Team auto& team, int width, const Norm& norm) {
  return hold_parameter(team, width, norm.bias, -0.0F, 0.0F);  // Only -0 leaves every sum as it is.
}

MORTAR_FN Float mean_square(Tile auto& tile, const auto& h) {
  Float sum = tile.sum(h, [](auto total, auto value) { return fma(value, value, total); });
  return sum / static_cast<float>(tile.width);
}

MORTAR_FN Float inverse_root(Float square, float eps) {
  Float r = 1.0F / sqrt(square + eps);
  return fma(square, 0.0F, r);  // NaN, not plausible zeros, if the sum overflowed.
}

/// 1 / sqrt(mean(h²) + eps), for each row.
MORTAR_FN Float inverse_rms(Tile auto& tile, const auto& h, float eps) {
  return inverse_root(mean_square(tile, h), eps);
}

template <class V>
MORTAR_FN V weighted(V h, float r, V weight, auto precision) {
  return round_at<Rounding::norm>(precision, h * r) * weight;
}

MORTAR_FN auto rms_normalized(Tile auto& tile, const auto& h, const auto& weight, float eps,
                              auto precision) {
  auto r = tile.broadcast(inverse_rms(tile, h, eps));
  return [=](auto at) { return weighted(h(at), r(at), weight(at), precision); };
}

/// RMSNorm and its hand-off, as the first stage of a fusion, where a missing weight skips both.
MORTAR_FN auto rms_normalized_if_weighted(Tile auto& tile, const auto& h, const auto& weight,
                                          const Norm& norm, auto precision) {
  const bool wanted = static_cast<bool>(norm.weight);
  auto r = tile.broadcast(wanted ? inverse_rms(tile, h, norm.eps) : Float(1.0F));
  return [=](auto at) {
    auto value = h(at);
    if (wanted) {
      value = round_at<Rounding::handoff>(precision, weighted(value, r(at), weight(at), precision));
    }
    return value;
  };
}

MORTAR_FN Float mean_of(Tile auto& tile, const auto& h) {
  Float sum = tile.sum(h, [](auto total, auto value) { return total + value; });
  return sum / static_cast<float>(tile.width);
}

MORTAR_FN auto layer_normalized(Tile auto& tile, const auto& h, const auto& weight,
                                const auto& bias, float eps) {
  Float means = mean_of(tile, h);
  auto mean = tile.broadcast(means);
  auto centred = [&](auto at) { return h(at) - mean(at); };
  Float variance = mean_square(tile, centred);
  // In a row far from zero, the mean's rounding error rivals the spread. So it is corrected, and
  // what f32 cannot hold of it is subtracted last.
  Float rest = 0.0F;
  auto near_zero = select(means == 0.0F, -1.0F, means * means) < 16.0F * variance;
  if (__builtin_expect(!all(near_zero), 0)) {
    MORTAR_NO_UNROLL
    for (int step = 0; step < 2; ++step) {
      means = select(near_zero, means, means + rest);
      mean = tile.broadcast(means);
      rest = select(near_zero, 0.0F, mean_of(tile, centred));
    }
    variance = mean_square(tile, centred) - rest * rest;
  }
  const Float inverse = inverse_root(variance, eps);
  auto r = tile.broadcast(inverse);
  auto shift = tile.broadcast(-0.0F - select(bits(inverse) < kInfinityBits, rest * inverse, 0.0F));
  return
      [=](auto at) { return fma(fma(h(at) - mean(at), r(at), shift(at)), weight(at), bias(at)); };
}

}  // namespace mortar::MORTAR_BACKEND

#pragma once

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

/// A weight or bias of any float type, plus `offset`; `absent` stands for a missing one.
template <class Team>
MORTAR_FN auto hold_parameter(Team& team, int width, const Rows& parameter, float absent,
                              float offset) {
  TileRows<AnyFloat> values{{parameter.dtype}, parameter.data};
  auto shifted = [=]<class At>(At at) {
    auto value = values ? values(at) : splat<typename At::Floats>(absent);
    return offset == 0 ? value : value + offset;
  };
  const bool as_stored = parameter.dtype == DType::f32 && offset == 0;
  return team.hold_parameter(width, shifted, as_stored ? parameter.data : nullptr);
}

template <class Team>
MORTAR_FN auto hold_weight(Team& team, int width, const Norm& norm) {
  return hold_parameter(team, width, norm.weight, 1.0F, norm.weight_offset);
}

template <class Team>
MORTAR_FN auto hold_bias(Team& team, int width, const Norm& norm) {
  return hold_parameter(team, width, norm.bias, -0.0F, 0.0F);  // Only -0 leaves every sum as it is.
}

template <class Tile, class Values>
MORTAR_FN Float mean_square(Tile& tile, const Values& h) {
  Float sum = tile.sum(h, [](auto total, auto value) { return fma(value, value, total); });
  return sum / static_cast<float>(tile.width);
}

MORTAR_FN Float inverse_root(Float square, float eps) {
  Float r = 1.0F / sqrt(square + eps);
  return fma(square, 0.0F, r);  // NaN, not plausible zeros, if the sum overflowed.
}

/// 1 / sqrt(mean(h²) + eps), for each row.
template <class Tile, class Values>
MORTAR_FN Float inverse_rms(Tile& tile, const Values& h, float eps) {
  return inverse_root(mean_square(tile, h), eps);
}

template <class V, class Type>
MORTAR_FN V weighted(V h, float r, V weight, Rounding rounding, Type type) {
  return round_at<Rounding::norm>(rounding, type, h * r) * weight;
}

template <class Tile, class Values, class Weight, class Type>
MORTAR_FN auto rms_normalised(Tile& tile, const Values& h, const Weight& weight, float eps,
                              Rounding rounding, Type type) {
  auto r = tile.spread(inverse_rms(tile, h, eps));
  return [=](auto at) { return weighted(h(at), r(at), weight(at), rounding, type); };
}

/// RMSNorm as the first stage of a fusion, where a missing weight skips it.
template <class Tile, class Values, class Weight, class Type>
MORTAR_FN auto rms_normalised_if_weighted(Tile& tile, const Values& h, const Weight& weight,
                                          const Norm& norm, Rounding rounding, Type type) {
  const bool wanted = static_cast<bool>(norm.weight);
  auto r = tile.spread(wanted ? inverse_rms(tile, h, norm.eps) : Float(1.0F));
  return [=](auto at) {
    auto value = h(at);
    if (wanted) {
      value = weighted(value, r(at), weight(at), rounding, type);
      value = round_at<Rounding::handoff>(rounding, type, value);
    }
    return value;
  };
}

template <class Tile, class Values>
MORTAR_FN Float mean_of(Tile& tile, const Values& h) {
  Float sum = tile.sum(h, [](auto total, auto value) { return total + value; });
  return sum / static_cast<float>(tile.width);
}

template <class Tile, class Values, class Parameter>
MORTAR_FN auto layer_normalised(Tile& tile, const Values& h, const Parameter& weight,
                                const Parameter& bias, float eps) {
  Float means = mean_of(tile, h);
  auto mean = tile.spread(means);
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
      mean = tile.spread(means);
      rest = select(near_zero, 0.0F, mean_of(tile, centred));
    }
    variance = mean_square(tile, centred) - rest * rest;
  }
  const Float inverse = inverse_root(variance, eps);
  auto r = tile.spread(inverse);
  auto shift = tile.spread(-0.0F - select(rest == 0.0F, 0.0F, rest * inverse));
  return
      [=](auto at) { return fma(fma(h(at) - mean(at), r(at), shift(at)), weight(at), bias(at)); };
}

}  // namespace mortar::MORTAR_BACKEND

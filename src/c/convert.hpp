/// The C structs as their C++ counterparts. Values pass through unchecked: the operators validate.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "mortar/mortar.h"
#include "mortar/mortar.hpp"

namespace mortar::c {

/// In C, zero selects an option's default.
inline float unless_zero(float value, float standard) { return value == 0 ? standard : value; }

inline Rounding to_rounding(mortar_rounding rounding) {
  if (rounding == 0) return Rounding::staged;
  return static_cast<Rounding>(rounding & ~mortar_rounding{MORTAR_ONCE});
}

inline Device to_device(mortar_device device) {
  return device > MORTAR_CPU ? Device::gpu(device - MORTAR_GPU(0)) : Device::cpu();
}

inline MutableView to_cpp(const mortar_view& from) {
  MutableView view;
  if (from.rank == 0 && from.data == nullptr) return view;
  view.data = from.data;
  view.dtype = static_cast<DType>(from.dtype);
  view.device = to_device(from.device);
  view.rank = from.rank;
  view.shape = std::to_array(from.shape);
  view.strides = std::to_array(from.strides);
  return view;
}

inline mortar_view to_c(const MutableView& from) {
  mortar_view view{};
  view.data = from.data;
  view.dtype = static_cast<mortar_dtype>(from.dtype);
  view.device = from.device.is_gpu() ? MORTAR_GPU(from.device.gpu_index) : MORTAR_CPU;
  view.rank = from.rank;
  std::copy(from.shape.begin(), from.shape.end(), std::begin(view.shape));
  std::copy(from.strides.begin(), from.strides.end(), std::begin(view.strides));
  return view;
}

inline Context to_cpp(const mortar_context& from) {
  return {.stream = from.stream,
          .threads = from.threads,
          .parallel_for = from.parallel_for,
          .pool = from.pool};
}

inline Scale to_cpp(const mortar_scale& from) {
  Scale scale(to_cpp(from.tensor));
  if (from.number != 0) scale.number = from.number;
  return scale;
}

inline Quant to_cpp(const mortar_quant& from) {
  return {.format = static_cast<Format>(from.format),
          .group = from.group,
          .pow2 = from.pow2,
          .amax_floor = unless_zero(from.amax_floor, Quant{}.amax_floor),
          .max_code = from.max_code,
          .ocp = from.ocp,
          .scale_layout = static_cast<ScaleLayout>(from.scale_layout)};
}

inline MutableQuantized to_cpp(const mortar_quantized& from) {
  return {.quant = to_cpp(from.quant),
          .codes = to_cpp(from.codes),
          .scales = to_cpp(from.scales),
          .scale = to_cpp(from.scale)};
}

inline Residual to_cpp(const mortar_residual& from) {
  const MutableView in = to_cpp(from.in);
  const MutableView out = to_cpp(from.out);
  return {in, out ? out : in};
}

inline RmsNormOptions to_cpp(const mortar_rms_norm_options& from, float eps) {
  return {.eps = eps,
          .weight_offset = from.weight_offset,
          .residual = to_cpp(from.residual),
          .rounding = to_rounding(from.rounding)};
}

inline LayerNormOptions to_cpp(const mortar_layer_norm_options& from, float eps) {
  return {.eps = eps, .residual = to_cpp(from.residual), .rounding = to_rounding(from.rounding)};
}

inline GateOptions to_cpp(const mortar_gate_options& from) {
  return {.limit = unless_zero(from.limit, GateOptions{}.limit),
          .alpha = unless_zero(from.alpha, GateOptions{}.alpha),
          .up_bias = from.up_bias,
          .counts = to_cpp(from.counts),
          .rounding = to_rounding(from.rounding)};
}

inline Rope to_cpp(const mortar_rope& from) {
  return {.cos = to_cpp(from.cos),
          .sin = to_cpp(from.sin),
          .dim = from.dim,
          .pairing = static_cast<Pairing>(from.pairing),
          .offset = from.offset,
          .inverse = from.inverse,
          .sections = std::to_array(from.sections),
          .section_layout = static_cast<SectionLayout>(from.section_layout)};
}

inline RopeOptions to_cpp(const mortar_rope_options& from) {
  return {.rounding = to_rounding(from.rounding)};
}

inline QkNormOptions to_cpp(const mortar_qk_norm_options& from, float eps) {
  return {.eps = eps, .weight_offset = from.weight_offset, .rounding = to_rounding(from.rounding)};
}

inline KvCache to_cpp(const mortar_kv_cache& from) {
  return {.k = to_cpp(from.k),
          .v = to_cpp(from.v),
          .k_scale = to_cpp(from.k_scale),
          .v_scale = to_cpp(from.v_scale),
          .padded = from.padded};
}

inline Sequences to_cpp(const mortar_sequences& from) {
  return {.block_table = to_cpp(from.block_table),
          .cumulative_lengths = to_cpp(from.cumulative_lengths)};
}

inline MlaOptions to_cpp(const mortar_mla_options& from, float eps) {
  return {.eps = eps,
          .scale = to_cpp(from.scale),
          .rounding = to_rounding(from.rounding),
          .pow2 = !from.no_pow2,
          .padded = from.padded};
}

inline IndexerFormat to_cpp(const mortar_indexer_format& from) {
  return {.format = static_cast<Format>(from.format),
          .pow2 = !from.no_pow2,
          .preshuffle = from.preshuffle,
          .padded = from.padded};
}

inline IndexerOptions to_cpp(const mortar_indexer_options& from, float eps, float weights_scale) {
  return {.eps = eps,
          .weights_scale = weights_scale,
          .cache_format = to_cpp(from.cache_format),
          .hadamard = from.hadamard,
          .rounding = to_rounding(from.rounding)};
}

/// A null pointer stands for a zeroed struct.
template <class Struct, class... Required>
auto to_cpp(const Struct* from, Required... required) {
  static constexpr Struct kZeroed{};
  return to_cpp(from != nullptr ? *from : kZeroed, required...);
}

}  // namespace mortar::c

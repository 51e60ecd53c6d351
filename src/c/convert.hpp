/// The C structs that the table of operators does not describe, as their C++ counterparts. Values
/// pass through unchecked: the operators validate.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "mortar/mortar.h"
#include "mortar/mortar.hpp"

namespace mortar::c {

template <class Constant>
constexpr bool same(int64_t in_c, Constant in_cpp) {
  return in_c == static_cast<int64_t>(in_cpp);
}

/// In C, zero selects an option's default.
template <class Number>
Number unless_zero(Number value, Number standard) {
  return value == 0 ? standard : value;
}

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

template <class Option>
requires requires(Option option) { option.given; }
PerRow<decltype(Option::number)> to_cpp(const Option& from) {
  PerRow<decltype(Option::number)> option(to_cpp(from.tensor));
  if (from.given || from.number != 0) option.number = from.number;
  return option;
}

inline Residual to_cpp(const mortar_residual& from) {
  const MutableView in = to_cpp(from.in);
  const MutableView out = to_cpp(from.out);
  return {in, out ? out : in};
}

/// A null pointer stands for a zeroed struct.
template <class Struct>
const Struct& or_zeroed(const Struct* from) {
  static constexpr Struct kZeroed{};
  return from != nullptr ? *from : kZeroed;
}

}  // namespace mortar::c

// Makes an Invocation's call through the C interface.
#pragma once

#include <algorithm>
#include <cfloat>
#include <iterator>

#include "mortar/mortar.h"
#include "support/invocation.hpp"

namespace mortar::test {

/// Generated.
mortar_status call_through_c(const Invocation& call, const mortar_context* context = nullptr);

/// Field by field, since the fuzzer's views need not be sound.
inline mortar_view c_view(const MutableView& from) {
  if (!from && from.data == nullptr) return {};
  mortar_view view{.data = from.data,
                   .dtype = static_cast<mortar_dtype>(from.dtype),
                   .device = static_cast<mortar_device>(MORTAR_GPU(int64_t{from.device.gpu_index})),
                   .rank = from.rank};
  std::ranges::copy(from.shape, std::begin(view.shape));
  std::ranges::copy(from.strides, std::begin(view.strides));
  return view;
}

template <class Either>
Either c_number_or_view(const Invocation& call, std::string_view name) {
  Either either{.tensor = c_view(call.find(name))};
  if (!call.numbers.contains(name)) return either;
  either.number = call.get<decltype(either.number)>(name);
  if constexpr (requires { either.given; }) either.given = either.number == 0;
  return either;
}

inline mortar_rounding c_rounding(Rounding rounding) {
  return rounding == Rounding::staged ? 0 : MORTAR_ONCE | static_cast<mortar_rounding>(rounding);
}

/// Where zero stands for the default, mortar.h advises FLT_MIN for a true zero.
template <class Number>
Number zero_if_default(Number value, double standard) {
  if (value == static_cast<Number>(standard)) return 0;
  return value == 0 ? static_cast<Number>(FLT_MIN) : value;
}

}  // namespace mortar::test

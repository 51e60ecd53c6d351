// A kernel's way to tell the host of a value that is out of range.
#pragma once

#include <cstdint>

#include "gpu/device.hpp"
#include "gpu/geometry.hpp"
#include "plan/lookup.hpp"

namespace mortar::gpu {

struct FaultReporter {
  const Geometry& geometry;

  MORTAR_FN void operator()(IndexArgument argument, int64_t value, int64_t /*end*/) const {
    constexpr int64_t kLargest = (int64_t{1} << (kFaultValueBits - 1)) - 1;
    const int64_t clamped = value > kLargest ? kLargest : value < -kLargest ? -kLargest : value;
    publish(geometry.fault_word, uint64_t{geometry.caller + 1U} << kFaultCallerShift |
                                     static_cast<uint64_t>(argument) << kFaultValueBits |
                                     (clamped & (2 * kLargest + 1)));
  }
};

}  // namespace mortar::gpu

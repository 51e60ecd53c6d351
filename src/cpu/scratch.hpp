// Values that one thread keeps in its scratch memory, as expressions.
#pragma once

#include <cstdint>

#include "cpu/columns.hpp"
#include "cpu/task.hpp"

namespace mortar::MORTAR_BACKEND {

/// f32 rows in scratch memory. They are padded, so a read needs no mask.
struct Held {
  float* first = nullptr;
  int64_t stride = 0;

  template <class At>
  [[nodiscard]] Byte* address(At at) const {
    return reinterpret_cast<Byte*>(first + at.row * stride + at.column);
  }
  template <class At>
  auto operator()(At at) const {
    return load<typename At::Floats>(F32{}, address(at), Whole{});
  }
  template <class At>
  void put(At at, typename At::Floats values) const {
    store(values, F32{}, address(at), at.extent);
  }
};

/// Hands out scratch memory. A copy starts where this one stands, so an inner scope frees its own.
class Arena {
 public:
  explicit Arena(const cpu::Task& task) : next_(task.scratch), end_(next_ + task.scratch_floats) {}

  /// Evaluates a weight once. `as_f32` is where those very values lie already, or null.
  template <class Values>
  TileRows<F32> hold_parameter(int width, const Values& values, Byte* as_f32) {
    const bool aligned = reinterpret_cast<uintptr_t>(as_f32) % kCacheLine == 0;
    if (as_f32 != nullptr && aligned) return {{}, {as_f32}};
    return {{}, {reinterpret_cast<Byte*>(hold_rows(1, width, values).first)}};
  }

 protected:
  template <class Values>
  Held hold_rows(int rows, int width, const Values& values) {
    Held held = take(rows, width);
    for (int row = 0; row < rows; ++row) {
      for_each_column(row, 0, width,
                      [&](auto at) { store(values(at), F32{}, held.address(at), Whole{}); });
    }
    return held;
  }

  Held take(int rows, int width) {
    Held held{next_, cpu::padded_width(width)};
    next_ += rows * held.stride;
    if (next_ > end_) __builtin_trap();  // The kernel holds more than cpu::kScratchTiles.
    return held;
  }

 private:
  float* next_;
  float* end_;
};

/// A value for each row. An array in here would keep every expression that holds one in memory.
struct Broadcast {
  const float* values;

  Broadcast(Float lanes, float* memory) : values(memory) {
    store(lanes, F32{}, reinterpret_cast<Byte*>(memory), Whole{});
  }
  template <class At>
  float operator()(At at) const {
    return values[at.row];
  }
};

}  // namespace mortar::MORTAR_BACKEND

// One call of an operator: the checks that all share, their messages, and the launch.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "cpu/launch.hpp"
#include "gpu/launch.hpp"
#include "mortar/mortar.hpp"
#include "ops/operator.hpp"
#include "plan/plans.hpp"

namespace mortar {

/// A set of element types.
struct Types {
  uint32_t mask = 0;

  constexpr Types(DType dtype) : mask(1U << static_cast<int>(dtype)) {}
  constexpr Types operator|(Types other) const {
    other.mask |= mask;
    return other;
  }
  [[nodiscard]] constexpr bool has(DType dtype) const {
    return static_cast<uint32_t>(dtype) < 32 && (mask >> static_cast<int>(dtype) & 1) != 0;
  }
};

inline constexpr Types kFloats = Types(DType::f32) | DType::f16 | DType::bf16;
inline constexpr Types kFp8 = Types(DType::e4m3) | DType::e4m3fnuz | DType::e5m2;
inline constexpr Types kIntegers = Types(DType::i32) | DType::i64;

/// In an expected shape: any size will do.
inline constexpr int64_t kAny = -1;

class Call;

/// A view that is well formed, on the call's device, and of an accepted type.
class Argument {
 public:
  const char* name;
  const Layout* layout;
  Byte* data;  ///< Null if it has no elements.

  const Layout* operator->() const { return layout; }
  [[nodiscard]] std::span<const int64_t> shape() const {
    return {layout->shape.data(), static_cast<size_t>(layout->rank)};
  }
  /// In bytes; 0 for one that the view lacks or never steps along.
  [[nodiscard]] int64_t byte_stride(int axis) const {
    return byte_strides_[(axis < 0 ? 0 : layout->rank) - 1 - axis];
  }
  /// From its lowest byte to its highest.
  [[nodiscard]] int64_t span_bytes() const { return data != nullptr ? end_ - lowest_ : 0; }

  const Argument& expect_rank(int least, int most) const {
    if (layout->rank < least || layout->rank > most) refuse_rank(least, most);
    return *this;
  }
  const Argument& expect_shape(std::span<const int64_t> sizes) const {
    const auto fits = [](int64_t size, int64_t wanted) { return size == wanted || wanted == kAny; };
    if (!std::ranges::equal(shape(), sizes, fits)) refuse_shape(sizes);
    return *this;
  }
  const Argument& expect_shape(std::initializer_list<int64_t> sizes) const {
    return expect_shape(std::span(sizes));
  }
  /// The shape of `other`, but for the size of one axis, counted from the last.
  const Argument& expect_shape_but(const Argument& other, int axis, int64_t size) const;
  [[noreturn]] void refuse_shape(const std::string& expected) const;
  [[noreturn]] void refuse_strides(const std::string& expected) const;

  /// The last axis is the row, and the three before it the batch, the token and the row's number.
  [[nodiscard]] Rows rows() const { return rows_from(-2); }
  /// For [N, width] and [blocks, B, width]: as if an axis of one head came before the last.
  [[nodiscard]] Rows single_rows() const {
    Rows rows = rows_from(-1);
    rows.row_stride = 0;
    return rows;
  }
  /// As single_rows(), for a kernel that touches one element at a time, so that alignment is no
  /// matter.
  [[nodiscard]] Rows number_rows() const {
    if (data != nullptr && layout->size(-1) > 1 && layout->stride(-1) != 1)
      refuse_strides("a last stride of 1");
    return {data, 0, byte_stride(-2), 0, layout->dtype};
  }
  /// Without rows()' demand for a last stride of 1.
  [[nodiscard]] Rows strided_rows(int row_axis = -2) const {
    if (layout->size(-1) > kMaxWidth) refuse_width();
    return {data, byte_stride(row_axis - 2), byte_stride(row_axis - 1), byte_stride(row_axis),
            layout->dtype};
  }
  /// For checks against the shape of a value that is never stored.
  [[nodiscard]] Argument as_if(const Layout& other) const {
    Argument copy = *this;
    copy.layout = &other;
    return copy;
  }
  [[nodiscard]] Indices indices() const {
    return {data, {byte_stride(-1), byte_stride(-2), byte_stride(-3)}, layout->dtype == DType::i64};
  }

 private:
  friend class Call;
  [[nodiscard]] Rows rows_from(int row_axis) const {
    const uint64_t starts = expect_dense_rows();
    Rows rows = strided_rows(row_axis);
    const uint64_t bytes = layout->size(-1) * size_of(layout->dtype);
    rows.streamable = !in_place_ && (starts | bytes) % kCacheLine == 0;
    return rows;
  }
  /// Returns the bits that a row's address may have set.
  uint64_t expect_dense_rows() const;
  [[noreturn]] void refuse_rank(int least, int most) const;
  [[noreturn]] void refuse_shape(std::span<const int64_t> sizes) const;
  [[noreturn]] void refuse_width() const;

  std::array<int64_t, kMaxRank> byte_strides_;  // The last axis first.
  Call* call_;
  uintptr_t address_;
  int64_t lowest_;  // Byte offsets from the address.
  int64_t end_;
  bool written_;
  bool in_place_;
};

class Call {
 public:
  Call(Operator op, const Context& context) : op_(op), context_(context) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // The views must outlive the call. Inputs are declared before the outputs that may replace them.
  template <class Void>
  const Argument& input(const char* name, const BasicView<Void>& view, Types types) {
    return declare(name, view, view.data, types, false, {});
  }
  const Argument& output(const char* name, const MutableView& view, Types types,
                         std::initializer_list<const Argument*> may_be = {}) {
    return declare(name, view, view.data, types, true, may_be);
  }

  [[noreturn]] void refuse(const char* name, const std::string& found,
                           const std::string& expected) const;
  /// Refuses an option unless `holds`.
  void expect(bool holds, const char* name, double value, const char* expected) const {
    if (!holds) refuse(name, "is " + text(value), expected);
  }
  void expect_absent(bool present, const char* name, const char* expected) const {
    if (present) refuse(name, "is given", expected);
  }
  static std::string text(double value);

  /// Notes a count of elements at which a run of them starts or ends.
  void note_columns(int64_t count) { aligned_ = aligned_ && count % 8 == 0; }
  void note_unaligned() { aligned_ = false; }

  [[nodiscard]] bool on_cpu() const { return !device_.is_gpu(); }

  /// On the CPU, calls `look_up(i, report)` for each i below `count`, and refuses what it reports.
  template <class LookUp>
  void check_indices(int64_t count, const LookUp& look_up) const {
    if (!on_cpu()) return;
    for (int64_t i = 0; i < count; ++i) look_up(i, refuser());
  }

  /// A `report` that refuses the call.
  struct Refuser {
    const Call& call;
    void operator()(IndexArgument argument, int64_t value, int64_t end) const {
      call.refuse_index(argument, value, end);
    }
  };
  [[nodiscard]] Refuser refuser() const { return {*this}; }

  template <class Plan>
  void launch(Plan& plan, Rounding rounding = Rounding::staged) {
    plan.rounding = rounding;
    if (!finish(plan)) return;
    if (on_cpu()) return cpu::launch(plan, context_);
    try {
      gpu::launch(plan, {device_.gpu_index, context_.stream, static_cast<uint8_t>(op_)});
    } catch (const DeviceError& error) {
      throw DeviceError(with_operator(error.what()));
    }
  }

 private:
  static constexpr int kMostArguments = kMostViews + 1;

  const Argument& declare(const char* name, const Layout& layout, const void* data, Types types,
                          bool written, std::initializer_list<const Argument*> may_be);
  [[nodiscard]] std::string with_operator(const std::string& message) const;
  void measure(Argument& argument) const;
  void check_overlap(Argument& argument, std::initializer_list<const Argument*> may_be) const;
  [[noreturn]] void refuse_index(IndexArgument argument, int64_t value, int64_t end) const;
  /// The last checks. Returns whether there is anything to do.
  bool finish(Plan& plan) const;

  Operator op_;
  const Context& context_;
  Device device_;
  bool aligned_ = true;
  bool any_written_ = false;
  int count_ = 0;
  Argument arguments_[kMostArguments];
};

}  // namespace mortar

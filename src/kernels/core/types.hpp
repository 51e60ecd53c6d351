// Tags that choose a load, a store or a conversion at compile time.
#pragma once

#include "plan/operands.hpp"

#if defined(__CUDACC__) || defined(__HIP__)
#define MORTAR_FN __attribute__((device, always_inline)) inline
#define MORTAR_OUTLINED __attribute__((device, noinline))
#else
#define MORTAR_FN inline
#if defined(MORTAR_FLATTEN)
#define MORTAR_OUTLINED __attribute__((flatten, noinline))
#else
#define MORTAR_OUTLINED __attribute__((noinline))
#endif
#endif

#define MORTAR_UNROLL _Pragma("GCC unroll 16")
#define MORTAR_NO_UNROLL _Pragma("GCC unroll 1")
#if defined(__CUDACC__) || defined(__clang__)
#undef MORTAR_UNROLL
#undef MORTAR_NO_UNROLL
#define MORTAR_UNROLL _Pragma("unroll")
#define MORTAR_NO_UNROLL _Pragma("unroll 1")
#endif

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "mortar's results depend on IEEE arithmetic; build it without fast-math"
#endif

namespace mortar::MORTAR_BACKEND {

template <int kBytes>
struct Sized {
  static constexpr int kSize = kBytes;
};

struct F32 : Sized<4> {};
struct F16 : Sized<2> {};
struct BF16 : Sized<2> {};
/// The top half of a lane's bits, moved without rounding: any 16-bit type, copied exactly.
struct Top16 : Sized<2> {};
/// An integer lane below 256, as a byte.
struct Low8 : Sized<1> {};

/// One of F32, F16 and BF16, chosen at run time.
struct AnyFloat {
  DType dtype;
};

MORTAR_FN float largest_finite(F32 /*type*/) { return 0x1.FFFFFEp127F; }
MORTAR_FN float largest_finite(F16 /*type*/) { return 0x1.FFCp15F; }
MORTAR_FN float largest_finite(BF16 /*type*/) { return 0x1.FEp127F; }

/// Every lane of an access is in the row.
struct Whole {
  [[nodiscard]] MORTAR_FN Whole after(int /*lanes*/) const { return *this; }
};

/// Only the first `count` lanes are; it may be negative, or more than there are lanes.
struct First {
  int count;
  [[nodiscard]] MORTAR_FN First after(int lanes) const { return {count - lanes}; }
};

/// Names a return type in an overloaded call.
template <class V>
struct As {};

/// Two vectors, or pairs of them, that act as one of twice the length. Each operation is applied to
/// both before the next, which keeps independent instructions in flight.
template <class V>
struct Pair {
  using Half = V;
  V low;
  V high;
};

template <class Body>
MORTAR_FN auto with_type(AnyFloat type, const Body& body) {
  if (type.dtype == DType::bf16) return body(BF16{});
  if (type.dtype == DType::f16) return body(F16{});
  return body(F32{});
}

template <class Type, class Body>
MORTAR_FN auto with_type(Type type, const Body& body) {
  return body(type);
}

}  // namespace mortar::MORTAR_BACKEND

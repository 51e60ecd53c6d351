#pragma once

#include <cstdint>
#include <limits>

#include "mortar/export.hpp"
#include "mortar/quantize.hpp"
#include "mortar/rounding.hpp"
#include "mortar/runtime.hpp"
#include "mortar/view.hpp"

namespace mortar {

enum class Activation : int32_t {
  silu,       ///< g / (1 + exp(-alpha · g))
  gelu,       ///< g · (1 + erf(g / √2)) / 2
  gelu_tanh,  ///< g · (1 + tanh(√(2/π) · (g + 0.044715 · g³))) / 2
  relu2,      ///< max(g, 0)²
  sigmoid,    ///< 1 / (1 + exp(-g))
};

/// gpt-oss is {.limit = 7, .alpha = 1.702F, .up_bias = 1}.
struct GateOptions {
  /// Caps g from above, and clamps u to [-limit, limit].
  float limit = std::numeric_limits<float>::infinity();
  float alpha = 1;    ///< For silu only.
  float up_bias = 0;  ///< Added to u after the clamp.
  /// For [experts, rows, width] inputs: i32 or i64 [experts], the valid rows of each. The outputs'
  /// later rows are left untouched.
  View counts;
  Rounding rounding = Rounding::staged;
};

/// out = R(act(gate) · up).
///
/// The three views have one shape, of rank 1 to 4, and each is f32, f16 or bf16. `gate` and `up`
/// may be the halves of a row, two tensors, or interleaved columns (a last stride of 2). `out` may
/// be either of them.
///
///     gated_activation(both.slice(1, 0, n), both.slice(1, n, 2 * n), Activation::silu, out);
MORTAR_EXPORT void gated_activation(const View& gate, const View& up, Activation activation,
                                    const MutableView& out, const GateOptions& options = {},
                                    const Context& context = {});

/// gated_activation into the gate's type, then quantize, in one pass.
MORTAR_EXPORT void gated_activation_quantize(const View& gate, const View& up,
                                             Activation activation, const MutableQuantized& out,
                                             const GateOptions& options = {},
                                             const Context& context = {});

}  // namespace mortar

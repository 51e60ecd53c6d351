// Checks and lowers the groups of arguments that several operators take.
#pragma once

#include <initializer_list>

#include "ops/call.hpp"

namespace mortar {

/// Every row of x, as one part. `tensors` are the rows that step along with x's: where they all
/// allow it, outer axes are merged into the innermost, so that tiles are full.
Grid grid_over_rows(const Argument& x, int traffic, std::initializer_list<Rows*> tensors);

/// Rank 3 is [N, H, D] and rank 4 [batch, seq, H, D].
inline Part heads_of(const Argument& x) { return {x->size(-2), static_cast<int32_t>(x->size(-1))}; }

Rows lower_parameter(Call& call, const char* name, const View& parameter, int64_t width);
Norm lower_norm(Call& call, const char* weight_name, const View& weight, int64_t width, float eps,
                float weight_offset);

inline void check_activation(const Call& call, Activation activation) {
  call.expect(activation >= Activation::silu && activation <= Activation::sigmoid, "activation",
              static_cast<int>(activation), "silu, gelu, gelu_tanh, relu2 or sigmoid");
}

/// `heads` is how many scales there may be, if not one.
GivenFloat lower_scale(Call& call, const char* name, const Scale& scale, int64_t heads = 1);

/// `x` has the shape of the values.
QuantizedRows lower_quantized(Call& call, const Argument& x, const MutableQuantized& tensor);
QuantizedRows lower_quantized(Call& call, const Argument& x, const Quantized& tensor);

/// `token_shape` is [N] or [batch, seq].
Rotation lower_rope(Call& call, const Rope& rope, const View& positions,
                    std::span<const int64_t> token_shape, int64_t head_width);

/// `lists` is [rows, length], or [rows] for lists of one.
IndexLists lower_lists(const Call& call, const Argument& lists, int64_t end,
                       IndexArgument argument);

/// `cache` is [blocks, B, ...].
Slots lower_slots(Call& call, const View& slots, const Argument& cache, int64_t tokens,
                  bool padded);
void check_tokens(const Call& call, const Grid& grid, const Slots& slots,
                  const Positions& positions);
SequenceTable lower_sequences(Call& call, const Sequences& sequences, const Argument& cache,
                              int64_t tokens);

/// A cache of the activations' type, or of FP8 with a scale.
ElementCache lower_cache(Call& call, const Rows& rows, const char* scale_name, const Scale& scale,
                         int64_t heads);

/// Rows that start `bytes` further on.
inline Rows shifted(Rows rows, int64_t bytes) {
  if (rows) rows.data += bytes;
  return rows;
}

/// Notes that a kernel writes the columns on each side of `column` at different times.
inline void cut_at(Rows& rows, int64_t column) {
  rows.streamable = rows.streamable && column * size_of(rows.dtype) % kCacheLine == 0;
}

/// The same for every cut that a rotation makes in them.
inline void cut_by(const Rotation& rotation, Rows& rows) {
  const int32_t run = rotation.pairing == Pairing::neox ? rotation.dim / 2 : rotation.dim;
  cut_at(rows, rotation.offset | run);
}

FlashMlaCache lower_flash_cache(Call& call, const Rows& rows, const Scale& scale, bool pow2);

/// Sets the rest of `grid` for a plan that has `out`.
inline void describe_output(Grid& grid, const QuantizedRows& out) {
  grid.group = out.quantizer.rule == ScaleRule::given ? 0 : out.quantizer.group;
  grid.effort += 3;
}

}  // namespace mortar

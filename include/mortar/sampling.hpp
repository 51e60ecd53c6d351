/// The last step of a model: from logits [N, V], in f32, f16 or bf16, to tokens and probabilities.
///
/// "Best" means the larger value, then the lower index. A row with a NaN, or with no allowed token
/// above -inf, gives the id -1 and NaN values. Tokens at +inf are the only candidates in their row.
#pragma once

#include <cstdint>
#include <optional>

#include "mortar/export.hpp"
#include "mortar/runtime.hpp"
#include "mortar/view.hpp"

namespace mortar {

inline constexpr int64_t kMaxVocabulary = int64_t{1} << 22;
inline constexpr int64_t kMaxTopLogprobs = 1024;

/// One number for every row, or a view [N] that is read when the kernel runs. `{}` is the default.
template <class Number>
struct PerRow {
  std::optional<Number> number;
  View tensor;

  PerRow() = default;
  PerRow(Number value) : number(value) {}
  PerRow(const View& values) : tensor(values) {}
  PerRow(const MutableView& values) : tensor(values) {}
  explicit operator bool() const { return number.has_value() || static_cast<bool>(tensor); }
};

using RowFloats = PerRow<float>;      ///< A view of these is f32.
using RowIntegers = PerRow<int64_t>;  ///< A view of these is i32 or i64.

/// The size of the u8 `workspace` that a call on a GPU needs; it starts on 16 bytes. `histories` is
/// whether `prompt_ids` or `output_ids` is given. A call on the CPU needs none.
constexpr int64_t sampling_workspace_bytes(int64_t rows, int64_t vocabulary, bool histories) {
  return rows * (16384 + vocabulary * (histories ? 5 : 1));
}

/// The logit x of a token in the prompt or the output becomes x / repetition if it is positive, and
/// else x · repetition. If the output has it n > 0 times, frequency · n and presence are
/// subtracted.
struct Penalties {
  View prompt_ids;       ///< i32 or i64 [N, length], padded with -1.
  View output_ids;       ///< The same, with a length of its own.
  View prompt_counts;    ///< i32 [N, V], in place of the ids or beside them.
  View output_counts;    ///< The same.
  RowFloats repetition;  ///< Above 0; by default 1.
  RowFloats frequency;
  RowFloats presence;
};

/// The steps run in this order: soft_cap, bias, mask, penalties, temperature, min_p, top_k, top_p.
struct SamplingOptions {
  RowFloats temperature;  ///< Divides the logits; by default 1. At 0 only the best token is left.
  RowIntegers top_k;      ///< Keeps exactly the best k; 0 keeps all.
  RowFloats top_p;        ///< Keeps the fewest best that hold this share of the mass that is left.
  RowFloats min_p;        ///< Drops tokens under this share of the best one's probability.
  /// i32 [N, words]. Token v is allowed if bit v % 32 of word v / 32 is set, and not past the end.
  View mask;
  RowFloats soft_cap;  ///< c · tanh(x / c); 0 is none.
  View bias;           ///< [V] or [N, V].
  Penalties penalties;
  MutableView workspace;
};

/// Draws a token for each row into `out`, i64 [N]: the survivor with the largest logit plus Gumbel
/// noise, which is a hash of the row's seed, its position and the token. So the draw depends on
/// nothing else. `seeds` and `positions` may be `{}` only if the temperature is the number 0.
///
///     sample(logits, seeds, step, ids, {.temperature = 0.7F, .top_p = 0.9F});
MORTAR_EXPORT void sample(const View& logits, const RowIntegers& seeds,
                          const RowIntegers& positions, const MutableView& out,
                          const SamplingOptions& options = {}, const Context& context = {});

/// The logits that `sample` draws from, into `out` [N, V] of any float type, with -inf for dropped
/// tokens. At a temperature of 0 the best token's logit is not divided.
MORTAR_EXPORT void filter_logits(const View& logits, const MutableView& out,
                                 const SamplingOptions& options = {}, const Context& context = {});

/// As in SamplingOptions. At a temperature of 0 the best token has all the probability.
struct SoftmaxOptions {
  RowFloats temperature;
  RowFloats soft_cap;
  MutableView workspace;
};

/// Each may be absent.
struct LogprobsOutputs {
  MutableView chosen;      ///< f32 [N]: the log-probability of each row's id.
  MutableView ranks;       ///< i64 [N]: how many logits are at least as large as that id's.
  MutableView top_ids;     ///< i64 [N, top], best first; `top` is at most V and kMaxTopLogprobs.
  MutableView top_values;  ///< f32 [N, top], given with top_ids: their log-probabilities.
  MutableView logsumexp;   ///< f32 [N], of the logits over the temperature.
};

/// Log-probabilities with log_softmax's bits, without writing out the rows. `ids` is i32 or i64
/// [N], and is needed for `chosen` and `ranks`. An id of -1 gives NaN and a rank of -1.
MORTAR_EXPORT void logprobs(const View& logits, const View& ids, const LogprobsOutputs& out,
                            const SoftmaxOptions& options = {}, const Context& context = {});

/// `out` is [N, V], of any float type.
MORTAR_EXPORT void softmax(const View& logits, const MutableView& out,
                           const SoftmaxOptions& options = {}, const Context& context = {});
MORTAR_EXPORT void log_softmax(const View& logits, const MutableView& out,
                               const SoftmaxOptions& options = {}, const Context& context = {});

}  // namespace mortar

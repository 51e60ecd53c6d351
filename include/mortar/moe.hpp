/// Mixtures of experts, and the top-k of sparse attention.
///
/// "Best" means the larger value, then the lower index. Route n·K + j is token n's j-th choice. No
/// output's size depends on a tensor's values. Indices are read as i32 or i64, and written as i32.
#pragma once

#include <algorithm>
#include <cstdint>

#include "mortar/export.hpp"
#include "mortar/quantize.hpp"
#include "mortar/runtime.hpp"
#include "mortar/view.hpp"

namespace mortar {

inline constexpr int64_t kMaxExperts = 4096;
inline constexpr int64_t kMaxExpertsOfToken = 256;       ///< K, and also the groups.
inline constexpr int64_t kMaxRoutes = int64_t{1} << 30;  ///< With their padding.

/// How logits become scores. There is no default, because the wrong one fails silently.
enum class Scoring : int32_t {
  softmax = 1,  ///< Over all the experts.
  sigmoid,
  sqrt_softplus,  ///< √ln(1 + exp(x)), as DeepSeek V4.
};

struct RouteOptions {
  bool renormalize = false;  ///< Divides a token's weights by their sum + 1e-20.
  View bias;                 ///< [E]. It is added to the scores to choose, and is in no weight.
  /// Equal runs of experts, of which only the best `top_groups` take part. A group counts as the
  /// sum of its two best with a bias, and else as its best.
  int64_t groups = 1;
  int64_t top_groups = 1;
  float scale = 1;     ///< Multiplies every weight, last.
  View expert_scales;  ///< [E]. The same for each expert's, as Gemma 4 has it.
  View ids;            ///< [N, K]: choices that are already made. One of -1 gets a weight of 0.
};

/// Chooses each token's K best experts from `logits` [N, E], best first. `weights`, f32 [N, K], are
/// their scores, and `expert_ids` is i32 [N, K]. Without a bias or groups it chooses on the logits.
/// A row with a NaN gets NaN weights, and the ids 0 to K - 1.
///
///     moe_route(logits, Scoring::softmax, weights, ids, {.renormalize = true});
MORTAR_EXPORT void moe_route(const View& logits, Scoring scoring, const MutableView& weights,
                             const MutableView& expert_ids, const RouteOptions& options = {},
                             const Context& context = {});

/// The least length of SortedRoutes::routes, for N·K routes.
constexpr int64_t moe_sorted_length(int64_t routes, int64_t experts, int64_t block) {
  return (routes + std::min(routes, experts) * (block - 1)) / block * block;
}

struct SortedRoutes {
  /// Each expert's routes, ascending, and padded to a multiple of the block with the filler N·K,
  /// which also fills the end. Its length is a multiple of the block: see moe_sorted_length().
  MutableView routes;
  MutableView places;         ///< [N, K]: where each route is in `routes`, or -1.
  MutableView offsets;        ///< [experts + 1]: where each expert's routes start.
  MutableView block_experts;  ///< [length / block]: each block's expert, or -1.
};

struct SortOptions {
  int64_t block = 1;
  View expert_map;  ///< For each id, its local expert or -1. `offsets` counts the local ones.
};

/// Sorts the routes of `ids` [N, K] by expert. An id of -1 belongs to none.
MORTAR_EXPORT void moe_sort(const View& ids, const SortedRoutes& out,
                            const SortOptions& options = {}, const Context& context = {});

/// Row p of `out` is row routes[p] / top_k of x [N, H], or zeros for the filler N·top_k. Elements
/// may be of any type of 1, 2 or 4 bytes, so this also moves codes and scales.
MORTAR_EXPORT void moe_permute(const View& x, const View& routes, int64_t top_k,
                               const MutableView& out, const Context& context = {});

/// moe_permute of f32, f16 or bf16 rows, then quantize, in one pass.
MORTAR_EXPORT void moe_permute_quantize(const View& x, const View& routes, int64_t top_k,
                                        const MutableQuantized& out, const Context& context = {});

struct CombineOptions {
  float scale = 1;
  View shared;       ///< [N, H], of y's type: a shared expert's output.
  View shared_gate;  ///< [N] or [N, 1]: its gate, before the sigmoid.
};

/// out [N, H] = R(scale · Σ weights[n, j] · y[places[n, j]] + shared · σ(shared_gate)), summed in
/// f32 with j ascending. y is [rows, H], or [N, K, H] with no `places`. A place of -1 is skipped,
/// and its weight is not read. `out` may be `shared`.
MORTAR_EXPORT void moe_combine(const View& y, const View& weights, const View& places,
                               const MutableView& out, const CombineOptions& options = {},
                               const Context& context = {});

struct TopKOptions {
  View starts;  ///< [rows]. Each row's candidates are those from its start up to its end.
  View ends;
  /// [rows, blocks]. With it, index i becomes block_table[row, i / block_size] · block_size +
  /// i % block_size, or -1 where that block is negative.
  View block_table;
  int64_t block_size = 0;
};

/// The best k of each row of `scores` [rows, candidates], into `out` [rows, k]: their indices from
/// the row's start, ascending, and padded with -1. A NaN ranks last, below -inf.
MORTAR_EXPORT void top_k_indices(const View& scores, const MutableView& out,
                                 const TopKOptions& options = {}, const Context& context = {});

}  // namespace mortar

// A permutation on the CPU visits its places token by token, so that each token is read from memory
// once, and quantised once.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "cpu/launch.hpp"
#include "cpu/workspace.hpp"
#include "mortar/moe.hpp"

namespace mortar::cpu {
namespace {

/// Sorting a place costs as much as copying a shorter row.
constexpr int64_t kLeastRowBytes = 256;
/// Fewer tokens stay in the first-level cache in any order.
constexpr int64_t kLeastBytesToReorder = int64_t{32} << 10;

struct Originals {
  const int32_t* places;  ///< Each token's first.
  int64_t count;
  const int32_t* of_place;  ///< The first place that has the same token.
};

/// The places of a permutation, sorted by token. The fillers count as one more token.
class PlacesByToken {
 public:
  PlacesByToken(const TokensOfRoutes& routes, int64_t places)
      : tokens_(routes.tokens() + 1),
        memory_(1, 2 * places + tokens_ + 1, Workspace::Use::order),
        order_(reinterpret_cast<int32_t*>(memory_.of_task(0))),
        token_of_(order_ + places),
        ends_(token_of_ + places) {
    std::fill_n(ends_, tokens_ + 1, 0);
    for (int64_t place = 0; place < places; ++place) {
      token_of_[place] = static_cast<int32_t>(routes.top_k.divide(routes.routes(place)).quotient);
      ++ends_[token_of_[place] + 1];
    }
    std::partial_sum(ends_, ends_ + tokens_, ends_);
    for (int32_t place = 0; place < places; ++place) order_[ends_[token_of_[place]]++] = place;
  }

  [[nodiscard]] const int32_t* order() const { return order_; }

  /// Takes each token's first place out of the order.
  Originals split_off_originals() {
    int64_t count = 0;
    int32_t copies = 0;
    for (int32_t token = 0, begin = 0; token < tokens_; ++token) {
      const int32_t end = ends_[token];
      if (begin == end) continue;
      const int32_t first = order_[begin];
      for (int32_t i = begin; i < end; ++i) token_of_[order_[i]] = first;
      for (int32_t i = begin + 1; i < end; ++i) order_[copies++] = order_[i];
      ends_[count++] = first;
      begin = end;
    }
    return {ends_, count, token_of_};
  }

 private:
  int64_t tokens_;
  Workspace memory_;
  int32_t* order_;
  int32_t* token_of_;
  int32_t* ends_;
};

bool repeats_long_rows(const Grid& grid, const TokensOfRoutes& routes, const Rows& x) {
  return grid.tokens > routes.tokens() && grid.tokens <= kMaxRoutes &&
         grid.widest() * size_of(x.dtype) >= kLeastRowBytes;
}

template <int kBytes>
void copy_scales(ScaleRows scales, int64_t groups, int64_t places, const int32_t* original) {
  const bool adjacent = scales.step == kBytes && scales.quad_step == 4 * scales.step;
  for (int64_t place = 0; place < places; ++place) {
    if (original[place] == place) continue;
    Byte* to = scales.row(scales.keys.offset(0, place, 0));
    const Byte* from = scales.row(scales.keys.offset(0, original[place], 0));
    if (adjacent) {
      std::memcpy(to, from, groups * kBytes);
      continue;
    }
    for (int64_t group = 0; group < groups; ++group)
      std::memcpy(to + scales.column(group), from + scales.column(group), kBytes);
  }
}

}  // namespace

void launch(PermutePlan plan, const Context& context) {
  const int64_t bytes = plan.routes.tokens() * plan.grid.widest() * size_of(plan.x.dtype);
  if (bytes < kLeastBytesToReorder || !repeats_long_rows(plan.grid, plan.routes, plan.x))
    return launch<PermutePlan>(plan, context);
  const PlacesByToken sorted(plan.routes, plan.grid.tokens);
  plan.routes.order = sorted.order();
  launch<PermutePlan>(plan, context);
}

void launch(PermuteQuantizePlan plan, const Context& context) {
  if (!repeats_long_rows(plan.grid, plan.routes, plan.x))
    return launch<PermuteQuantizePlan>(plan, context);
  const int64_t places = plan.grid.tokens;
  const int32_t width = plan.grid.widest();
  PlacesByToken sorted(plan.routes, places);
  const Originals originals = sorted.split_off_originals();
  plan.routes.order = originals.places;
  plan.grid.tokens = originals.count;
  launch<PermuteQuantizePlan>(plan, context);
  if (originals.count == places) return;

  PermutePlan copy;
  copy.x = copy.out = plan.out.codes;
  copy.x.batch_stride = std::exchange(copy.x.token_stride, 0);
  copy.routes = {{reinterpret_cast<const Byte*>(originals.of_place), {sizeof(int32_t)}},
                 places,
                 Divisor(1),
                 sorted.order()};
  copy.grid = {.tokens = places - originals.count,
               .parts = {{1, width * plan.out.quantizer.format.bits / 8}},
               .traffic = 2};
  launch<PermutePlan>(copy, context);

  const ScaleRows& scales = plan.out.scales;
  if (!scales.keys) return;
  (scales.one_byte ? copy_scales<1> : copy_scales<4>)(scales, width / plan.out.quantizer.group,
                                                      places, originals.of_place);
}

}  // namespace mortar::cpu

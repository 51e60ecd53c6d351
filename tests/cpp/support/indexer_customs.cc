#include <algorithm>
#include <bit>

#include "support/customs.hpp"

namespace mortar::test {
namespace {

void fit_indexer(Recipe& r) {
  if (r.option("preshuffle").as<bool>()) {
    r.block_size = 16 * (1 + r.block_size % 3);
    r.width = (r.width + 15) / 16 * 16;
  }
  if (r.option("hadamard").as<bool>()) {
    r.width = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min<int64_t>(r.width, 256)));
  }
}

[[maybe_unused]] const bool kIndexerCustoms = set_customs(
    {Op::indexer_rope_quantize_cache, Op::write_indexer_cache, Op::gather_indexer_cache},
    {.widest = kMaxIndexerWidth, .fit = fit_indexer});

}  // namespace
}  // namespace mortar::test

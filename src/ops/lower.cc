#include "ops/lower.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace mortar {

Grid grid_over_rows(const Argument& x, int traffic, std::initializer_list<Rows*> tensors) {
  const auto size = [&](int axis) { return axis < -x->rank ? 1 : x->size(axis); };
  Grid grid{size(-4), size(-3), {{size(-2), static_cast<int32_t>(size(-1))}}, x->dtype};
  grid.traffic = traffic;
  int64_t& rows = grid.parts[0].rows;
  const auto continues = [&](const Rows* tensor) {
    int64_t next = 0;
    return !__builtin_mul_overflow(rows, tensor->row_stride, &next) && next == tensor->token_stride;
  };
  for (int merged = 0; merged < 2 && tensors.size() > 0; ++merged) {
    if (rows != 1 && grid.tokens != 1 && !std::ranges::all_of(tensors, continues)) break;
    for (Rows* tensor : tensors) {
      if (rows == 1) tensor->row_stride = tensor->token_stride;
      tensor->token_stride = std::exchange(tensor->batch_stride, 0);
    }
    rows *= std::exchange(grid.tokens, std::exchange(grid.batches, 1));
  }
  return grid;
}

Rows lower_parameter(Call& call, const char* name, const View& parameter, int64_t width) {
  return parameter ? call.input(name, parameter, kFloats).expect_shape({width}).rows() : Rows{};
}

Norm lower_norm(Call& call, const char* weight_name, const View& weight, int64_t width, float eps,
                float weight_offset) {
  call.expect(eps >= 0 && std::isfinite(eps), "eps", eps, "a finite number, 0 or more");
  call.expect(std::isfinite(weight_offset), "weight_offset", weight_offset, "a finite number");
  return {lower_parameter(call, weight_name, weight, width), {}, eps, weight_offset};
}

GivenFloat lower_scale(Call& call, const char* name, const Scale& scale, int64_t heads) {
  const auto check = [&](float value) {
    call.expect(value > 0 && std::isfinite(value), name, value, "a positive finite number");
  };
  if (!scale) call.refuse(name, "is absent", "a scale for these codes");
  if (scale.number) {
    call.expect_absent(static_cast<bool>(scale.tensor), name, "a number or a tensor, not both");
    check(*scale.number);
    return {nullptr, 0, *scale.number};
  }
  const Argument& values = call.input(name, scale.tensor, DType::f32);
  const bool single = std::ranges::count(values.shape(), 1) == values->rank;
  if (!single) values.expect_shape({heads});
  const GivenFloat given{values.data, single ? 0 : values.byte_stride(-1)};
  const int64_t distinct = given.stride == 0 ? 1 : heads;
  for (int64_t head = 0; call.on_cpu() && head < distinct; ++head) check(given(head));
  return given;
}

IndexLists lower_lists(const Call& call, const Argument& lists, int64_t end,
                       IndexArgument argument) {
  IndexLists lowered{lists.indices(), lists->rank == 2 ? lists->size(1) : 1, end, argument};
  if (lists->rank == 1) std::swap(lowered.indices.strides[0], lowered.indices.strides[1]);
  call.check_indices(lowered ? lists->size(0) : 0, [&](int64_t row, const auto& report) {
    for (int64_t entry = 0; entry < lowered.length; ++entry) lowered(row, entry, report);
  });
  return lowered;
}

Slots lower_slots(Call& call, const View& slots, const Argument& cache, int64_t tokens,
                  bool padded) {
  const Argument& list = call.input("slots", slots, kIntegers).expect_rank(1, 1);
  if (list->size(0) > tokens) list.refuse_shape("at most " + std::to_string(tokens) + " entries");
  if (list->size(0) < tokens && !padded) {
    list.refuse_shape("an entry for each of the " + std::to_string(tokens) +
                      " tokens; set padded if the later ones are padding");
  }
  return {list.indices(),          list->size(0), cache->size(0) * cache->size(1),
          Divisor(cache->size(1)), true,          cache.span_bytes()};
}

void check_tokens(const Call& call, const Grid& grid, const Slots& slots,
                  const Positions& positions) {
  if ((!slots.indices && !positions.indices) || grid.rows() == 0 || grid.widest() == 0) return;
  for (int64_t batch = 0; batch < grid.batches && call.on_cpu(); ++batch) {
    call.check_indices(grid.tokens, [&](int64_t token, const auto& report) {
      look_up_token(slots, positions, batch, token, report);
    });
  }
}

SequenceTable lower_sequences(Call& call, const Sequences& sequences, const Argument& cache,
                              int64_t tokens) {
  const Argument& blocks =
      call.input("block_table", sequences.block_table, kIntegers).expect_rank(2, 2);
  const Argument& starts = call.input("cumulative_lengths", sequences.cumulative_lengths, kIntegers)
                               .expect_shape({blocks->size(0) + 1});
  SequenceTable table{blocks.indices(), starts.indices(), blocks->size(0),        0,
                      cache->size(0),   tokens,           Divisor(cache->size(1))};
  if (__builtin_mul_overflow(blocks->size(1), cache->size(1), &table.longest))
    table.longest = INT64_MAX;
  if (!call.on_cpu()) return table;
  call.expect(table.starts(0) == 0, starts.name, static_cast<double>(table.starts(0)),
              "a first entry of 0");
  for (int64_t i = 0; i < table.sequences; ++i) {
    const int64_t start = table.starts(i);
    const int64_t end = table.starts(i + 1);
    if (end < start || end - start > table.longest || end > tokens) {
      call.refuse(starts.name, "holds " + std::to_string(end) + " after " + std::to_string(start),
                  "steps of 0 to " + std::to_string(table.longest) + ", up to the output's " +
                      std::to_string(tokens) + " rows");
    }
    const int64_t used = end == start ? 0 : (end - start - 1) / cache->size(1) + 1;
    call.check_indices(
        used, [&](int64_t entry, const auto& report) { table.block_of(i, entry, report); });
  }
  return table;
}

ElementCache lower_cache(Call& call, const Rows& rows, const char* scale_name, const Scale& scale,
                         int64_t heads) {
  if (kFp8.has(rows.dtype)) {
    return {rows, true, code_format(rows.dtype), lower_scale(call, scale_name, scale, heads)};
  }
  call.expect_absent(static_cast<bool>(scale), scale_name,
                     "none, since the cache is not of an FP8 type");
  return {rows};
}

FlashMlaCache lower_flash_cache(Call& call, const Rows& rows, const Scale& scale, bool pow2) {
  call.expect_absent(static_cast<bool>(scale), "scale",
                     "none, since FlashMLA's format holds its own");
  const uint64_t starts =
      reinterpret_cast<uintptr_t>(rows.data) | rows.batch_stride | rows.token_stride;
  if (starts % 2 != 0) call.refuse("cache", "has slots at odd addresses", "alignment for bf16");
  if (starts % 16 != 0) call.note_unaligned();
  // With this floor, a scale is at least 1e-4 before it is raised.
  const Quantizer quantizer{code_format(DType::e4m3), pow2 ? ScaleRule::pow2 : ScaleRule::ratio,
                            FlashMlaCache::kGroup, pow2 ? 448 * 1e-4F : 0};
  Rows key = shifted(rows, FlashMlaCache::kKeyOffset);
  key.dtype = DType::bf16;
  return {{rows, shifted(rows, FlashMlaCache::kLatent), quantizer}, {key}};
}

}  // namespace mortar

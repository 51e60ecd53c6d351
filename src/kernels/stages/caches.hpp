// Each format of a paged cache. It has those of these that its operators need:
//   sink_of      takes a stage's f32 results, place by place
//   write_to     writes a whole expression
//   copy_to      writes a tensor that no stage changes
//   gather_from  reads the tile's slots into an output
#pragma once

#include "kernels/stages/quantize.hpp"

namespace mortar::MORTAR_BACKEND {

// ElementCache

template <class Type, class Starts, class Scales>
struct ElementSink {
  TileRows<Type, Starts> rows;
  const ElementCache& cache;
  bool quantized;
  Scales scale_of;
  Precision<Type> precision;

  MORTAR_FN explicit operator bool() const { return static_cast<bool>(rows); }

  template <class At>
  MORTAR_FN void put(At at, typename At::Floats values) const {
    if (__builtin_expect(!quantized, 1)) return rows.put(at, values);
    auto x = round_at<Rounding::handoff>(precision, values) / scale_of(at.row);
    rows.as(Low8{}).put(at, from_bits(encode(cache.format, x)));
  }
};

template <class Type>
MORTAR_FN auto sink_of(Tile auto& tile, const ElementCache& cache, Precision<Type> precision) {
  auto rows = tile.slot_rows_to_write(precision.type, cache.rows);
  auto scale_of = [&cache, first = tile.head(0), step = tile.head(1) - tile.head(0)](int row) {
    return cache.scale(first + row * step);
  };
  return ElementSink<Type, decltype(rows.start), decltype(scale_of)>{rows, cache, cache.quantized,
                                                                     scale_of, precision};
}

MORTAR_FN void write_to(Tile auto& tile, const ElementCache& cache, const auto& y, auto precision) {
  put_all(tile, sink_of(tile, cache, precision), y);
}

MORTAR_FN void copy_to(Tile auto& tile, const ElementCache& cache, const Rows& x, auto precision) {
  if (!tile.has_slot()) return;
  auto sink = sink_of(tile, cache, precision.without(Rounding::handoff));
  if (!sink.quantized) return tile.copy(tile.rows(precision.type, x), sink.rows);
  put_all(tile, sink, input(tile, precision.type, x));
}

MORTAR_FN void gather_from(Tile auto& tile, const ElementCache& cache, auto type, const Rows& out) {
  auto stored = tile.slot_rows(type, cache.rows);
  if (!cache.quantized) return tile.copy(stored, tile.rows(type, out));
  auto codes = tile.read_anywhere(stored.as(Low8{}));
  dequantize_groups(
      tile, [=](auto at) { return bits(codes(at)); }, cache.format, tile.width,
      [&](int row, int /*group*/) -> Float { return cache.scale(tile.head(row)); },
      tile.rows(type, out));
}

// Bf16Cache

/// Rounds what it takes as a stage's hand-off does.
template <class Sink, class Type>
struct HandOffSink {
  Sink sink;
  Precision<Type> precision;

  template <class At>
  MORTAR_FN void put(At at, typename At::Floats values) const {
    sink.put(at, round_at<Rounding::handoff>(precision, values));
  }
};

template <class Sink, class Type>
MORTAR_FN HandOffSink<Sink, Type> handing_off(const Sink& sink, Precision<Type> precision) {
  return {sink, precision};
}

MORTAR_FN auto sink_of(Tile auto& tile, const Bf16Cache& cache, auto precision) {
  return handing_off(tile.slot_rows_to_write(BF16{}, cache.rows), precision);
}

MORTAR_FN void gather_from(Tile auto& tile, const Bf16Cache& cache, auto type, const Rows& out) {
  auto stored = tile.read(tile.slot_rows(BF16{}, cache.rows));
  put_all(tile, tile.rows(type, out),
          [=](auto at) { return scaled(stored(at), Float(1.0F), type); });
}

// GroupCache

/// Rows of codes that lie in runs of kShuffleTile, `run_stride` bytes apart.
template <class Starts>
struct CodeRuns {
  TileRows<Low8, Starts> rows;
  int run_stride;

  template <class At>
  [[nodiscard]] MORTAR_FN Byte* address(At at) const {
    return rows.address(at.moved(at.column / kShuffleTile * (run_stride - kShuffleTile)));
  }

  template <class V, class Extent>
  MORTAR_FN V operator()(At<V, Extent> at) const {
    if constexpr ((kLanes<V>) > kShuffleTile) {
      return {(*this)(at.low()), (*this)(at.high())};
    } else {
      return load<V>(Low8{}, address(at), at.extent);
    }
  }

  template <class V, class Extent>
  MORTAR_FN void put(At<V, Extent> at, V codes) const {
    if constexpr ((kLanes<V>) > kShuffleTile) {
      if (run_stride != kShuffleTile) {
        put(at.low(), codes.low);
        return put(at.high(), codes.high);
      }
    }
    store(codes, Low8{}, address(at), at.extent);
  }
};

/// Scales in a u8 cache may be unaligned.
MORTAR_FN void copy_scale(void* to, const void* from) { __builtin_memcpy(to, from, 4); }

/// `x` needs no more rounding, and is cheap to read twice.
MORTAR_FN void quantize(Tile auto& tile, const auto& x, const GroupCache& cache) {
  auto rows = tile.slot_rows_to_write(Low8{}, cache.codes, cache.tile_gap);
  auto scales = tile.slot_rows(Low8{}, cache.scales).start;
  CodeRuns<decltype(scales)> codes{rows, cache.run_stride};
  quantize_groups(
      tile, x, cache.quantizer,
      [=](int row, int group, uint32_t scale) { copy_scale(scales(row) + 4 * group, &scale); },
      [=](auto at, auto encoded) { codes.put(at, from_bits(encoded)); });
}

MORTAR_FN void write_to(Tile auto& tile, const GroupCache& cache, const auto& y, auto precision) {
  quantize(tile, tile.hold(handed_off(y, precision)), cache);
}

MORTAR_FN void copy_to(Tile auto& tile, const GroupCache& cache, const Rows& x, auto precision) {
  quantize(tile, input(tile, precision.type, x), cache);
}

/// For codes that are not preshuffled.
MORTAR_FN void gather_from(Tile auto& tile, const GroupCache& cache, auto type, const Rows& out) {
  auto codes = tile.read_anywhere(tile.slot_rows(Low8{}, cache.codes));
  auto scales = tile.slot_rows(Low8{}, cache.scales).start;
  auto scale_of = [=](int row, int group) -> Float {
    float scale = 0;
    copy_scale(&scale, scales(row) + 4 * group);
    return scale;
  };
  dequantize_groups(
      tile, [=](auto at) { return bits(codes(at)); }, cache.quantizer.format, cache.quantizer.group,
      scale_of, tile.rows(type, out));
}

/// For one group a row.
MORTAR_FN void gather_from(Tile auto& tile, const GroupCache& cache, auto /*type*/,
                           const StoredGroups& out) {
  auto codes = tile.slot_rows(Low8{}, cache.codes, cache.tile_gap);
  if (cache.run_stride == kShuffleTile) {
    tile.copy(codes, tile.rows(Low8{}, out.codes));
  } else {
    put_all(tile, tile.rows(Low8{}, out.codes), CodeRuns<Strided>{codes, cache.run_stride});
  }
  auto from = tile.slot_rows(Low8{}, cache.scales).start;
  auto to = tile.rows(F32{}, out.scales).start;
  tile.for_each_row([=](int row) { copy_scale(to(row), from(row)); });
}

// FlashMlaCache, whose parts are the latent and the key

MORTAR_FN void gather_from(Tile auto& tile, const FlashMlaCache& cache, auto type, Rows out) {
  if (tile.part == 0) return gather_from(tile, cache.latent, type, out);
  out.data += FlashMlaCache::kLatent * size_in_bytes(type);
  gather_from(tile, cache.key, type, out);
}

}  // namespace mortar::MORTAR_BACKEND

// The operators that treat each row alike: norms, gated activations, quantisation and permuting.
#include <functional>
#include <optional>

#include "reference/formulas.hpp"
#include "reference/reference.hpp"

namespace mortar::reference {
namespace {

/// Gives row `index` of an operator's result, or nothing if that row is left untouched.
using Source = std::function<std::optional<Reals>(int64_t index)>;

/// h of a norm. Notes the residual stream's new row on the way.
Reals norm_input(const View& x, const Residual& residual, int64_t row, Narrowing narrow,
                 Expected& expected) {
  Reals h = read(row_of(x, row));
  if (!residual.in) return h;
  const Row stream = row_of(residual.in, row);
  for (int64_t i = 0; i < stream.width; ++i) h[i] = h[i] + stream[i];
  expected.expect(row_of(residual.out, row), h);
  return narrow.at(Rounding::residual, h);
}

Source rms_norm_rows(const View& x, const View& weight, const RmsNormOptions& options,
                     Expected& expected) {
  return [&](int64_t row) {
    const Narrowing narrow{x.dtype, options.rounding};
    return rms_normalized(norm_input(x, options.residual, row, narrow, expected), weight,
                          options.eps, options.weight_offset, narrow);
  };
}

Source layer_norm_rows(const View& x, const View& weight, const View& bias,
                       const LayerNormOptions& options, Expected& expected) {
  return [&](int64_t row) {
    const Reals h = norm_input(x, options.residual, row, {x.dtype, options.rounding}, expected);
    return layer_normalized(h, weight, bias, options.eps);
  };
}

Source gated_rows(const View& gate, const View& up, Activation activation,
                  const GateOptions& options) {
  return [&, activation](int64_t row) -> std::optional<Reals> {
    if (options.counts) {
      const int64_t count = integer_at(options.counts, row / gate.size(1));
      if (row % gate.size(1) >= count || count > gate.size(1)) return std::nullopt;
    }
    return gated(row_of(gate, row), row_of(up, row), activation, options);
  };
}

Source gated_norm_rows(const View& x, const View& gate, const View& weight, GateOrder order,
                       const GatedNormOptions& options) {
  return [&, order](int64_t row) {
    const Narrowing narrow{x.dtype, options.rounding};
    const auto gated_by_row = [&](Reals y) {
      const Row g = row_of(gate, row);
      for (int64_t i = 0; i < g.width; ++i) y[i] = y[i] * activated(options.activation, g[i]);
      return y;
    };
    const auto normalized = [&](const Reals& h) {
      const View own = weight.rank == 2 ? weight.select(0, row % weight.size(0)) : weight;
      return narrow.at(Rounding::norm,
                       rms_normalized(h, own, options.eps, options.weight_offset, narrow));
    };
    const Reals values = read(row_of(x, row));
    return order == GateOrder::norm_first ? gated_by_row(normalized(values))
                                          : normalized(gated_by_row(values));
  };
}

/// The row of x that a place takes: none for the filler, and nothing if its route is out of range.
std::optional<Row> routed_row(const View& x, const View& routes, int64_t top_k, int64_t place) {
  const int64_t route = integer_at(routes, place);
  if (route < 0 || route > x.size(0) * top_k) return std::nullopt;
  return route / top_k < x.size(0) ? row_of(x, route / top_k) : Row();
}

void expect_rows(const Source& source, const View& out, Expected& expected) {
  for (int64_t row = 0; row < row_count(out); ++row) {
    if (const auto values = source(row)) expected.expect(row_of(out, row), *values);
  }
}

/// Finds codes and scales. The scales' view may hold several matrices, each padded by itself.
class QuantizedLayout {
 public:
  explicit QuantizedLayout(const Quantized& tensor) : tensor_(tensor) {
    const bool plain = tensor.quant.scale_layout == ScaleLayout::plain;
    const int64_t matrices = plain ? 1 : leading_count(tensor.scales, 2);
    rows = matrices == 0 ? 0 : row_count(tensor.codes) / matrices;
    padded_rows = plain ? rows : tensor.scales.size(-2);
    const int64_t width =
        tensor.codes.size(-1) * (code_type(tensor.quant.format) == DType::e2m1x2 ? 2 : 1);
    group = group_size(tensor.quant, width);
    groups = width / group;
    padded_groups = plain ? groups : (groups + 3) / 4 * 4;
  }

  [[nodiscard]] Row codes(int64_t row, int64_t k) const {
    Row all = row_of(tensor_.codes, row);
    all.dtype = code_type(tensor_.quant.format);
    return all.part(k * (all.width / groups), all.width / groups);
  }

  [[nodiscard]] Row scale(int64_t matrix, int64_t m, int64_t k) const {
    const View& scales = tensor_.scales;
    switch (tensor_.quant.scale_layout) {
      case ScaleLayout::swizzled: {
        const int64_t tile = m / 128 * (padded_groups / 4) + k / 4;
        const int64_t byte = tile * 512 + m % 32 * 16 + m / 32 % 4 * 4 + k % 4;
        return row_of(scales, matrix * padded_rows).as(scale_type(tensor_.quant.format), byte, 1);
      }
      case ScaleLayout::packed: {
        const Row word = row_of(scales, matrix * padded_rows + m).as(DType::u8, k / 4, 4);
        return word.as(DType::e8m0, k % 4, 1);
      }
      default:
        return row_of(scales, m).as(scale_type(tensor_.quant.format), k, 1);
    }
  }

  int64_t rows = 0;  ///< In one matrix.
  int64_t padded_rows = 0;
  int64_t group = 0;
  int64_t groups = 0;
  int64_t padded_groups = 0;

 private:
  Quantized tensor_;
};

void expect_quantized(const Source& source, Narrowing narrow, const Quantized& out,
                      Expected& expected) {
  const QuantizedLayout layout(out);
  const auto expect_padding = [&](int64_t matrix, int64_t m, int64_t first) {
    for (int64_t k = first; k < layout.padded_groups; ++k) {
      expected.expect(layout.scale(matrix, m, k).as(DType::u8, 0, 1), 0);
    }
  };
  for (int64_t row = 0; row < row_count(out.codes); ++row) {
    const int64_t matrix = row / layout.rows;
    const int64_t m = row % layout.rows;
    if (const auto values = source(row)) {
      const Reals x = narrow.handoff(*values);
      for (int64_t k = 0; k < layout.groups; ++k) {
        const Group group = quantized(std::span(x).subspan(k * layout.group, layout.group),
                                      out.quant, scale_of(out.scale));
        expected.expect(layout.codes(row, k), group.quotients);
        if (out.scales) expected.expect(layout.scale(matrix, m, k), group.scale);
      }
    }
    expect_padding(matrix, m, layout.groups);  // Beside a masked row too.
    if (m + 1 < layout.rows) continue;
    for (int64_t spare = layout.rows; spare < layout.padded_rows; ++spare) {
      expect_padding(matrix, spare, 0);
    }
  }
}

}  // namespace

void rms_norm(const View& x, const View& weight, const MutableView& out,
              const RmsNormOptions& options, Expected& expected) {
  expect_rows(rms_norm_rows(x, weight, options, expected), out, expected);
}

void layer_norm(const View& x, const View& weight, const View& bias, const MutableView& out,
                const LayerNormOptions& options, Expected& expected) {
  expect_rows(layer_norm_rows(x, weight, bias, options, expected), out, expected);
}

void gated_activation(const View& gate, const View& up, Activation activation,
                      const MutableView& out, const GateOptions& options, Expected& expected) {
  expect_rows(gated_rows(gate, up, activation, options), out, expected);
}

void rms_norm_gated(const View& x, const View& gate, const View& weight, GateOrder order,
                    const MutableView& out, const GatedNormOptions& options, Expected& expected) {
  expect_rows(gated_norm_rows(x, gate, weight, order, options), out, expected);
}

void rms_norm_gated_quantize(const View& x, const View& gate, const View& weight, GateOrder order,
                             const MutableQuantized& out, const GatedNormOptions& options,
                             Expected& expected) {
  expect_quantized(gated_norm_rows(x, gate, weight, order, options), {x.dtype, options.rounding},
                   out, expected);
}

void quantize(const View& x, const MutableQuantized& out, Expected& expected) {
  const Source rows = [&](int64_t row) { return read(row_of(x, row)); };
  expect_quantized(rows, {x.dtype, Rounding::once}, out, expected);
}

void moe_permute(const View& x, const View& routes, int64_t top_k, const MutableView& out,
                 Expected& expected) {
  const int64_t bytes = out.size(1) * size_of(out.dtype);
  for (int64_t place = 0; place < out.size(0); ++place) {
    if (const auto row = routed_row(x, routes, top_k, place)) {
      expected.expect(row_of(out, place).as(DType::u8, 0, bytes),
                      row->width > 0 ? read(row->as(DType::u8, 0, bytes)) : Reals(bytes));
    }
  }
}

void moe_permute_quantize(const View& x, const View& routes, int64_t top_k,
                          const MutableQuantized& out, Expected& expected) {
  const Source rows = [&](int64_t place) -> std::optional<Reals> {
    const auto row = routed_row(x, routes, top_k, place);
    if (!row) return std::nullopt;
    return row->width > 0 ? read(*row) : Reals(x.size(1));
  };
  expect_quantized(rows, {x.dtype, Rounding::once}, out, expected);
}

void dequantize(const Quantized& x, const MutableView& out, Expected& expected) {
  const QuantizedLayout layout(x);
  for (int64_t row = 0; row < row_count(out); ++row) {
    for (int64_t k = 0; k < layout.groups; ++k) {
      const Real stored = x.scales ? layout.scale(row / layout.rows, row % layout.rows, k)[0] : 1;
      expected.expect(row_of(out, row).part(k * layout.group, layout.group),
                      decoded(read(layout.codes(row, k)), stored * scale_of(x.scale), out.dtype));
    }
  }
}

void rms_norm_quantize(const View& x, const View& weight, const MutableQuantized& out,
                       const RmsNormOptions& options, Expected& expected) {
  expect_quantized(rms_norm_rows(x, weight, options, expected), {x.dtype, options.rounding}, out,
                   expected);
}

void layer_norm_quantize(const View& x, const View& weight, const View& bias,
                         const MutableQuantized& out, const LayerNormOptions& options,
                         Expected& expected) {
  expect_quantized(layer_norm_rows(x, weight, bias, options, expected), {x.dtype, options.rounding},
                   out, expected);
}

void gated_activation_quantize(const View& gate, const View& up, Activation activation,
                               const MutableQuantized& out, const GateOptions& options,
                               Expected& expected) {
  expect_quantized(gated_rows(gate, up, activation, options), {gate.dtype, options.rounding}, out,
                   expected);
}

}  // namespace mortar::reference

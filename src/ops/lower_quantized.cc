#include <cmath>
#include <type_traits>

#include "ops/lower.hpp"

namespace mortar {
namespace {

using std::to_string;

struct FormatFacts {
  DType codes;
  DType scales;
  int group;  ///< 0 where the caller chooses.
};

constexpr FormatFacts kFormats[] = {
    {DType::e4m3, DType::f32, 0},    {DType::e4m3fnuz, DType::f32, 0},
    {DType::e5m2, DType::f32, 0},    {DType::i8, DType::f32, 0},
    {DType::e4m3, DType::e8m0, 32},  {DType::e2m1x2, DType::e8m0, 32},
    {DType::e2m1x2, DType::e4m3, 16}};

int64_t round_up(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

int32_t group_size(const Call& call, const Argument& x, const Quant& quant,
                   const FormatFacts& facts) {
  const int64_t width = x->size(-1);
  if (facts.group != 0) {
    if (quant.group != kFormatGroup && quant.group != facts.group) {
      call.refuse("group", "is " + to_string(quant.group),
                  "the format's " + to_string(facts.group));
    }
    if (width % facts.group != 0) {
      x.refuse_shape("a width that is a multiple of the format's group, " + to_string(facts.group));
    }
    return facts.group;
  }
  if (quant.group == kPerRow || quant.group == kStatic) return static_cast<int32_t>(width);
  if (quant.group <= 0 || quant.group > kMaxWidth || width % quant.group != 0) {
    call.refuse("group", "is " + to_string(quant.group),
                "a divisor of the width " + to_string(width) + ", \"row\" or \"static\"");
  }
  return static_cast<int32_t>(quant.group);
}

Quantizer lower_quantizer(Call& call, const Argument& x, const Quant& quant,
                          const FormatFacts& facts, const Scale& scale) {
  Quantizer result{code_format(facts.codes), ScaleRule::ratio, group_size(call, x, quant, facts),
                   quant.amax_floor};
  call.expect(quant.amax_floor >= 0 && std::isfinite(quant.amax_floor), "amax_floor",
              quant.amax_floor, "a finite number, 0 or more");
  if (quant.max_code != 0) {
    if (!(quant.max_code >= 1 && quant.max_code <= result.format.largest)) {
      call.refuse("max_code", "is " + Call::text(quant.max_code),
                  "1 to " + Call::text(result.format.largest));
    }
    result.format.largest = quant.max_code;
    result.format.lowest = -quant.max_code;
  }
  const bool microscaled = facts.scales == DType::e8m0;
  call.expect_absent(quant.ocp && !microscaled, "ocp", "it only for mxfp8 and mxfp4");
  if (quant.group == kStatic || quant.format == Format::nvfp4) {
    call.expect_absent(quant.pow2, "pow2", "it neither for a static scale nor for nvfp4");
    result.rule = quant.group == kStatic ? ScaleRule::given : ScaleRule::nvfp4;
    result.given = lower_scale(call, "scale", scale);
  } else {
    call.expect_absent(static_cast<bool>(scale), "scale",
                       "none unless the group is static or the format nvfp4");
    if (quant.pow2 || microscaled) result.rule = quant.ocp ? ScaleRule::ocp : ScaleRule::pow2;
  }
  result.exponent_only = microscaled || quant.scale_layout == ScaleLayout::packed;
  const bool possible = quant.scale_layout == ScaleLayout::plain ||
                        (quant.scale_layout == ScaleLayout::swizzled && facts.group != 0) ||
                        (quant.scale_layout == ScaleLayout::packed &&
                         result.rule != ScaleRule::nvfp4 && (quant.pow2 || microscaled));
  call.expect(possible, "scale_layout", static_cast<int>(quant.scale_layout),
              "plain, swizzled for a block format, or packed for pow2 scales");
  return result;
}

/// `keys` steps through `outer` x `inner` matrices of `rows` x `groups` scales.
ScalePadding padding_of(const Rows& keys, int64_t outer, int64_t inner, int64_t rows,
                        int64_t padded_rows, int64_t groups) {
  const int64_t padded_groups = round_up(groups, 4);
  const int64_t cells = padded_rows * padded_groups - rows * groups;
  return {outer * inner * cells,
          keys,
          rows,
          groups,
          Divisor(inner),
          Divisor(cells),
          Divisor(padded_groups - groups),
          Divisor(padded_groups)};
}

int64_t size_or_one(const Argument& x, int axis) { return axis < -x->rank ? 1 : x->size(axis); }

void lower_swizzled(const Argument& x, const Argument& scales, int64_t groups,
                    QuantizedRows& result) {
  constexpr int64_t kRowTile = 128;
  const bool by_expert = x->rank == 3 && scales->rank == 3;
  const int64_t experts = by_expert ? x->size(0) : 1;
  const int64_t inner = size_or_one(x, -2);
  const int64_t rows = by_expert ? inner : size_or_one(x, -4) * size_or_one(x, -3) * inner;
  const int64_t padded_rows = round_up(rows, kRowTile);
  const int64_t padded_groups = round_up(groups, 4);
  const int64_t shape[] = {experts, padded_rows, padded_groups};
  scales.expect_shape(std::span(shape).last(by_expert ? 3 : 2));
  if (scales.data != nullptr &&
      (scales->stride(-1) != 1 || scales->stride(-2) != padded_groups ||
       (experts > 1 && scales->stride(0) != padded_rows * padded_groups))) {
    scales.refuse_strides("contiguous bytes");
  }
  const Rows keys{scales.data, size_or_one(x, -3) * inner, by_expert ? padded_rows : inner, 1};
  result.scales = {keys, 1, 512, padded_groups / 4, true};
  result.padding = padding_of(keys, 1, experts, rows, padded_rows, groups);
}

void lower_packed(const Argument& x, const Argument& scales, int64_t groups,
                  QuantizedRows& result) {
  const int64_t rows = size_or_one(x, -2);
  auto shape = x->shape;
  shape[x->rank - 1] = round_up(groups, 4) / 4;
  const bool padded =
      x->rank > 1 && scales->rank == x->rank && scales->size(-2) == round_up(rows, 4);
  if (padded) shape[x->rank - 2] = round_up(rows, 4);
  const Rows keys = scales.expect_shape(std::span(shape).first(x->rank)).strided_rows();
  result.scales = {keys, 1, scales.byte_stride(-1), 0, true};
  result.padding = padding_of(keys, size_or_one(x, -4), size_or_one(x, -3), rows,
                              size_or_one(scales, -2), groups);
}

template <class Void>
QuantizedRows lower(Call& call, const Argument& x, const BasicQuantized<Void>& tensor) {
  const auto declare = [&](const char* name, const BasicView<Void>& view,
                           Types types) -> const Argument& {
    if constexpr (std::is_const_v<Void>) {
      return call.input(name, view, types);
    } else {
      return call.output(name, view, types);
    }
  };
  const Quant& quant = tensor.quant;
  const auto index = static_cast<size_t>(quant.format);
  call.expect(index < std::size(kFormats), "format", static_cast<int>(quant.format), "a Format");
  const FormatFacts& facts = kFormats[index];
  QuantizedRows result{lower_quantizer(call, x, quant, facts, tensor.scale)};
  const bool nibbles = facts.codes == DType::e2m1x2;
  const int64_t width = x->size(-1);
  result.codes =
      declare("codes", tensor.codes, Types(facts.codes) | (nibbles ? DType::u8 : facts.codes))
          .expect_shape_but(x, -1, nibbles ? width / 2 : width)
          .rows();
  if (quant.group == kStatic) {
    call.expect_absent(static_cast<bool>(tensor.scales), "scales", "none with a static scale");
    return result;
  }
  const int64_t groups = quant.group == kPerRow ? 1 : width / result.quantizer.group;
  if (quant.scale_layout == ScaleLayout::packed) {
    lower_packed(x, declare("scales", tensor.scales, DType::i32), groups, result);
    return result;
  }
  const bool one_byte = facts.scales != DType::f32;
  const Argument& scales =
      declare("scales", tensor.scales, Types(facts.scales) | (one_byte ? DType::u8 : DType::f32));
  if (quant.scale_layout == ScaleLayout::swizzled) {
    lower_swizzled(x, scales, groups, result);
  } else {
    const int64_t step = scales.expect_shape_but(x, -1, groups).byte_stride(-1);
    result.scales = {scales.strided_rows(), step, 4 * step, 0, one_byte};
  }
  return result;
}

}  // namespace

QuantizedRows lower_quantized(Call& call, const Argument& x, const MutableQuantized& tensor) {
  return lower(call, x, tensor);
}

QuantizedRows lower_quantized(Call& call, const Argument& x, const Quantized& tensor) {
  return lower(call, x, tensor);
}

}  // namespace mortar

"""Quantisation, and the shapes and types of its outputs."""

import math
from typing import Any, TypeAlias

from mortar._arrays import (
    DType,
    T,
    Tensor,
    empty,
    flat_scale,
    float_output,
    is_array,
    pair,
    shape_of,
)
from mortar._kernels import kernels
from mortar.options import Quant, Rounding, flat_quant

QuantizedOut: TypeAlias = tuple[T | None, T | None] | None

_FP4 = "float4_e2m1fn_x2"

# For each format: the type of its codes, the type of its scales, and its own group size.
FORMATS = {
    "e4m3": ("float8_e4m3fn", "float32", None),
    "e4m3fnuz": ("float8_e4m3fnuz", "float32", None),
    "e5m2": ("float8_e5m2", "float32", None),
    "int8": ("int8", "float32", None),
    "mxfp8": ("float8_e4m3fn", "float8_e8m0fnu", 32),
    "mxfp4": (_FP4, "float8_e8m0fnu", 32),
    "nvfp4": (_FP4, "float8_e4m3fn", 16),
}


def _round_up(count: int, step: int) -> int:
    return (count + step - 1) // step * step


def _empty_scales(
    x: Any, shape: tuple[int, ...], quant: Quant, per_expert: bool
) -> tuple[Any, Any]:
    """The scales that the caller gets, and those that the kernel writes, padding included."""
    _, dtype, own_group = FORMATS[quant.format]
    outer, layout = shape[:-1], quant.scale_layout
    group = own_group or quant.group
    groups = 1 if group is None or isinstance(group, str) else shape[-1] // group

    if layout == "swizzled":
        experts = outer[:1] if per_expert else ()
        rows = math.prod(outer[len(experts) :])
        scales = empty(x, (*experts, _round_up(rows, 128), _round_up(groups, 4)), dtype)
        return scales, scales
    if layout == "packed":
        groups, dtype = (groups + 3) // 4, "int32"
    if layout == "plain" or not outer:
        scales = empty(x, (*outer, groups), dtype)
        return scales, scales
    if layout == "column_major":
        scales = empty(x, (*outer[:-1], groups, outer[-1]), dtype).swapaxes(-1, -2)
        return scales, scales
    padded = empty(x, (*outer[:-1], groups, _round_up(outer[-1], 4)), dtype).swapaxes(-1, -2)
    return padded[..., : outer[-1], :], padded


def quantized_outputs(
    operator: str,
    x: T,
    quant: Quant,
    scale: object,
    out: object,
    per_expert: bool = False,
    shape: tuple[int, ...] = (),
) -> tuple[tuple[T, T | None], tuple[object, ...]]:
    """(codes, scales) for values of `shape`, by default x's, and the end of the flat call."""
    options = flat_quant(operator, quant)
    codes, scales = pair(operator, out)
    written = scales
    lacks_scales = scales is None and quant.group != "static"
    if (codes is None or lacks_scales) and is_array(x):
        shape, dtype = shape or tuple(x.shape) or (1,), FORMATS[quant.format][0]
        if codes is None:
            codes = empty(x, (*shape[:-1], shape[-1] // 2) if dtype == _FP4 else shape, dtype)
        if lacks_scales:
            scales, written = _empty_scales(x, shape, quant, per_expert)
    return (codes, scales), (*options, codes, written, *flat_scale(scale))


def quantize(
    x: T,
    quant: Quant,
    *,
    scale: float | Tensor | None = None,
    out: QuantizedOut[T] = None,
    rounding: Rounding = Rounding.STAGED,
) -> tuple[T, T | None]:
    """Returns (codes, scales), with x ≈ codes · scales. No rounding flag changes them.

    Args:
        x: [..., width] of rank 1 to 4, in f32, f16 or bf16.
        quant: The format, the group and the scales' layout.
        scale: One positive f32 value, for the group "static" and for "nvfp4" only.
        out: (codes, scales). The codes are [..., width], or [..., width / 2] for FP4. Plain scales
            are [..., groups]. The group "static" has no scales: they are None.
    """
    result, flat = quantized_outputs("quantize", x, quant, scale, out)
    kernels().quantize(x, *flat)
    return result


def dequantize(
    codes: T,
    scales: Tensor | None,
    quant: Quant,
    *,
    dtype: DType | None = None,
    scale: float | Tensor | None = None,
    out: T | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> T:
    """y = codes · scales, rounded once to `dtype`. No rounding flag changes it.

    `codes`, `scales`, `quant` and `scale` are as `quantize` took or returned them. `dtype` is f32,
    f16 or bf16, and may be left out when `out` is given.
    """
    options = flat_quant("dequantize", quant)
    shape = shape_of(codes) if out is None else ()
    if shape and FORMATS[quant.format][0] == _FP4:
        shape = (*shape[:-1], shape[-1] * 2)
    y: T = float_output("dequantize", codes, shape, dtype, out)
    kernels().dequantize(*options, codes, scales, *flat_scale(scale), y)
    return y

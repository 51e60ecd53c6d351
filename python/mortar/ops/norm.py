"""RMSNorm and LayerNorm."""

from mortar._arrays import T, Tensor, empty_like
from mortar._choices import Activation, GateOrder
from mortar._kernels import in_place, kernels
from mortar.ops.quantize import QuantizedOut, quantized_outputs
from mortar.options import Quant, Rounding


def rms_norm(
    x: T,
    weight: Tensor | None = None,
    *,
    eps: float,
    weight_offset: float = 0.0,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    out: T | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> T:
    """y = h · r · (weight + weight_offset), with r = 1 / sqrt(mean(h²) + eps) over the last axis.

    Args:
        x: [..., width] of rank 1 to 4, in f32, f16 or bf16.
        weight: [width] in f32, f16 or bf16, never narrowed. None is all ones.
        residual: Like x. With it h = x + residual, and without it h = x.
        residual_out: Receives h, rounded to x's type. By default it is `residual` itself, which
            must then be neither a Parameter nor a view of one.
        out: Like x, and may be x.
    """
    if out is None:
        out = empty_like(x)
    if residual_out is None and residual is not None:
        residual_out = in_place("rms_norm", residual)
    kernels().rms_norm(x, weight, eps, weight_offset, residual, residual_out, rounding, out)
    return out


def layer_norm(
    x: T,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    out: T | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> T:
    """y = (h − mean) · r · weight + bias, with r = 1 / sqrt(mean((h − mean)²) + eps).

    The arguments are as for `rms_norm`. `bias` is like `weight`, and None is all zeros.
    """
    if out is None:
        out = empty_like(x)
    if residual_out is None and residual is not None:
        residual_out = in_place("layer_norm", residual)
    kernels().layer_norm(x, weight, bias, eps, residual, residual_out, rounding, out)
    return out


def rms_norm_quantize(
    x: T,
    weight: Tensor | None = None,
    *,
    eps: float,
    quant: Quant,
    scale: float | Tensor | None = None,
    weight_offset: float = 0.0,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    out: QuantizedOut[T] = None,
    rounding: Rounding = Rounding.STAGED,
) -> tuple[T, T | None]:
    """`rms_norm`, then `quantize`, in one pass. Returns (codes, scales)."""
    result, flat = quantized_outputs("rms_norm_quantize", x, quant, scale, out)
    if residual_out is None and residual is not None:
        residual_out = in_place("rms_norm_quantize", residual)
    kernels().rms_norm_quantize(
        x, weight, eps, weight_offset, residual, residual_out, rounding, *flat
    )
    return result


def layer_norm_quantize(
    x: T,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float,
    quant: Quant,
    scale: float | Tensor | None = None,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    out: QuantizedOut[T] = None,
    rounding: Rounding = Rounding.STAGED,
) -> tuple[T, T | None]:
    """`layer_norm`, then `quantize`, in one pass. Returns (codes, scales)."""
    result, flat = quantized_outputs("layer_norm_quantize", x, quant, scale, out)
    if residual_out is None and residual is not None:
        residual_out = in_place("layer_norm_quantize", residual)
    kernels().layer_norm_quantize(x, weight, bias, eps, residual, residual_out, rounding, *flat)
    return result


def rms_norm_gated(
    x: T,
    gate: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float,
    order: GateOrder,
    activation: Activation = "silu",
    weight_offset: float = 0.0,
    out: T | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> T:
    """rms_norm(x) · act(gate) for "norm_first", or rms_norm(x · act(gate)) for "gate_first".

    Args:
        x, gate: [..., width] of rank 1 to 4, in one of f32, f16 and bf16.
        weight: [width], or [H, width] for an x of [..., H, width]. None is all ones.
        out: Like x, and may be either input.
        rounding: With `NORM` the norm is R(R(h · r) · weight), as in Transformers.
    """
    if out is None:
        out = empty_like(x)
    kernels().rms_norm_gated(x, gate, weight, order, eps, activation, weight_offset, rounding, out)
    return out


def rms_norm_gated_quantize(
    x: T,
    gate: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float,
    order: GateOrder,
    quant: Quant,
    scale: float | Tensor | None = None,
    activation: Activation = "silu",
    weight_offset: float = 0.0,
    out: QuantizedOut[T] = None,
    rounding: Rounding = Rounding.STAGED,
) -> tuple[T, T | None]:
    """`rms_norm_gated` of [..., width] tensors, then `quantize`. Returns (codes, scales)."""
    result, flat = quantized_outputs("rms_norm_gated_quantize", x, quant, scale, out)
    kernels().rms_norm_gated_quantize(
        x, gate, weight, order, eps, activation, weight_offset, rounding, *flat
    )
    return result

"""Gated activations."""

from mortar._arrays import T, Tensor, empty_like
from mortar._kernels import kernels
from mortar.ops.quantize import QuantizedOut, quantized_outputs
from mortar.options import Activation, Quant, Rounding


def gated_activation(
    gate: T,
    up: Tensor,
    activation: Activation,
    *,
    limit: float | None = None,
    alpha: float = 1.0,
    up_bias: float = 0.0,
    counts: Tensor | None = None,
    out: T | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> T:
    """y = act(gate) · (up + up_bias).

    Args:
        gate, up: One shape of rank 1 to 4, each in f32, f16 or bf16. They may be the halves of a
            row, two tensors, or interleaved columns.
        activation: "silu" is g / (1 + exp(−alpha · g)), "gelu" uses erf, "gelu_tanh" is its tanh
            form, "relu2" is max(g, 0)², and "sigmoid" is 1 / (1 + exp(−g)).
        limit: Caps the gate from above, and clamps `up` on both sides before `up_bias` is added.
        counts: For [experts, rows, width] inputs, each expert's valid rows, as int32 or int64.
            Later rows of the output are not written.
        out: Of that shape, and may be either input. An allocated output has the gate's type.
    """
    if out is None:
        out = empty_like(gate)
    kernels().gated_activation(gate, up, activation, limit, alpha, up_bias, counts, rounding, out)
    return out


def gated_activation_quantize(
    gate: T,
    up: Tensor,
    activation: Activation,
    *,
    quant: Quant,
    scale: float | Tensor | None = None,
    limit: float | None = None,
    alpha: float = 1.0,
    up_bias: float = 0.0,
    counts: Tensor | None = None,
    out: QuantizedOut[T] = None,
    rounding: Rounding = Rounding.STAGED,
) -> tuple[T, T | None]:
    """`gated_activation`, then `quantize`, in one pass. Returns (codes, scales).

    With `counts`, swizzled scales are [experts, padded rows, padded groups].
    """
    result, flat = quantized_outputs(
        "gated_activation_quantize", gate, quant, scale, out, per_expert=counts is not None
    )
    kernels().gated_activation_quantize(
        gate, up, activation, limit, alpha, up_bias, counts, rounding, *flat
    )
    return result

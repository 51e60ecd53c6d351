"""Each operator in plain PyTorch: the benchmark's peer, and the tests' sound kernel.

Each has the arguments of mortar's operator, as far as its users need them, and computes in its
inputs' type. They are written for speed: fused library calls where there are any, no `out=` to copy
into, and no handling of padding tokens.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.dlpack import from_dlpack

from mortar import Quant

E4M3 = torch.float8_e4m3fn
_E2M1_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_EXPONENT_SHIFT = 23

Pair = tuple[Tensor, Tensor]


class Coding(NamedTuple):
    code_type: torch.dtype
    largest: float
    group: int = 0  # 0 for a whole row, or a static scale.
    scale_type: torch.dtype = torch.float32
    per_byte: int = 1


_CODINGS = {
    "e4m3": Coding(E4M3, 448),
    "e4m3fnuz": Coding(torch.float8_e4m3fnuz, 240),
    "e5m2": Coding(torch.float8_e5m2, 57344),
    "int8": Coding(torch.int8, 127),
    "mxfp8": Coding(E4M3, 448, 32, torch.uint8),
    "mxfp4": Coding(torch.uint8, 6, 32, torch.uint8, per_byte=2),
    "nvfp4": Coding(torch.uint8, 6, 16, E4M3, per_byte=2),
}
_LARGEST = {each.code_type: each.largest for each in _CODINGS.values()}


def coding_of(quant: Quant) -> Coding:
    own = _CODINGS[quant.format]
    return Coding(own.code_type, own.largest, quant.group) if isinstance(quant.group, int) else own


def saturate(values: Tensor, dtype: torch.dtype) -> Tensor:
    """To an 8-bit type. It may overwrite `values`."""
    if dtype == torch.int8:
        return values.round_().clamp_(-128, 127).to(dtype)
    return values.clamp_(-_LARGEST[dtype], _LARGEST[dtype]).to(dtype)


def rms_norm(
    x: Tensor, weight: Tensor | None = None, *, eps: float, residual: Tensor | None = None
) -> Tensor:
    if residual is not None:
        x = residual.add_(x)
    return functional.rms_norm(x, x.shape[-1:], weight, eps)


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float
) -> Tensor:
    # PyTorch takes f32 weights with 16-bit data on the CPU only.
    h = x if x.is_cpu else x.float()
    return functional.layer_norm(h, x.shape[-1:], weight, bias, eps).to(x.dtype)


def activate(gate: Tensor, activation: str) -> Tensor:
    if activation == "silu":
        return functional.silu(gate)
    if activation == "sigmoid":
        return torch.sigmoid(gate)
    if activation == "relu2":
        return functional.relu(gate).square_()
    return functional.gelu(gate, approximate={"gelu": "none", "gelu_tanh": "tanh"}[activation])


def gated_activation(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    return activate(gate, activation).mul_(up)


def rms_norm_gated(
    x: Tensor,
    gate: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float,
    order: str,
    activation: str = "silu",
) -> Tensor:
    h, act = x.float(), activate(gate.float(), activation)
    y = functional.rms_norm(h * act if order == "gate_first" else h, x.shape[-1:], None, eps)
    if weight is not None:
        y = y.mul_(weight)
    return (y if order == "gate_first" else y.mul_(act)).to(x.dtype)


def _angles(table: Tensor, rope: Any, positions: Tensor | None) -> Tensor:
    if positions is None:
        return table
    if rope.sections is None:
        return table[positions]
    if rope.section_layout != "chunked":
        raise NotImplementedError("only chunked sections")
    parts = table.split_with_sizes(rope.sections, dim=1)
    return torch.cat([part[positions[axis]] for axis, part in enumerate(parts)], -1)


def rotate(x: Tensor, rope: Any, positions: Tensor | None = None) -> Tensor:
    """x is [..., H, D]."""
    cos = _angles(rope.cos, rope, positions).to(x.dtype).unsqueeze(-2)
    sin = _angles(rope.sin, rope, positions).to(x.dtype).unsqueeze(-2)
    if rope.inverse:
        sin = -sin

    def members(row: Tensor, start: int = 0) -> Pair:
        stop, middle = start + rope.dim, start + rope.dim // 2
        if row.shape[-1] < rope.dim:  # A table of one entry a pair.
            return row, row
        if rope.pairing == "neox":
            return row[..., start:middle], row[..., middle:stop]
        return row[..., start:stop:2], row[..., start + 1 : stop : 2]

    (a, b), (cos_a, cos_b), (sin_a, sin_b) = members(x, rope.offset), members(cos), members(sin)
    parts = [a * cos_a - b * sin_a, b * cos_b + a * sin_b]
    if rope.pairing == "interleaved":
        parts = [torch.stack(parts, -1).flatten(-2)]
    if rope.dim < x.shape[-1]:
        parts = [x[..., : rope.offset], *parts, x[..., rope.offset + rope.dim :]]
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def apply_rope(q: Tensor, k: Tensor, rope: Any, positions: Tensor | None = None) -> Pair:
    return rotate(q, rope, positions), rotate(k, rope, positions)


def qk_norm_rope(
    q: Tensor, k: Tensor, q_weight: Tensor, k_weight: Tensor, *rotation: Any, eps: float
) -> Pair:
    return apply_rope(rms_norm(q, q_weight, eps=eps), rms_norm(k, k_weight, eps=eps), *rotation)


def store(rows: Tensor, cache: Tensor, slots: Tensor, scale: Any = None) -> None:
    if scale is not None:
        divisor = scale[:, None] if isinstance(scale, Tensor) else scale
        rows = saturate(rows.float() / divisor, cache.dtype)
    cache[slots // cache.shape[1], slots % cache.shape[1]] = rows


def write_kv_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    *,
    k_scale: float | None = None,
    v_scale: float | None = None,
) -> None:
    store(k, k_cache, slots, k_scale)
    store(v, v_cache, slots, v_scale)


def qk_norm_rope_cache(q: Tensor, k: Tensor, v: Tensor, *rest: Any, eps: float) -> Tensor:
    *weights_and_rotation, k_cache, v_cache, slots = rest
    q, k = qk_norm_rope(q, k, *weights_and_rotation, eps=eps)
    write_kv_cache(k, v, k_cache, v_cache, slots)
    return q


def mla_norm_rope_cache(
    latent: Tensor,
    k_rope: Tensor,
    weight: Tensor,
    rope: Any,
    positions: Tensor | None,
    cache: Tensor,
    slots: Tensor,
    *,
    eps: float,
) -> None:
    parts = [rms_norm(latent, weight, eps=eps), rotate(k_rope, rope, positions)]
    store(torch.cat(parts, -1), cache, slots)


def _next_exponent(scales: Tensor) -> Tensor:
    return (scales.view(torch.int32) + (1 << _EXPONENT_SHIFT) - 1) >> _EXPONENT_SHIFT


def _power_of_two(exponent: Tensor) -> Tensor:
    return (exponent.int() << _EXPONENT_SHIFT).view(torch.float32)


def _to_e2m1(values: Tensor) -> Tensor:
    size = values.abs()
    # The step between codes is 0.5, then 1, then 2, so the code is the least of three lines.
    code = torch.minimum((2 * size).round(), size.round() + 2)
    code = torch.minimum(code, (size / 2).round() + 4).clamp_(max=7) + 8 * (values < 0)
    # Packing from 16-bit words keeps every load contiguous.
    words = code.to(torch.uint8).view(torch.int16)
    return (words | words >> 4).to(torch.uint8)


def quantize(x: Tensor, quant: Quant, *, scale: float = 1.0) -> Pair:
    """With scales that it computes, in the plain layout."""
    coding = coding_of(quant)
    groups = x.float().unflatten(-1, (-1, coding.group or x.shape[-1]))
    amax = groups.abs().amax(-1).clamp_(min=quant.amax_floor)
    stored = divisors = amax / (coding.largest * scale)
    if quant.format == "nvfp4":
        stored = stored.to(E4M3)
        divisors = stored.float() * scale
    elif quant.pow2 or coding.scale_type == torch.uint8:
        exponents = _next_exponent(stored)
        divisors = _power_of_two(exponents)
        stored = divisors if quant.pow2 else exponents.to(torch.uint8)
    scaled = groups / divisors[..., None]
    if coding.per_byte == 2:
        return _to_e2m1(scaled).flatten(-2), stored
    codes = scaled.round_() if quant.format == "int8" else scaled
    return codes.to(coding.code_type).flatten(-2), stored


def dequantize(codes: Tensor, scales: Tensor, quant: Quant, *, dtype: torch.dtype) -> Tensor:
    """Without NVFP4's tensor scale."""
    coding = coding_of(quant)
    if coding.per_byte == 2:
        table = torch.tensor([*_E2M1_VALUES, *(-v for v in _E2M1_VALUES)], device=codes.device)
        codes = table[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()]
    factors = _power_of_two(scales) if coding.scale_type == torch.uint8 else scales.float()
    groups = codes.float().reshape(*scales.shape, coding.group)
    return groups.mul_(factors[..., None]).flatten(-2).to(dtype)


def _then_quantize(operator: Callable[..., Tensor]) -> Callable[..., Pair]:
    def fused(*arguments: Any, quant: Quant, **options: Any) -> Pair:
        return quantize(operator(*arguments, **options), quant)

    return fused


rms_norm_quantize = _then_quantize(rms_norm)
layer_norm_quantize = _then_quantize(layer_norm)
rms_norm_gated_quantize = _then_quantize(rms_norm_gated)
gated_activation_quantize = _then_quantize(gated_activation)


def indexer_parts(cache: Tensor) -> Pair:
    """An indexer cache's codes [blocks, B, D] and scales [blocks, B, 1], which the formulas take.

    Passing through DLPack hides that they share memory. torch.compile refuses to write to two
    views of one tensor that differ in type.
    """
    blocks, block, width = cache.shape
    parts = cache.flatten(1).split_with_sizes([block * (width - 4), block * 4], dim=1)
    codes, scales = map(from_dlpack, parts)
    return codes.view(E4M3).view(blocks, block, -1), scales.view(torch.float32)[..., None]


def write_indexer_cache(k: Tensor, cache: Pair, slots: Tensor) -> None:
    quant = Quant("e4m3", k.shape[-1], pow2=True, amax_floor=1e-4)
    for rows, part in zip(quantize(k, quant), cache, strict=True):
        store(rows, part, slots)


def indexer_rope_quantize_cache(
    q: Tensor,
    k: Tensor,
    head_weights: Tensor,
    k_weight: Tensor,
    k_bias: Tensor,
    *rest: Any,
    eps: float,
    weights_scale: float,
) -> Pair:
    rope, positions, cache, slots = rest
    q, k = apply_rope(q, layer_norm(k, k_weight, k_bias, eps=eps)[:, None], rope, positions)
    write_indexer_cache(k[:, 0], cache, slots)
    codes, scales = quantize(q, Quant("e4m3", q.shape[-1], pow2=True))
    return codes, head_weights * scales[..., 0] * weights_scale


def gather_kv_cache(cache: Tensor, block_table: Tensor, _: Tensor, *, tokens: int) -> Tensor:
    """For one sequence, whose length is given so that no tensor's value decides a shape."""
    return cache[:, :tokens].index_select(0, block_table[0]).flatten(0, 1)[:tokens]


def gather_indexer_cache(cache: Pair, *sequences: Tensor, tokens: int) -> Pair:
    codes, scales = (gather_kv_cache(part, *sequences, tokens=tokens) for part in cache)
    return codes, scales[:, 0]

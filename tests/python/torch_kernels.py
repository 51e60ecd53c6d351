"""Sound kernels for the checker to judge: the formulas, with the roundings that users give them."""

import torch

from mortar.calls import formulas
from mortar.calls.formulas import saturate


def require(condition):
    if not condition:
        raise NotImplementedError


def sequential_sum(x):
    """In f32 and in index order: as far from mortar's tree as a sound sum gets."""
    return torch.from_numpy(x.numpy().cumsum(-1, dtype="float32")[..., -1:].copy())


def rms_norm(x, weight=None, *, eps, weight_offset=0.0, residual=None, total=sequential_sum):
    """Rounds once."""
    h = x.float()
    if residual is not None:
        h = h + residual.float()
        residual.copy_(h)
    y = h * torch.rsqrt(total(h * h) / h.shape[-1] + eps)
    return (y * (weight_offset + (1 if weight is None else weight.float()))).to(x.dtype)


def layer_norm(x, weight=None, bias=None, *, eps, residual=None):
    """Narrows the residual sum."""
    h = x if residual is None else residual.add_(x)
    weight, bias = (None if t is None else t.float() for t in (weight, bias))
    return formulas.layer_norm(h.float(), weight, bias, eps=eps).to(x.dtype)


eager_gate = formulas.gated_activation


def fused_gate(gate, up, activation):
    return eager_gate(gate.float(), up.float(), activation).to(gate.dtype)


def exp2_gate(gate, up, activation):
    """SiLU as a GPU's fast maths has it."""
    require(activation == "silu")
    g = gate.float()
    return (g * (1 + torch.exp2(g * -1.4426950408889634)).reciprocal() * up).to(gate.dtype)


def fused_rope(q, k, rope, positions=None):
    pair = (q, k)
    return [
        x if x is None else formulas.rotate(x.float(), rope, positions).to(x.dtype) for x in pair
    ]


def eager_rope(q, k, rope, positions=None):
    require(rope.cos.dtype == q.dtype and k is not None)
    return formulas.apply_rope(q, k, rope, positions)


def staged_qk_norm_rope(q, k, q_weight, k_weight, rope, positions=None, *, eps):
    pairs = ((q, q_weight), (k, k_weight))
    q, k = (x if weight is None else rms_norm(x, weight, eps=eps) for x, weight in pairs)
    return fused_rope(q, k, rope, positions)


def write_kv_cache(k, v, k_cache, v_cache, slots, *, k_scale=None, v_scale=None, padded=False):
    tokens = (slots >= 0).nonzero()[:, 0]
    scales = {"k_scale": k_scale, "v_scale": v_scale}
    formulas.write_kv_cache(k[tokens], v[tokens], k_cache, v_cache, slots[tokens], **scales)


def quantize(x, quant, *, scale=None, encode=saturate):
    """Multiplies by the reciprocal, where mortar divides."""
    require(quant.group is not None and quant.scale_layout == "plain" and quant.max_code is None)
    dtype = formulas.coding_of(quant).code_type
    if quant.group == "static":
        return encode(x.float() * (1 / scale), dtype), None
    _, scales = formulas.quantize(x, quant)
    groups = x.float().unflatten(-1, (scales.shape[-1], -1))
    return encode(groups * scales[..., None].reciprocal(), dtype).flatten(-2), scales


def staged_rms_norm_quantize(x, weight=None, *, eps, quant, scale=None):
    return quantize(rms_norm(x, weight, eps=eps), quant, scale=scale)


def fused_gate_quantize(gate, up, activation, *, quant, scale=None):
    return quantize(fused_gate(gate.float(), up, activation), quant, scale=scale)

"""What a patched module calls. These run thousands of times a second, so they stay lean.

Each method computes what the lines that it replaces did. It runs the model's own code instead for
tensors that do not fit, where that code would widen its result, as under autocast, and when a
kernel refuses a call, which it does before it writes.
No input is changed in place, because hooks and caches may hold it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import mortar
from mortar import Error, Rope, Rounding
from mortar.patching.activations import activation_of
from mortar.patching.families import Family
from mortar.patching.guard import Guard, can_skip
from mortar.patching.inputs import dense_rows, takes, takes_heads, takes_pair, takes_parameter

Pair = tuple[Tensor, Tensor]
Rotation = Callable[..., Pair]


def _heads_on_axis_2(x: Tensor, heads_axis: int) -> Tensor:
    return dense_rows(x if heads_axis == 2 else x.transpose(1, 2))


def _heads_first(q_and_k: Any) -> Pair:
    q, k = q_and_k
    return q.transpose(1, 2), k.transpose(1, 2)


def _deinterleave(x: Tensor) -> Tensor:
    return torch.cat((x[..., 0::2], x[..., 1::2]), dim=-1)


class Operators:
    """mortar's operators with one family's conventions and one choice of rounding."""

    def __init__(self, family: Family, rounding: Rounding) -> None:
        self.family = family
        self.rounding = rounding
        self.rms_norms: dict[type, Guard] = {}  # The patched classes that a fusion may absorb.
        # A family that rounds before its last multiplication lets PyTorch promote that product.
        self._norm_promotes = Rounding.NORM in family.rounding
        self._rope_promotes = Rounding.ROPE in family.rounding

    def rms_norm(self, norm: Any, x: Tensor) -> Tensor | None:
        """The result of an RMSNorm module, or None if the module must compute it."""
        return self._rms_norm(norm, x, None, None) if takes(x) else None

    def layer_norm(self, norm: Any, x: Tensor) -> Tensor | None:
        """The result of a LayerNorm module, or None if the module must compute it."""
        if not takes(x):
            return None
        weight = norm.weight
        if isinstance(norm, nn.LayerNorm):
            bias, eps = norm.bias, norm.eps
            if norm.normalized_shape != (x.shape[-1],):
                return None
        else:
            bias, eps = None, getattr(norm, self.family.eps_attribute)
        for parameter in (weight, bias):
            if parameter is not None and not takes_parameter(parameter, x):
                return None
        try:
            return mortar.layer_norm(dense_rows(x), weight, bias, eps=eps, rounding=self.rounding)
        except Error:
            return None

    def add_norm(self, norm: nn.Module, x: Tensor, residual: Tensor) -> Pair:
        """The norm of x + residual, and that sum."""
        if self._fuses(norm) and takes_pair(x, residual):
            total = torch.empty_like(x, memory_format=torch.contiguous_format)
            y = self._rms_norm(norm, x, dense_rows(residual), total)
            if y is not None:
                return y, total
        total = residual + x
        return norm(total), total

    def gate(self, activation: nn.Module, gate: Tensor, up: Tensor) -> Tensor:
        name = activation_of(activation)
        if name is not None and takes_pair(gate, up):
            try:
                return mortar.gated_activation(
                    dense_rows(gate), dense_rows(up), name, rounding=self.rounding
                )
            except Error:
                pass
        product: Tensor = activation(gate) * up
        return product

    def clamped_gate(self, experts: Any, both: Tensor) -> Tensor | None:
        """gpt-oss's activation of interleaved columns, or None if the module must compute it."""
        if not takes(both) or both.shape[-1] % 2:
            return None
        both = dense_rows(both)
        try:
            return mortar.gated_activation(
                both[..., 0::2],
                both[..., 1::2],
                "silu",
                limit=experts.limit,
                alpha=experts.alpha,
                up_bias=1.0,
                rounding=self.rounding,
            )
        except Error:
            return None

    def rotate(
        self,
        own: Rotation,
        q: Tensor,
        k: Tensor,
        cos: Tensor,
        sin: Tensor,
        heads_axis: int = 1,
        deinterleave: bool = False,
    ) -> Pair:
        """Rotates q and k as the model's `own` function does."""
        table = "pairs twice" if deinterleave else self.family.table
        rope = self._rope(q, k, cos, sin, heads_axis, table)
        if rope is not None:
            # DeepSeek returns its interleaved pairs as NeoX pairs, and caches them so.
            a, b = (_deinterleave(q), _deinterleave(k)) if deinterleave else (q, k)
            a, b = _heads_on_axis_2(a, heads_axis), _heads_on_axis_2(b, heads_axis)
            try:
                rotated: Any = mortar.apply_rope(a, b, rope, rounding=self.rounding)
                return (rotated[0], rotated[1]) if heads_axis == 2 else _heads_first(rotated)
            except Error:
                pass
        return own(q, k, cos, sin, unsqueeze_dim=heads_axis)

    def norm_rotate(
        self,
        attention: Any,
        own: Rotation,
        q: Tensor,
        k: Tensor,
        cos: Tensor,
        sin: Tensor,
        heads_axis: int,
    ) -> Pair:
        """Normalises and rotates each head. The results have their heads on axis 1."""
        q_norm, k_norm = attention.q_norm, attention.k_norm
        if self._fuses(q_norm) and self._fuses(k_norm):
            rope = self._rope(q, k, cos, sin, heads_axis, self.family.table)
            q_weight, k_weight = q_norm.weight, k_norm.weight
            eps = getattr(q_norm, self.family.eps_attribute)
            if (
                rope is not None
                and eps == getattr(k_norm, self.family.eps_attribute)
                and self._takes_weight(q_weight, q)
                and self._takes_weight(k_weight, k)
            ):
                try:
                    rotated = mortar.qk_norm_rope(
                        _heads_on_axis_2(q, heads_axis),
                        _heads_on_axis_2(k, heads_axis),
                        q_weight,
                        k_weight,
                        rope,
                        eps=eps,
                        weight_offset=self.family.weight_offset,
                        rounding=self.rounding,
                    )
                    return _heads_first(rotated)
                except Error:
                    pass
        q, k = q_norm(q).transpose(1, heads_axis), k_norm(k).transpose(1, heads_axis)
        return self.rotate(own, q, k, cos, sin)

    def _rms_norm(
        self, norm: Any, x: Tensor, residual: Tensor | None, total: Tensor | None
    ) -> Tensor | None:
        weight = norm.weight
        if not self._takes_weight(weight, x):
            return None
        try:
            return mortar.rms_norm(
                dense_rows(x),
                weight,
                eps=getattr(norm, self.family.eps_attribute),
                weight_offset=self.family.weight_offset,
                residual=residual,
                residual_out=total,
                rounding=self.rounding,
            )
        except Error:
            return None

    def _fuses(self, norm: nn.Module) -> bool:
        guard = self.rms_norms.get(type(norm))
        return guard is not None and can_skip(norm) and guard.holds(norm)

    def _takes_weight(self, weight: Tensor, x: Tensor) -> bool:
        return takes_parameter(weight, x) and (weight.dtype == x.dtype or not self._norm_promotes)

    def _rope(
        self, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, heads_axis: int, table: str
    ) -> Rope | None:
        """The rotation of q and k by these tables, or None if the model must compute it."""
        if not (takes_pair(cos, sin) and takes_heads(q, k, cos, heads_axis)):
            return None
        if self._rope_promotes and cos.dtype != q.dtype:
            return None
        dim, head = cos.shape[-1] * (2 if table == "pairs" else 1), q.shape[-1]
        if dim % 2 or not (0 < dim <= head if self.family.partial else dim == head):
            return None
        if table == "pairs twice":
            cos, sin = cos[..., : dim // 2], sin[..., : dim // 2]
        return Rope(dense_rows(cos), dense_rows(sin), dim, self.family.pairing)

"""Decides whether a kernel's output is mortar's, up to summation order and the last bits of exp.

mortar promises 16-bit results within two units in the last place of exact arithmetic with the same
rounding points, and equal to it in 99.9% of bf16 and 99.5% of f16 elements. A kernel as accurate
as that is at most twice as far from mortar. A moved rounding point changes about a quarter of the
elements, by one unit: the share that differs tells it from noise, where no tolerance can.
"""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mortar.calls.arguments import Arguments, activations_of
from mortar.calls.operators import Operator
from mortar.checking.fields import GRIDS, Field
from mortar.checking.logits import LogitLimits
from mortar.checking.routing import with_its_choices

_UNITS = 2 * 2
_SHARE = {torch.bfloat16: 2 * 0.001, torch.float16: 2 * 0.005}
# Multiplying by a scale's reciprocal breaks exact ties the other way, and 16-bit inputs have many.
_SHARE_OF_CODES = 0.01
# Sampling error in a count, in standard deviations.
_DEVIATIONS = 5
# A sum of n terms in another order moves by about √n · 2^-24: this covers rows of 16,384. It is a
# 64th of the error of narrowing anything to f16.
_F32_NOISE = 2.0**-17
# What is left of the f32 errors in large terms that cancel, relative to those terms.
_CANCELLATION_NOISE = 2.0**-20


def same(first: Tensor, second: Tensor) -> Tensor:
    """Equality in which NaNs agree. Their payloads, and the sign of zero, are free."""
    return (first == second) | (first.isnan() & second.isnan())


@dataclass(frozen=True)
class Difference:
    """How one field differs. The masks have its shape."""

    got: Field
    expected: Field
    unequal: Tensor  # By more than f32 noise.
    far: Tensor  # By more than accuracy allows.
    stray: Tensor  # In a row that the call must leave alone.
    count: int  # Of unequal elements.
    total: int  # Elements that the call computes.
    allowed: float

    @property
    def acceptable(self) -> bool:
        return self.count == 0 or (self.count <= self.allowed and not self.far.any())

    @property
    def share(self) -> float:
        return self.count / max(self.total, self.count, 1)


def fits(differences: list[Difference]) -> bool:
    return all(difference.acceptable for difference in differences)


def distance(differences: list[Difference]) -> float:
    return sum(difference.share for difference in differences)


def _row_size(values: Tensor) -> Tensor:
    return values.abs().nan_to_num(0, 0, 0).amax(-1, keepdim=True)


class Accuracy:
    """The limits for one call. `before` is what its partly filled outputs held."""

    def __init__(self, operator: Operator, arguments: Arguments, before: dict[str, Field]) -> None:
        self._operator, self._arguments, self._before = operator, arguments, before
        self._input_types = {tensor.dtype for tensor in activations_of(arguments).values()}

    def compare(self, got: list[Field], expected: list[Field]) -> list[Difference]:
        if self._operator.name == "moe_route":
            expected = with_its_choices(self._arguments, got, expected)
        return [self._compare(*pair) for pair in zip(got, expected, strict=True)]

    def _compare(self, got: Field, expected: Field) -> Difference:
        total = expected.values.numel()
        if total == 0 or torch.equal(got.values, expected.values):
            nothing = torch.zeros((), dtype=torch.bool).expand(expected.values.shape)
            return Difference(got, expected, nothing, nothing, nothing, 0, total, 0)
        changed = ~same(got.values, expected.values)
        stray = torch.zeros_like(changed)
        if expected.name in self._before:
            kept = same(expected.values, self._before[expected.name].values).all(-1, keepdim=True)
            stray = changed & kept
            total -= int(kept.sum()) * changed.shape[-1]
        if self._operator.on_logits:
            unequal = far = changed & ~self._limits.allow(got.name, got.values, expected.values)
        elif expected.is_copy:
            unequal = far = changed
        else:
            unequal, far = self._measure(got, expected)
            far = (changed & far) | stray
            unequal = (changed & unequal) | far
        count = int(unequal.count_nonzero())
        return Difference(
            got, expected, unequal, far, stray, count, total, self._allowed(expected, total)
        )

    @functools.cached_property
    def _limits(self) -> LogitLimits:
        return LogitLimits(self._operator.name, self._arguments)

    def _narrow_types(self, field: Field) -> list[torch.dtype]:
        """The 16-bit types that the field's values may have been rounded to."""
        return [dtype for dtype in _SHARE if dtype in (*self._input_types, field.dtype)]

    def _measure(self, got: Field, expected: Field) -> tuple[Tensor, Tensor]:
        """Which elements are unequal, and which are far off. Comparisons are false for a NaN."""
        error = (got.values - expected.values).abs()
        size = expected.values.abs().nan_to_num(0, 0, 0)
        if self._operator.cancels and not expected.is_scale:
            size = _row_size(size)
        noise = size * _F32_NOISE
        if not expected.is_scale:
            noise = noise + self._cancelled_terms(size) * _CANCELLATION_NOISE
        tolerance = noise
        for dtype in self._narrow_types(expected):
            # A scale is far below the values that it comes from, where f16's grid is coarser.
            grid = GRIDS[dtype]
            unit = size * 2.0**-grid.mantissa_bits if expected.is_scale else grid.step(size)
            tolerance = torch.maximum(tolerance, noise + _UNITS * unit)
        if expected.grid is None:
            return ~(error <= noise), ~(error <= tolerance)

        got_codes, codes = got.codes(), expected.codes()
        step = expected.grid.step(torch.minimum(got_codes.abs(), codes.abs()).nan_to_num(0, 0, 0))
        unequal = ~((got_codes - codes).abs() <= step / 4)
        if got.scale is not None and expected.scale is not None:
            # Scales may be a step apart; the coarser one then sets the error.
            scale = torch.maximum(got.scale, expected.scale).minimum(2 * expected.scale)
            step = torch.maximum(step, expected.grid.step(codes.abs())) * scale
        return unequal, ~(error <= tolerance + step)

    def _cancelled_terms(self, size: Tensor) -> Tensor | float:
        """The size of terms that cancel inside the operator, and so do not show in its output."""
        arguments = self._arguments
        if "up" in arguments:  # GELU's 1 + erf(g), as most libraries write it.
            gate, up = arguments["gate"].float().abs(), arguments["up"].float().abs()
            return torch.nan_to_num(
                gate.clamp(min=1) * (up + abs(arguments.get("up_bias", 0))), 0, 0, 0
            )
        if self._operator.name == "layer_norm":  # x - mean.
            variance, mean = torch.var_mean(arguments["x"].float(), -1, correction=0, keepdim=True)
            return size * torch.nan_to_num(
                mean.abs() * (variance + arguments["eps"]).rsqrt(), 0, 0, 0
            )
        return 0.0

    def _allowed(self, field: Field, total: int) -> float:
        """The most elements that may be unequal by chance."""
        shares = [_SHARE[dtype] for dtype in self._narrow_types(field)]
        share = max([*shares, _SHARE_OF_CODES if field.grid else 0])
        # Errors come in clusters: a row has few distinct 16-bit mantissas, which round alike, and a
        # group's codes move with its scale.
        cluster = 1 if field.is_scale else max(1, field.values.shape[-1] / 64, field.group / 4)
        clusters = share * total / cluster
        return cluster * (clusters + _DEVIATIONS * math.sqrt(clusters) + 1) + 2

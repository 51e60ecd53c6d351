"""How far apart two tensors of one shape are."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# A different summation order or exp moves under 0.5% of 16-bit results, by a unit or two, and a
# rounding point moves 20% or more. In f32 the order moves most results, but only by tens of units.
_NOISE_SHARE = 0.02
_NOISE_UNITS_16_BIT = 4
_NOISE_UNITS_F32 = 256
# Integers are choices, such as of experts, and near-ties flip a few.
_MOST_STRAYS = 0.1


@dataclass(frozen=True)
class Gap:
    """What `measure` found. Gaps between the tensors of one place add up."""

    dtype: torch.dtype
    elements: int
    differing: int = 0
    units: float = 0.0
    error: float = 0.0
    strays: int = 0  # Integers that the expected row does not hold anywhere.

    def __add__(self, other: "Gap") -> "Gap":
        return Gap(
            self.dtype,
            self.elements + other.elements,
            self.differing + other.differing,
            max(self.units, other.units),
            max(self.error, other.error),
            self.strays + other.strays,
        )

    @property
    def share(self) -> float:
        return self.differing / max(self.elements, 1)

    @property
    def noise(self) -> bool:
        if not self.dtype.is_floating_point:
            return self.differing == 0
        if self.dtype.itemsize >= 4:
            return self.units <= _NOISE_UNITS_F32
        return self.share <= _NOISE_SHARE and self.units <= _NOISE_UNITS_16_BIT

    def is_fault(self, max_error: float) -> bool:
        if self.dtype == torch.bool:
            return self.differing > 0
        return self.error > max_error or self.strays > _MOST_STRAYS * self.elements


def measure(expected: Tensor, actual: Tensor) -> Gap:
    """The largest difference in units of the last place, and the worst row's relative error.

    A unit is taken at the element's size or its row's typical size, whichever is larger, so that a
    sum which happens to cancel does not count as thousands.
    """
    differs = (expected != actual) & ~(expected.isnan() & actual.isnan())
    if not differs.any():
        return Gap(expected.dtype, expected.numel())
    counts = expected.dtype, expected.numel(), int(differs.sum())
    wide, other = torch.atleast_1d(expected.double(), actual.double())
    distance = (wide - other).abs().where(differs, 0)
    if not expected.is_floating_point():
        return Gap(*counts, _largest(distance), strays=_strays(wide, other))
    kind = torch.finfo(expected.dtype)
    typical = _root_mean_square(wide.nan_to_num(0, 0, 0)).clamp(min=kind.smallest_normal)
    unit = wide.abs().maximum(typical).log2().floor().exp2() * kind.eps
    units = (distance / unit).where(differs, 0).ceil()
    return Gap(*counts, _largest(units), _largest(_root_mean_square(distance) / typical))


def _strays(expected: Tensor, actual: Tensor) -> int:
    ordered, actual = expected.contiguous().sort().values, actual.contiguous()
    first, last = (torch.searchsorted(ordered, actual, side=side) for side in ("left", "right"))
    return int((first == last).sum())


def _root_mean_square(x: Tensor) -> Tensor:
    return x.square().mean(-1, keepdim=True).sqrt()


def _largest(x: Tensor) -> float:
    return x.nan_to_num(nan=math.inf, posinf=math.inf).max().item()

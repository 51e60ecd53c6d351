"""What a sound kernel on logits may give. Rounding can change which of two close values is larger,
so a token may differ from mortar's there, and only there: equal values have one order.
"""

import functools
from typing import Any

import torch
from torch import Tensor

import mortar
from mortar.calls.arguments import Arguments, without
from mortar.calls.logit_formulas import noise

# A few roundings in f32, as a share of the row's largest magnitude.
_VALUE_NOISE = 2.0**-20
# Of a sum of exponentials, as a share of it. A running f32 sum drops small terms in long rows.
_SUM_NOISE, _NOISE_OF_A_TERM = 2.0**-16, 2.0**-30
# Of the two logarithms in a token's noise.
_DRAW_NOISE = 2.0**-16
_SMALLEST_NORMAL = 2.0**-126
_FILTERS = ("top_k", "top_p", "min_p")


def _largest_magnitude(values: Tensor) -> Tensor:
    return values.float().abs().nan_to_num(0, 0, 0).amax(-1, keepdim=True)


class LogitLimits:
    """The limits for one call."""

    def __init__(self, operator: str, arguments: Arguments) -> None:
        self._operator, self._arguments = operator, arguments
        self._options = without(arguments, "out", "seeds", "positions", "ids", "top")
        temperature = self._column("temperature", 1.0)
        self._draws = temperature != 0
        unfiltered = {"temperature": temperature.where(self._draws, 1)[:, 0]}
        self._x = mortar.filter_logits(**without(self._options, *_FILTERS) | unfiltered)
        self._blur = _VALUE_NOISE * _largest_magnitude(self._x)
        self._sum_noise = _SUM_NOISE + _NOISE_OF_A_TERM * self._x.shape[1]

    def _column(self, name: str, ordinary: Any) -> Tensor:
        rows = len(self._arguments["logits"])
        return torch.as_tensor(self._arguments.get(name, ordinary)).expand(rows)[:, None]

    def _is_blurred(self, values: Tensor) -> Tensor:
        """Whether the row has another value within rounding of each of these, [N, some]."""
        distances = (self._x[:, None] - values[..., None]).abs()
        return ((distances > 0) & (distances <= self._blur[..., None])).any(-1)

    @functools.cached_property
    def _survivors(self) -> tuple[Tensor, Tensor]:
        """The tokens that every sound kernel keeps, and those that any may."""
        slack = self._sum_noise + self._blur[:, 0].clamp(max=1)
        top_p, min_p = (self._column(*pair)[:, 0] for pair in (("top_p", 1.0), ("min_p", 0.0)))

        def kept(sign: int) -> tuple[Tensor, Tensor]:
            moved = (top_p + sign * self._sum_noise * (top_p < 1)).clamp(_SMALLEST_NORMAL, 1)
            shares = {"top_p": moved, "min_p": (min_p * (-sign * slack).exp()).clamp(max=1)}
            is_kept = mortar.filter_logits(**self._options | shares) > -torch.inf
            last = self._x.where(is_kept, torch.inf).amin(-1, keepdim=True)
            return is_kept, self._is_blurred(last) & ((self._x - last).abs() <= self._blur)

        (fewest, doubtful), (most, possible) = kept(-1), kept(1)
        return fewest & ~doubtful, most | possible

    def _could_win(self, tokens: Tensor) -> Tensor:
        (certain, possible), width = self._survivors, self._x.shape[1]
        keys = self._x.double().nan_to_num(0, 0, -torch.inf)
        if self._draws.any():
            seeds, positions = (self._column(name, 0)[:, 0] for name in ("seeds", "positions"))
            keys += self._draws * noise(seeds, positions, torch.arange(width), keys.dtype)
        to_beat = keys.where(certain, -torch.inf).amax(-1, keepdim=True)
        winners = possible & (keys >= to_beat - self._blur - _DRAW_NOISE * self._draws)
        return self._of_tokens(winners.float(), tokens) == 1

    def _of_tokens(self, values: Tensor, tokens: Tensor) -> Tensor:
        """NaN for a token that is out of range."""
        clamped = tokens.long().clamp(0, values.shape[1] - 1)
        return values.gather(1, clamped).where(clamped == tokens, torch.nan)

    def allow(self, name: str, got: Tensor, expected: Tensor) -> Tensor:
        """Which elements of a result, [N, some], are near enough. Comparisons fail on a NaN."""
        x, blur, error = self._x, self._blur, (got - expected).abs()
        if self._operator == "sample":
            return self._could_win(got)
        if self._operator == "filter_logits":
            certain, possible = self._survivors
            is_dropped = (got == -torch.inf) & ~certain & ~expected.isnan()
            return is_dropped | (possible & ((got - x).abs() <= blur))
        if self._operator == "softmax":
            return error <= expected * torch.expm1(self._sum_noise + blur) + _SMALLEST_NORMAL
        if name == "ranks":
            own = self._of_tokens(x, self._arguments["ids"][:, None])
            above, about = ((x > own + blur).sum(-1), (x >= own - blur).sum(-1))
            return self._is_blurred(own) & (above[:, None] < got) & (got <= about[:, None])
        if name == "top_ids":
            own, other = self._of_tokens(x, expected), self._of_tokens(x, got)
            is_once = (got[:, None] == got[..., None]).sum(-1) == 1
            return self._is_blurred(own) & ((own - other).abs() <= blur) & is_once
        return error <= self._sum_noise + blur

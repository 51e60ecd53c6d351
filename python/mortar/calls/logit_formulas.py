"""The formulas of the operators on logits, for options that are numbers and rows that have a token.

Like most libraries they take the best tokens from `topk`, which orders equal ones as it likes.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_Optional = Tensor | None


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)


def _shifted(words: Tensor, count: int) -> Tensor:
    return words >> count & (1 << 32 - count) - 1


def _absorbed(state: Tensor | int, words: Tensor) -> Tensor:
    """A round of MurmurHash3, in int32 lanes that wrap round."""
    words = words.int() * _signed(0xCC9E2D51)
    words = (words << 15 | _shifted(words, 17)) * 0x1B873593 ^ state
    return (words << 13 | _shifted(words, 19)) * 5 + _signed(0xE6546B64)


def noise(seeds: Tensor, positions: Tensor, tokens: Tensor, dtype: torch.dtype) -> Tensor:
    """Each row's Gumbel noise for `tokens`, which are [V] or [N, V]."""
    state = _absorbed(_absorbed(_absorbed(0, seeds), seeds.long() >> 32), positions)
    h = _absorbed(state[:, None], tokens) ^ 16
    h = (h ^ _shifted(h, 16)) * _signed(0x85EBCA6B)
    h = (h ^ _shifted(h, 13)) * _signed(0xC2B2AE35)
    centred = ((h ^ _shifted(h, 16)).to(dtype) + 0.5) * 2.0**-32
    # A negative word is u - 1, so that 1 - u is as accurate as u.
    return torch.where(centred > 0, (-centred).log1p(), (-centred).log()).neg_().log_().neg_()


def _scaled(
    logits: Tensor,
    temperature: float = 1.0,
    soft_cap: float | None = None,
    output_ids: _Optional = None,
    repetition_penalty: float = 1.0,
    frequency_penalty: float = 0.0,
    presence_penalty: float = 0.0,
) -> Tensor:
    x = logits.float()
    if soft_cap:
        x = soft_cap * torch.tanh(x / soft_cap)
    if output_ids is not None:
        # Padding changes the first token to what it would be anyway.
        ids = output_ids.long().clamp(min=0)
        counts = (ids[:, :, None] == output_ids[:, None]).sum(-1)
        seen = x.gather(1, ids)
        lower = torch.where(seen > 0, seen / repetition_penalty, seen * repetition_penalty)
        lower = lower - frequency_penalty * counts - presence_penalty
        x = x.scatter(1, ids, torch.where(counts > 0, lower, seen))
    return x if temperature == 1 else x / temperature


def _filtered(x: Tensor, top_k: int, top_p: float) -> tuple[Tensor, _Optional]:
    """Some of the logits, with -inf for dropped ones, and their ids unless those are in order."""
    if 0 < top_k < x.shape[-1]:
        x, ids = x.topk(top_k)
    elif top_p < 1:
        x, ids = x.sort(descending=True, stable=True)
    else:
        return x, None
    if top_p < 1:
        masses = x.softmax(-1)
        x = x.masked_fill(masses.cumsum(-1) - masses >= top_p, -torch.inf)
    return x, ids


def sample(
    logits: Tensor,
    *,
    seeds: Tensor,
    positions: Tensor,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    **adjustments: Any,
) -> Tensor:
    if temperature == 0:
        return (_scaled(logits, **adjustments) if adjustments else logits).argmax(-1)
    x, ids = _filtered(_scaled(logits, temperature, **adjustments), top_k, top_p)
    tokens = torch.arange(x.shape[-1], device=x.device) if ids is None else ids
    winners = (x + noise(seeds, positions, tokens, x.dtype)).argmax(-1)
    return winners if ids is None else ids.gather(1, winners[:, None])[:, 0]


def filter_logits(logits: Tensor, *, top_k: int = 0, top_p: float = 1.0, **others: Any) -> Tensor:
    x, ids = _filtered(_scaled(logits, **others), top_k, top_p)
    return x if ids is None else x.new_full(logits.shape, -torch.inf).scatter_(1, ids, x)


def logprobs(
    logits: Tensor, ids: _Optional = None, *, top: int = 0, **options: Any
) -> tuple[_Optional, ...]:
    x = _scaled(logits, **options)
    total = x.logsumexp(-1)
    values, best = x.topk(top) if top else (x[:, :0], x[:, :0].long())
    if ids is None:
        return None, None, best, values - total[:, None], total
    chosen = x.gather(1, ids.long()[:, None])
    return chosen[:, 0] - total, (x >= chosen).sum(-1), best, values - total[:, None], total


def softmax(logits: Tensor, **options: Any) -> Tensor:
    return functional.softmax(_scaled(logits, **options), -1)


def log_softmax(logits: Tensor, **options: Any) -> Tensor:
    return functional.log_softmax(_scaled(logits, **options), -1)

"""Runs Transformers' logits processors in their order, fusing those that mortar has."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor

import mortar

# A processor joins those before it if mortar's own order puts it later. A ban has the same effect
# anywhere before the filters, and min_p on either side of top_k.
_BAN, _PENALTY, _TEMPERATURE, _TOP_K, _MIN_P, _TOP_P = range(6)
_PLACES: dict[type, int] = {
    transformers.MinLengthLogitsProcessor: _BAN,
    transformers.MinNewTokensLengthLogitsProcessor: _BAN,
    transformers.RepetitionPenaltyLogitsProcessor: _PENALTY,
    transformers.TemperatureLogitsWarper: _TEMPERATURE,
    transformers.TopKLogitsWarper: _TOP_K,
    transformers.MinPLogitsWarper: _MIN_P,
    transformers.TopPLogitsWarper: _TOP_P,
}
_OPTIONS = {_TEMPERATURE: "temperature", _TOP_K: "top_k", _MIN_P: "min_p", _TOP_P: "top_p"}


def _place_of(processor: Any) -> int | None:
    is_ordinary = (
        getattr(processor, "min_tokens_to_keep", 1) == 1
        and getattr(processor, "filter_value", -math.inf) == -math.inf
        and getattr(processor, "top_p", 1) != 0
    )
    return _PLACES.get(type(processor)) if is_ordinary else None


@functools.lru_cache(maxsize=8)
def _mask_without(tokens: frozenset[int], width: int, device: torch.device) -> Tensor:
    words = [0xFFFFFFFF] * -(-width // 32)
    for token in tokens:
        if 0 <= token < width:
            words[token // 32] ^= 1 << token % 32
    return torch.tensor(words, device=device).int()


class _Fused:
    """A run of processors that is one call of mortar's."""

    def __init__(self) -> None:
        self.processors: list[Any] = []
        self.place = _BAN
        self._numbers: dict[str, Any] = {}
        self._bans: list[tuple[int, list[int]]] = []  # Until which length, and which tokens.
        self._penalty: Any = None

    def takes(self, place: int) -> bool:
        return self.place < (_TOP_K if place == _BAN else place)

    def add(self, processor: Any, place: int) -> None:
        self.processors.append(processor)
        self.place = max(self.place, place)
        if place == _BAN:
            length = getattr(processor, "min_length", None)
            if length is None:
                length = processor.prompt_length_to_skip + processor.min_new_tokens
            self._bans.append((length, processor.eos_token_id.flatten().tolist()))
        elif place == _PENALTY:
            self._penalty = processor
        else:
            self._numbers[_OPTIONS[place]] = getattr(processor, _OPTIONS[place])

    def options(self, ids: Tensor, scores: Tensor) -> dict[str, Any]:
        options, (rows, width) = dict(self._numbers), scores.shape
        banned = [token for end, tokens in self._bans if ids.shape[-1] < end for token in tokens]
        if banned:
            mask = _mask_without(frozenset(banned), width, scores.device)
            options["mask"] = mask.expand(rows, -1)
        if self._penalty is not None:
            skipped = self._penalty.prompt_ignore_length
            start = torch.as_tensor(0 if skipped is None else skipped, device=ids.device)
            is_padding = torch.arange(ids.shape[1], device=ids.device) < start.view(-1, 1)
            options["prompt_ids"] = ids.masked_fill(is_padding | (ids >= width), -1)
            options["repetition_penalty"] = self._penalty.penalty
        return options

    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        return mortar.filter_logits(scores.contiguous(), **self.options(ids, scores))


class Steps:
    """From a model's logits to its next tokens."""

    def __init__(self, processors: Iterable[Any], draws: bool) -> None:
        self._draws = draws
        self._earlier = transformers.LogitsProcessorList()
        self._last = _Fused()
        for processor in processors:
            place = _place_of(processor)
            if place is None or not self._last.takes(place):
                # Only a filter gains alone, and the others leave a NaN for a later one to mend.
                has_filter = self._last.place >= _TOP_K
                self._earlier += [self._last] if has_filter else self._last.processors
                self._last = _Fused()
            if place is None:
                self._earlier.append(processor)
            else:
                self._last.add(processor, place)

    def run(
        self, ids: Tensor, logits: Tensor, seeds: Tensor, positions: Tensor, keeps_scores: bool
    ) -> tuple[Tensor, Tensor]:
        """The tokens, and the scores that they were drawn from if those are to be kept."""
        scores: Any = self._earlier(ids, logits) if self._earlier else logits
        if scores.stride(1) != 1:
            scores = scores.contiguous()
        options = self._last.options(ids, scores)
        greedy: dict[str, Any] = {} if self._draws else {"temperature": 0.0}
        tokens = mortar.sample(scores, seeds=seeds, positions=positions, **options | greedy)
        if keeps_scores and options:
            scores = mortar.filter_logits(scores, **options)
        return tokens, scores

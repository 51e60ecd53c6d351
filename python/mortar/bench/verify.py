"""Checks that a contender does the work that it is about to be timed on.

Contenders round at different points, so this is no test of accuracy. It finds missing rows, wrong
layouts and wrong formulas.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import mortar
from mortar.bench.case import Case, OperatorCall, poison, tensors_in
from mortar.bench.contender import Contender, Results, returned
from mortar.bench.peers.pytorch import formula_step
from mortar.bench.tensors import PERIOD
from mortar.bench.workloads import WORKLOADS
from mortar.calls import formulas
from mortar.calls.arguments import CACHES, take_tokens, token_count, without
from mortar.calls.operators import OPERATORS

# The most that a token's results may differ from eager PyTorch's, relative to their length: two to
# four units in the last place, and half a unit for 8- and 4-bit codes.
_TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
_CODE_TOLERANCE = 2**-4
# PyTorch's f32 sum over a vocabulary drops small terms, and may so keep a token more.
_LOGITS_TOLERANCE = 2**-10
_SAMPLED_TOKENS = 96


class WrongOutput(Exception):
    pass


def _destinations(call: OperatorCall, elsewhere: dict[str, Any], tokens: Tensor) -> dict[str, Any]:
    """For each thing that a call writes: its tensors, and the index of `tokens` in them."""
    named = call.named | elsewhere
    found: dict[str, Any] = {
        name: (tensors_in(named[name]), tokens)
        for name in ("out", "residual")
        if name in call.named
    }
    if call.operator == "logprobs":  # Without the ids, since `topk` orders equal logits freely.
        values = [part for part in found["out"][0] if part.is_floating_point() and part.numel()]
        found["out"] = values, tokens
    if call.operator == "moe_sort":  # Its results do not go by tokens, so each is one row.
        found["out"] = [part[None] for part in found["out"][0]], slice(None)
    for name in CACHES:
        if name in named and "slots" in named:
            cache, slots = named[name], named["slots"][tokens]
            parts = formulas.indexer_parts(cache) if "indexer" in call.operator else [cache]
            found[name] = parts, (slots // cache.shape[1], slots % cache.shape[1])
    return found


def _decoded(call: OperatorCall, parts: list[Tensor]) -> tuple[Tensor, float]:
    """Rows of values, and their tolerance. Codes can differ by a whole scale, so values count."""
    coded = parts[0].element_size() == 1
    tolerance = _CODE_TOLERANCE if coded else _TOLERANCES.get(parts[0].dtype, 0)
    if call.operator == "filter_logits":
        parts = [parts[0].softmax(-1)]
    if "logits" in call.arguments and parts[0].is_floating_point():
        tolerance = _LOGITS_TOLERANCE
    if coded and "quant" in call.named:
        parts = [formulas.dequantize(parts[0], parts[1], call.named["quant"], dtype=torch.float32)]
    elif coded and len(parts) == 2:
        parts = [parts[0].float() * parts[1].reshape(*parts[0].shape[:-1], 1)]
    return torch.cat([part.double().reshape(len(part), -1) for part in parts], 1).cpu(), tolerance


def _comparable(call: OperatorCall, parts: list[Tensor], index: Any) -> list[Tensor]:
    """`topk` takes equal values as it likes, so what it chose counts, and not from where."""
    parts = [part[index] for part in parts]
    if call.operator in ("moe_route", "top_k_indices"):
        values, chosen = next(iter(call.arguments.values()))[index], parts.pop().long()
        taken = values.gather(1, chosen.clamp(0, values.shape[1] - 1))
        is_new = chosen.sort()[0].diff(prepend=torch.full_like(chosen[:, :1], -1)) > 0
        parts.append(taken.where(is_new, torch.nan).sort()[0].float())
    return parts


def _small_case(case: Case, tokens: Tensor) -> tuple[Case, Tensor]:
    """One that gives the results of these tokens, and where it has them."""
    call, setting = case.calls[0], case.setting
    if not OPERATORS[call.operator].is_moe:
        few = replace(setting, tokens=min(setting.tokens, PERIOD), views="dense", device="cpu")
        return WORKLOADS[case.workload].case(few), tokens % PERIOD
    if OPERATORS[call.operator].by_token:  # Routes have no period.
        call = replace(call, arguments=take_tokens(call.arguments, tokens))
    return replace(case, calls=[call]), torch.arange(len(tokens))


def _observe(case: Case, results: Results, tokens: Tensor) -> list[tuple[str, Tensor, float]]:
    return [
        (name, *_decoded(call, _comparable(call, parts, index)))
        for call, elsewhere in zip(case.calls, results, strict=True)
        for name, (parts, index) in _destinations(call, elsewhere, tokens).items()
    ]


class Verifier:
    """Compares tokens from all over a case, both ends included, with the PyTorch formulas."""

    def __init__(self, case: Case) -> None:
        self._case = case
        rows = token_count(case.calls[0].arguments) or case.setting.tokens
        count = min(rows, _SAMPLED_TOKENS)
        self._tokens = torch.arange(count) * (rows - 1) // max(count - 1, 1)
        small, tokens = _small_case(case, self._tokens)
        steps = [formula_step(call) for call in small.calls]
        results = returned([step.function(*step.arguments, **step.options) for step in steps])
        self._expected = _observe(small, results, tokens)
        residuals = [call.options["residual"] for call in case.calls if "residual" in call.options]
        self._residuals = [(residual, residual[self._tokens]) for residual in residuals]

    def _reset(self) -> None:
        for call in self._case.calls:
            for parts, index in _destinations(call, {}, self._tokens).values():
                for part in parts:
                    poison(part, index)
        for residual, rows in self._residuals:
            residual[self._tokens] = rows

    def _check_survivors(self, drawn: Tensor) -> None:
        """Its filters may also keep tokens that equal the last survivor."""
        (call,) = self._case.calls
        options = without(call.options, "seeds", "positions", "out")
        kept = mortar.filter_logits(**call.arguments, **options)[self._tokens] > -torch.inf
        logits = call.arguments["logits"][self._tokens]
        least = logits.where(kept, torch.inf).amin(1, keepdim=True)
        if (drawn < 0).any() or (logits.gather(1, drawn) < least).any():
            raise WrongOutput("wrong output: it draws a token that the filters drop")

    def check(self, contender: Contender) -> None:
        """Raises WrongOutput, or leaves the case as it was for the next contender to copy."""
        self._reset()
        try:
            observed = _observe(self._case, contender.run(), self._tokens)
        finally:
            self._reset()
        if contender.own_noise and self._case.calls[0].options.get("temperature") != 0:
            self._check_survivors(observed[0][1].long())
            return
        for (name, rows, coarseness), (_, expected, tolerance) in zip(
            observed, self._expected, strict=True
        ):
            errors = (rows - expected).norm(dim=1) / expected.norm(dim=1).clamp(min=1e-30)
            wrong = ~(errors <= max(tolerance, coarseness))
            if wrong.any():
                token, error = int(self._tokens[wrong.nonzero()[0]]), float(errors[wrong][0])
                raise WrongOutput(f"wrong output: token {token} of {name} is off by {error:.1%}")

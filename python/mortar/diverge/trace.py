"""Finds the operators whose outputs differ between two models on the same input.

The baseline runs first, and the tensors that enter and leave each of its modules are recorded.
Then the candidate runs, and each such tensor that differs is noted and replaced by the baseline's.
So no difference travels on, and each one belongs to the code just before it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten
from transformers import AttentionInterface

from mortar.diverge.measures import Gap, measure
from mortar.diverge.results import Difference
from mortar.diverge.tokens import Decoder
from mortar.patching.operators import Operators

Point = tuple[str, str]  # A module's name, and a place in it.

# One implementation of attention rounds the scores before their exponential, and another does not.
_ATTENTION_ALLOWANCE = 8


def trace(
    baseline: Any, candidate: Any, tokens: Sequence[int], max_error: float
) -> list[Difference]:
    """Every difference in a prefill and one decoding step over `tokens`, in order of execution."""
    recorder = _Recorder(baseline)
    comparer = _Comparer(candidate, recorder.recorded)
    for observer, role in ((recorder, "baseline"), (comparer, "candidate")):
        with observer.attached():
            Decoder(observer.model, role).prefill_and_decode(tokens)
    alike = baseline.config._attn_implementation == candidate.config._attn_implementation
    return list(comparer.differences(max_error, max_error * (1 if alike else _ATTENTION_ALLOWANCE)))


class _Observer:
    """Sees the tensors at each point of a forward pass, and may replace them."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.names = {module: name for name, module in model.named_modules()}
        self.visits: Counter[Point] = Counter()

    def exchange(self, point: Point, tensors: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def see(self, module: nn.Module, place: str, value: Any) -> Any:
        if module not in self.names:
            return value
        point = self.names[module], place
        leaves, structure = tree_flatten(value)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        passed_on = iter(self.exchange(point, tensors))
        self.visits[point] += 1
        leaves = [next(passed_on) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        return tree_unflatten(leaves, structure)

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Wraps three functions for a while. Hooks would undo a patched model's fusions."""
        call, add_norm = nn.Module.__call__, Operators.add_norm
        get_attention = AttentionInterface.get_interface

        def observed_call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            args, kwargs = self.see(module, "input", (args, kwargs))
            return self.see(module, "output", call(module, *args, **kwargs))

        def observed_add_norm(operators: Operators, norm: nn.Module, *terms: Tensor) -> Any:
            point = self.names[norm], "output"
            calls = self.visits[point]
            y, total = add_norm(operators, norm, *terms)
            if self.visits[point] > calls:  # It was not fused, so the norm has been seen.
                return y, total
            total = self.see(norm, "input", total)
            return self.see(norm, "output", y), total

        def get_observed_attention(*choice: Any, **named: Any) -> Callable[..., Any]:
            attention = get_attention(*choice, **named)

            def observed(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
                q_and_k = self.see(module, "rope", args[:2])
                result = attention(module, *q_and_k, *args[2:], **kwargs)
                return self.see(module, "attention", result[0]), *result[1:]

            return observed

        with (
            mock.patch.object(nn.Module, "__call__", observed_call),
            mock.patch.object(Operators, "add_norm", observed_add_norm),
            mock.patch.object(AttentionInterface, "get_interface", get_observed_attention),
        ):
            yield


class _Recorder(_Observer):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.recorded: dict[tuple[Point, int], list[Tensor]] = {}

    def exchange(self, point: Point, tensors: list[Tensor]) -> list[Tensor]:
        self.recorded[point, self.visits[point]] = [x.to("cpu", copy=True) for x in tensors]
        return tensors


class _Comparer(_Observer):
    def __init__(self, model: Any, recorded: dict[tuple[Point, int], list[Tensor]]) -> None:
        super().__init__(model)
        self.recorded = recorded
        self.gaps: dict[Point, dict[int, Gap]] = {}  # For each tensor at a point.

    def exchange(self, point: Point, tensors: list[Tensor]) -> list[Tensor]:
        expected = self.recorded.pop((point, self.visits[point]), [])
        if [x.shape for x in expected] != [x.shape for x in tensors]:
            return tensors  # The baseline fused this point away, or lays it out differently.
        gaps, passed_on = self.gaps.setdefault(point, {}), []
        for index, (x, y) in enumerate(zip(expected, tensors, strict=True)):
            if x.is_floating_point() != y.is_floating_point():  # Two forms of a mask.
                passed_on.append(y)
                continue
            gap = measure(x, y.cpu())
            gaps[index] = gaps[index] + gap if index in gaps else gap
            passed_on.append(torch.empty_like(y).copy_(x) if gap.differing else y)
        return passed_on

    def differences(self, max_error: float, max_attention_error: float) -> Iterator[Difference]:
        for point, by_tensor in self.gaps.items():
            gaps = by_tensor.values()
            if any(gap.differing for gap in gaps):
                module, operator = self._culprit(*point)
                number = re.search(r"\b\d+\b", module)
                limit = max_attention_error if operator == "attention" else max_error
                yield Difference(
                    layer=int(number[0]) if number else None,
                    module=module,
                    operator=operator,
                    share=max(gap.share for gap in gaps),
                    units=max(gap.units for gap in gaps),
                    noise=all(gap.noise for gap in gaps),
                    error=max(gap.error for gap in gaps),
                    fault=any(gap.is_fault(limit) for gap in gaps),
                )

    def _culprit(self, name: str, place: str) -> tuple[str, str]:
        """The module, and the operator in it, that ran just before a point."""
        module = self.model.get_submodule(name)
        parent, _, child = name.rpartition(".")
        if place == "input":
            return parent, "gated_activation" if child == "down_proj" else f"code before {child}"
        if place == "rope":
            fused = hasattr(module, "q_norm") and (f"{name}.q_norm", "output") not in self.gaps
            return name, "qk_norm_rope" if fused else "apply_rope"
        if place == "attention":
            return name, "attention"
        kind = type(module).__name__
        for suffix, operator in (("RMSNorm", "rms_norm"), ("LayerNorm", "layer_norm")):
            if kind.endswith(suffix):
                return name, operator
        return name, kind

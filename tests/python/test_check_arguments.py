"""A check catches a kernel that ignores, truncates or wraps round any argument of any operator.

The faults follow from the signatures and the values, so a new operator needs nothing here.
"""

import dataclasses

import pytest
import torch

import mortar
from mortar.calls.arguments import bits, map_tensors
from mortar.calls.operators import OPERATORS
from mortar.checking.calling import LocalSubject
from mortar.checking.cases import Trial
from mortar.checking.comparison import Comparison
from mortar.checking.faults import FaultError
from mortar.checking.plan import Plan
from mortar.checking.trials import excused

BUNDLES = {"rope": mortar.Rope, "quant": mortar.Quant}
KINDS = ("ignored", "truncated", "wrapped")


def spoil_indices(kind, indices):
    if kind == "ignored":
        return torch.zeros_like(indices)
    spoilt = (
        indices.half().clamp(max=65504).to(indices.dtype)
        if kind == "truncated"
        else indices % 2**16
    )
    return torch.where(indices < 0, indices, spoilt)


def spoil_values(kind, tensor):
    if kind == "ignored":
        return torch.zeros_like(bits(tensor)).view(tensor.dtype)
    if kind == "truncated":  # To fewer bits than the narrowest type that it could have.
        return (bits(tensor) & ~{1: 1, 2: 1, 4: 0xFFFF}[tensor.itemsize]).view(tensor.dtype)
    return bits(tensor)[torch.arange(len(tensor)) % 256].view(tensor.dtype)


def spoil(kind, value, first):
    """A faulty kernel's view of a value. `first` is the one that it may have been written for."""
    if isinstance(value, torch.Tensor):
        is_index = value.dtype in (torch.int32, torch.int64)
        return spoil_indices(kind, value) if is_index else spoil_values(kind, value)
    if kind == "ignored":
        return first
    if isinstance(value, float):
        if kind == "truncated":
            return torch.tensor(value).bfloat16().item()
        return value % (2 * first) if value > 2 * first else value
    if isinstance(value, tuple):
        return value[:1] + value[:0:-1]
    if type(value) is int:
        return min(value, 127) if kind == "truncated" else (value - 1) % 256 + 1
    return value


@dataclasses.dataclass(eq=False)
class Planted:
    operator: object
    name: str
    member: str | None
    kind: str
    first: object = None

    def __repr__(self):
        return f"{self.name}{f'.{self.member}' * bool(self.member)} {self.kind}"

    def value_in(self, arguments):
        value = arguments.get(self.name, self.operator.parameters[self.name].default)
        return getattr(value, self.member, None) if self.member else value

    def applies_to(self, value):
        """A switch or an output can only be ignored."""
        is_written = self.name in self.operator.written({self.name: 0})
        is_number = isinstance(value, torch.Tensor | float | tuple) or type(value) is int
        return self.kind == "ignored" or (is_number and not is_written)

    def spoilt(self, arguments):
        """The call that the kernel makes instead, or None if that is the same."""
        value = self.value_in(arguments)
        if value is None or not self.applies_to(value):
            return None
        if self.name in self.operator.written(arguments):
            return arguments | map_tensors({self.name: value}, lambda _, tensor: tensor.clone())
        is_tensor = isinstance(value, torch.Tensor)
        if not is_tensor and (self.first is None or (self.first == 0 and self.kind == "wrapped")):
            self.first = value
        changed = spoil(self.kind, value, self.first)
        if torch.equal(bits(changed), bits(value)) if is_tensor else changed == value:
            return None
        if self.member:
            changed = dataclasses.replace(arguments[self.name], **{self.member: changed})
        return arguments | {self.name: changed}

    def __call__(self, *positional, **keywords):
        arguments = dict(zip(self.operator.parameters, positional, strict=False)) | keywords
        return self.operator.function(**self.spoilt(arguments) or arguments)

    def fails(self, arguments):
        if self.spoilt(arguments) is None:
            return False
        try:
            comparison = Comparison(LocalSubject(self.operator, self, "cpu"), arguments)
        except FaultError as error:
            # An error of this file's own would pass for a catch.
            if error.__cause__ and not isinstance(error.__cause__, mortar.Error):
                raise
            return not excused(error.diagnosis, arguments).warning
        return not comparison.fitting(self.operator.roundings)


class Hunt:
    """Follows a check's plan once for all the faults, and drops each at its first failure."""

    has_failed = False

    def __init__(self, operator):
        self.left = [
            Planted(operator, name, member, kind)
            for name in operator.parameters.keys() - {"rounding"}
            for member in (BUNDLES[name].__dataclass_fields__ if name in BUNDLES else [None])
            for kind in KINDS
        ]
        self.due = {fault for fault in self.left if fault.kind == "ignored"}

    def supports(self, arguments):
        return True

    def put(self, case):
        if case.trial is Trial.VALUES:
            for fault in self.left:
                value = fault.value_in(case.arguments)
                if value is not None and fault.applies_to(value):
                    self.due.add(fault)
            self.left = [fault for fault in self.left if not fault.fails(case.arguments)]
        return True


def is_harmless(fault):
    """These chose the scales, which `dequantize` is given. A prompt's count is only above 0."""
    rules = ("amax_floor", "ocp", "pow2", "max_code")
    if (fault.name, fault.kind) == ("prompt_counts", "truncated"):
        return True
    if fault.operator.is_moe and fault.kind == "wrapped":  # Their limits come sooner.
        return fault.name in ("top_k", "groups", "top_groups", "ids", "expert_map")
    return fault.operator.name == "dequantize" and fault.member in rules


@pytest.mark.parametrize("name", OPERATORS)
def test_every_planted_fault_is_caught(name):
    operator = OPERATORS[name]
    hunt = Hunt(operator)
    Plan(operator, hunt).follow([torch.bfloat16, torch.float32], operator.width)
    assert len(hunt.due) > len(operator.parameters)
    assert [fault for fault in hunt.left if fault in hunt.due and not is_harmless(fault)] == []

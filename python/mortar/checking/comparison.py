"""Compares one run of a kernel with mortar, under any rounding."""

import dataclasses

import torch
from torch import Tensor

from mortar import Error, Rounding
from mortar.calls.arguments import Arguments, bits, map_tensors, tensors_of, untouched
from mortar.checking.accuracy import Accuracy, Difference, distance, fits
from mortar.checking.calling import Outcome, Subject, as_tuple, run_mortar
from mortar.checking.faults import FaultError, UnsupportedError
from mortar.checking.fields import Field, fields_before, fields_of

_NARROW = {torch.bfloat16, torch.float16}


def _truncate(values: Tensor, dtype: torch.dtype) -> Tensor:
    nearest = values.to(dtype)
    return (bits(nearest) - (nearest.abs() > values.abs()).short()).view(dtype).float()


def _hollow(tensor: Tensor) -> Tensor:
    """Its layout alone: a copy of its values might be left where the kernel then allocates."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _effective_flags(arguments: Arguments) -> Rounding:
    """Leaves out flags that cannot change this call, to spare runs of mortar."""
    dtypes = {tensor.dtype for tensor in tensors_of(arguments).values()}
    if not dtypes & _NARROW:
        return Rounding.ONCE
    return Rounding.EAGER if "residual" in arguments else Rounding.EAGER & ~Rounding.RESIDUAL


class Comparison:
    """Runs the kernel. Raises UnsupportedError, or FaultError if it has no values to compare."""

    def __init__(
        self,
        subject: Subject,
        arguments: Arguments,
        earlier: Arguments | None = None,
        marked: bool = False,
    ) -> None:
        self.subject, self.arguments = subject, arguments
        operator = subject.operator
        self._flags = operator.flags & _effective_flags(arguments)
        # It stays alive, so that no memory which the kernel leaves unwritten holds the answer.
        self._staged = run_mortar(operator, arguments, Rounding.STAGED)
        like = tuple(None if r is None else _hollow(r) for r in self._staged.results)
        outcome = subject.run(arguments, like, earlier, marked)
        self.got, self.promoted = fields_of(operator, outcome), outcome.promoted
        self.before = fields_before(operator, arguments)
        self._accuracy = Accuracy(operator, arguments, self.before)
        self._differences: dict[Rounding, list[Difference]] = {}

    def _compare(self, outcome: Outcome) -> list[Difference]:
        return self._accuracy.compare(self.got, fields_of(self.subject.operator, outcome))

    def under(self, rounding: Rounding) -> list[Difference]:
        rounding &= self._flags
        if rounding not in self._differences:
            outcome = self._staged
            if rounding != Rounding.STAGED & self._flags:
                outcome = run_mortar(self.subject.operator, self.arguments, rounding)
            self._differences[rounding] = self._compare(outcome)
        return self._differences[rounding]

    def fitting(self, roundings: list[Rounding]) -> list[Rounding]:
        return [rounding for rounding in roundings if fits(self.under(rounding))]

    def nearest(self, roundings: list[Rounding]) -> Rounding:
        return min(roundings, key=lambda rounding: distance(self.under(rounding)))

    def is_explained_by(self, mistaken: Arguments, roundings: list[Rounding]) -> bool:
        """Whether the kernel gave what mortar gives for other arguments."""
        for rounding in {rounding & self._flags for rounding in roundings}:
            outcome = run_mortar(self.subject.operator, mistaken, rounding)
            # Its outputs are decoded as the true call's are.
            written = self.subject.operator.written(outcome.arguments)
            differences = self._compare(Outcome(outcome.results, self.arguments | written))
            if fits(differences):
                return True
            values = (each for each in differences if not each.got.is_scale)
            if any(4 * int(each.far.count_nonzero()) > each.count for each in values):
                return False  # Too far off for another rounding to help.
        return False

    def idle(self) -> list[Field]:
        """The fields of a marked call that wrote nothing."""
        blank = [None if r is None else untouched(r.shape, r.dtype) for r in self._staged.results]
        results = as_tuple(self.arguments.get("out", blank))
        return fields_of(self.subject.operator, Outcome(results, self.arguments))

    def truncated(self) -> list[Difference]:
        """The differences from mortar run in f32, with its 16-bit outputs then cut toward zero."""
        operator = self.subject.operator
        widened = map_tensors(self.arguments, lambda _, t: t.float() if t.dtype in _NARROW else t)
        if "dtype" in widened:
            widened["dtype"] = torch.float32
        exact = fields_of(operator, run_mortar(operator, widened, Rounding.ONCE))
        cut = [
            dataclasses.replace(got, values=_truncate(field.values, got.dtype))
            for got, field in zip(self.got, exact, strict=True)
        ]
        return self._accuracy.compare(self.got, cut)

    def is_right_on(self, arguments: Arguments) -> bool:
        """Whether the kernel passes on other arguments; false too if mortar refuses them."""
        try:
            return bool(
                Comparison(self.subject, arguments, marked=True).fitting(
                    self.subject.operator.roundings
                )
            )
        except (FaultError, UnsupportedError, Error):
            return False

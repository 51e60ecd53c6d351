"""Which cases a kernel gets, and in what order."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import torch

from mortar.calls.arguments import Arguments, activations_of
from mortar.calls.operators import Operator
from mortar.checking.cases import FEW_TOKENS, Case, Family
from mortar.checking.forms import Choice, forms_of
from mortar.checking.known import KNOWN_FAULTS
from mortar.checking.ranges import large_cases, ranged_cases

# Enough elements to measure a share of 0.2%, and few enough to be quick.
_GAUSSIAN_TOKENS = 48
_MOST_QUICK_ELEMENTS = 1 << 14


class Examiner(Protocol):
    """What a plan needs of a run."""

    share_done: float

    @property
    def has_failed(self) -> bool: ...

    def supports(self, arguments: Arguments) -> bool: ...

    def put(self, case: Case) -> bool:
        """Returns whether the kernel supports the case."""


def _is_small(arguments: Arguments) -> bool:
    if "cumulative_lengths" in arguments:
        return bool(arguments["block_table"].numel() <= 3 * FEW_TOKENS)
    inputs = *activations_of(arguments).values(), arguments.get("codes"), arguments.get("ids")
    return all(each is None or each.numel() <= _MOST_QUICK_ELEMENTS for each in inputs)


class Plan:
    """A `quick` one keeps to small calls, and stresses only the plainest form."""

    def __init__(self, operator: Operator, examiner: Examiner, quick: bool = False) -> None:
        self._operator, self._examiner, self._quick = operator, examiner, quick

    def follow(self, dtypes: Sequence[torch.dtype], width: int) -> None:
        # Gaussian data comes first in every type, as it shows the rounding.
        plainest = [self._plainest(dtype, width) for dtype in dtypes]
        supported = [family for family in plainest if self._put_gaussian(family)]
        neighbours: list[tuple[Family, Choice]] = []
        for done, family in enumerate(plainest):
            self._examiner.share_done = 0.2 * done / len(plainest)
            for form, choice in family.form.neighbours():
                neighbour = Family(self._operator, form, family.dtype, family.width)
                if self._put_gaussian(neighbour):
                    neighbours.append((neighbour, choice))
        steps = list(self._steps(supported, neighbours))
        for done, step in enumerate(steps):
            self._examiner.share_done = 0.2 + 0.8 * done / len(steps)
            step()

    def _plainest(self, dtype: torch.dtype, width: int) -> Family:
        """The first form that the kernel supports, or else the very first."""
        families = [Family(self._operator, form, dtype, width) for form in forms_of(self._operator)]
        return next((f for f in families if self._examiner.supports(f.call())), families[0])

    def _put_gaussian(self, family: Family) -> bool:
        tokens = FEW_TOKENS if self._quick else _GAUSSIAN_TOKENS
        return self._examiner.put(family.case("Gaussian data", family.call(N=tokens)))

    def _steps(
        self, plainest: list[Family], neighbours: list[tuple[Family, Choice]]
    ) -> Iterator[Callable[[], None]]:
        """Each builds its cases only as it puts them."""
        if not plainest:
            return
        first, dtypes = plainest[0], {family.dtype for family in plainest}
        stressed = plainest + [f for f, choice in neighbours if choice.stressed and not self._quick]
        # Few faults in the other forms' ranges depend on the type, so those get only the first.
        others = [(f, set(choice.options)) for f, choice in neighbours if f.dtype == first.dtype]
        known = (k for k in KNOWN_FAULTS if k.operator == self._operator.name and k.dtype in dtypes)
        for cases in (
            *(family.hard_cases() for family in stressed),
            *(family.repeated_calls() for family in plainest),
            *(ranged_cases(family) for family in stressed),
            *(ranged_cases(f, new) for f, new in others if f not in stressed and not self._quick),
            (each.case() for each in known),
        ):
            yield functools.partial(self._put_all, cases)
        for family, changed in [(first, None), *others]:
            for alternatives in large_cases(family, changed):
                yield functools.partial(self._put_one, alternatives)
        yield functools.partial(self._put_all, first.far_cases())

    def _due(self, cases: Iterator[Case]) -> Iterator[Case]:
        return (case for case in cases if not self._quick or _is_small(case.arguments))

    def _put_all(self, cases: Iterator[Case]) -> None:
        for case in self._due(cases):
            self._examiner.put(case)

    def _put_one(self, alternatives: Iterator[Case]) -> None:
        # A large case is slow to diagnose, so it waits until the small ones pass.
        if not self._examiner.has_failed:
            any(map(self._examiner.put, self._due(alternatives)))

"""A contender: one way to do a case's work, ready to be checked and timed."""

import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mortar.bench.case import Case, OperatorCall

# Below this, a peer is also tried on one thread: waking the others can cost more than it saves.
_SMALL_BYTES = 1 << 19

Results = list[dict[str, Any]]
"""For each call, the results that lie elsewhere than in its own tensors, by argument name."""


@dataclass
class Contender:
    run: Callable[[], Results]
    """Does the work once."""
    seconds: Callable[[int], float]
    """Does the work so many times, and returns how long that took."""
    variant: str = ""
    """What sets it apart from its namesakes, of which the fastest counts."""
    own_threads: bool = False
    """It has a thread pool other than the process's OpenMP."""
    own_noise: bool = False
    """It draws other tokens than mortar does from the same seeds."""
    owns: Any = None
    """Memory that it knows by address alone, and that must outlive it."""


@dataclass
class Step:
    """One Python call."""

    function: Callable[..., Any]
    arguments: Sequence[Any] = ()
    options: Mapping[str, Any] = field(default_factory=dict)


def as_source(steps: Sequence[Step]) -> tuple[list[str], dict[str, Any]]:
    """The steps as a user would write them, and the names that they use.

    A loop that unpacked each step's arguments would add a tenth to the shortest calls.
    """
    names: dict[str, Any] = {}

    def name(value: Any) -> str:
        names[key := f"v{len(names)}"] = value
        return key

    def source(step: Step) -> str:
        options = (f"{key}={name(value)}" for key, value in step.options.items())
        return f"{name(step.function)}({', '.join([*map(name, step.arguments), *options])})"

    return [source(step) for step in steps], names


def from_python(
    steps: Sequence[Step], results: Results | Callable[[list[Any]], Results], **details: Any
) -> Contender:
    """`results` are known beforehand, or are made from what the steps return."""
    lines, names = as_source(steps)

    def run() -> Results:
        values = [step.function(*step.arguments, **step.options) for step in steps]
        return results(values) if callable(results) else results

    return Contender(run, timeit.Timer("; ".join(lines), globals=names).timeit, **details)


def returned(values: Sequence[Any]) -> Results:
    return [{"out": value} for value in values]


def in_place(calls: Sequence[OperatorCall]) -> Results:
    return [{} for _ in calls]


def thread_counts(case: Case, threads: int) -> list[int]:
    return [threads, 1] if threads > 1 and case.bytes < _SMALL_BYTES else [threads]


def on_threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"

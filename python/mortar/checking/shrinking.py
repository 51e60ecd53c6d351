"""Cuts a failing case down for as long as it shows the same fault."""

import dataclasses
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import mortar
from mortar.calls.arguments import (
    ACTIVATIONS,
    CACHES,
    OUTPUTS,
    ROWS,
    TABLES,
    Arguments,
    compact,
    is_compact,
    map_tensors,
    owner,
    take_tokens,
    token_count,
    without,
)
from mortar.calls.operators import Operator
from mortar.checking.calling import Subject
from mortar.checking.cases import Case
from mortar.checking.faults import Diagnosis, UnsupportedError
from mortar.checking.trials import judge

Cut = Callable[[Arguments], Iterator[Arguments]]

_MOST_ATTEMPTS = 80
_MOST_QUICK_ATTEMPTS = 4


def _smaller(size: int) -> Iterator[slice]:
    """Parts of an axis, in the order that ends the search soonest."""
    half = size // 2
    parts = [(0, 1), (0, half), (half, size), (0, size - size // 4), (0, size - 1), (1, size)]
    if size > 16:
        parts = parts[:4]
    for start, stop in dict.fromkeys(parts):
        if 0 < stop - start < size:
            yield slice(start, stop)


def _fewer_tokens(arguments: Arguments) -> Iterator[Arguments]:
    if "cumulative_lengths" in arguments:
        ends = arguments["cumulative_lengths"]
        for part in _smaller(int(ends[-1])):
            yield arguments | {"cumulative_lengths": ends.clamp(max=part.stop - part.start)}
    for part in _smaller(token_count(arguments)):
        yield take_tokens(arguments, part)


def _along(arguments: Arguments, axis: int, part: slice, names: tuple[str, ...]) -> Arguments:
    def cut(path: str, tensor: Tensor) -> Tensor:
        if owner(path) not in names or tensor.ndim < -axis:
            return tensor
        return tensor.movedim(axis, 0)[part].movedim(0, axis)

    return map_tensors(arguments, cut)


def _fewer_heads(arguments: Arguments) -> Iterator[Arguments]:
    first = next(iter(arguments.values()))
    if first.ndim > 2 and token_count(arguments) and "head_weights" not in arguments:
        for part in _smaller(first.shape[-2]):
            yield _along(arguments, -2, part, (*ACTIVATIONS, *OUTPUTS, "k_cache", "v_cache"))


def _shorter_rows(arguments: Arguments) -> Iterator[Arguments]:
    width = next(iter(arguments.values())).shape[-1]
    rope = arguments.get("rope")
    for part in _smaller(width):
        if rope is None:
            yield _along(arguments, -1, part, ROWS)
        elif part.start == 0 and part.stop % 2 == 0 and rope.dim == width:
            cut = _along(arguments, -1, part, ROWS)
            columns = rope.cos.shape[-1] * part.stop // width
            cos, sin = rope.cos[..., :columns], rope.sin[..., :columns]
            yield cut | {"rope": dataclasses.replace(rope, cos=cos, sin=sin, dim=part.stop)}


def _used_table_rows(arguments: Arguments) -> Iterator[Arguments]:
    positions = arguments.get("positions")
    if positions is None or "rope" not in arguments:
        return
    rows, renumbered = positions.unique(return_inverse=True)
    if len(rows) < len(arguments["rope"].cos) and rows[-1] < len(arguments["rope"].cos):
        cut = map_tensors(arguments, lambda path, t: t[rows] if path in TABLES else t)
        yield cut | {"positions": renumbered.to(positions.dtype)}


def _one_block(arguments: Arguments) -> Iterator[Arguments]:
    slots = arguments.get("slots")
    if slots is not None and any(len(arguments[name]) > 1 for name in CACHES if name in arguments):
        cut = map_tensors(arguments, lambda path, t: t[:1] if path in CACHES else t)
        numbers = torch.arange(1, len(slots) + 1, dtype=slots.dtype)
        yield cut | {"slots": torch.where(slots < 0, slots, numbers)}


def _cuts(operator: Operator) -> tuple[Cut, ...]:
    def fewer_options(arguments: Arguments) -> Iterator[Arguments]:
        # Without `out`, the rows past a count are undefined.
        kept = ["out"] * ("counts" in arguments) + ["padded"]
        return (without(arguments, n) for n in operator.optional(arguments) if n not in kept)

    return _fewer_tokens, _fewer_heads, fewer_options, _shorter_rows, _used_table_rows, _one_block


def shrink(subject: Subject, case: Case, shown: Diagnosis, quick: bool) -> Case:
    attempts = 0

    def shows_fault(arguments: Arguments) -> bool:
        nonlocal attempts
        attempts += 1
        smaller = dataclasses.replace(case, arguments=arguments)
        try:
            # Any rounding counts, as it does when the case is replayed alone.
            diagnosis = judge(subject, smaller, subject.operator.roundings).diagnosis
        except (UnsupportedError, mortar.Error):  # The cut left a call that is not valid.
            return False
        return diagnosis is not None and diagnosis.kind == shown.kind

    smallest = case.arguments
    if not is_compact(smallest) and shows_fault(compact(smallest)):
        smallest = compact(smallest)
    tidy: Callable[[Arguments], Arguments] = compact if is_compact(smallest) else dict
    for cut in _cuts(subject.operator):
        while attempts < (_MOST_QUICK_ATTEMPTS if quick else _MOST_ATTEMPTS):
            smaller = next(filter(shows_fault, map(tidy, cut(smallest))), None)
            if smaller is None:
                break
            smallest = smaller
    return dataclasses.replace(case, arguments=smallest)

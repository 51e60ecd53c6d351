"""Names the fault behind wrong values, from their pattern or by making the same mistake."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

import mortar
from mortar import Rounding
from mortar.calls.arguments import (
    ROWS,
    Arguments,
    compact,
    dtype_name,
    is_compact,
    map_tensors,
    owner,
    take_tokens,
    token_count,
)
from mortar.calls.operators import Operator
from mortar.checking.accuracy import Difference, same
from mortar.checking.comparison import Comparison
from mortar.checking.faults import Diagnosis, Fault
from mortar.checking.mistakes import mistakes

# Errors of a unit that all lean one way are no accident from this many on: 2 chances in 2^12.
_FEWEST_LEANING = 12
_FEWEST_ROWS = 5
# Many a mistake would give fewer wrong draws than this by chance.
_FEWEST_DRAWS = 8
_LEANING = 0.95
_VECTOR = 64
_NEARLY = 0.02


def _first(mask: Tensor) -> tuple[int, ...]:
    flat = mask.flatten().to(torch.uint8).argmax()
    return tuple(int(index) for index in torch.unravel_index(flat, mask.shape))


def _example(wrong: Difference) -> str:
    index = _first(wrong.far if wrong.far.any() else wrong.unequal)
    got, expected = float(wrong.got.values[index]), float(wrong.expected.values[index])
    verb = "is" if wrong.got.scale is None else "decodes to"
    return f"{wrong.got.name}{list(index)} {verb} {got:.7g}, not {expected:.7g}"


def _stray_write(arguments: Arguments, wrong: Difference) -> Diagnosis | None:
    if not wrong.stray.any():
        return None
    slots, name = arguments.get("slots"), wrong.got.name
    if slots is None:
        row = list(_first(wrong.stray)[:-1])
        return Diagnosis(Fault.PADDING_WRITTEN, f"writes {name}{row}, past the valid rows")
    if len(slots) == token_count(arguments) and not (slots < 0).any():
        return None
    block, row_in_block = _first(wrong.stray)[:2]
    slot = block * wrong.stray.shape[1] + row_in_block
    return Diagnosis(Fault.PADDING_WRITTEN, f"writes a padding token to slot {slot} of {name}")


def _saturation(wrong: Difference) -> Diagnosis | None:
    grid = wrong.expected.grid
    if grid is None or wrong.expected.is_scale or wrong.expected.group > 1 or not wrong.far.any():
        return None
    if not (wrong.expected.codes()[wrong.far].abs() >= 0.99 * grid.largest).all():
        return None
    return Diagnosis(Fault.SATURATION, f"does not saturate large values: {_example(wrong)}")


def _lost_tail(wrong: Difference) -> Diagnosis | None:
    """Only the last columns, or the last tokens, are far off: nearly all of them."""
    far = wrong.far
    for axis, unit in ((-1, "elements of each row"), (0, "tokens")):
        if far.ndim < 2 or (axis == 0 and "cache" in wrong.got.name):
            continue
        lines = far.movedim(axis, 0).flatten(1)
        start = _first(lines.any(1))[0]
        lost = len(lines) - start
        spoilt = lines[start:, lines.any(0)]
        others = wrong.unequal.movedim(axis, 0)[:start].count_nonzero()
        if lost < start and others <= wrong.allowed and spoilt.float().mean() > 0.7:
            message = f"gets the last {lost} of {len(lines)} {unit} wrong in {wrong.got.name}"
            zeros = "" if wrong.got.values[far].any() else ": they are zeros, as if never written"
            return Diagnosis(Fault.LOST_TAIL, message + zeros)
    return None


def _only_a_tail(comparison: Comparison, wrong: Difference) -> Diagnosis | None:
    """A row shorter than a vector is all tail. It comes out right when repeated to fill some."""
    arguments, width = comparison.arguments, wrong.far.shape[-1]
    operator = comparison.subject.operator
    can_repeat = arguments.get("rope") is None and not (operator.on_logits or operator.is_moe)
    if width >= _VECTOR or not wrong.far.any() or not can_repeat:
        return None
    repeated = map_tensors(arguments, lambda path, t: t.tile(_VECTOR) if owner(path) in ROWS else t)
    if not comparison.is_right_on(repeated):
        return None
    message = f"gets a row of {width} wrong, and one of {width * _VECTOR} right: {_example(wrong)}"
    return Diagnosis(Fault.LOST_TAIL, message)


def _truncation_of(wrong: Difference) -> Diagnosis:
    target = "its codes" if wrong.got.grid else f"to {dtype_name(wrong.got.dtype)}"
    outputs = f"{wrong.share:.0%} of {wrong.got.name} is too near zero"
    return Diagnosis(Fault.TRUNCATION, f"truncates {target} instead of rounding: {outputs}")


def _truncation(comparison: Comparison, differences: list[Difference]) -> Diagnosis | None:
    if any(wrong.far.any() for wrong in differences):
        return None
    for wrong, cut in zip(differences, comparison.truncated(), strict=True):
        if cut.acceptable and not wrong.acceptable and 4 * cut.count < wrong.count:
            return _truncation_of(wrong)
    return None


def _leaning(differences: list[Difference]) -> Diagnosis | None:
    """Small errors that all lean one way: in codes, or from truncating inner values too."""
    for wrong in differences:
        if wrong.acceptable or wrong.count < _FEWEST_LEANING or wrong.far.any():
            continue
        got, expected = wrong.got.codes()[wrong.unequal], wrong.expected.codes()[wrong.unequal]
        smaller = float((got.abs() < expected.abs()).float().mean())
        if wrong.got.grid and smaller <= 1 - _LEANING:
            outputs = f"{wrong.share:.0%} of {wrong.got.name} is a unit too large"
            return Diagnosis(Fault.TIES, f"rounds ties away from zero, not to even: {outputs}")
        # In a few rows, a slightly wrong sum leans too.
        rows = wrong.total // wrong.unequal.shape[-1]
        is_narrow = wrong.got.dtype != torch.float32 and rows >= _FEWEST_ROWS
        if (wrong.got.grid or is_narrow) and smaller >= _LEANING and wrong.share > 0.3:
            return _truncation_of(wrong)
    return None


def _special_values(wrong: Difference) -> Diagnosis | None:
    got, expected = wrong.got.values[wrong.far], wrong.expected.values[wrong.far]
    if len(got) and expected.isnan().all():
        return Diagnosis(Fault.SPECIAL_VALUES, f"hides a NaN: {_example(wrong)}")
    if len(got) and not got.isfinite().any():
        return Diagnosis(Fault.SPECIAL_VALUES, f"gives NaN or infinity: {_example(wrong)}")
    return None


def _other_tokens(comparison: Comparison, wrong: Difference) -> Diagnosis | None:
    tokens = token_count(comparison.arguments) * comparison.subject.operator.by_token
    if tokens < 2 or not wrong.far.any() or "cache" in wrong.got.name or wrong.got.is_scale:
        return None
    token = _first(wrong.far)[0]
    alone = compact(take_tokens(comparison.arguments, slice(token, token + 1)))
    if not comparison.is_right_on(alone):
        return None
    message = f"gets token {token} right alone, and wrong among {tokens}: {_example(wrong)}"
    return Diagnosis(Fault.BATCH, message)


def _row_factor(operator: Operator, wrong: Difference) -> Diagnosis | None:
    """Each row is a multiple of the right one, to within rounding."""
    got, expected = wrong.got.values.double(), wrong.expected.values.double()
    if "eps" not in operator.parameters or wrong.got.is_scale or got.shape[-1] < 4:
        return None
    factor = (got * expected).sum(-1, keepdim=True) / expected.square().sum(-1, keepdim=True)
    error, remainder = (got - expected).norm(), (got - factor.nan_to_num(1) * expected).norm()
    if not remainder < error / 2:
        return None
    worst = float(factor.flatten()[(factor.nan_to_num(1) - 1).abs().argmax()])
    return Diagnosis(
        Fault.ROW_FACTOR,
        f"scales whole rows of {wrong.got.name} wrongly, one by {worst:.6g}: "
        "look at the sum's terms and type, the count and eps",
    )


def _rows_in_words(wrong: Difference) -> str:
    rows, total = wrong.far.any(-1), wrong.total // wrong.far.shape[-1]
    first = list(_first(rows))
    return f"{int(rows.sum())} of {total} rows of {wrong.got.name}, the first at {first}"


def _unwritten(comparison: Comparison, differences: list[Difference]) -> Diagnosis | None:
    """Each wrong row is as it was before the call."""
    wrongs = [
        pair for pair in zip(differences, comparison.idle(), strict=True) if pair[0].far.any()
    ]
    for wrong, idle in wrongs:
        if not same(wrong.got.values, idle.values)[wrong.far.any(-1)].all():
            continue
        name = wrong.got.name
        if name in comparison.arguments and same(wrong.got.values, idle.values).all():
            return Diagnosis(Fault.IGNORED_ARGUMENT, f"does not write {name}")
        return Diagnosis(Fault.UNWRITTEN, f"leaves unwritten {_rows_in_words(wrong)}")
    return None


def _zero_rows(wrong: Difference) -> Diagnosis | None:
    """An output that starts as zeros. All of it may be a row statistic that overflowed."""
    rows = wrong.far.any(-1)
    if not rows.any() or rows.all() or wrong.got.values[rows].any():
        return None
    return Diagnosis(Fault.UNWRITTEN, f"leaves as zeros {_rows_in_words(wrong)}")


def _is_made_up_for(ratios: Tensor, codes: Difference) -> bool:
    """The scales are off by one factor, which the values that they decode to do not share."""
    got, expected = codes.got.values.nan_to_num(0), codes.expected.values.nan_to_num(0)
    factor = (got * expected).sum() / expected.square().sum()
    is_one_factor = len(ratios) > 1 and ratios.max() < (1 + _NEARLY) * ratios.min()
    return bool(is_one_factor and 4 * (factor - 1).abs() + _NEARLY < (ratios - 1).abs().min())


def _other_convention(differences: list[Difference]) -> Diagnosis | None:
    """The scales follow another rule, under which the codes are right."""
    for scales, codes in itertools.pairwise(differences):
        grid, theirs, ours = codes.expected.grid, codes.got.scale, codes.expected.scale
        if grid is None or theirs is None or ours is None:
            continue
        if not scales.got.is_scale or not scales.far.any():
            continue
        got, expected = scales.got.values[scales.unequal], scales.expected.values[scales.unequal]
        if ((got * expected - 1).abs() < _NEARLY).all():
            message = "stores each scale's reciprocal, so that value = code / scale"
            return Diagnosis(Fault.CONVENTION, f"{message}: {_example(scales)}")
        coarser = torch.maximum(theirs, ours)
        step = coarser * grid.step(codes.expected.values.abs() / coarser)
        if not ((codes.got.values - codes.expected.values).abs() <= 2 * step).all():
            continue
        # A floor is one value, taken by one side where the other's scale is lower.
        is_zero = not codes.expected.values[(theirs / ours - 1).abs() > _NEARLY].any()
        floors, ratios = torch.maximum(got, expected), got / expected
        if len(floors.unique()) == 1 and (is_zero or len(floors) > 1):
            rule = "has another floor for its scales"
        elif _is_made_up_for(ratios, codes):
            rule = f"makes each scale {ratios.median():.4g} times as large"
        else:
            continue
        return Diagnosis(Fault.CONVENTION, f"{rule}, with codes to suit: {_example(scales)}")
    return None


def _candidates(comparison: Comparison, likely: list[Rounding]) -> Iterator[Diagnosis | None]:
    """Each test runs only if those before it, which are surer, found nothing."""
    operator, arguments = comparison.subject.operator, comparison.arguments
    differences = comparison.under(comparison.nearest(likely))
    wrong = max((d for d in differences if not d.acceptable), key=lambda d: bool(d.far.any()))

    yield from (_stray_write(arguments, difference) for difference in differences)
    if not is_compact(arguments) and comparison.is_right_on(compact(arguments)):
        message = f"is right on contiguous copies, but on these views {_example(wrong)}"
        yield Diagnosis(Fault.LAYOUT, message)
    yield _unwritten(comparison, differences)
    yield _other_convention(differences)
    is_telling = "seeds" not in arguments or wrong.count >= _FEWEST_DRAWS
    for fault, message, mistaken in mistakes(operator, arguments) if is_telling else ():
        try:
            if comparison.is_explained_by(mistaken, likely):
                yield Diagnosis(fault, f"{message}: {wrong.share:.0%} of {wrong.got.name} differs")
        except mortar.Error:  # The mistake does not apply to this call.
            continue
    yield _saturation(wrong)
    yield _lost_tail(wrong)
    yield _zero_rows(wrong)
    yield _truncation(comparison, differences)
    yield from (_leaning(comparison.under(rounding)) for rounding in likely)
    yield _only_a_tail(comparison, wrong)
    yield _other_tokens(comparison, wrong)
    yield _special_values(wrong)
    yield _row_factor(operator, wrong)
    if wrong.far.any():
        message = f"{wrong.share:.0%} of {wrong.got.name} differs: {_example(wrong)}"
        yield Diagnosis(Fault.WRONG_VALUES, message)
    yield Diagnosis(
        Fault.INEXACT,
        f"is close, but rounds where no flag does, or approximates: {wrong.share:.1%} of "
        f"{wrong.got.name} differs from the nearest rounding; {_example(wrong)}",
    )


def diagnose(comparison: Comparison, likely: list[Rounding]) -> Diagnosis:
    """Why a run fits no rounding. The kernel's is thought to be one of `likely`."""
    return next(found for found in _candidates(comparison, likely) if found is not None)

"""Puts one case to a kernel."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from mortar import Rounding
from mortar.calls.arguments import (
    ACTIVATIONS,
    TABLES,
    WEIGHTS,
    Arguments,
    bits,
    map_tensors,
    take_tokens,
    token_count,
)
from mortar.checking.accuracy import same
from mortar.checking.calling import Subject
from mortar.checking.cases import Case, Trial
from mortar.checking.comparison import Comparison
from mortar.checking.diagnosis import diagnose
from mortar.checking.faults import Diagnosis, Fault, FaultError, UnsupportedError

_PART_SIZES = (256, 255)
_LONE_TOKENS = 8
# Compilers share a lone row among threads from about this width, which reorders its sum.
_SHARED_ROW = 1024
# A diagnosis takes dozens of runs, so a call of more elements is first tried on a few tokens.
_LARGE_CALL = 1 << 19
_SAMPLE = slice(0, 4)


@dataclass(frozen=True)
class Verdict:
    diagnosis: Diagnosis | None = None
    # Where the values are right: the run, and the roundings that give them.
    comparison: Comparison | None = None
    fitting: tuple[Rounding, ...] = ()


def _scrambled(arguments: Arguments) -> Arguments:
    indices = ("positions", "slots", "block_table", "ids", "routes", "places")
    reversible = (*ACTIVATIONS, *WEIGHTS, *TABLES, "codes", *indices)
    return map_tensors(
        arguments, lambda path, t: bits(t).flip(-1).view(t.dtype) if path in reversible else t
    )


def _parts(tokens: int) -> Iterator[slice]:
    yield from (slice(0, size) for size in _PART_SIZES if size < tokens)
    if tokens > 1:
        yield from (slice(token, token + 1) for token in range(min(tokens, _LONE_TOKENS)))


def _changed_elements(whole: Comparison, part: Comparison, tokens: slice) -> int:
    count = 0
    for full, partial in zip(whole.got, part.got, strict=True):
        if full.is_scale:  # They show in the values, and may be swizzled.
            continue
        if "cache" in full.name:
            unwritten = same(partial.values, part.before[full.name].values)
            equal = same(partial.values, full.values) | unwritten
        else:
            equal = same(partial.values, full.values[tokens])
        count += int((~equal).count_nonzero())
    return count


def _batch_dependence(whole: Comparison, fitting: list[Rounding]) -> Diagnosis | None:
    arguments, operator = whole.arguments, whole.subject.operator
    count = token_count(arguments)
    warning = None
    for tokens in _parts(count):
        part = Comparison(whole.subject, take_tokens(arguments, tokens))
        if not (changed := _changed_elements(whole, part, tokens)):
            continue
        size = tokens.stop - tokens.start
        message = f"gives other bits in a batch of {size} than of {count}, in {changed} elements"
        shares_row = size == 1 and whole.got[0].values.shape[-1] >= _SHARED_ROW
        has_sums = "eps" in operator.parameters
        if (has_sums and not shares_row) or not part.fitting(fitting):
            return Diagnosis(Fault.BATCH, message)
        warning = Diagnosis(Fault.BATCH, f"{message}, both within accuracy", warning=True)
    return warning


def _refusal(subject: Subject, arguments: Arguments) -> Verdict:
    if subject.refuses(arguments):
        return Verdict()
    is_short = "slots" in arguments
    what = "fewer slots than tokens without padded" if is_short else "a position outside the tables"
    return Verdict(Diagnosis(Fault.UNCHECKED_INDEX, f"accepts {what}", warning=True))


def _values(subject: Subject, case: Case, likely: list[Rounding]) -> Verdict:
    earlier = _scrambled(case.arguments) if case.trial is Trial.REUSE else None
    comparison = Comparison(subject, case.arguments, earlier)
    fitting = comparison.fitting(likely) or comparison.fitting(subject.operator.roundings)
    if fitting:
        in_batches = case.trial is Trial.BATCHES
        diagnosis = _batch_dependence(comparison, fitting) if in_batches else None
        if comparison.promoted and not diagnosis:
            message = "returns float32 for mixed types, as PyTorch does; narrowed, it is right"
            diagnosis = Diagnosis(Fault.WRONG_RESULT, message, warning=True)
        return Verdict(diagnosis, comparison, tuple(fitting))
    if earlier and comparison.is_right_on(case.arguments):
        return Verdict(
            Diagnosis(Fault.STALE, "keeps values from an earlier call on the same memory")
        )
    # What memory held before must not sway the diagnosis.
    samples = [case.arguments]
    if comparison.got[0].values.numel() > _LARGE_CALL:
        samples.insert(0, take_tokens(case.arguments, _SAMPLE))
    for arguments in samples:
        with contextlib.suppress(UnsupportedError):
            marked = Comparison(subject, arguments, marked=True)
            if not marked.fitting(subject.operator.roundings):
                return Verdict(diagnose(marked, likely))
    return Verdict(diagnose(comparison, likely))


def excused(diagnosis: Diagnosis, arguments: Arguments) -> Diagnosis:
    """No signature can decline these, so a loud failure on them is only a warning."""
    forms = [f"a {name} of None" for name in WEIGHTS if arguments.get(name, ...) is None]
    if getattr(arguments.get("rope"), "sections", None):
        forms.append("rope.sections")
    if not forms or diagnosis.fault not in (Fault.RAISED, Fault.WRONG_RESULT):
        return diagnosis
    message = f"{diagnosis.message}; to decline {forms[0]}, raise NotImplementedError"
    return Diagnosis(diagnosis.fault, message, warning=True)


def judge(subject: Subject, case: Case, likely: list[Rounding]) -> Verdict:
    """Tries the `likely` roundings first. Raises UnsupportedError if the kernel declines."""
    try:
        if case.trial is Trial.REFUSAL:
            return _refusal(subject, case.arguments)
        verdict = _values(subject, case, likely)
    except FaultError as error:
        verdict = Verdict(excused(error.diagnosis, case.arguments))
    if (
        case.trial is Trial.ADVISORY
        and verdict.diagnosis
        and verdict.diagnosis.fault is not Fault.CRASHED
    ):
        return Verdict(dataclasses.replace(verdict.diagnosis, warning=True))
    return verdict

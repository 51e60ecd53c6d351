"""Runs a check's cases, and gathers the report."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from mortar import Error, Quant, Rope
from mortar.calls.arguments import Arguments, dtype_name
from mortar.calls.operators import OPERATORS, Operator
from mortar.checking.calling import Kernel, LocalSubject, Subject
from mortar.checking.cases import Case
from mortar.checking.faults import Diagnosis, Fault, UnsupportedError
from mortar.checking.isolation import open_subject
from mortar.checking.plan import Plan
from mortar.checking.report import CaseResult, Finding, Report, Status
from mortar.checking.rounding import RoundingEvidence
from mortar.checking.saving import load_case, save_case
from mortar.checking.shrinking import shrink
from mortar.checking.trials import judge

_DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
_DTYPE_NAMES = _DTYPES | {dtype_name(dtype): dtype for dtype in _DTYPES.values()}
_WIDTHS = range(8, 16385)
# Each crash costs a new process, which may have to start a GPU and compile the kernel again.
_MOST_CRASHES = 10


class _TooManyCrashesError(Exception):
    pass


def find_operator(name: str) -> Operator:
    if name not in OPERATORS:
        raise Error(f"check: operator is {name!r}; expected one of {', '.join(sorted(OPERATORS))}")
    return OPERATORS[name]


def parse_dtypes(dtypes: Iterable[str | torch.dtype] | None) -> list[torch.dtype]:
    if isinstance(dtypes, str | torch.dtype):
        dtypes = [dtypes]
    names = [dtype_name(dtype) for dtype in (_DTYPES if dtypes is None else dtypes)]
    if not names or not set(names) <= set(_DTYPE_NAMES):
        raise Error(f"check: dtypes is {names}; expected some of {', '.join(_DTYPES)}")
    return list(dict.fromkeys(_DTYPE_NAMES[name] for name in names))


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        text = f"{dtype_name(value.dtype)} {list(value.shape)}"
        if not value.is_floating_point() and value.ndim == 1 and len(value) <= 8:
            text = str(value.tolist())
        return text if value.is_contiguous() else f"{text} with strides {value.stride()}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    if isinstance(value, Rope):
        return f"{value.pairing} on {value.dim}, tables {_describe(value.cos)}"
    if isinstance(value, Quant):
        options = [
            field
            for field in dataclasses.fields(value)
            if getattr(value, field.name) != field.default
        ]
        return ", ".join(f"{field.name} {getattr(value, field.name)}" for field in options)
    return str(value)


def describe(arguments: Arguments) -> str:
    return "; ".join(f"{name} = {_describe(value)}" for name, value in arguments.items())


class Run:
    """One check. `on_case` hears of each case before it starts, and of the share that is done."""

    def __init__(
        self, subject: Subject, strict: bool, on_case: Callable[[str, float], None] | None = None
    ) -> None:
        self._subject, self._strict, self._on_case = subject, strict, on_case
        self.share_done = 0.0
        self._evidence = RoundingEvidence(subject.operator)
        self._results: list[CaseResult] = []
        # For each kind of diagnosis: the first case, its diagnosis, and every case's name.
        self._found: dict[tuple[Fault, bool], tuple[Case, Diagnosis, list[str]]] = {}

    @property
    def has_failed(self) -> bool:
        return any(result.status == "failed" for result in self._results)

    def supports(self, arguments: Arguments) -> bool:
        return self._subject.supports(arguments)

    def put(self, case: Case) -> bool:
        """Runs and records a case. Returns whether the kernel supports it."""
        if sum(result.fault is Fault.CRASHED for result in self._results) == _MOST_CRASHES:
            reason = f"the check stopped here, after {_MOST_CRASHES} crashes"
            self._results.append(CaseResult(case.name, "unsupported", reason))
            raise _TooManyCrashesError
        if self._on_case:
            self._on_case(case.name, self.share_done)
        try:
            verdict = judge(self._subject, case, self._evidence.likely)
        except UnsupportedError as error:
            self._results.append(CaseResult(case.name, "unsupported", str(error)))
            return False
        diagnosis = verdict.diagnosis
        if verdict.comparison and not diagnosis:
            diagnosis = self._evidence.add(verdict.comparison, verdict.fitting)
        self._record(case, diagnosis)
        return True

    def _record(self, case: Case, diagnosis: Diagnosis | None) -> None:
        if diagnosis is None:
            self._results.append(CaseResult(case.name, "passed"))
            return
        status: Status = "warning" if self._is_warning(diagnosis) else "failed"
        self._results.append(CaseResult(case.name, status, diagnosis.message, diagnosis.fault))
        _, _, names = self._found.setdefault(diagnosis.kind, (case, diagnosis, []))
        names.append(case.name)

    def _is_warning(self, diagnosis: Diagnosis) -> bool:
        return diagnosis.warning and not self._strict

    def report(
        self, directory: Path | None, *, minimise: bool = True, quick: bool = False
    ) -> Report:
        findings = []
        for case, diagnosis, names in self._found.values():
            fault, is_warning, path = diagnosis.fault, self._is_warning(diagnosis), None
            # No one input shows mixed rounding.
            if minimise and not is_warning and fault is not Fault.MIXED_ROUNDING:
                case = shrink(self._subject, case, diagnosis, quick)
                directory = directory or Path(tempfile.mkdtemp(prefix="mortar-check-"))
                name = f"{self._subject.operator.name} {fault.value}{' strict' * diagnosis.warning}"
                path = directory / f"{name.replace(' ', '-')}.safetensors"
                save_case(path, self._subject.operator.name, case)
            smallest = describe(case.arguments)
            findings.append(
                Finding(fault, diagnosis.message, is_warning, tuple(names), smallest, path)
            )
        return Report(
            operator=self._subject.operator.name,
            device=self._subject.device_name,
            rounding=self._evidence.rounding,
            observed=self._evidence.observed,
            rounding_notes=self._evidence.notes(),
            findings=tuple(sorted(findings, key=lambda finding: finding.is_warning)),
            cases=tuple(self._results),
            quick=quick,
        )


def run_check(
    operator_name: str,
    load: Callable[[], Kernel],
    device: str | torch.device,
    dtypes: Iterable[str | torch.dtype] | None,
    *,
    width: int | None,
    strict: bool,
    quick: bool,
    isolate: bool,
    save_to: Path | None,
    on_case: Callable[[str, float], None] | None,
) -> Report:
    """`mortar.check`, of the kernel that `load` gives in the process that will run it."""
    operator = find_operator(operator_name)
    types = parse_dtypes(dtypes)[: 1 if quick and dtypes is None else None]
    if width is not None and width not in _WIDTHS:
        raise Error(f"check: width is {width}; expected {_WIDTHS.start} to {_WIDTHS[-1]}")
    with open_subject(operator, lambda: LocalSubject(operator, load(), device), isolate) as subject:
        run = Run(subject, strict, on_case)
        with contextlib.suppress(_TooManyCrashesError):
            Plan(operator, run, quick).follow(types, width or operator.width)
        return run.report(save_to, quick=quick)


def run_replay(
    path: Path, load: Callable[[], Kernel], device: str | torch.device, strict: bool, isolate: bool
) -> Report:
    operator_name, case = load_case(path)
    operator = find_operator(operator_name)
    with open_subject(
        operator, lambda: LocalSubject(operator, load(), device, case.implied), isolate
    ) as subject:
        run = Run(subject, strict)
        run.put(case)
        return run.report(None, minimise=False)

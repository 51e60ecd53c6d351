"""What a check found."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mortar.checking.faults import Fault
from mortar.options import Rounding

FORMAT_VERSION = 1

Status = Literal["passed", "failed", "warning", "unsupported"]

_PRESETS = {"STAGED": Rounding.STAGED, "EAGER": Rounding.EAGER, "ONCE": Rounding.ONCE}


def flag_names(flags: Rounding) -> list[str]:
    return [str(flag.name) for flag in Rounding if flag & flags]


@dataclass(frozen=True)
class CaseResult:
    name: str
    status: Status
    reason: str = ""
    fault: Fault | None = None


@dataclass(frozen=True)
class Finding:
    """One kind of fault, described by the first case that showed it."""

    fault: Fault
    message: str
    is_warning: bool
    cases: tuple[str, ...]
    smallest_input: str
    path: Path | None
    """The smallest input as a safetensors file. A warning saves none."""


@dataclass(frozen=True)
class Report:
    operator: str
    device: str
    rounding: Rounding
    """The flags that the kernel was seen to have on. Pass it to mortar to round as it does."""
    observed: Rounding
    """The flags that were seen to be on or off. The others are off in `rounding`, but unknown."""
    rounding_notes: tuple[str, ...]
    """The rounding in words, a line for each flag that concerns the operator."""
    findings: tuple[Finding, ...]
    cases: tuple[CaseResult, ...]
    quick: bool = False

    @property
    def passed(self) -> bool:
        """No case failed, and the kernel supported some."""
        return not self.count("failed") and self.count("unsupported") < len(self.cases)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def faults(self) -> list[Fault]:
        """The kinds of failure, without the warnings."""
        return [finding.fault for finding in self.findings if not finding.is_warning]

    def rounds_as(self, rounding: Rounding) -> bool:
        """Whether the observed flags agree with it. False if there are flags, and none was seen."""
        is_known = bool(self.observed) or not self.rounding_notes
        return is_known and rounding & self.observed == self.rounding

    @property
    def presets(self) -> list[str]:
        """The names of the presets that the kernel rounds as."""
        return [name for name, flags in _PRESETS.items() if self.rounds_as(flags)]

    def count(self, status: Status) -> int:
        return sum(case.status == status for case in self.cases)

    def unsupported_reasons(self) -> Counter[str]:
        return Counter(case.reason for case in self.cases if case.status == "unsupported")

    def to_dict(self) -> dict[str, Any]:
        """The whole report, ready for `json.dumps`."""
        return {
            "format_version": FORMAT_VERSION,
            "operator": self.operator,
            "device": self.device,
            "passed": self.passed,
            "quick": self.quick,
            "rounding": {
                "flags": flag_names(self.rounding),
                "observed": flag_names(self.observed),
                "presets": self.presets,
                "notes": list(self.rounding_notes),
            },
            "findings": [
                {
                    "fault": finding.fault.value,
                    "message": finding.message,
                    "warning": finding.is_warning,
                    "cases": list(finding.cases),
                    "smallest_input": finding.smallest_input,
                    "path": finding.path and str(finding.path),
                }
                for finding in self.findings
            ],
            "cases": [
                {
                    "name": case.name,
                    "status": case.status,
                    "reason": case.reason,
                    "fault": case.fault and case.fault.value,
                }
                for case in self.cases
            ],
        }

    def __str__(self) -> str:
        from mortar.checking.display import as_text  # It needs rich.

        return as_text(self.to_dict())

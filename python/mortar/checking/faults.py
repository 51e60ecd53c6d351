"""The kinds of thing that a check finds."""

import enum
from dataclasses import dataclass

from mortar.errors import Error


class Fault(enum.Enum):
    """Each value is the name that a report shows and stores."""

    RAISED = "raised an error"
    CRASHED = "crashed"
    WRONG_RESULT = "wrong shape or type"
    MODIFIED_INPUT = "modified an input"
    OUTSIDE_VIEW = "wrote outside the view"
    PADDING_WRITTEN = "padding written"
    UNWRITTEN = "rows never written"
    IGNORED_ARGUMENT = "ignored an argument"
    LAYOUT = "strides misread"
    LOST_TAIL = "lost tail"
    TRUNCATION = "truncation"
    TIES = "ties away from zero"
    NARROWED_WEIGHTS = "narrowed weights"
    NARROWED_TABLES = "narrowed tables"
    NARROWED_INDICES = "narrowed indices"
    CONVENTION = "other convention"
    PAIRING = "other pairing"
    OTHER_FORMULA = "other formula"
    ROW_FACTOR = "wrong row statistic"
    SATURATION = "lost saturation"
    SPECIAL_VALUES = "special values"
    INEXACT = "inexact"
    WRONG_VALUES = "wrong values"
    BATCH = "batch dependence"
    STALE = "stale state"
    MIXED_ROUNDING = "mixed rounding"
    UNCHECKED_INDEX = "unchecked index"


@dataclass(frozen=True)
class Diagnosis:
    fault: Fault
    message: str
    # A promise of mortar's that a sound kernel may not keep. It fails only a strict check.
    warning: bool = False

    @property
    def kind(self) -> tuple[Fault, bool]:
        return self.fault, self.warning


class FaultError(Exception):
    """Ends a case early."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(fault, message)
        self.diagnosis = Diagnosis(fault, message)


class AbsentDeviceError(Error):
    """PyTorch cannot use the device in this process."""


class UnsupportedError(Exception):
    """The kernel declined a case, or the case could not be put to it."""

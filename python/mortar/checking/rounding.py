"""Works out a kernel's rounding points from the cases that it passes."""

from mortar import Rounding
from mortar.calls.operators import Operator
from mortar.checking.comparison import Comparison
from mortar.checking.faults import Diagnosis, Fault
from mortar.checking.report import flag_names

# What a kernel does with each flag off, and on.
_WORDS = {
    Rounding.NORM: (
        "multiplies by the weight before narrowing x·r",
        "narrows x·r before multiplying by the weight",
    ),
    Rounding.ROPE: (
        "adds the rotation's two products before narrowing",
        "narrows the rotation's two products before adding them",
    ),
    Rounding.GATE: (
        "multiplies before narrowing {activation}(gate)",
        "narrows {activation}(gate) before multiplying",
    ),
    Rounding.RESIDUAL: (
        "normalises the f32 sum of x and the residual",
        "narrows the sum of x and the residual before normalising it",
    ),
    Rounding.HANDOFF: ("passes f32 between its stages", "narrows between its stages"),
}


class RoundingEvidence:
    """Each case rules out the roundings that do not give its outputs."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.likely = operator.roundings
        self._notes: dict[Rounding, str] = {}

    @property
    def observed(self) -> Rounding:
        return Rounding(sum(self._notes))

    @property
    def rounding(self) -> Rounding:
        return self.likely[0] & self.observed

    def notes(self) -> tuple[str, ...]:
        unknown = "not observed, as no case that passed depends on it"
        flags = [flag for flag in _WORDS if flag & self._operator.flags]
        return tuple(self._notes.get(flag, f"{flag.name}: {unknown}") for flag in flags)

    def add(self, comparison: Comparison, fitting: tuple[Rounding, ...]) -> Diagnosis | None:
        """Returns a warning if the case contradicts the earlier ones."""
        remaining = [rounding for rounding in self.likely if rounding in fitting]
        if not remaining:
            flips = (rounding ^ likely for rounding in fitting for likely in self.likely)
            flags = " and ".join(flag_names(min(flips, key=int.bit_count)))
            message = f"is accurate here, but with {flags} the other way than in earlier cases"
            return Diagnosis(Fault.MIXED_ROUNDING, message, warning=True)
        self.likely = remaining
        for flag in _WORDS:
            states = {bool(rounding & flag) for rounding in remaining}
            if flag & self._operator.flags and flag not in self._notes and len(states) == 1:
                self._notes[flag] = _note(flag, states.pop(), comparison)
        return None


def _note(flag: Rounding, on: bool, comparison: Comparison) -> str:
    words = _WORDS[flag][on].format(activation=comparison.arguments.get("activation"))
    line = f"{flag.name} {'on' if on else 'off'}: {words}"
    if on == bool(flag & Rounding.STAGED):
        return f"{line}, as STAGED does"
    differences = comparison.under(Rounding.STAGED)
    share = max(each.share for each in differences if not each.got.is_scale)
    return f"{line}: {share:.0%} of outputs differ from STAGED"

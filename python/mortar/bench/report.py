"""What a run measured, and its JSON form."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mortar import Error
from mortar.bench.names import FLOOR, League
from mortar.bench.settings import read_json

FORMAT_VERSION = 1


def place(workload: str, tokens: int) -> str:
    """How a report names one race."""
    return f"{workload} at {tokens}"


@dataclass(frozen=True)
class Timing:
    microseconds: float
    """The median sample."""
    fastest: float
    slowest: float
    samples: int
    variant: str

    def __post_init__(self) -> None:
        if not 0 < self.microseconds < math.inf:
            raise ValueError(f"a time of {self.microseconds} microseconds")


@dataclass
class Cell:
    """One workload at one token count."""

    workload: str
    title: str
    tokens: int
    bytes: int = 0
    times: dict[str, Timing] = field(default_factory=dict)
    tenfold: dict[str, Timing] = field(default_factory=dict)
    """mortar and the floor at ten times the tokens."""
    not_run: dict[str, str] = field(default_factory=dict)
    """Why a contender that is installed has no time here."""

    def time(self, name: str) -> float | None:
        return self.times[name].microseconds if name in self.times else None

    def ratio(self, above: str | None, below: str) -> float | None:
        if above not in self.times or below not in self.times:
            return None
        return self.times[above].microseconds / self.times[below].microseconds

    def fastest(self, names: tuple[str, ...]) -> str | None:
        timed = [name for name in names if name in self.times]
        return min(timed, key=lambda name: self.times[name].microseconds, default=None)

    def speed_up(self, league: League) -> float | None:
        return self.ratio(self.fastest(league.peers), league.ours[0])

    @property
    def innermost(self) -> str:
        """mortar's C++ call if it was timed, else its Python call."""
        return "cpp" if "cpp" in self.times else "python"

    def over_floor(self) -> float | None:
        return self.ratio(self.innermost, FLOOR)


@dataclass
class Variation:
    """A case of the sweep, beside the neighbour from which it differs in one way."""

    workload: str
    title: str
    tokens: int
    change: str
    bytes: int
    microseconds: float
    ratio: float
    """Its time a byte over its neighbour's."""
    limit: float | None

    @property
    def picoseconds_a_byte(self) -> float:
        return 1e6 * self.microseconds / self.bytes

    @property
    def is_cliff(self) -> bool:
        return self.limit is not None and self.ratio > self.limit


@dataclass
class Report:
    machine: dict[str, str]
    device: str
    standard: bool
    """The sizes, types and rounding are those that the targets are set for."""
    cells: list[Cell] = field(default_factory=list)
    unavailable: dict[str, str] = field(default_factory=dict)
    """Why a contender could not run at all."""
    notes: list[str] = field(default_factory=list)
    """What else was left out, and why."""
    failures: list[str] = field(default_factory=list)
    """Where mortar itself raised an error or gave a wrong output."""
    disturbed: list[str] = field(default_factory=list)
    """Where other programs competed for the cores."""
    seed: int | None = None
    sweep: list[Variation] = field(default_factory=list)

    def is_reliable(self, measured: Cell | Variation, times_the_tokens: int = 1) -> bool:
        return place(measured.workload, times_the_tokens * measured.tokens) not in self.disturbed

    def save(self, path: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def _cell(content: dict[str, Any]) -> Cell:
    timings: dict[str, Any] = {
        key: {name: Timing(**timing) for name, timing in content[key].items()}
        for key in ("times", "tenfold")
    }
    return Cell(**(content | timings))


def _load_one(path: Path) -> Report:
    content = read_json(path)
    if (version := content.pop("format_version", None)) != FORMAT_VERSION:
        raise Error(f"{path} has format_version {version!r}; expected {FORMAT_VERSION}")
    try:
        cells = [_cell(cell) for cell in content.pop("cells")]
        sweep = [Variation(**variation) for variation in content.pop("sweep")]
        return Report(**content, cells=cells, sweep=sweep)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Error(f"{path} is not a report of mortar bench: {error!r}") from None


def load(paths: list[Path]) -> Report:
    """Joins runs from one machine. A later cell or sweep replaces an earlier one."""
    report = _load_one(paths[0])
    for path in paths[1:]:
        more = _load_one(path)
        if any(report.machine.get(key, value) != value for key, value in more.machine.items()):
            raise Error(f"{path} is from another machine or set-up than {paths[0]}")
        retimed = {place(cell.workload, cell.tokens) for cell in more.cells}
        retimed |= {place(cell.workload, 10 * cell.tokens) for cell in more.cells if cell.tenfold}
        report.disturbed = [label for label in report.disturbed if label not in retimed]
        cells = {(cell.workload, cell.tokens): cell for cell in report.cells + more.cells}
        report.cells = list(cells.values())
        report.machine |= more.machine
        report.standard &= more.standard
        report.unavailable |= more.unavailable
        report.notes += more.notes
        report.failures += more.failures
        report.disturbed += more.disturbed
        if more.sweep:
            report.seed, report.sweep = more.seed, more.sweep
    return report

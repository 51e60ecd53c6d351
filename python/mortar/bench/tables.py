"""A report as tables: every figure for a terminal, and a summary in Markdown."""

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mortar import Error
from mortar.bench import names, targets
from mortar.bench.report import Cell, Report, Variation

_BEGIN = "<!-- Written by mortar bench --markdown. -->"
_END = "<!-- End of what mortar bench writes. -->"
_SLOWEST_SHOWN = 20
_RESULTS = {True: "met", False: "missed", None: "unknown"}
_UNRELIABLE = "†"
_LAYERS = (
    ("C", "c", "cpp"),
    ("Python", "python", "cpp"),
    ("a compiled graph, with its wrapper", "graph", "cpp"),
    ("torch.compile's wrapper round its own code", "compile", "generated"),
)


@dataclass
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The first so many are aligned left."""


def _time(value: float | None) -> str:
    return "" if value is None else f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.{2 if value < 10 else 1}f}x"


def _league(report: Report, league: names.League) -> Iterator[Grid]:
    def timed(candidates: tuple[str, ...]) -> list[str]:
        return [name for name in candidates if any(name in cell.times for cell in report.cells)]

    if not (columns := timed(league.ours + league.peers)):
        return
    columns = timed((names.FLOOR,)) + columns
    ratios = {
        "over floor": [cell.ratio(league.ours[0], names.FLOOR) for cell in report.cells],
        "speed-up": [cell.speed_up(league) for cell in report.cells],
        "growth at 10x": [
            targets.growth(cell) if cell.innermost == league.ours[0] else None
            for cell in report.cells
        ],
    }
    ratios = {label: values for label, values in ratios.items() if any(values)}
    rows = [
        [cell.workload, str(cell.tokens)]
        + [_time(cell.time(name)) for name in columns]
        + [_ratio(values[index]) for values in ratios.values()]
        for index, cell in enumerate(report.cells)
    ]
    header = ["workload", "tokens", *(names.LABELS[name] for name in columns), *ratios]
    yield Grid(f"Microseconds, called from {league.language}", header, rows)


def _variations(title: str, variations: list[Variation]) -> Iterator[Grid]:
    rows = [
        [
            each.title,
            each.change,
            str(each.tokens),
            _time(each.microseconds),
            _time(each.picoseconds_a_byte),
            _ratio(each.ratio),
            _ratio(each.limit),
        ]
        for each in variations
    ]
    if rows:
        header = ["case", "change", "tokens", "µs", "ps a byte", "over neighbour", "limit"]
        yield Grid(title, header, rows, text_columns=2)


def _sweep(report: Report) -> Iterator[Grid]:
    slowest = sorted(report.sweep, key=lambda each: -each.picoseconds_a_byte)[:_SLOWEST_SHOWN]
    title = f"The slowest of {len(report.sweep)} cases, a byte (--seed {report.seed})"
    yield from _variations(title, slowest)
    cliffs = sorted((each for each in report.sweep if each.is_cliff), key=lambda each: -each.ratio)
    yield from _variations("Cliffs", cliffs)


def _targets(report: Report) -> Iterator[Grid]:
    rows = [
        [outcome.target, _RESULTS[outcome.met], outcome.measured]
        for outcome in targets.evaluate(report)
    ]
    if rows:
        yield Grid("Targets", ["target", "result", "measured"], rows, text_columns=3)


def _overheads(report: Report) -> Iterator[str]:
    parts = []
    for label, outer, inner in _LAYERS:
        extras = [
            cell.times[outer].microseconds - cell.times[inner].microseconds
            for cell in report.cells
            if cell.tokens == 1 and outer in cell.times and inner in cell.times
        ]
        if extras:
            parts.append(f"{label}, {statistics.median(extras):.2f} µs")
    if parts:
        yield f"What each layer adds at one token (the median workload): {'; '.join(parts)}."


def _omissions(report: Report) -> Iterator[str]:
    for name, why in report.unavailable.items():
        yield f"Not run: {name}: {why}"
    places: dict[tuple[str, str], dict[str, None]] = {}
    for cell in report.cells:
        for name, why in cell.not_run.items():
            places.setdefault((name, why), {})[cell.workload] = None
    for (name, why), workloads in places.items():
        yield f"Not run: {name} on {', '.join(workloads)}: {why}"
    if report.disturbed:
        yield f"Unreliable, as other programs competed for the cores: {', '.join(report.disturbed)}"
    yield from report.notes
    yield from (f"FAILED: {failure}" for failure in report.failures)


def _machine(report: Report) -> str:
    return "; ".join(f"{key}: {value}" for key, value in report.machine.items())


def show(report: Report, console: Console) -> None:
    console.print(Text(_machine(report)))
    leagues = [grid for league in names.LEAGUES for grid in _league(report, league)]
    for grid in (*leagues, *_sweep(report), *_targets(report)):
        table = Table(title=Text(grid.title), box=box.SIMPLE_HEAD, collapse_padding=True)
        for index, label in enumerate(grid.header):
            if index < grid.text_columns:
                table.add_column(label, overflow="fold")
            else:
                table.add_column(label.replace(" ", "\n", 1), justify="right", no_wrap=True)
        for row in grid.rows:
            table.add_row(*(Text(item, "red" if item == "missed" else "") for item in row))
        console.print(table)
    for line in (*_overheads(report), *_omissions(report)):
        console.print(Text(line), soft_wrap=True)


def by_workload(report: Report) -> tuple[list[int], dict[str, dict[int, Cell]]]:
    """The token counts, and each title's cells."""
    rows: dict[str, dict[int, Cell]] = {}
    for cell in report.cells:
        rows.setdefault(cell.title, {})[cell.tokens] = cell
    return sorted({cell.tokens for cell in report.cells}), rows


def _summaries(report: Report) -> Iterator[Grid]:
    """Logits and top-k have a table of their own, as they have their own token counts."""
    long_rows = (*targets.SAMPLING, *targets.OTHER_SAMPLING, *targets.TOP_K)
    on_logits = [cell for cell in report.cells if cell.workload in long_rows]
    for cells in ([cell for cell in report.cells if cell not in on_logits], on_logits):
        if cells:
            yield _summary(replace(report, cells=cells))


def _summary(report: Report) -> Grid:
    def figures(cell: Cell | None) -> list[str]:
        if cell is None:
            return ["", ""]
        speed_ups = [_ratio(cell.speed_up(league)) or "–" for league in names.LEAGUES]
        mark = "" if report.is_reliable(cell) else _UNRELIABLE
        return [_time(cell.time(cell.innermost)) + mark, " / ".join(speed_ups)]

    counts, cells = by_workload(report)
    header = ["Workload"]
    for count in counts:
        header += [f"{count} token{'s' * (count > 1)}, µs", "speed-up"]
    rows = [
        [
            title,
            *(item for count in counts for item in figures(row.get(count))),
            _ratio(row[counts[-1]].over_floor() if counts[-1] in row else None),
        ]
        for title, row in cells.items()
    ]
    return Grid("Results", [*header, "over floor"], rows)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]]|(?<!\w)_)", r"\\\1", " ".join(text.split()))


def _markdown_table(grid: Grid) -> str:
    rule = ["---" if index < grid.text_columns else "--:" for index in range(len(grid.header))]
    lines = [list(map(_escaped, row)) for row in (grid.header, *grid.rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (lines[0], rule, *lines[1:]))


def write_markdown(report: Report, path: Path) -> None:
    """Replaces the part of `path` that an earlier call wrote, or else adds it at the end."""
    facts = [_machine(report), *_overheads(report)]
    if not all(map(report.is_reliable, report.cells)):
        facts.append(f"{_UNRELIABLE} Unreliable, as other programs competed for the cores.")
    blocks = [
        *map(_markdown_table, _summaries(report)),
        "\n".join(f"- {_escaped(fact)}" for fact in facts),
    ]
    try:
        page = path.read_text(encoding="utf-8") if path.exists() else ""
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text") from None
    before, begin, rest = page.partition(_BEGIN)
    _, end, after = rest.partition(_END)
    if begin and not end:
        raise Error(f"{path} has the line {_BEGIN} but not {_END}")
    written = "\n\n".join([_BEGIN, *blocks, _END])
    path.write_text(before + written + (after or "\n"), encoding="utf-8")

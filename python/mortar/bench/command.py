"""Times mortar's operators beside a plain copy and every alternative that is installed.

Each contender's output is checked before it is timed. The status is 1 if mortar's own is wrong;
a missed target is shown, and does not change the status.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mortar import Error, Rounding
from mortar.bench import names, report
from mortar.bench.settings import DTYPES, SIZE_NAMES, Setting, Sizes, sizes_from_config

if TYPE_CHECKING:
    from mortar.bench.session import Session
    from mortar.bench.workloads import Workload

T = TypeVar("T")

_CHART_TYPES = (".svg", ".png", ".pdf")
_PIPED_WIDTH = 140


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="names or shell patterns (default: all)")
    add("--list", action="store_true", help="print the workloads and stop")

    add = parser.add_argument_group("what to time").add_argument
    add(
        "--tokens",
        nargs="+",
        type=_positive,
        metavar="N",
        help="default: 1 64 8192; of logits and top-k, 1 32 256",
    )
    contenders = [*names.MORTAR, *names.PEERS]
    add("--only", nargs="+", choices=contenders, metavar="NAME", help=", ".join(contenders))
    add("--config", type=Path, metavar="PATH", help="take sizes from a model's config.json")
    add("--size", nargs="+", default=[], metavar="NAME=N", help=", ".join(SIZE_NAMES))
    add("--dtype", choices=list(DTYPES), help="default: bf16, and f16 for MLA")
    add("--rounding", choices=["staged", "eager", "once"], default="staged")
    add("--views", choices=["dense", "padded", "unaligned"], default="dense")
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--rounds", type=_positive, default=9, metavar="N", help="samples of each (default: 9)")
    add(
        "--linearity",
        action=argparse.BooleanOptionalAction,
        help="also time ten times the most tokens (default: unless --tokens or --only is given)",
    )
    add("--check", action="store_true", help="compile and check every contender, and time nothing")

    add = parser.add_argument_group("the search for cliffs").add_argument
    add("--sweep", action="store_true", help="time random shapes, each varied in nine ways")
    add("--seed", type=int, help="repeat an earlier sweep (default: a fresh seed)")
    add("--draws", type=_positive, metavar="N", help="shapes to draw (default: two a workload)")

    add = parser.add_argument_group("files").add_argument
    add("--json", type=Path, metavar="PATH", help="save every measurement")
    add("--chart", type=Path, metavar="PATH", help="draw the speed-ups, as .svg, .png or .pdf")
    add("--markdown", type=Path, metavar="PATH", help="write the summary into a page")
    add("--load", nargs="+", type=Path, metavar="JSON", help="show saved runs, and time nothing")


def _given(arguments: argparse.Namespace, *options: str) -> list[str]:
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    defaults = parser.parse_args([])
    return [name for name in options if getattr(arguments, name) != getattr(defaults, name)]


def _refuse_conflicts(arguments: argparse.Namespace) -> None:
    """Whatever is wrong with the options is better found before minutes of timing."""
    shapes = ("tokens", "config", "size", "dtype", "rounding", "views", "device", "linearity")
    conflicts = {
        "sweep": (*shapes, "only", "chart", "markdown"),
        "load": (*shapes, "only", "workloads", "rounds", "sweep", "check"),
        "check": ("chart", "markdown"),
    }
    for mode in _given(arguments, *conflicts):
        for option in _given(arguments, *conflicts[mode]):
            raise Error(f"--{mode} cannot be combined with {option}")
    if not arguments.sweep and _given(arguments, "seed", "draws"):
        raise Error("--seed and --draws need --sweep")
    if arguments.chart and arguments.chart.suffix not in _CHART_TYPES:
        raise Error(f"chart is {arguments.chart}; expected one of {', '.join(_CHART_TYPES)}")
    for path in (arguments.json, arguments.chart, arguments.markdown):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise Error(f"cannot write {path}; expected a file in a folder that exists")


def _with_progress(items: Sequence[tuple[str, T]]) -> Iterator[T]:
    """Draws between items only: a thread that refreshed a bar would disturb the timings."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, auto_refresh=False, transient=True) as progress:
        task = progress.add_task("", total=len(items))
        for done, (label, item) in enumerate(items):
            progress.update(task, description=f"{label:<26}", completed=done, refresh=True)
            if not console.is_terminal:
                print(f"[{done + 1}/{len(items)}] {label}", file=sys.stderr)
            yield item


def _session(arguments: argparse.Namespace, wanted: list[str], standard: bool) -> Session:
    from mortar.bench.session import Session

    device = "cpu" if arguments.device == "cpu" else "cuda"
    return Session(wanted, device, 0 if arguments.check else arguments.rounds, standard)


def _sweep(arguments: argparse.Namespace, workloads: list[Workload]) -> report.Report:
    from mortar.bench import sweep

    session = _session(arguments, ["cpp", "python"], standard=True)
    seed = session.report.seed = (
        random.randrange(10**6) if arguments.seed is None else arguments.seed
    )
    print(f"Sweeping with --seed {seed}", file=sys.stderr)
    draws = sweep.draws(workloads, arguments.draws or 2 * len(workloads), seed)
    with sweep.avx2_worker() as worker:
        for draw in _with_progress([(f"{d.workload.name} {d.setting.tokens}", d) for d in draws]):
            sweep.measure(session, draw, worker)
    return session.report


def _measure(
    arguments: argparse.Namespace, workloads: list[Workload], sizes: Sizes
) -> report.Report:
    wanted = list(dict.fromkeys(arguments.only or [*names.MORTAR, *names.PEERS]))
    standard = sizes == Sizes() and not _given(arguments, "dtype", "rounding", "views")
    session = _session(arguments, [names.FLOOR, *wanted], standard)
    if not set(wanted) & set(session.available):
        reasons = (f"{name}: {why}" for name, why in session.report.unavailable.items())
        raise Error(f"no contender can run; {'; '.join(reasons)}")
    linearity = arguments.linearity
    if linearity is None:
        linearity = not _given(arguments, "tokens", "only", "check", "device")
    rounding = Rounding[arguments.rounding.upper()]
    counts = {w: sorted(set(arguments.tokens or w.tokens)) for w in workloads}
    cells = [(f"{w.name} {count}", (w, count)) for w in workloads for count in counts[w]]
    for workload, count in _with_progress(cells):
        setting = Setting(count, sizes, arguments.dtype, rounding, arguments.views, session.device)
        session.measure(workload, setting, tenfold=linearity and count == counts[workload][-1])
    if not session.checks and not session.report.failures:
        reasons = (why for cell in session.report.cells for why in cell.not_run.values())
        why = next(iter([*session.report.notes, *reasons]), "no contender has these operators")
        raise Error(f"nothing ran: {why}")
    if arguments.check:
        print(f"{session.checks} outputs are right, in {len(session.report.cells)} cells.")
    return session.report


def run(arguments: argparse.Namespace) -> int:
    from rich.console import Console

    from mortar.bench import tables

    _refuse_conflicts(arguments)
    if arguments.chart:
        from mortar.bench import chart
    if arguments.load:
        results = report.load(arguments.load)
    else:
        sizes = sizes_from_config(arguments.config) if arguments.config else Sizes()
        sizes = sizes.changed(arguments.size)

        from mortar.bench.workloads import select

        workloads = select(arguments.workloads)
        if arguments.list:
            print(*(f"{w.name:<19}{w.title(sizes)}" for w in workloads), sep="\n")
            return 0
        results = (
            _sweep(arguments, workloads)
            if arguments.sweep
            else _measure(arguments, workloads, sizes)
        )
    if arguments.json:
        results.save(arguments.json)
    tables.show(results, Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH))
    if (arguments.chart or arguments.markdown) and not results.cells:
        raise Error("the report has no cells to draw or summarise")
    if arguments.markdown:
        tables.write_markdown(results, arguments.markdown)
    if arguments.chart:
        chart.draw(results, arguments.chart)
    return 1 if results.failures else 0

"""A report's JSON form, for people to read. It is all `Text`: a kernel's messages are no markup."""

import io
from collections import Counter
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

Json = dict[str, Any]

_STYLES = {"passed": "green", "failed": "red", "warning": "yellow", "unsupported": "dim"}
_MOST_REASONS = 6


def _cases(count: int) -> str:
    return f"{count} case{'s' * (count != 1)}"


def _section(title: Text, lines: list[Text]) -> list[RenderableType]:
    return [Text(), title, *(Padding(line, (0, 0, 0, 2), expand=False) for line in lines)]


def _headline(report: Json) -> Text:
    verdict = ("PASSED", "bold green") if report["passed"] else ("FAILED", "bold red")
    counts = Counter(case["status"] for case in report["cases"])
    parts = [f"{counts[s]} {'with a ' * (s == 'warning')}{s}" for s in _STYLES if counts[s]]
    totals = f"{_cases(counts.total())}: {', '.join(parts)}"
    quick = ", in a quick check" if report.get("quick") else ""
    return Text.assemble(verdict, f" {report['operator']} on {report['device']}{quick}. {totals}.")


def _rounding(rounding: Json) -> list[RenderableType]:
    if not rounding["notes"]:
        return []
    flags = " | ".join(rounding["flags"]) or "no flag on"
    summary = f"{flags}, as {' and '.join(rounding['presets']) or 'no preset'}"
    title = Text.assemble(("Rounding: ", "bold"), summary if rounding["observed"] else "unknown")
    return _section(title, [Text(note) for note in rounding["notes"]])


def _finding(finding: Json) -> list[RenderableType]:
    label, style = ("Warning", "bold yellow") if finding["warning"] else ("Fault", "bold red")
    title = Text.assemble(
        (f"{label}: {finding['fault']}", style), f", in {_cases(len(finding['cases']))}"
    )
    lines = [finding["message"], f"first case: {finding['cases'][0]}"]
    if finding["path"]:
        lines += [f"smallest input: {finding['smallest_input']}", f"saved as {finding['path']}"]
    return _section(title, [Text(line) for line in lines])


def _unsupported(cases: list[Json]) -> list[RenderableType]:
    reasons = Counter(case["reason"] for case in cases if case["status"] == "unsupported")
    if not reasons:
        return []
    lines = [f"{_cases(count)}: {reason}" for reason, count in reasons.most_common(_MOST_REASONS)]
    if len(reasons) > _MOST_REASONS:
        lines.append(f"and {len(reasons) - _MOST_REASONS} other reasons")
    if reasons.total() == len(cases):
        lines.append("Nothing was checked. If the kernel needs one row width, give that width.")
    return _section(Text("Unsupported, so not checked", "bold"), [Text(line) for line in lines])


def _every_case(report: Json) -> list[RenderableType]:
    lines = [
        Text.assemble(
            (f"{case['status']:12}", _STYLES[case["status"]]),
            case["name"],
            f": {case['reason']}" * bool(case["reason"]),
        )
        for case in report["cases"]
    ]
    return _section(Text("Cases", "bold"), lines)


def render(report: Json, *, every_case: bool = False) -> RenderableType:
    return Group(
        _headline(report),
        *_rounding(report["rounding"]),
        *(part for finding in report["findings"] for part in _finding(finding)),
        *_unsupported(report["cases"]),
        *(_every_case(report) if every_case else []),
    )


def as_text(report: Json, *, every_case: bool = False) -> str:
    text = io.StringIO()
    console = Console(file=text, width=1000, color_system=None, force_jupyter=False)
    console.print(render(report, every_case=every_case))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

"""Prints a comparison in a terminal."""

from collections import Counter
from statistics import fmean

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mortar.diverge.results import Difference, Divergence

_MOST_STEPS = 10
_PROMPT_WIDTH = 32


def show(result: Divergence, console: Console) -> None:
    console.print(Text(f"Baseline: {result.baseline}. Candidate: {result.candidate}."))
    console.print(_prompts(result))
    if any(prompt.differing for prompt in result.prompts):
        console.print(_steps(result))
    for line in (*_log_probs(result), *_operators(result), *_verdict(result)):
        console.print(Text(line), soft_wrap=True)


def _table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False)


def _prompts(result: Divergence) -> Table:
    table = _table("#", "Prompt", "First step", "Differing", "Worst margin")
    for number, prompt in enumerate(result.prompts, start=1):
        # repr keeps control characters away from the terminal, and Text keeps markup as text.
        text = Text(repr(prompt.prompt))
        text.truncate(_PROMPT_WIDTH, overflow="ellipsis")
        first = prompt.first_differing_step
        table.add_row(
            str(number),
            text,
            "none" if first is None else str(first),
            f"{len(prompt.differing)} of {len(prompt.steps)}",
            f"{prompt.worst_margin:.4g}",
        )
    return table


def _steps(result: Divergence) -> Table:
    table = _table("#", "Step", "Baseline", "Candidate", "Rank", "Margin", "Kind")
    steps = [
        (number, step)
        for number, prompt in enumerate(result.prompts, start=1)
        for step in prompt.differing
    ]
    steps.sort(key=lambda entry: -entry[1].margin)
    for number, step in steps[:_MOST_STEPS]:
        table.add_row(
            str(number),
            str(step.step),
            Text(repr(step.token)),
            Text(repr(step.chosen)),
            str(step.rank),
            f"{step.margin:.4g}",
            "near-tie" if step.margin <= result.near_tie else "FAULT",
        )
    if len(steps) > _MOST_STEPS:
        table.caption = f"The {_MOST_STEPS} widest margins of {len(steps)}; --json has all"
    return table


def _log_probs(result: Divergence) -> list[str]:
    sizes = [abs(step.log_prob_difference) for prompt in result.prompts for step in prompt.steps]
    return [
        "Log-probabilities:",
        f"  Those of the baseline's tokens differ by {fmean(sizes):.3g} on average, "
        f"and by up to {max(sizes):.3g}.",
        f"  The mean KL divergence on the worst prompt is {result.worst_kl:.3g}.",
    ]


def _operators(result: Divergence) -> list[str]:
    first, beyond, fault = result.first_difference, result.first_beyond_noise, result.first_fault
    heading = f"Operators, each on the baseline's input (prompt {result.traced_prompt + 1}):"
    if first is None:
        return [heading, "  Every output has the same bits."]
    lines = [heading, f"  First to differ: {_describe(first)}"]
    if beyond is not None and beyond is not first:
        lines.append(f"  First beyond noise: {_describe(beyond)}")
    if fault is not None and fault not in (first, beyond):
        lines.append(f"  First fault: {_describe(fault)}")
    if beyond is None:
        return [*lines, "  None differs by more than a summation order or exp would explain."]
    counts = Counter(found.operator for found in result.differences if not found.noise)
    listed = ", ".join(f"{count} x {operator}" for operator, count in counts.items())
    return [*lines, f"  Beyond noise: {listed}"]


def _place(found: Difference) -> str:
    layer = "" if found.layer is None else f"layer {found.layer}, "
    return f"{layer}{found.operator} ({found.module or 'the whole model'})"


def _describe(found: Difference) -> str:
    units = "1 unit" if found.units == 1 else f"{found.units:.0f} units"
    return (
        f"{_place(found)}\n    {100 * found.share:.3g}% of its outputs, "
        f"by up to {units} in the last place; relative error {found.error:.2g}"
    )


def _verdict(result: Divergence) -> list[str]:
    findings = []
    if result.first_fault is not None:
        findings.append(f"{_place(result.first_fault)} differs by more than rounding explains")
    elif result.strict and result.first_beyond_noise is not None:
        findings.append("an operator differs beyond noise")
    if result.worst_kl > result.max_kl:
        findings.append(f"the KL divergence is over {result.max_kl:g}")
    lines = [
        f"{'PASSED' if result.passed else 'FAILED'}: {'; '.join([*findings, _tokens(result)])}."
    ]
    if result.passed and result.first_beyond_noise is not None:
        lines.append("An operator differs beyond noise, which --strict would fail.")
    return lines


def _tokens(result: Divergence) -> str:
    margins = [step.margin for prompt in result.prompts for step in prompt.differing]
    total = sum(len(prompt.steps) for prompt in result.prompts)
    if not margins:
        return f"all {total} tokens agree"
    start = f"{len(margins)} of {total} tokens differ"
    if faults := sum(margin > result.near_tie for margin in margins):
        return f"{start}, {faults} by a margin over {result.near_tie:g}"
    return f"{start}, all near-ties (a margin of at most {result.near_tie:g})"

"""Checks a kernel against one of mortar's operators, and names its rounding points.

The status is 0 if it passes, 1 if it fails, and 2 if the check could not start.
"""

import argparse
import contextlib
import functools
import importlib
import json
import operator
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mortar.checking import Report, load_input
from mortar.errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("operator", metavar="OPERATOR", help="such as rms_norm or apply_rope")
    add(
        "kernel",
        metavar="module:function",
        help="the module may be in the current folder, or be a path to a .py file",
    )
    add("--device", default="cpu", help="any PyTorch device, such as cuda:1 or npu (default: cpu)")
    add("--dtypes", type=lambda text: text.split(","), help="some of bf16,f16,f32 (default: all)")
    add("--width", type=int, help="the size of a row or head, for a kernel that needs its own")
    add("--strict", action="store_true", help="count warnings as failures")
    add("--quick", action="store_true", help="only small calls, in bf16, for a slow interpreter")
    add(
        "--isolate",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="run the kernel in a process of its own, to survive its crashes (default: yes)",
    )
    add(
        "--save-to",
        type=Path,
        default=Path("mortar-check"),
        metavar="FOLDER",
        help="for the smallest failing inputs (default: %(default)s)",
    )
    add("--replay", type=Path, metavar="FILE", help="run only this saved input")
    add("--verbose", action="store_true", help="name each case as it starts, and list them all")
    add("--json", action="store_true", help="print the report as JSON")


def load_kernel(name: str) -> Callable[..., Any]:
    from mortar.checking.calling import one_line

    module_name, _, function_name = name.rpartition(":")
    if not module_name or not function_name:
        raise Error(f"kernel is {name!r}; expected module:function")
    folder = Path.cwd()
    if module_name.endswith(".py"):
        path = Path(module_name)
        if not path.is_file():
            raise Error(f"{path} is not a file")
        folder, module_name = path.resolve().parent, path.stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # The module's own code may raise anything.
        raise Error(f"cannot import {module_name}: {one_line(error)}") from error
    try:
        kernel: Callable[..., Any] = operator.attrgetter(function_name)(module)
    except AttributeError as error:
        raise Error(f"{module_name} has no function {function_name!r}") from error
    return kernel


def _check(arguments: argparse.Namespace) -> Report:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    from mortar.checking.runner import run_check, run_replay

    load = functools.partial(load_kernel, arguments.kernel)
    if arguments.replay:
        saved_for, _ = load_input(arguments.replay)
        if saved_for != arguments.operator:
            raise Error(f"{arguments.replay} is an input of {saved_for}, not {arguments.operator}")
        return run_replay(
            arguments.replay, load, arguments.device, arguments.strict, arguments.isolate
        )
    console = Console(stderr=True)
    # No thread draws the bar and no stream passes through it, as the kernel's process is forked.
    with Progress(
        *(BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=arguments.verbose or not console.is_terminal,
    ) as progress:
        task = progress.add_task("starting", total=1)

        def announce(case: str, share_done: float) -> None:
            progress.update(task, description=case, completed=share_done, refresh=True)
            if arguments.verbose:
                print(case, file=sys.stderr, flush=True)

        return run_check(
            arguments.operator, load, arguments.device, arguments.dtypes,
            width=arguments.width, strict=arguments.strict, quick=arguments.quick,
            isolate=arguments.isolate, save_to=arguments.save_to, on_case=announce,
        )  # fmt: skip


def run(arguments: argparse.Namespace) -> int:
    from rich.console import Console

    from mortar.checking.display import as_text, render

    # What a kernel prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        report = _check(arguments)
    if arguments.json:
        print(json.dumps(report.to_dict(), indent=2))
    elif sys.stdout.isatty():
        Console().print(render(report.to_dict(), every_case=arguments.verbose))
    else:  # A log keeps each path and message on one line.
        print(as_text(report.to_dict(), every_case=arguments.verbose))
    return 0 if report.passed else 1

"""Checks someone else's kernel against mortar's operators. PyTorch loads on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mortar.checking.faults import Fault
from mortar.checking.report import Report
from mortar.options import Rounding

if TYPE_CHECKING:
    import torch

__all__ = ["Fault", "Report", "assert_kernel", "check", "load_input", "replay"]


def check(
    operator_name: str,
    kernel: Callable[..., Any],
    device: str | torch.device = "cpu",
    dtypes: Iterable[str | torch.dtype] | None = None,
    *,
    width: int | None = None,
    strict: bool = False,
    quick: bool = False,
    isolate: bool = True,
    save_to: str | os.PathLike[str] | None = None,
    on_case: Callable[[str], None] | None = None,
) -> Report:
    """Finds whether a kernel computes one of mortar's operators, and where it rounds.

    Args:
        operator_name: Such as "rms_norm".
        kernel: Has that operator's signature. It is never passed `rounding`, or an option at its
            default. It declines a case by raising NotImplementedError, or by having no parameter
            for one of the case's options.
        device: Where the kernel's tensors are put. mortar's side runs on the CPU.
        dtypes: Activation types, as PyTorch's or "bf16", "f16" and "f32". The default is all three.
        width: The size of a row or head in the ordinary cases, for a kernel that needs its own.
        strict: Counts warnings as failures.
        quick: Keeps to small calls, and by default to bf16, for a kernel in a slow interpreter.
        isolate: Runs the kernel in a forked process, so that a crash is reported like any fault.
            Pass False to debug it, or to keep what it changes, such as a list of its calls.
        save_to: The folder for each fault's smallest input. The default is a new temporary one.
        on_case: Is called with each case's name before the case runs.
    """
    from mortar.checking.runner import run_check

    return run_check(
        operator_name, lambda: kernel, device, dtypes,
        width=width, strict=strict, quick=quick, isolate=isolate,
        save_to=None if save_to is None else Path(save_to),
        on_case=None if on_case is None else lambda name, _: on_case(name),
    )  # fmt: skip


def load_input(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The operator's name and the arguments of a saved input, with their strides and aliasing."""
    from mortar.checking.saving import load_case

    operator_name, case = load_case(Path(path))
    return operator_name, case.arguments


def replay(
    path: str | os.PathLike[str],
    kernel: Callable[..., Any],
    device: str | torch.device = "cpu",
    *,
    strict: bool = False,
    isolate: bool = True,
) -> Report:
    """Checks a kernel on one saved input."""
    from mortar.checking.runner import run_replay

    return run_replay(Path(path), lambda: kernel, device, strict, isolate)


def assert_kernel(
    operator_name: str,
    kernel: Callable[..., Any],
    *,
    rounding: Rounding | None = None,
    **options: Any,
) -> Report:
    """`check` for a test: raises AssertionError, with the report, unless the kernel passes.

    With `rounding`, the kernel must also be seen to round so. Only the observed flags count.
    """
    __tracebackhide__ = True  # pytest shows the caller's line instead.
    report = check(operator_name, kernel, **options)
    if not report.passed:
        raise AssertionError(str(report))
    if rounding is not None and not report.rounds_as(rounding):
        raise AssertionError(f"the kernel was not seen to round as {rounding!r}\n{report}")
    return report

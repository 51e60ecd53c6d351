"""oneDNN's norms and activations, called from C++."""

import ctypes
from collections.abc import Iterator
from typing import Any

import torch

from mortar.bench.case import Case, OperatorCall
from mortar.bench.contender import Contender, on_threads, thread_counts
from mortar.bench.native import Program, library

OPERATORS = ("rms_norm", "layer_norm", "gated_activation")


def version() -> str:
    function = library("onednn").bench_onednn_version
    function.restype = ctypes.POINTER(ctypes.c_int)
    return ".".join(map(str, function()[:3]))


def _best_case(call: OperatorCall) -> dict[str, Any]:
    """Dense rows and f32 weights, without which it leaves its generated kernels."""
    named = call.named
    for name, value in named.items():
        if name in ("weight", "bias"):
            named[name] = value.float()
        elif isinstance(value, torch.Tensor):
            # With one row, a post-op's operand is taken for a broadcast, which is 100x slower.
            named[name] = value.contiguous().flatten(0, -1 if "gate" in named else -2)
    return named


def contenders(case: Case) -> Iterator[Contender]:
    calls = [(call, _best_case(call)) for call in case.calls]
    results = [{"out": named["out"].view(call.options["out"].shape)} for call, named in calls]
    for threads in thread_counts(case, torch.get_num_threads()):
        program = Program("onednn", threads)
        for call, named in calls:
            program.append("onednn", call.operator, named)
        yield program.contender(results, on_threads(threads))

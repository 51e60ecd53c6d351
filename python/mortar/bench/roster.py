"""Finds out which contenders can run here, and makes them for a case."""

import functools
import importlib
from collections.abc import Callable, Iterator

import torch

import mortar
from mortar.bench import gpu, names, native
from mortar.bench.case import Case
from mortar.bench.contender import Contender, Step, from_python, in_place
from mortar.bench.peers import engines, llama_cpp, onednn, onnx_runtime, pytorch
from mortar.bench.tensors import Unsupported

Makers = dict[str, Callable[[], Iterator[Contender]]]

_FROM_NATIVE_CODE = ("cpp", "generated_cpp")
_CPU_ONLY = (*_FROM_NATIVE_CODE, "generated", "onednn", "llama_cpp", "onnxruntime")
_OPERATORS = {
    "onednn": onednn.OPERATORS,
    "llama_cpp": llama_cpp.OPERATORS,
    "onnxruntime": onnx_runtime.OPERATORS,
    "vllm": engines.OPERATORS,
    "flashinfer": engines.OPERATORS,
}


def probe(name: str, device: str) -> dict[str, str]:
    """Facts about a contender for the report. Raises if it cannot run."""
    on_cpu = device == "cpu"
    if name in _CPU_ONLY and not on_cpu:
        raise Unsupported("it is timed on the CPU only")
    if name == "flashinfer" and on_cpu:
        raise Unsupported("it runs on GPUs only")
    if name == names.FLOOR and on_cpu:
        native.library("floor")
    if name in _FROM_NATIVE_CODE:
        native.library("driver")
    if name == "llama_cpp":
        native.library("llama")
    if name in ("compile", "generated", "generated_cpp") and on_cpu:
        return {"torch.compile's instructions": pytorch.vector_isa()}
    if name in ("onednn", "onnxruntime"):
        return {names.PEERS[name]: (onednn if name == "onednn" else onnx_runtime).version()}
    if name in ("vllm", "flashinfer"):
        return {names.PEERS[name]: importlib.import_module(name).__version__}
    return {}


def covers(name: str, case: Case) -> bool:
    return name not in _OPERATORS or case.calls[0].operator in _OPERATORS[name]


def _mortar_steps(case: Case) -> list[Step]:
    return [
        Step(getattr(mortar, call.operator), list(call.arguments.values()), call.options)
        for call in case.calls
    ]


def _mortar_from_python(case: Case, compiled: bool = False) -> Iterator[Contender]:
    steps = _mortar_steps(case)
    yield from_python([pytorch.compiled_step(steps)] if compiled else steps, in_place(case.calls))


def neg() -> Contender:
    return from_python([Step(torch.ones(8).neg)], [])


def makers(case: Case) -> Makers:
    inductor = pytorch.Inductor(case)
    of_case: dict[str, Callable[[Case], Iterator[Contender]]] = {
        names.FLOOR: native.floor if case.setting.device == "cpu" else gpu.floor,
        "cpp": native.mortar_from_cpp,
        "python": _mortar_from_python,
        "graph": functools.partial(_mortar_from_python, compiled=True),
        "eager": pytorch.eager,
        "onednn": onednn.contenders,
        "llama_cpp": llama_cpp.contenders,
        "onnxruntime": onnx_runtime.contenders,
        "vllm": functools.partial(engines.contenders, engines.vllm),
        "flashinfer": functools.partial(engines.contenders, engines.flashinfer),
    }
    return {name: functools.partial(make, case) for name, make in of_case.items()} | {
        "compile": inductor.with_wrapper,
        "generated": inductor.module_from_python,
        "generated_cpp": inductor.kernels_from_cpp,
    }

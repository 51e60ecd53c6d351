"""Contenders that are called and timed in native code: the floor, and the drivers' programs."""

import ctypes
import functools
import time
import weakref
from collections.abc import Iterator
from ctypes import c_char_p, c_double, c_int32, c_int64, c_void_p
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import mortar
from mortar import Error
from mortar._functionalize import DTYPES
from mortar.bench.case import Case
from mortar.bench.contender import Contender, Results, in_place, on_threads, thread_counts
from mortar.bench.tensors import Unsupported, page_aligned
from mortar.calls.flat import flat_call

_FOLDER = Path(__file__).parent
_LINE = 64
_COPY_METHODS = ("memcpy", "cached stores", "streaming stores", "streaming stores and prefetch")


@functools.cache
def library(name: str) -> ctypes.CDLL:
    path = _FOLDER / f"libmortar_{name}.so"
    if not path.exists():
        raise Unsupported(f"{path.name} is not built; `make bench` builds it in a source checkout")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise Unsupported(str(error)) from None


def floor(case: Case) -> Iterator[Contender]:
    """Plain copies that read and write as many bytes as the case does."""
    copy = library("floor").mortar_floor
    copy.argtypes = [c_int32, c_int32, c_void_p, c_int64, c_void_p, c_int64, c_int64]
    read, written = (-(-count // _LINE) * _LINE for count in case.traffic())
    # memcpy must move the larger count both ways, so it has a chance only when they are close.
    with_memcpy = max(read, written) < 1.5 * min(read, written)
    sizes = [max(read, written)] * 2 if with_memcpy else [read, written]
    source, target = (page_aligned(size, torch.uint8).fill_(1) for size in sizes)

    def seconds(method: int, threads: int, repeats: int) -> float:
        start = time.perf_counter()
        copy(method, threads, source.data_ptr(), read, target.data_ptr(), written, repeats)
        return time.perf_counter() - start

    def run(method: int, threads: int) -> Results:
        ends = torch.tensor([0, written // 2, written - 1])
        target[ends] = 0
        seconds(method, threads, 1)
        if not target[ends].all():
            raise Error("the floor's copy left bytes unwritten")
        return []

    for threads in thread_counts(case, torch.get_num_threads()):
        for method, name in list(enumerate(_COPY_METHODS))[0 if with_memcpy else 1 :]:
            yield Contender(
                functools.partial(run, method, threads),
                functools.partial(seconds, method, threads),
                f"{name}, {on_threads(threads)}",
            )


class Program:
    """Native calls in a row, which Google Benchmark times."""

    def __init__(self, driver: str, threads: int) -> None:
        self._library = library(driver)
        self._library.bench_create.restype = c_void_p
        self._library.bench_append.restype = self._library.bench_time.restype = c_char_p
        self._handle = c_void_p(self._library.bench_create(threads))
        self._kept_alive: list[Any] = []
        weakref.finalize(self, self._library.bench_destroy, self._handle)

    def _view(self, name: str, address: int, dtype: int = 0, *axes: tuple[int, ...]) -> None:
        shape, strides = ((c_int64 * len(axis))(*axis) for axis in axes or [(), ()])
        self._library.bench_view(
            self._handle, name.encode(), c_void_p(address), dtype, len(shape), shape, strides
        )

    def _pass(self, name: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            # A generated kernel takes addresses alone, so its types need no enumerator.
            dtype = DTYPES.index(value.dtype if value.dtype in DTYPES else torch.uint8)
            self._view(name, value.data_ptr(), dtype, value.shape, value.stride())
        elif isinstance(value, c_void_p):
            self._view(name, value.value or 0)
        elif isinstance(value, tuple | list):
            for index, each in enumerate(value):
                self._pass(f"{name}.{index}", each)
        elif isinstance(value, str):
            self._library.bench_text(self._handle, name.encode(), value.encode())
        elif isinstance(value, int | float):
            self._library.bench_number(self._handle, name.encode(), c_double(value))

    def append(self, layer: str, operation: str, arguments: dict[str, Any]) -> None:
        self._kept_alive.append(arguments)
        for name, value in arguments.items():
            self._pass(name, value)
        if error := self._library.bench_append(self._handle, layer.encode(), operation.encode()):
            raise Unsupported(error.decode())

    def seconds(self, repeats: int) -> float:
        seconds = c_double()
        if error := self._library.bench_time(self._handle, c_int64(repeats), ctypes.byref(seconds)):
            raise Error(error.decode())
        return seconds.value

    def contender(self, results: Results, variant: str = "") -> Contender:
        def run() -> Results:
            self.seconds(1)
            return results

        return Contender(run, self.seconds, variant)


def mortar_from_cpp(case: Case) -> Iterator[Contender]:
    program = Program("driver", torch.get_num_threads())
    for call in case.calls:
        operator, values = flat_call(getattr(mortar, call.operator), call.named)
        names = (argument.name for argument in operator._schema.arguments)
        program.append("cpp", call.operator, dict(zip(names, values, strict=False)))
    contender = program.contender(in_place(case.calls))
    yield replace(contender, own_threads=torch.get_num_threads() > 1)

"""Eager PyTorch, torch.compile, and the code that it generates without its wrapper."""

import contextlib
import ctypes
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only

from mortar.bench.case import Case, OperatorCall, poison, tensors_in
from mortar.bench.contender import (
    Contender,
    Results,
    Step,
    as_source,
    from_python,
    on_threads,
    returned,
    thread_counts,
)
from mortar.bench.native import Program
from mortar.bench.tensors import Unsupported
from mortar.calls import formulas, logit_formulas, moe_formulas
from mortar.calls.operators import OPERATORS


def formula_step(call: OperatorCall) -> Step:
    arguments = dict(call.arguments)
    options = {key: value for key, value in call.options.items() if key not in ("out", "rounding")}
    if "indexer" in call.operator:
        arguments["cache"] = formulas.indexer_parts(arguments["cache"])
    if "block_table" in arguments:
        options["tokens"] = len(tensors_in(call.options["out"])[0])
    family = OPERATORS[call.operator].row.family
    module = {"sampling": logit_formulas, "moe": moe_formulas}.get(family, formulas)
    return Step(getattr(module, call.operator), list(arguments.values()), options)


def eager(case: Case) -> Iterator[Contender]:
    yield from_python([formula_step(call) for call in case.calls], returned)


@functools.cache
def _function(source: str) -> Any:
    return eval(source, {"__name__": __name__})


def compiled_step(steps: Sequence[Step], **options: Any) -> Step:
    """The steps as one compiled function, specialised to their shapes."""
    lines, names = as_source(steps)
    function = _function(f"lambda {', '.join(names)}: [{', '.join(lines)}]")
    compiled = torch.compile(function, fullgraph=True, dynamic=False, options=options)
    return Step(compiled, list(names.values()))


def compiled_contender(step: Step, variant: str = "") -> Contender:
    return from_python([step], lambda values: returned(values[0]), variant=variant)


def vector_isa() -> str:
    """The instruction set of torch.compile's CPU code. Without one it is several times slower."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not (isa := pick_vec_isa()):
        raise Unsupported("torch.compile would emit scalar code: its test of the compiler failed")
    return str(isa)


class _Generated:
    """A compiled function, and what one call of it runs: a Python module, and its kernels."""

    def __init__(self, wrapper: Step, variant: str) -> None:
        from torch._inductor.codecache import PyCodeCache
        from torch._inductor.output_code import CompiledFxGraph

        self.wrapper = wrapper
        self.variant = variant
        self.kernels: list[Step] = []
        wrapper.function(*wrapper.arguments)
        with contextlib.ExitStack() as patches:
            for module in PyCodeCache.modules:
                kernels = {
                    name: functools.partial(self._note_kernel, kernel)
                    for name, kernel in vars(module).items()
                    if name.startswith("cpp_fused")
                }
                patches.enter_context(mock.patch.dict(vars(module), kernels))
            patches.enter_context(
                mock.patch.object(CompiledFxGraph, "__call__", lambda *a: self._note_module(*a))
            )
            self.outputs = wrapper.function(*wrapper.arguments)

    def _note_kernel(self, kernel: Callable[..., None], *arguments: Any) -> None:
        self.kernels.append(Step(kernel, arguments))
        kernel(*arguments)

    def _note_module(self, graph: Any, inputs: list[Any]) -> Any:
        call, kept = graph.current_callable, tuple(inputs)
        self.module = Step(lambda: call([*kept]))  # It empties the list that it is given.
        self.library_calls = re.findall(r"(?m)^ +\w+ = torch\.ops\.(aten\.\w+)", graph.source_code)
        self._buffers = call(inputs)
        return self._buffers

    def module_results(self, values: list[Any]) -> Results:
        """The module returns bare buffers, of which the wrapper's outputs are views."""
        fresh = {
            old.untyped_storage().data_ptr(): new
            for old, new in zip(self._buffers, values[0], strict=True)
        }

        def moved(old: torch.Tensor) -> Any:
            new = fresh[old.untyped_storage().data_ptr()]
            return new.as_strided(old.shape, old.stride(), old.storage_offset())

        return returned(tree_map_only(torch.Tensor, moved, self.outputs))


class Inductor:
    """The three contenders that share a case's compilations."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._steps = [formula_step(call) for call in case.calls]
        self._compiled: list[_Generated] = []

    def _variants(self) -> list[_Generated]:
        if not self._compiled:
            self._compiled = [
                _Generated(compiled_step(self._steps, **{"cpp.threads": count}), on_threads(count))
                for count in thread_counts(self._case, torch.get_num_threads())
            ]
        return self._compiled

    def with_wrapper(self) -> Iterator[Contender]:
        if self._case.setting.device != "cpu":
            yield compiled_contender(compiled_step(self._steps))
            return
        for generated in self._variants():
            yield compiled_contender(generated.wrapper, generated.variant)

    def module_from_python(self) -> Iterator[Contender]:
        for generated in self._variants():
            yield from_python(
                [generated.module], generated.module_results, variant=generated.variant
            )

    def kernels_from_cpp(self) -> Iterator[Contender]:
        for generated in self._variants():
            if not generated.kernels:
                raise Unsupported("torch.compile generated no kernel")
            for name in generated.library_calls:  # A replay would reuse its result for nothing.
                raise Unsupported(f"torch.compile leaves {name} to PyTorch")
            for output in generated.outputs:  # So that the check sees what the replay writes.
                for tensor in tensors_in(output):
                    poison(tensor, ...)
            program = Program("driver", torch.get_num_threads())
            for kernel in generated.kernels:
                module = ctypes.CDLL(kernel.function.__self__.__file__)  # type: ignore[attr-defined]
                address = {"kernel": ctypes.cast(module.kernel, ctypes.c_void_p)}
                buffers = {str(index): each for index, each in enumerate(kernel.arguments)}
                program.append("generated", "kernel", address | buffers)
            yield program.contender(returned(generated.outputs), generated.variant)

"""A case, and the hard cases that follow from any form of call: layouts, sizes and odd values."""

import enum
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mortar import Rounding
from mortar.calls.arguments import (
    ACTIVATIONS,
    CACHES,
    INDICES,
    OUTPUTS,
    TABLES,
    Arguments,
    activations_of,
    dtype_name,
    map_tensors,
    owner,
    pack,
    pad_rows,
    restride,
    swap_in_memory,
    untouched,
)
from mortar.calls.draws import Draw
from mortar.calls.operators import Operator
from mortar.checking.calling import run_mortar
from mortar.checking.forms import Form

# Just past 2^31 elements, and a multiple of every row and vector size in use.
FAR_STRIDE = 2_147_496_960
FAR_POSITION = 1 << 30

FEW_TOKENS = 7
_MANY_TOKENS = 260


class Trial(enum.Enum):
    """What is done with a case's arguments."""

    VALUES = "values"  # One call, compared with mortar's.
    ADVISORY = "advisory"  # The same, but a difference is only a warning.
    BATCHES = "batches"  # Also parts of the batch, which must give the same bits.
    REUSE = "reuse"  # First a call on other values at the same addresses.
    REFUSAL = "refusal"  # The call is bad: it should raise, and write nothing.


@dataclass(frozen=True)
class Case:
    name: str
    arguments: Arguments
    trial: Trial = Trial.VALUES
    implied: tuple[str, ...] = ()
    """Options that an older saved input stands for, and that its kernel need not take."""


def with_out(operator: Operator, arguments: Arguments) -> Arguments:
    """The call with `out=`, laid out as mortar would allocate it."""
    outs = [
        None if result is None else restride(untouched(result.shape, result.dtype), result.stride())
        for result in run_mortar(operator, arguments, Rounding.STAGED).results
    ]
    return arguments | {"out": outs[0] if len(outs) == 1 else tuple(outs)}


def _with_padding(arguments: Arguments, padding: int, offset: int = 0) -> Arguments:
    def pad(path: str, tensor: Tensor) -> Tensor:
        has_fixed_layout = (path == "out.1" and "quant" in arguments) or (
            path == "cache" and tensor.dtype == torch.uint8
        )
        is_data = owner(path) in (*ACTIVATIONS, *OUTPUTS, *CACHES, "codes") or path in TABLES
        if not is_data or has_fixed_layout or tensor.ndim < 2:
            return tensor
        return pad_rows(tensor, padding, offset)

    return map_tensors(arguments, pad)


def _packed(arguments: Arguments) -> Arguments:
    activations = activations_of(arguments)
    dtype = next(iter(activations.values())).dtype
    names = [name for name, tensor in activations.items() if tensor.dtype == dtype]
    parts = pack([arguments[name] for name in names], padding=64)
    return arguments | dict(zip(names, parts, strict=True))


def _changed(arguments: Arguments, change: Callable[[Tensor], Tensor]) -> Arguments:
    return arguments | {name: change(tensor) for name, tensor in activations_of(arguments).items()}


def _set(index: tuple[object, ...], value: float) -> Callable[[Tensor], Tensor]:
    def change(tensor: Tensor) -> Tensor:
        tensor[index] = value  # type: ignore[index]
        return tensor

    return change


def _short_of_slots(arguments: Arguments) -> Arguments:
    return arguments | {"slots": arguments["slots"][:-2]}


def _far_apart(arguments: Arguments, name: str) -> Arguments:
    tensor = arguments[name]
    return arguments | {name: restride(tensor, (FAR_STRIDE, *tensor.stride()[1:]))}


@dataclass(frozen=True)
class Family:
    """The cases of one form of call in one type. `width` is the ordinary one."""

    operator: Operator
    form: Form
    dtype: torch.dtype
    width: int

    def call(self, **options: Any) -> Arguments:
        """`options` are a draw's, and override the form's."""
        seed = zlib.crc32(f"{self.form.name} {self.dtype} {options}".encode())
        options = {"N": FEW_TOKENS, "D": self.width} | self.form.options | options
        arguments = Draw(self.operator.name, self.dtype, seed, **options).call()
        # Rows past a count are left untouched, which only `out` can show.
        return with_out(self.operator, arguments) if "counts" in arguments else arguments

    def case(self, name: str, arguments: Arguments, trial: Trial = Trial.VALUES) -> Case:
        parts = (dtype_name(self.dtype), self.form.name, name)
        return Case(", ".join(part for part in parts if part), arguments, trial)

    def hard_cases(self) -> Iterator[Case]:
        for group in (self._sizes, self._layouts, self._outputs, self._values, self._indices):
            for name, arguments in group():
                yield self.case(name, arguments)

    def repeated_calls(self) -> Iterator[Case]:
        yield self.case("new values at the same addresses", self.call(), Trial.REUSE)
        if self.operator.by_token:
            yield self.case("parts of a batch", self.call(N=_MANY_TOKENS), Trial.BATCHES)

    def far_cases(self) -> Iterator[Case]:
        """Those that may crash a faulty kernel."""
        arguments = self.call()
        if "slots" in arguments:
            yield self.case("too few slots", _short_of_slots(self.call()), Trial.REFUSAL)
        if "slots" in arguments and arguments.get("positions") is not None:
            arguments["slots"][1] = -1
            arguments["positions"].select(-1, 1).fill_(FAR_POSITION)
            yield self.case("a padding token's position outside the tables", arguments)
        arguments = self.call(N=2, **{"K": 1} if "places" in arguments else {})
        first = next(iter(arguments))
        for name in arguments:
            if name in (first, "cache", "k_cache"):
                yield self.case(f"offsets in {name} past 2^31", _far_apart(arguments, name))

    @property
    def _odd_width(self) -> int:
        # Whole groups and pairs are added where the form needs them.
        return 333 if self.operator.width > 128 else 74

    def _sizes(self) -> Iterator[tuple[str, Arguments]]:
        yield "one token", self.call(N=1)
        yield "an odd width", self.call(D=self._odd_width)
        yield "short rows", self.call(D=6)
        yield "long rows", self.call(N=3, D=8201 if self.operator.width > 128 else 256)
        yield "no tokens", self.call(N=0)

    def _layouts(self) -> Iterator[tuple[str, Arguments]]:
        yield "padded rows", _with_padding(self.call(), 64)
        yield "misaligned rows", _with_padding(self.call(), 1, offset=1)
        activations = activations_of(self.call())
        if len(activations) > 1:
            yield "inputs packed in one buffer", _packed(self.call())
        if any(tensor.ndim > 2 for tensor in activations.values()):
            swapped = _changed(self.call(), lambda t: swap_in_memory(t, 0, -2))
            yield "heads not adjacent", swapped

    def _outputs(self) -> Iterator[tuple[str, Arguments]]:
        operator = self.operator
        if not operator.results:
            return
        odd = with_out(operator, self.call(D=self._odd_width))
        yield "out", with_out(operator, self.call())
        yield "out of an odd width", odd
        yield "padded out", _with_padding(odd, 19)
        if operator.gathers:
            longer = with_out(operator, self.call(N=FEW_TOKENS + 2))["out"]
            yield "out with rows to spare", self.call() | {"out": longer}
        elif all(each.may_alias for each in operator.row.results):
            arguments = _packed(self.call())
            inputs = tuple(arguments.get(each.may_alias[0]) for each in operator.row.results)
            if inputs[0] is not None:
                yield "in place", arguments | {"out": inputs[0] if len(inputs) == 1 else inputs}

    def _values(self) -> Iterator[tuple[str, Arguments]]:
        if self.dtype != torch.float16:
            yield "values past f16's range", self.call(spread=2.0**20)
        yield "values whose squares overflow f16", self.call(spread=2.0**10)
        yield "values as small as √eps", self.call(spread=2.0**-10)
        if not activations_of(self.call()):
            return
        yield "a token of zeros", _changed(self.call(), _set((1,), 0))
        yield "a NaN", _changed(self.call(), _set((1, ..., 1), torch.nan))
        arguments = self.call(spread=1 / 8)
        if "gate" in arguments and "quant" not in arguments:
            yield "gates to ±200", arguments | {"gate": (arguments["gate"] * 64).clamp(-200, 200)}
        if self.operator.on_logits or "scores" in arguments:
            yield from self._special_logits()
        if self.operator.name == "moe_route":
            yield next(self._special_logits())
        if self.operator.name == "quantize":
            yield "an infinity", _changed(self.call(), _set((1, ..., 1), -torch.inf))
        if self.operator.name == "layer_norm" and self.dtype != torch.bfloat16:
            yield "a large mean", arguments | {"x": 8 * arguments["x"] + 1024}

    def _special_logits(self) -> Iterator[tuple[str, Arguments]]:
        yield "many equal logits", _changed(self.call(), torch.round)
        yield "a row of -inf", _changed(self.call(), _set((1,), -torch.inf))
        yield "-inf but at the end", _changed(self.call(), _set((..., slice(-2)), -torch.inf))
        yield "logits of +inf", _changed(self.call(), _set((1, slice(1, None, 3)), torch.inf))

    def _indices(self) -> Iterator[tuple[str, Arguments]]:
        arguments = self.call()
        if any(isinstance(arguments.get(name), Tensor) for name in INDICES):
            other = {torch.int32: torch.int64, torch.int64: torch.int32}
            yield (
                "indices of the other width",
                map_tensors(
                    arguments, lambda path, t: t.to(other[t.dtype]) if path in INDICES else t
                ),
            )
        if "slots" in arguments:
            slots = arguments["slots"].clone()
            slots[1], slots[4] = -1, -1
            yield "slots of -1", arguments | {"slots": slots}
            yield "fewer slots than tokens", _short_of_slots(arguments) | {"padded": True}

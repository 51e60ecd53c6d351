"""Calls of mortar that reproduce the usual faults of other kernels."""

import dataclasses
from collections.abc import Iterator

import torch

from mortar.calls.arguments import (
    INDICES,
    OUTPUTS,
    TABLES,
    WEIGHTS,
    Arguments,
    activations_of,
    dtype_name,
    map_tensors,
    without,
)
from mortar.calls.operators import Operator
from mortar.checking.faults import Fault

# Without these, the outputs lie elsewhere or have another type.
_NOT_IGNORABLE = (*OUTPUTS, *INDICES, "format", "dtype", "top", "block")

Mistake = tuple[Fault, str, Arguments]


def _narrowed(arguments: Arguments, paths: tuple[str, ...], dtype: torch.dtype) -> Arguments:
    return map_tensors(
        arguments, lambda path, tensor: tensor.to(dtype) if path in paths else tensor
    )


def _narrowing_mistakes(arguments: Arguments) -> Iterator[Mistake]:
    own = [tensor.dtype for tensor in activations_of(arguments).values()][:1]
    for dtype in dict.fromkeys([*own, torch.bfloat16]):
        if dtype == torch.float32:
            continue
        name = dtype_name(dtype)
        weights = {n: arguments[n] for n in WEIGHTS if arguments.get(n) is not None}
        if any(weight.dtype != dtype for weight in weights.values()):
            narrowed = _narrowed(arguments, WEIGHTS, dtype)
            yield Fault.NARROWED_WEIGHTS, f"narrows the weights to {name}", narrowed
        if offset := arguments.get("weight_offset"):
            for message, start in (("in", dtype), ("and narrows the sum to", torch.float32)):
                added = {n: (weight.to(start) + offset).to(dtype) for n, weight in weights.items()}
                mistaken = without(arguments, "weight_offset") | added
                yield Fault.NARROWED_WEIGHTS, f"adds weight_offset {message} {name}", mistaken
        if arguments.get("rope") is not None and arguments["rope"].cos.dtype != dtype:
            narrowed = _narrowed(arguments, TABLES, dtype)
            yield Fault.NARROWED_TABLES, f"narrows cos and sin to {name}", narrowed


def _index_mistakes(arguments: Arguments) -> Iterator[Mistake]:
    for name in (name for name in INDICES if isinstance(arguments.get(name), torch.Tensor)):
        indices = arguments[name]
        for dtype in (torch.bfloat16, torch.float16, torch.uint8, torch.int16, torch.uint16):
            narrowed = indices.to(dtype).to(indices.dtype)
            if (narrowed != indices)[indices >= 0].any():
                message = f"narrows {name} to {dtype_name(dtype)}"
                yield Fault.NARROWED_INDICES, message, arguments | {name: narrowed}


def _rope_mistakes(arguments: Arguments) -> Iterator[Mistake]:
    rope = arguments["rope"]

    def changed(**options: object) -> Arguments:
        return arguments | {"rope": dataclasses.replace(rope, **options)}

    other = "interleaved" if rope.pairing == "neox" else "neox"
    message = f'pairs elements as "{other}" where "{rope.pairing}" is asked for'
    yield Fault.PAIRING, message, changed(pairing=other)
    yield Fault.OTHER_FORMULA, "rotates the other way", changed(inverse=not rope.inverse)
    if rope.section_layout != "chunked":
        yield (
            Fault.IGNORED_ARGUMENT,
            "ignores rope.section_layout",
            changed(section_layout="chunked"),
        )
    if rope.offset:
        yield Fault.IGNORED_ARGUMENT, "ignores rope.offset", changed(offset=0)


def mistakes(operator: Operator, arguments: Arguments) -> Iterator[Mistake]:
    yield from _narrowing_mistakes(arguments)
    yield from _index_mistakes(arguments)
    if arguments.get("rope") is not None:
        yield from _rope_mistakes(arguments)
    for name in operator.optional(arguments):
        if name not in _NOT_IGNORABLE:
            mistaken = without(arguments, name, *["residual_out"] * (name == "residual"))
            yield Fault.IGNORED_ARGUMENT, f"ignores {name}", mistaken
    if "pow2" in operator.parameters and arguments.get("pow2", True):
        message = "leaves its scales as they are, not raised to powers of two"
        yield Fault.CONVENTION, message, arguments | {"pow2": False}
    if "eps" in arguments:
        for eps in (0.0, 1e-5, 1e-6):
            yield Fault.IGNORED_ARGUMENT, f"uses an eps of {eps:g}", arguments | {"eps": eps}
    weight = arguments.get("weight")
    if weight is not None and len(weight.unique()) > 1:  # In constant rows any error is a factor.
        offset = arguments.get("weight_offset", 0)
        weight = (weight.float() + offset) * (1 - 1 / len(weight)) ** 0.5 - offset
        yield Fault.ROW_FACTOR, "divides the sum by n - 1", arguments | {"weight": weight}
    if "up" in arguments:
        if arguments["gate"].dtype == arguments["up"].dtype:
            swapped = arguments | {"gate": arguments["up"], "up": arguments["gate"]}
            yield Fault.OTHER_FORMULA, "swaps gate and up", swapped
        for name in ("silu", "gelu", "gelu_tanh"):
            if name != arguments["activation"] and "alpha" not in arguments:
                message = f"computes {name} where {arguments['activation']} is asked for"
                yield Fault.OTHER_FORMULA, message, arguments | {"activation": name}
    scales = [name for name in ("scale", "k_scale", "v_scale") if name in arguments]
    if scales:
        inverted = arguments | {name: 1 / arguments[name] for name in scales}
        yield Fault.CONVENTION, "takes the scale for its reciprocal", inverted

"""The arguments of one call, by name, and ways to rearrange their tensors."""

import dataclasses
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import mortar
from mortar import _kinds, _table
from mortar._arrays import dtype_name as dtype_name

Arguments = dict[str, Any]
Change = Callable[[str, Tensor], Tensor]

# A larger buffer is mostly gaps, which are never touched.
MOST_DENSE_BYTES = 1 << 28
_MAP_NORESERVE = 0x4000  # Python names it from 3.13.


def _names(test: Callable[[Any], bool], kinds: Any = _kinds.Tensor) -> tuple[str, ...]:
    """Of the arguments, in any operator, that pass the test."""
    leaves = (each for row in _table.OPERATORS.values() for each in row.leaves)
    passed = (each for each in leaves if isinstance(each, kinds) and test(each))
    return tuple(dict.fromkeys(e.name for e in passed if not getattr(e, "returned", False)))


WEIGHTS = _names(lambda each: each.holds in ("weights", "biases"))
TABLES = ("rope.cos", "rope.sin")
CACHES = _names(lambda each: each.holds.endswith("cache"))
INDICES = _names(lambda each: each.types == _kinds.INTEGERS)
ACTIVATIONS = _names(lambda each: each.holds == "values" and not each.written)
OUTPUTS = ("out", *_names(lambda each: each.holds == "values" and each.written))
_PER_TOKEN = _names(
    lambda each: each.shape.split()[0] in ("N", "S?", "..."), _kinds.Tensor | _kinds.NumberOrTensor
)
# Those whose last axis runs along a row.
ROWS = (*ACTIVATIONS, *OUTPUTS, *WEIGHTS, *CACHES)

# FlashMLA's slot: codes, their four scales, then the rotated values.
FLASH_MLA_BYTES = [512, 16, 128]
# A small positive number in every type.
UNTOUCHED_BYTE = 0x38

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor: Tensor) -> Tensor:
    """The same memory as integers, which every device can copy and which compare exactly."""
    return tensor.view(_INTEGER_OF_SIZE[tensor.element_size()])


def owner(path: str) -> str:
    """The argument that holds a tensor: "out" for "out.1"."""
    return path.partition(".")[0]


def map_tensors(arguments: Arguments, change: Change) -> Arguments:
    """Applies `change(path, tensor)`. A tensor that is passed twice stays one tensor."""
    changed: dict[int, Tensor] = {}

    def visit(path: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            if id(value) not in changed:
                changed[id(value)] = change(path, value)
            return changed[id(value)]
        if isinstance(value, tuple):
            return tuple(visit(f"{path}.{index}", item) for index, item in enumerate(value))
        if isinstance(value, mortar.Rope):
            cos, sin = visit(f"{path}.cos", value.cos), visit(f"{path}.sin", value.sin)
            return dataclasses.replace(value, cos=cos, sin=sin)
        return value

    return {name: visit(name, value) for name, value in arguments.items()}


def tensors_of(arguments: Arguments) -> dict[str, Tensor]:
    """Each distinct tensor, under the first path that leads to it."""
    found: dict[str, Tensor] = {}
    map_tensors(arguments, found.setdefault)
    return found


def activations_of(arguments: Arguments) -> dict[str, Tensor]:
    given = ((name, arguments.get(name)) for name in ACTIVATIONS)
    return {name: value for name, value in given if isinstance(value, Tensor)}


def without(arguments: Arguments, *names: str) -> Arguments:
    return {name: value for name, value in arguments.items() if name not in names}


def span(tensor: Tensor) -> int:
    """The elements from a view's first to its last."""
    if tensor.numel() == 0:
        return 0
    return 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def new_buffer(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Uninitialised. Linux refuses to fork a process that has reserved more memory than exists."""
    size = count * dtype.itemsize
    if device.type != "cpu" or size <= MOST_DENSE_BYTES:
        return torch.empty(count, dtype=dtype, device=device)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    return torch.frombuffer(pages, dtype=dtype)


def restride(tensor: Tensor, strides: tuple[int, ...], offset: int = 0) -> Tensor:
    """A copy in a buffer of its own. The gaps are never touched, so they cost no memory."""
    extent = span(torch.empty_strided(tensor.shape, strides, device="meta"))
    buffer = new_buffer(offset + extent, tensor.dtype, tensor.device)
    copy = buffer.as_strided(tensor.shape, strides, offset)
    bits(copy).copy_(bits(tensor))
    return copy


def pad_rows(tensor: Tensor, padding: int, offset: int = 0) -> Tensor:
    """A copy with `padding` unused elements after each row."""
    padded = torch.empty(*tensor.shape[:-1], tensor.shape[-1] + padding, device="meta")
    return restride(tensor, padded.stride(), offset)


def swap_in_memory(tensor: Tensor, first: int, second: int) -> Tensor:
    """A copy of the same shape, with two axes stored in the other order."""
    return tensor.transpose(first, second).contiguous().transpose(first, second)


def compact(arguments: Arguments) -> Arguments:
    """The same values, each tensor contiguous in a buffer of its own."""
    return map_tensors(arguments, lambda _, tensor: pad_rows(tensor, 0) if tensor.ndim else tensor)


def is_compact(arguments: Arguments) -> bool:
    tensors = tensors_of(arguments).values()
    return all(tensor.is_contiguous() and tensor.storage_offset() == 0 for tensor in tensors)


def pack(tensors: Sequence[Tensor], padding: int = 0) -> list[Tensor]:
    """Copies that lie side by side in one buffer, as the q, k and v of one projection do."""
    lead = min(tensor.ndim for tensor in tensors) - 1
    while len({tensor.shape[:lead] for tensor in tensors}) > 1:
        lead -= 1
    rows = [tensor.flatten(lead) for tensor in tensors]
    parts = torch.split(pad_rows(torch.cat(rows, -1), padding), [row.shape[-1] for row in rows], -1)
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def untouched(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An output or a cache before a call."""
    size = math.prod(shape) * dtype.itemsize
    return torch.full((size,), UNTOUCHED_BYTE, dtype=torch.uint8).view(dtype).view(*shape)


def _follows_tokens(arguments: Arguments, path: str) -> bool:
    if path in TABLES:
        return arguments.get("positions") is None
    if path == "bias":
        return "logits" in arguments and arguments["bias"].ndim == 2
    if "routes" in arguments:  # Each row of a permutation counts as a token.
        return owner(path) in ("routes", "out")
    if path == "y":
        return "places" not in arguments
    if path == "block_table":
        return "scores" in arguments
    return owner(path) in ("out", "positions", *_PER_TOKEN)


def token_count(arguments: Arguments) -> int:
    """0 for a gather, which has no tokens."""
    if next(iter(arguments)) in CACHES:
        return 0
    return len(next(t for name, t in arguments.items() if _follows_tokens(arguments, name)))


def take_tokens(arguments: Arguments, tokens: slice | Tensor) -> Arguments:
    """The call on some of its tokens."""

    def take(path: str, tensor: Tensor) -> Tensor:
        if path == "positions" and getattr(arguments.get("rope"), "sections", None):
            return tensor[:, tokens]
        return tensor[tokens] if _follows_tokens(arguments, path) else tensor

    return map_tensors(arguments, take)

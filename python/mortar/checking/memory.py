"""Copies a call to a device with its strides and aliasing, and guards every byte round it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mortar.calls.arguments import (
    MOST_DENSE_BYTES,
    UNTOUCHED_BYTE,
    Arguments,
    bits,
    map_tensors,
    new_buffer,
    span,
    tensors_of,
)

# Room for a kernel to overrun a buffer without harm to the process. It keeps the alignment.
_GUARD_BYTES = 4096
# NaN in f32, f16 and bf16, so that a stray read shows in the outputs.
_POISON = 0xFF
# Round outputs: not a NaN, so that a stray write of what a stray read found shows too.
_FILLER = 0x5A


@dataclass(frozen=True)
class Place:
    """Where a view lies. Views with the same `buffer` share memory."""

    buffer: int
    strides: tuple[int, ...]
    offset: int


def places_of(tensors: dict[str, Tensor]) -> dict[str, Place]:
    buffers: dict[object, int] = {}
    places = {}
    for path, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr() or path
        buffer = buffers.setdefault(storage, len(buffers))
        places[path] = Place(buffer, tensor.stride(), int(tensor.storage_offset()))
    return places


def allocate(
    tensors: dict[str, Tensor], places: dict[str, Place], device: torch.device, guard: int = 0
) -> tuple[dict[int, Tensor], dict[str, Tensor]]:
    """Uninitialised byte buffers, and views of them like `tensors` that lie at `places`."""
    sizes: dict[int, int] = {}
    for path, place in places.items():
        view = torch.empty_strided(tensors[path].shape, place.strides, device="meta")
        end = (place.offset + span(view)) * tensors[path].element_size()
        sizes[place.buffer] = max(sizes.get(place.buffer, 0), -(-end // 8) * 8)
    buffers = {
        buffer: new_buffer(size + 2 * guard, torch.uint8, device) for buffer, size in sizes.items()
    }
    views = {}
    for path, place in places.items():
        like = tensors[path]
        offset = place.offset + guard // like.element_size()
        typed = buffers[place.buffer].view(like.dtype)
        views[path] = typed.as_strided(like.shape, place.strides, offset)
    return buffers, views


def laid_out(values: dict[str, Tensor], places: dict[str, Place]) -> dict[str, Tensor]:
    """Copies on the host that lie at `places`."""
    _, views = allocate(values, places, torch.device("cpu"))
    for path, view in views.items():
        bits(view).copy_(bits(values[path]))
    return views


class MarkedAllocations(TorchFunctionMode):
    """Fills what `torch.empty` and its kin return, so that what a kernel leaves unwritten shows."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if "empty" in getattr(func, "__name__", "") and isinstance(result, Tensor):
            _fill_bytes(result, UNTOUCHED_BYTE)
        return result


def _fill_bytes(tensor: Tensor, byte: int) -> None:
    pattern = torch.full((tensor.element_size(),), byte, dtype=torch.uint8)
    bits(tensor).fill_(pattern.view(bits(tensor).dtype).item())


def to_host(tensor: Tensor) -> Tensor:
    copy = bits(tensor.detach()).to("cpu", copy=True, memory_format=torch.contiguous_format)
    return copy.view(tensor.dtype)


class GuardedCall:
    """A call's tensors on a device. `written` holds the arguments that it may change."""

    def __init__(self, arguments: Arguments, written: Arguments, device: torch.device) -> None:
        self._source = arguments
        self._tensors = tensors_of(arguments)
        self._places = places_of(self._tensors)
        writable = {id(tensor) for tensor in tensors_of(written).values()}
        self._writable = {path for path, t in self._tensors.items() if id(t) in writable}
        buffers, self._views = allocate(self._tensors, self._places, device, _GUARD_BYTES)
        # Wide gaps stay unfilled and unchecked, and so take no host memory.
        self._guarded = {
            index: buffer for index, buffer in buffers.items() if len(buffer) <= MOST_DENSE_BYTES
        }
        self._fills = dict.fromkeys(buffers, _POISON)
        self._fills |= {self._places[path].buffer: _FILLER for path in self._writable}
        for index, buffer in self._guarded.items():
            buffer.fill_(self._fills[index])
        self.load(arguments)

    def load(self, arguments: Arguments) -> None:
        """Overwrites the values with those of a call of the same shapes."""
        for path, tensor in tensors_of(arguments).items():
            bits(self._views[path]).copy_(bits(tensor))

    def arguments(self) -> Arguments:
        """New tensor objects each time, as a kernel may reshape those that it is given."""
        return map_tensors(self._source, lambda path, _: self._views[path].detach())

    def read(self) -> Arguments:
        """The arguments as they now are, on the host."""
        return map_tensors(
            self._source,
            lambda path, tensor: to_host(self._views[path]) if path in self._writable else tensor,
        )

    def modified_inputs(self) -> list[str]:
        return [
            path
            for path, tensor in self._tensors.items()
            if path not in self._writable
            and not torch.equal(bits(self._views[path]).cpu(), bits(tensor))
        ]

    def stray_bytes(self) -> dict[str, int]:
        """The bytes changed outside every view, by a view of their buffer. Destroys the values."""
        for path, view in self._views.items():
            _fill_bytes(view, self._fills[self._places[path].buffer])
        names = {self._places[path].buffer: path for path in reversed(self._views)}
        counts = {
            names[index]: int((buffer.cpu() != self._fills[index]).count_nonzero())
            for index, buffer in self._guarded.items()
        }
        return {path: count for path, count in counts.items() if count}

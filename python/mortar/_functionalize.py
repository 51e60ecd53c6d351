"""Traces a write to a view as a write to its base, with the view's place given relative to that.

PyTorch's own two ways do not serve. The first (which vLLM selects) copies every written view. The
second keeps a view's offset from the start of its storage, which is wrong for a base that starts
elsewhere, or that moves between calls.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from mortar import _native
from mortar.errors import Error

# In the order of `DType` in dtype.hpp. Exported programs keep positions in it, so it may only grow.
DTYPES = (
    torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e4m3fnuz,
    torch.float8_e5m2, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu, torch.int8, torch.uint8,
    torch.int32, torch.int64,
)  # fmt: skip

# For each trace, the bases that `_note_base` has named, by their storage.
_noted: weakref.WeakKeyDictionary[Any, dict[Any, torch.Tensor]] = weakref.WeakKeyDictionary()


class Window(NamedTuple):
    """Where a written view lies in its base."""

    holder: int  # The position of the argument that is the base.
    dtype: torch.dtype
    byte_offset: int
    shape: Sequence[int]
    strides: Sequence[int]
    base_strides: Sequence[int]

    def packed(self) -> list[int]:
        head = [self.holder, DTYPES.index(self.dtype), self.byte_offset, len(self.shape)]
        return [*head, *self.shape, *self.strides, *self.base_strides]

    @classmethod
    def unpacked(cls, numbers: Sequence[int]) -> "Window":
        holder, dtype, offset, rank, *rest = numbers
        shape, strides, base_strides = rest[:rank], rest[rank : 2 * rank], rest[2 * rank :]
        return cls(holder, DTYPES[dtype], offset, shape, strides, base_strides)

    def view_in(self, base: torch.Tensor) -> torch.Tensor:
        offset = (_byte_offset(base) + self.byte_offset) // self.dtype.itemsize
        view = base.new_empty(0, dtype=self.dtype)
        return view.set_(base.untyped_storage(), offset, self.shape, self.strides)


def _byte_offset(tensor: torch.Tensor) -> Any:
    return tensor.storage_offset() * tensor.itemsize


def written_positions(operator: Any) -> list[int]:
    return [place for place, each in enumerate(operator._schema.arguments) if each.is_write]


def windowed_name(name: str) -> str:
    return f"_{name}_in_windows"


def windowed_schema(operator: Any) -> str:
    """A window for each written argument, then the operator's arguments with bases for views.

    A base is passed once, so the later arguments that share it are None.
    """
    schema = str(operator._schema).partition("(")[2].replace("!) ", "!)? ")
    names = [operator._schema.arguments[place].name for place in written_positions(operator)]
    return "(" + "".join(f"SymInt[]? {name}_window, " for name in names) + schema


def windowed_kernel(name: str, operator: Any) -> Callable[..., None]:
    flat_call = _native.bind(name, None)
    positions = written_positions(operator)

    def kernel(*everything: Any) -> None:
        given = everything[len(positions) :]
        arguments, bases = list(given), {}
        for position, numbers in zip(positions, everything, strict=False):
            if numbers is None:
                continue
            window = Window.unpacked(numbers)
            if window.holder not in bases:
                bases[window.holder] = _with_strides(given[window.holder], window.base_strides)
            arguments[position] = window.view_in(bases[window.holder])
        flat_call(*arguments)
        for holder, base in bases.items():
            if base is not given[holder]:
                given[holder].copy_(base)

    return kernel


def _with_strides(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    # An exported program accepts inputs whose strides are not those that it was traced with.
    if tensor.stride() == tuple(strides):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _from_symbols(number: Any) -> Any:
    """`number`, traced as arithmetic on the graph's symbols and not as a question to a tensor.

    A tensor would answer with its offset in the storage, and under Inductor always with 0.
    """
    if not isinstance(number, torch.SymInt):
        return number
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    node: Any = number.node
    shapes, formula = node.shape_env, node.expr
    symbols = {each: shapes.create_symintnode(each, hint=None) for each in formula.free_symbols}
    return sympy_interp(PythonReferenceAnalysis, symbols, formula)


def _base_of(tensor: torch.Tensor) -> torch.Tensor:
    """As far as PyTorch tells: `detach` and `view(dtype)` hide the true base."""
    from torch._higher_order_ops.auto_functionalize import get_base

    base = get_base(tensor)
    return tensor if base is None else base


def _in_windows(operator: Any, given: Sequence[Any], noted: dict[Any, torch.Tensor]) -> list[Any]:
    """The arguments of the windowed form of a call."""
    windows: dict[int, list[int] | None] = dict.fromkeys(written_positions(operator))
    holders: dict[torch.UntypedStorage, int] = {}
    arguments = list(given)
    for place in windows:
        # The library refuses any other type by name.
        if (view := given[place]) is None or view.dtype not in DTYPES:
            continue
        storage = view.untyped_storage()
        base = noted.get(storage, _base_of(view))
        holder = holders.setdefault(storage, place)
        if holder != place and base is not arguments[holder]:
            # The update of the second base would undo that of the first.
            names = [operator._schema.arguments[each].name for each in (holder, place)]
            raise Error(
                f"{operator.__name__.partition('.')[0]}: {names[0]} and {names[1]} lie in one "
                "buffer, behind separate calls of view(dtype) or detach(); expected one such "
                "call, before the buffer is sliced"
            )
        if base is not view or holder != place:
            offset = _from_symbols(_byte_offset(view) - _byte_offset(base))
            window = Window(holder, view.dtype, offset, view.shape, view.stride(), base.stride())
            arguments[place] = base if place == holder else None
            windows[place] = window.packed()
    return [*windows.values(), *arguments]


def _register(operator: Any, rule: Callable[..., None], library: torch.library.Library) -> None:
    from torch._subclasses.functional_tensor import FunctionalTensorMode

    def dispatch(mode: Any, _operator: Any, _types: Any, arguments: Any, _keywords: Any) -> None:
        with mode:
            rule(arguments, _noted.setdefault(mode, {}))

    torch.library.register_torch_dispatch(operator, FunctionalTensorMode, dispatch, lib=library)


def register_windows(operator: Any, windowed: Any, library: torch.library.Library) -> None:
    """Makes functionalization replace `operator` with `windowed`."""
    _register(operator, lambda *call: windowed(*_in_windows(operator, *call)), library)


def register_note_base(operator: Any, library: torch.library.Library) -> None:
    """Makes `operator(base)` tell functionalization the true base of every view of it."""

    def note(arguments: Any, noted: dict[Any, torch.Tensor]) -> None:
        noted[arguments[0].untyped_storage()] = _base_of(arguments[0])

    _register(operator, note, library)

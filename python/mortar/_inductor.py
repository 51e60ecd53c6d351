"""Has the code that Inductor generates call the extension itself, and not PyTorch's dispatcher.

Inductor allocates the outputs and tracks the writes as for any custom operator. Only the line of
the call differs. It hands over each view as numbers, so that no tensor is made for it.
"""

import ast
import contextlib
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V

from mortar._functionalize import DTYPES, Window, written_positions


def _as_view(node: Any) -> tuple[str, list[str]] | None:
    """Code for the buffer that `node` is a view of, and for its byte offset, shape and strides."""
    match ast.parse(node.codegen_reference(), mode="eval").body:
        case ast.Call(
            ast.Name("reinterpret_tensor"), [buffer, ast.Tuple(shape), ast.Tuple(strides), offset]
        ):
            byte_offset = f"({ast.unparse(offset)})*{node.get_dtype().itemsize}"
            return ast.unparse(buffer), [byte_offset, *map(ast.unparse, shape + strides)]
    return None


def _view_code(buffer: str, dtype: torch.dtype, numbers: list[str]) -> str:
    """A tuple, as src/python/argument_reader.cc reads it."""
    return f"({buffer}, ({DTYPES.index(dtype)}, {', '.join(numbers)}))"


def _argument_code(wrapper: Any, value: Any) -> str:
    is_readable = isinstance(value, ir.ReinterpretView) and value.get_dtype() in DTYPES
    if is_readable and (view := _as_view(value)):
        return _view_code(view[0], value.get_dtype(), view[1])
    return str(wrapper.val_to_arg_str(value))


def _window_code(wrapper: Any, window: Window, base: Any) -> str:
    numbers = [
        wrapper.val_to_arg_str(each)
        for each in (window.byte_offset, *window.shape, *window.strides)
    ]
    buffer, (base_offset, *_) = _as_view(base) or (base.codegen_reference(), ["0"])
    return _view_code(buffer, window.dtype, [f"{base_offset} + ({numbers[0]})", *numbers[1:]])


def _call_code(wrapper: Any, call: Any) -> str:
    """The arguments of the flat function that does what `call`, of a windowed operator, does."""
    declared, written = call.op_overload._schema.arguments, written_positions(call.op_overload)
    given, named = call.unflatten_args(call.inputs, call.constant_args)
    rest = (named.get(each.name, each.default_value) for each in declared[len(given) :])
    everything = [*given, *rest]
    windows, arguments = everything[: len(written)], everything[len(written) :]
    code = [_argument_code(wrapper, each) for each in arguments]
    for position, numbers in zip(written, windows, strict=True):
        if numbers is not None:
            window = Window.unpacked(numbers)
            code[position - len(written)] = _window_code(wrapper, window, arguments[window.holder])
    return ", ".join(code)


def lower(name: str, windowed: Any) -> None:
    """Gives Inductor a lowering for the windowed form of the operator of this name."""
    if windowed in lowering.lowerings:
        return

    class DirectCall(ir.FallbackKernel):
        def codegen(self, wrapper: Any) -> None:
            # A release that lacks one of these private names gets the dispatcher's call too.
            with contextlib.suppress(AttributeError):
                if not V.graph.cpp_wrapper and not V.graph.fx_wrapper:
                    line = f"mortar_{name}({_call_code(wrapper, self)})"
                    wrapper.add_import_once(f"from mortar._in_graph import {name} as mortar_{name}")
                    self.codegen_comment(wrapper)
                    wrapper.writeline(line)
                    return
            super().codegen(wrapper)

    def create(*arguments: Any, **named: Any) -> None:
        DirectCall.create(windowed, *arguments, **named)

    lowering.register_lowering(windowed, type_promotion_kind=None)(create)

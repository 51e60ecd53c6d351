"""Registers each flat function as `torch.ops.mortar.<name>`."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from mortar import _dynamo, _functionalize, _kinds, _native, _returning, _table
from mortar._arrays import refuse_parameter
from mortar.errors import Error

# The registrations last as long as this object does.
_library = torch.library.Library("mortar", "DEF")
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)


def _no_derivative(operator: str, kind: str) -> RuntimeError:
    return RuntimeError(
        f"mortar.{operator} has no {kind}: mortar is for inference. "
        "Detach its inputs if no gradient should flow through it."
    )


def _refuse_backward(gradient: torch.Tensor, operator: str) -> torch.Tensor:
    raise _no_derivative(operator, "backward pass")


class _NoGradient(torch.autograd.Function):
    """Records that `written` comes from `sources`, by a step that cannot be differentiated.

    torch.compile traces the backward pass while it compiles the forward one. So the error comes
    from an operator, which raises when it runs and not when it is traced.
    """

    @staticmethod
    def forward(ctx: Any, written: torch.Tensor, operator: str, *sources: torch.Tensor) -> Any:
        ctx.mark_dirty(written)
        ctx.operator = operator
        ctx.sources = [(source.shape, source.dtype) for source in sources]
        return written

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        refusal = torch.ops.mortar._refuse_backward(gradient, ctx.operator)
        gradients = [refusal.to(dtype).expand(shape) for shape, dtype in ctx.sources]
        return refusal.expand(gradient.shape), None, *gradients


def _autograd_kernel(name: str, operator: Any) -> Callable[..., None]:
    positions = _functionalize.written_positions(operator)

    def kernel(*arguments: Any) -> None:
        written = [arguments[place] for place in positions if arguments[place] is not None]
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        if any(unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise _no_derivative(name, "forward-mode derivative")
        sources = [tensor for tensor in tensors if tensor.requires_grad]
        # Marking comes first, so that autograd refuses to overwrite a leaf before it is written.
        if sources and torch.is_grad_enabled():
            for tensor in sorted(written, key=lambda each: not each.requires_grad):
                if tensor.is_floating_point():
                    _NoGradient.apply(tensor, name, *sources)
        with torch._C._AutoDispatchBelowAutograd():
            operator(*arguments)
        torch.autograd.graph.increment_version(written)

    return kernel


def _fake_kernel(name: str, operator: Any) -> Callable[..., None]:
    names = [argument.name for argument in operator._schema.arguments]
    positions = _functionalize.written_positions(operator)

    def kernel(*arguments: Any) -> None:
        tensors = [
            (argument, value)
            for argument, value in zip(names, arguments, strict=False)
            if isinstance(value, torch.Tensor)
        ]
        first, device = tensors[0][0], tensors[0][1].device
        for argument, tensor in tensors:
            # One meta tensor sends the whole call here, which would leave real outputs unwritten.
            if tensor.device != device:
                raise Error(
                    f"{name}: {argument} is on {tensor.device}; expected {device}, like {first}"
                )
            # Inductor's direct calls do not look.
            if tensor.is_neg():
                raise Error(
                    f"{name}: {argument} is a lazily negated view; "
                    "expected the result of its resolve_neg()"
                )
        if backend := _dynamo.current_backend():
            written = (arguments[place] for place in positions)
            backend.written.update(each.untyped_storage() for each in written if each is not None)

    return kernel


def _windowed_fake_kernel(name: str, windowed: Any) -> Callable[..., None]:
    def kernel(*_arguments: Any) -> None:
        # Inductor passes here before it lowers a graph. Importing it any sooner would take seconds.
        if "torch._inductor.lowering" in sys.modules:
            # Without this lowering it calls the dispatcher, which is only slower.
            with contextlib.suppress(ImportError, AttributeError):
                importlib.import_module("mortar._inductor").lower(name, windowed)

    return kernel


def _refuse_parameter(operator: str, tensor: torch.Tensor) -> None:
    # TorchDynamo does not trace again when a plain tensor gives way to a parameter's view.
    if backend := _dynamo.current_backend():
        backend.no_parameters[tensor.untyped_storage()] = operator
    else:
        refuse_parameter(operator, tensor)


def _define(name: str, schema: str) -> Any:
    _library.define(name + schema, tags=_TAGS)
    return getattr(torch.ops.mortar, name).default


def _register_operator(name: str, schema: str) -> Any:
    operator = _define(name, schema)
    # This comes first, so that an operator which cannot be traced rightly cannot be traced at all.
    windowed = _define(_functionalize.windowed_name(name), _functionalize.windowed_schema(operator))
    _functionalize.register_windows(operator, windowed, _library)
    kernel = _functionalize.windowed_kernel(name, operator)
    _library.impl(windowed, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(windowed, _windowed_fake_kernel(name, windowed), lib=_library)

    # The extension refuses by name whatever it cannot read, so every back end goes to it.
    for backends in ("CompositeExplicitAutograd", "NestedTensorCPU", "NestedTensorCUDA"):
        _library.impl(name, _native.bind(name, None), backends)
    # Plain tensors that need no gradient run from here, without a second dispatch.
    _library.impl(name, _native.bind(name, _autograd_kernel(name, operator)), "Autograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Negative")
    torch.library.register_fake(operator, _fake_kernel(name, operator), lib=_library)
    return operator


def _register_returning(operator: _kinds.Operator) -> None:
    name = f"{operator.name}.returning"
    _library.define(name + _returning.schema(operator), tags=_TAGS)
    declared = getattr(torch.ops.mortar, operator.name).returning._schema.arguments
    kernel = _returning.kernel(operator, [each.name for each in declared])
    _library.impl(name, kernel, "CompositeImplicitAutograd")


def register() -> dict[str, Callable[..., object]]:
    """Defines the operators, and returns them by name."""
    _library.define("_refuse_backward(Tensor gradient, str operator) -> Tensor")
    _library.impl("_refuse_backward", _refuse_backward, "CompositeExplicitAutograd")
    torch.library.register_fake(
        "mortar::_refuse_backward",
        lambda gradient, operator: gradient.new_empty((), dtype=torch.float32),
        lib=_library,
    )
    _library.define("_refuse_parameter(str operator, Tensor tensor) -> ()")
    _library.impl("_refuse_parameter", _refuse_parameter, "CompositeImplicitAutograd")
    note_base = _define("_note_base", "(Tensor base) -> ()")
    _library.impl(note_base, lambda base: None, "CompositeExplicitAutograd")
    _functionalize.register_note_base(note_base, _library)
    flat = {name: _register_operator(name, schema) for name, schema in _native.SCHEMAS.items()}
    # These come last, because a call that names no overload takes the first that fits.
    for operator in filter(_returning.can_return, _table.OPERATORS.values()):
        _register_returning(operator)
    return flat

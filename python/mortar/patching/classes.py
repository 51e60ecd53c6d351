"""Builds the subclass that a patched module becomes an instance of.

A subclass, unlike a bound method stored on the module, makes no reference cycle, is followed by
copies and by torch.compile, and leaves the module's own attributes as they were.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active

from mortar import Rounding
from mortar.patching import digests
from mortar.patching.families import Family
from mortar.patching.guard import Guard
from mortar.patching.operators import Operators
from mortar.patching.rewriting import rewrite
from mortar.patching.rules import ROTATION_FUNCTIONS, RULES
from mortar.patching.source import Unrecognised

# `_apply_gate` is what Transformers' grouped and batched expert implementations call.
METHODS = ("forward", "_apply_gate")

Method = Callable[..., Any]


@dataclass(frozen=True)
class Patched:
    """A subclass that calls mortar, for as long as its guard holds."""

    subclass: type
    operators: tuple[str, ...]
    guard: Guard


_ORIGINALS: dict[type, type] = {}
_latest: dict[tuple[type, Family, Rounding], Patched] = {}


def original_class(module: nn.Module) -> type:
    """The class that `module` has when it is not patched."""
    return _ORIGINALS.get(type(module), type(module))


def restore(module: nn.Module) -> None:
    """Takes the patch out of a module's class, and out of its bases.

    `register_parametrization` and FSDP derive a class from whichever one they find.
    """
    module.__class__ = original_class(module)
    for cls in type(module).__mro__:
        if any(base in _ORIGINALS for base in cls.__bases__):
            cls.__bases__ = tuple(_ORIGINALS.get(base, base) for base in cls.__bases__)


def patched_class(cls: type, family: Family, rounding: Rounding) -> Patched:
    """The patched form of `cls`. Raises `Unrecognised` if it has none."""
    key = cls, family, rounding
    if key not in _latest or not _latest[key].guard.is_current():
        _latest[key] = _build(*key)
    return _latest[key]


def _build(cls: type, family: Family, rounding: Rounding) -> Patched:
    def reduce(module: nn.Module, protocol: int) -> Any:
        if type(module) is not subclass:
            return object.__reduce_ex__(module, protocol)
        # Pickle finds a class by its name, and that name is the original's.
        return _new_module, (cls, family, rounding), module.__getstate__()

    subclass = type(cls.__name__, (cls,), {"__module__": __name__, "__reduce_ex__": reduce})
    guard = Guard({digests.TORCH_LAYER_NORM} if cls is nn.LayerNorm else digests.KNOWN[family.name])
    operators = _operators(family, rounding)
    methods, names = _methods(cls, subclass, guard, operators)
    if not methods:
        raise Unrecognised("no lines that mortar recognises")
    for name, method in methods.items():
        setattr(subclass, name, _guarded(cls, subclass, name, method, guard))
        guard.watch(subclass, name)
    if names == ["rms_norm"]:
        operators.rms_norms[subclass] = guard
    _ORIGINALS[subclass] = cls
    return Patched(subclass, tuple(dict.fromkeys(names)), guard)


def _new_module(cls: type, family: Family, rounding: Rounding) -> nn.Module:
    with contextlib.suppress(Unrecognised):
        cls = patched_class(cls, family, rounding).subclass
    module: nn.Module = object.__new__(cls)
    return module


@functools.cache
def _operators(family: Family, rounding: Rounding) -> Operators:
    return Operators(family, rounding)


def _methods(
    cls: type, subclass: type, guard: Guard, operators: Operators
) -> tuple[dict[str, Method], list[str]]:
    """The methods to override, and the operators that they call."""

    def whole(name: str, operator: Method) -> dict[str, Method]:
        guard.expect_method(cls, name, instances=subclass)
        return {name: _in_place_of(getattr(cls, name), operator)}

    if cls.__name__.endswith("RMSNorm"):
        return whole("forward", operators.rms_norm), ["rms_norm"]
    if cls.__name__.endswith("LayerNorm"):
        return whole("forward", operators.layer_norm), ["layer_norm"]
    if cls.__name__.endswith("Experts") and operators.family.clamped_experts:
        guard.expect_transformers_method(cls, "forward")
        return whole("_apply_gate", operators.clamped_gate), ["gated_activation"]

    methods: dict[str, Method] = {}
    names = []
    for name in (name for name in METHODS if name in vars(cls)):
        core = guard.expect_transformers_method(cls, name)
        rewritten, matched = rewrite(getattr(cls, name), RULES, operators)
        if matched:
            methods[name] = rewritten
            names += matched
            for function in ROTATION_FUNCTIONS:
                if function in core.__code__.co_names:
                    guard.expect_global(core, function)
    return methods, names


def _in_place_of(own: Method, operator: Callable[[Any, Tensor], Tensor | None]) -> Method:
    """A method of one tensor that is `operator`, or `own` where that declines."""

    def method(module: nn.Module, *args: Tensor, **kwargs: Tensor) -> Any:
        result = operator(module, *args, *kwargs.values())
        return own(module, *args, **kwargs) if result is None else result

    return method


def _guarded(cls: type, subclass: type, name: str, patched: Method, guard: Guard) -> Method:
    """A method that is `patched` while the guard holds, and otherwise whatever `cls` has now."""

    @functools.wraps(getattr(cls, name))
    def method(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # The type differs in a derived class, and where a wrapper kept this method past `unpatch`.
        if (
            type(module) is subclass
            and guard.holds(module)
            and not _are_functorch_transforms_active()
        ):
            return patched(module, *args, **kwargs)
        return getattr(cls, name)(module, *args, **kwargs)

    return method

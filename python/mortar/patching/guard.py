"""Recognises the code that a patch stands in for, and notices when that code is replaced.

Names and `__module__` prove nothing, since `functools.wraps` copies them. A function is judged by
the code object that it runs and the globals that it runs in.
"""

import ast
import inspect
import sys
from collections.abc import Collection, Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from torch import nn
from torch.nn.modules.module import _has_any_global_hook

from mortar.patching.source import Unrecognised, definition_of, digest

# Where the decorators on Transformers' own methods come from.
_DECORATORS = ("transformers.", "kernels.", "torch.utils._contextlib")


def can_skip(module: nn.Module) -> bool:
    """Whether calling `module` would do nothing but run its class's `forward`."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or "forward" in module.__dict__
        or _has_any_global_hook()
    )


def is_pytorchs(function: object, name: str) -> bool:
    """Whether `function` is what PyTorch itself calls `name`."""
    if isinstance(function, FunctionType):
        return function.__globals__ is vars(nn.functional) and function.__code__.co_name == name
    return isinstance(function, BuiltinFunctionType) and function.__name__ == name


class Guard:
    """Every name that led to some recognised code. Its `expect_` methods raise `Unrecognised`.

    `known` holds the digests of the functions that may be expected.
    """

    def __init__(self, known: Collection[str]) -> None:
        self._known = known
        self._attributes: list[tuple[Any, str, object]] = []
        self._helpers: list[str] = []  # Methods that an instance could shadow.
        self._hub_functions: list[nn.Module] = []

    def is_current(self) -> bool:
        """Whether no class, global or function has been changed since it was recognised."""
        for owner, name, value in self._attributes:  # noqa: SIM110  (all() takes twice as long)
            if getattr(owner, name, None) is not value:
                return False
        return True

    def is_overridden_by(self, module: nn.Module) -> bool:
        """Whether `module` has a version of its own of some recognised function."""
        for name in self._helpers:
            if name in module.__dict__:
                return True
        if self._hub_functions:
            # `kernelize` replaces the forward of a module's private copies of such functions.
            for function in module.__dict__.get("_kernel_funcs", {}).values():
                if "forward" in function.__dict__:
                    return True
        return False

    def holds(self, module: nn.Module) -> bool:
        """Whether `module`, called now, would run the recognised code and no other."""
        for function in self._hub_functions:
            if not can_skip(function):
                return False
        return self.is_current() and not self.is_overridden_by(module)

    def watch(self, owner: object, name: str) -> Any:
        """Returns an attribute, which must now stay as it is."""
        value = getattr(owner, name, None)
        if not any(owner is other and name == key for other, key, _ in self._attributes):
            self._attributes.append((owner, name, value))
        return value

    def expect_transformers_method(self, cls: type, name: str) -> FunctionType:
        """Expects any code of Transformers' own, and returns it without its decorators."""
        function = self.watch(cls, name)
        while _origin(function).startswith(_DECORATORS) and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        if not _origin(function).startswith("transformers."):
            raise _replaced(f"its {name}")
        self.watch(function, "__code__")
        core: FunctionType = function
        return core

    def expect_method(self, cls: type, name: str, instances: type | None = None) -> None:
        """Expects a known method. Those that it calls on `self` are looked up in `instances`."""
        self._expect_known(self.watch(cls, name), name, f"its {name}", instances or cls)

    def expect_global(self, caller: FunctionType, name: str) -> None:
        """Expects the known function that `caller` calls by `name`."""
        function = self.watch(_home(caller), name)
        if isinstance(function, nn.Module):
            # The `kernels` package turns a function into a module, to be able to exchange it.
            forward = self.watch(type(function), "forward")
            if _origin(forward).startswith("kernels.") and "forward" not in vars(function):
                self._hub_functions.append(function)
                function = inspect.getclosurevars(forward).nonlocals.get("func")
        self._expect_known(function, name, name)

    def _expect_known(self, function: Any, name: str, label: str, cls: type | None = None) -> None:
        if not _origin(function).startswith(("transformers.", "torch.nn.")):
            raise _replaced(label)
        self.watch(function, "__code__")
        definition = definition_of(function)
        if (found := digest(name, definition)) not in self._known:
            raise Unrecognised(f"{label} is not the code that mortar knows (its digest is {found})")
        for first, *rest in _called_names(definition):
            if first == "self":
                if cls is not None and hasattr(cls, rest[0]):
                    self._helpers.append(rest[0])
                    self.expect_method(cls, rest[0])
            elif first in function.__globals__ and first not in function.__code__.co_varnames:
                if rest:
                    self._expect_pytorchs(_home(function), [first, *rest])
                else:
                    self.expect_global(function, first)

    def _expect_pytorchs(self, owner: object, path: list[str]) -> None:
        for name in path:
            owner = self.watch(owner, name)
        if not is_pytorchs(owner, path[-1]):
            raise _replaced(".".join(path))


def _replaced(label: str) -> Unrecognised:
    return Unrecognised(f"{label} has been replaced by other code")


def _origin(function: object) -> str:
    """The name of the Python module in which a function was written."""
    return function.__globals__.get("__name__", "") if type(function) is FunctionType else ""


def _home(function: FunctionType) -> ModuleType:
    home = sys.modules.get(_origin(function))
    if home is None or vars(home) is not function.__globals__:
        raise Unrecognised(f"{_origin(function)} has been imported anew since the model was built")
    return home


def _called_names(definition: ast.FunctionDef) -> Iterator[list[str]]:
    """The dotted names that a function calls, in parts."""
    for statement in definition.body:
        for node in ast.walk(statement):
            if isinstance(node, ast.Call):
                parts = ast.unparse(node.func).split(".")
                if all(part.isidentifier() for part in parts):
                    yield parts

"""The flat call that a call of a Python function becomes."""

from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from mortar.calls.arguments import Arguments


def flat_call(function: Callable[..., Any], arguments: Arguments) -> tuple[Any, tuple[Any, ...]]:
    """The operator and its arguments, less any last ones at their defaults. It is not run."""
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func.namespace != "mortar":
                return func(*args, **kwargs or {})
            calls.append((func, args))
            return None

    with Recorder():  # type: ignore[no-untyped-call]
        function(**arguments)
    (call,) = calls
    return call

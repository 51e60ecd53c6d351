"""Chooses where a flat call goes: to the extension, or into the graph that is being compiled.

A flat call has only tensors and scalars as arguments, outputs included, and returns None. The
extension sends one through `torch.ops.mortar` by itself when autograd, a tensor subclass or a
dispatch mode has to see it. Only TorchDynamo, which reads Python, needs the choice made here.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from mortar import _arrays, _native

_eager = SimpleNamespace(**{name: _native.bind(name, None) for name in _native.SCHEMAS})
_traced: Any = None
_is_compiling: Callable[[], bool] = bool


def kernels() -> Any:
    """An object with one flat function for each operator."""
    return _traced if _is_compiling() else _eager


def in_place(operator: str, residual: Any) -> Any:
    """Returns `residual` as the default of `residual_out`, unless it belongs to a parameter."""
    if _is_compiling():
        _traced._refuse_parameter(operator, residual)
    else:
        _arrays.refuse_parameter(operator, residual)
    return residual


def _unregistered(name: str, cause: Exception) -> Callable[..., None]:
    def refuse(*_arguments: object) -> None:
        raise RuntimeError(
            f"mortar.{name} could not be registered with this release of PyTorch, so it takes only "
            "plain tensors that need no gradient. Use a release that mortar supports."
        ) from cause

    return refuse


def connect_torch() -> None:
    """Registers the operators with PyTorch, which has been imported.

    This runs inside `import torch`, so what fails here is raised only by the calls that need it.
    """
    global _traced, _is_compiling
    import torch

    try:
        if not _native.connect_torch(torch):
            return
        _arrays.connect_torch(torch)
        from mortar import _torch_ops

        detours = _torch_ops.register()
        _traced, _is_compiling = torch.ops.mortar, torch.compiler.is_dynamo_compiling
    except Exception as error:
        detours = {name: _unregistered(name, error) for name in _native.SCHEMAS}
    for name, detour in detours.items():
        setattr(_eager, name, _native.bind(name, detour))

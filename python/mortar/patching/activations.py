"""The activation modules that mortar can stand in for."""

import contextlib
from functools import partial
from typing import Any

from torch import nn
from transformers import activations

from mortar.options import Activation
from mortar.patching import digests
from mortar.patching.guard import Guard, can_skip, is_pytorchs
from mortar.patching.source import Unrecognised

# Each class's activation, and the digest of its forward.
ACTIVATIONS: dict[type, tuple[Activation, str]] = {
    nn.SiLU: ("silu", digests.TORCH_SILU),
    activations.SiLUActivation: ("silu", digests.SILU),
    activations.GELUActivation: ("gelu", digests.CALLS_ACT),
    activations.GELUTanh: ("gelu_tanh", digests.CALLS_ACT),
    activations.ReLUSquaredActivation: ("relu2", digests.RELU2),
}

_GELU = nn.functional.gelu if is_pytorchs(nn.functional.gelu, "gelu") else None
_recognised: dict[type, tuple[Activation, Guard]] = {}


def activation_of(module: Any) -> Activation | None:
    """What calling `module` computes; None if that is unknown, or if the call must be made."""
    entry = _recognised.get(type(module))
    if entry is None:
        return None
    name, guard = entry
    return name if can_skip(module) and guard.is_current() and _acts_as(name, module) else None


def expect_activation(module: Any) -> None:
    """Raises `Unrecognised` unless mortar has this activation. Hooks may come and go."""
    cls = type(module)
    if cls not in ACTIVATIONS or not _acts_as(ACTIVATIONS[cls][0], module):
        raise Unrecognised(f"mortar does not have its activation, {cls.__name__}")
    if "forward" in vars(module):
        raise Unrecognised("its activation's forward has been replaced by other code")
    if cls not in _recognised or not _recognised[cls][1].is_current():
        try:
            _recognise(cls)
        except Unrecognised as error:
            raise Unrecognised(f"in its activation, {error}") from error


def _acts_as(name: Activation, module: Any) -> bool:
    """Transformers' GELUs call whatever their `act` is, which may round at every step."""
    if name == "gelu":
        return module.act is _GELU
    if name == "gelu_tanh":
        act = module.act
        tanh = {"approximate": "tanh"}
        return isinstance(act, partial) and act.func is _GELU and act.keywords == tanh
    return True


def _recognise(cls: type) -> None:
    name, digest = ACTIVATIONS[cls]
    guard = Guard({digest})
    guard.expect_method(cls, "forward")
    _recognised[cls] = name, guard


# An unpickled model, or one given another activation, runs without a further call to `patch`.
for _cls in ACTIVATIONS:
    with contextlib.suppress(Unrecognised):
        _recognise(_cls)

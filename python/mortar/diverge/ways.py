"""The ways of running a model that the command line can name."""

import copy
import functools
import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import mortar
from mortar import Error, Rounding
from mortar.checking.command import load_kernel
from mortar.diverge.failures import reported_as
from mortar.diverge.tokens import Decoder


@dataclass(frozen=True)
class Way:
    name: str
    prepare: Callable[[Any], object]
    device: torch.device
    is_users: bool = False

    def build(self, model: Any) -> Any:
        """A copy of `model` that runs this way. It shares the weights where that is safe."""
        shares = self.device == model.device and not self.is_users
        shared = {id(weight): weight for weight in model.parameters()} if shares else {}
        result = copy.deepcopy(model, shared).to(self.device)
        if self.is_users:
            self._prepare_alone(result, model)
        else:
            self.prepare(result)
        return result

    def _prepare_alone(self, model: Any, bystander: Any) -> None:
        """Refuses a change that reaches both models or neither, since they would then agree."""
        before = _sample(bystander)
        with reported_as(f"{self.name} failed"):
            returned = self.prepare(model)
        if isinstance(returned, type(bystander)) and returned is not model:
            raise Error(f"{self.name} returned another model; expected it to change its argument")
        if not torch.allclose(_sample(bystander), before, rtol=0, atol=0, equal_nan=True):
            raise Error(
                f"{self.name} changed a class or a global, which both runs share; "
                "expected it to change only the modules of its argument"
            )


def _sample(model: Any) -> torch.Tensor:
    return Decoder(model, "unchanged model").prefill_and_decode(range(1, 9))


def parse_way(text: str) -> Way:
    """Reads `unpatched`, `patched`, rounding flags or `module:function`, then any `@device`."""
    name, _, device_name = text.partition("@")
    device = _device(device_name or "cpu")
    if name == "unpatched":
        return Way(name, lambda _model: None, device)
    if ":" in name:
        return Way(name, _function(name), device, is_users=True)
    rounding = None if name == "patched" else _flags(name)
    return Way(name, functools.partial(_patch, rounding), device)


def _flags(text: str) -> Rounding:
    known = {name.lower(): flag for name, flag in Rounding.__members__.items()}
    names = text.lower().split("+")
    if not known.keys() >= set(names):
        raise Error(
            f"{text!r} is no way to run a model; expected unpatched, patched, module:function, "
            f"or rounding flags joined by +: {', '.join(known)}"
        )
    return functools.reduce(operator.or_, (known[name] for name in names))


def _patch(rounding: Rounding | None, model: Any) -> None:
    # Either failure would leave the model on its own code, and the gate would pass on nothing.
    if model.device.type != "cpu" and not (model.device.type == "cuda" and mortar.gpu_count()):
        raise Error(f"this build of mortar has no kernels for {model.device}; use unpatched there")
    with warnings.catch_warnings(action="ignore"):  # The error below says as much.
        report = mortar.patch(model, rounding=rounding)
    if not report.replaced:
        raise Error(f"mortar.patch knows nothing in a {type(model).__name__}; use unpatched")


def _device(name: str) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise Error(f"PyTorch cannot use the device {name!r}: {reason}") from error
    return probe.device


def _function(name: str) -> Callable[[Any], object]:
    function: object = load_kernel(name)
    if not callable(function):
        raise Error(f"{name} is a {type(function).__name__}; expected a function of the model")
    return function

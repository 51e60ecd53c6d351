"""Chooses the modules of a model to patch, and changes their classes."""

import warnings
from collections.abc import Iterator

from torch import nn
from transformers import PreTrainedModel

from mortar import Error, Rounding
from mortar.patching.activations import ACTIVATIONS, expect_activation
from mortar.patching.classes import METHODS, Patched, original_class, patched_class, restore
from mortar.patching.families import Family, family_of
from mortar.patching.inputs import has_kernels
from mortar.patching.report import Left, PatchReport, Replaced
from mortar.patching.source import Unrecognised


def patch(model: nn.Module, *, rounding: Rounding | None = None) -> PatchReport:
    """Makes `model` run its norms, rotations and gated activations on mortar's kernels.

    Only this model changes, and its parameters do not. Each family keeps its own rounding points
    unless `rounding` is given. Patching again replaces the earlier patch. `model` may also be a
    part of a model, such as one layer.

    Only recognised code is replaced. A patched module runs the model's own code again if that is
    replaced later, and for any input that the kernels do not take.

    Returns what was replaced, and what was left and why. Print it. Warns if nothing was replaced.
    """
    _require_module("patch", model)
    if rounding is not None and not isinstance(rounding, Rounding):
        raise Error(f"patch: rounding is {rounding!r}; expected a mortar.Rounding or None")

    replaced, left, changes = [], [], []
    notes: list[str] = []
    for name, module, family in _modules(model):
        cls = original_class(module)
        if family is None:
            left.append(Left(name, cls.__name__, _why_unknown(cls)))
            continue
        flags = family.rounding if rounding is None else rounding
        try:
            patched = _patched(module, family, flags)
        except Unrecognised as obstacle:
            left.append(Left(name, cls.__name__, str(obstacle)))
        else:
            changes.append((module, patched.subclass))
            replaced.append(Replaced(name, cls.__name__, patched.operators, flags))
            notes += _notes(module, family, flags)

    if not replaced:
        warnings.warn(
            f"mortar.patch replaced nothing in this {type(model).__name__}; its report says why",
            stacklevel=2,
        )
    unpatch(model)  # Last, so that an error above leaves the model as it was.
    for module, cls in changes:
        module.__class__ = cls
    return PatchReport(tuple(replaced), tuple(left), tuple(dict.fromkeys(notes)))


def unpatch(model: nn.Module) -> None:
    """Gives every module of `model` its own code back. An unpatched model is unchanged."""
    _require_module("unpatch", model)
    for module in model.modules():
        restore(module)


def _require_module(function: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise Error(f"{function}: model is a {type(model).__name__}; expected a torch.nn.Module")


def _modules(model: nn.Module) -> Iterator[tuple[str, nn.Module, Family | None]]:
    """Each module that computes something of its own, with its family."""
    for name, module in model.named_modules():
        cls = original_class(module)
        if isinstance(module, PreTrainedModel | nn.ModuleList | nn.Sequential):
            continue
        if cls in ACTIVATIONS:  # Reported with the module that calls it.
            continue
        if cls is nn.LayerNorm:  # It has no family of its own, so it follows its parent.
            cls = original_class(model.get_submodule(name.rpartition(".")[0]))
        yield name, module, family_of(cls)


def _why_unknown(cls: type) -> str:
    if cls.__module__.startswith("torch.nn.") and "Norm" not in cls.__name__:
        return "mortar has no operator for it"
    if any(family_of(base) for base in cls.__mro__):
        return "a subclass, which may compute something else"
    return "not part of a family that mortar knows"


def _patched(module: nn.Module, family: Family, rounding: Rounding) -> Patched:
    """The class for a module of a known family. Raises `Unrecognised` if it must be left alone."""
    for name in METHODS:
        if name in vars(module):
            raise Unrecognised(f"its {name} has been replaced by other code")
    cls = original_class(module)
    patched = patched_class(cls, family, rounding)
    if patched.guard.is_overridden_by(module):
        raise Unrecognised("a function that it calls has been replaced by other code")
    if cls.__name__.endswith("Norm"):
        weight = module.weight
        shape = getattr(module, "normalized_shape", None) or getattr(weight, "shape", ())
        if len(shape) != 1:
            raise Unrecognised("its weight has more than one axis")
    for attribute in ("act_fn", "activation_fn"):
        if hasattr(module, attribute):
            expect_activation(getattr(module, attribute))
    return patched


def _notes(module: nn.Module, family: Family, rounding: Rounding) -> Iterator[str]:
    own = "its own" if rounding == family.rounding else f"not its own {family.rounding.name}"
    yield f"{family.name} runs with rounding {rounding.name}, {own}."
    if family.caveat:
        yield family.caveat
    weight = next(module.parameters(), None)
    if weight is not None and weight.is_floating_point() and not has_kernels(weight):
        yield (
            f"This build has no kernels for {weight.dtype} on {weight.device.type}: "
            "such tensors run on the model's own code."
        )

"""A case as a safetensors file.

Each tensor is stored contiguous, under its argument's name. The metadata entry "mortar" is JSON
that holds the rest: the operator, the options, and each tensor's type, strides and buffer.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mortar import Error, Quant, Rope
from mortar.calls.arguments import Arguments, bits, dtype_name, tensors_of, token_count
from mortar.checking.cases import Case, Trial
from mortar.checking.memory import Place, laid_out, places_of, to_host

FORMAT_VERSION = 2
_OPTIONS = {"Rope": Rope, "Quant": Quant}


def _encode(value: Any, paths: dict[int, str]) -> Any:
    if isinstance(value, Tensor):
        return {"tensor": paths[id(value)]}
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, tuple):
        return [_encode(item, paths) for item in value]
    if isinstance(value, Rope | Quant):
        names = [field.name for field in dataclasses.fields(value)]
        return {
            type(value).__name__: {name: _encode(getattr(value, name), paths) for name in names}
        }
    return value


def _decode(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, tensors) for item in value)
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "dtype":
        return getattr(torch, content)
    return _OPTIONS[kind](**{name: _decode(item, tensors) for name, item in content.items()})


def save_case(path: Path, operator: str, case: Case) -> None:
    tensors = tensors_of(case.arguments)
    paths = {id(tensor): name for name, tensor in tensors.items()}
    description = {
        "format_version": FORMAT_VERSION,
        "operator": operator,
        "case": case.name,
        "trial": case.trial.value,
        "arguments": {name: _encode(value, paths) for name, value in case.arguments.items()},
        "dtypes": {name: dtype_name(tensor.dtype) for name, tensor in tensors.items()},
        "places": {name: dataclasses.asdict(place) for name, place in places_of(tensors).items()},
    }
    # safetensors lacks some of the one-byte types, so they are all stored as bytes.
    stored = {name: to_host(bits(t) if t.element_size() == 1 else t) for name, t in tensors.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(stored, path, metadata={"mortar": json.dumps(description)})


def _rebuild(description: dict[str, Any], stored: dict[str, Tensor]) -> Arguments:
    values = {
        name: t.view(getattr(torch, description["dtypes"][name])) for name, t in stored.items()
    }
    places = {name: Place(**place) for name, place in description["places"].items()}
    views = laid_out(values, places)
    return {name: _decode(value, views) for name, value in description["arguments"].items()}


def _implied_by_version_1(operator: str, arguments: Arguments) -> Arguments:
    """The options that came later, at the values that these files were written under."""
    implied: Arguments = {}
    if "slots" in arguments and len(arguments["slots"]) < token_count(arguments):
        implied["padded"] = True
    if operator == "mla_norm_rope_cache" and arguments["cache"].dtype == torch.uint8:
        implied["pow2"] = False
    return implied


def load_case(path: Path) -> tuple[str, Case]:
    """The operator's name and the case."""
    if not path.is_file():
        raise Error(f"{path} is not a file")
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["mortar"])
            stored = {name: file.get_tensor(name) for name in list(file.keys())}
        if (version := description["format_version"]) in (1, FORMAT_VERSION):
            operator, arguments = description["operator"], _rebuild(description, stored)
            implied = _implied_by_version_1(operator, arguments) if version == 1 else {}
            trial = Trial(description["trial"])
            return operator, Case(description["case"], arguments | implied, trial, tuple(implied))
    except (
        SafetensorError,
        LookupError,
        AttributeError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        raise Error(f"{path} is not a case saved by mortar check ({error!r})") from error
    raise Error(f"{path} has format version {version}; expected 1 or {FORMAT_VERSION}")

"""The table of operators, and what all the writers ask of it."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from string import Template
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

# The real package would load the extension, which is built from what is generated here.
sys.modules["mortar"] = ModuleType("mortar")
sys.modules["mortar"].__path__ = [str(ROOT / "python/mortar")]
kinds: Any = importlib.import_module("mortar._kinds")
OPERATORS: list[Any] = list(importlib.import_module("mortar._table").OPERATORS.values())

EVERY_ARGUMENT = [each for operator in OPERATORS for each in kinds.walk(operator.arguments)]
ENUMS = {each.enum.cpp: each.enum for each in EVERY_ARGUMENT if isinstance(each, kinds.Choice)}


def lines(texts: Iterable[str]) -> str:
    return "".join(text + "\n" for text in texts)


def from_template(name: str, **parts: str) -> str:
    text = (Path(__file__).parent / "templates" / f"{name}.in").read_text(encoding="utf-8")
    return Template(text).substitute(parts)


def parameters(operator: Any) -> tuple[Any, ...]:
    """Those of the C++ function, but for the context."""
    return operator.inputs + operator.outputs + operator.options


def cpp_type(argument: Any) -> str:
    match argument:
        case kinds.Tensor():
            return "MutableView" if argument.written else "View"
        case kinds.Choice():
            return argument.enum.cpp
        case kinds.Bundle() | kinds.NumberOrTensor():
            return argument.cpp
    scalars = {kinds.Number: "float", kinds.Integer: "int64_t", kinds.Flag: "bool"}
    return (scalars | {kinds.RoundingFlags: "Rounding"})[type(argument)]


def is_struct(argument: Any) -> bool:
    """Whether a function takes it by address."""
    return isinstance(argument, kinds.Tensor | kinds.Bundle | kinds.NumberOrTensor)

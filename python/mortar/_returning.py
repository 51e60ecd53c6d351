"""The overload `torch.ops.mortar.<name>.returning`, which allocates its outputs and returns them.

Its kernel calls the Python function. PyTorch traces through that, so a compiler sees only the
allocations and the flat call.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import mortar
from mortar import _kinds, _native
from mortar.errors import Error
from mortar.options import NAMED_GROUPS, Quant, Rope

_GROUP_NAMES = {number: name for name, number in NAMED_GROUPS.items()}


def _axes(tensors: list[_kinds.Tensor]) -> set[str]:
    # What the options decide, such as the count of codes, they decide from the row's width.
    return {axis.rstrip("?") for each in tensors for axis in each.shape.replace("_", "D").split()}


def _parameters(operator: _kinds.Operator) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(mortar, operator.name)).parameters


def _counts(operator: _kinds.Operator) -> list[str]:
    """Python's integers that the flat call reads from its outputs' shapes."""
    flat = {each.name for each in operator.leaves}
    parameters = _parameters(operator).values()
    return [p.name for p in parameters if p.annotation in (int, "int") and p.name not in flat]


def can_return(operator: _kinds.Operator) -> bool:
    """Whether it has results, and its other arguments give each of their axes."""
    if _counts(operator):
        return True
    followed = {each.follows for each in operator.results}
    others = [
        each
        for each in operator.tensors
        if not each.returned and (not each.optional or each.name in followed)
    ]
    return bool(operator.results) and _axes(operator.results) <= _axes(others)


def schema(operator: _kinds.Operator) -> str:
    """The flat schema, less what Python allocates, and with Python's counts and `dtype`."""
    allocated = {t.name for t in operator.tensors if t.returned or t.holds == "workspace"}
    flat = _native.SCHEMAS[operator.name].removeprefix("(").removesuffix(") -> ()")
    arguments = [each for each in flat.split(", ") if each.split()[-1] not in allocated]
    arguments += [f"int {name}" for name in _counts(operator)]
    if "dtype" in _parameters(operator):
        arguments.append("ScalarType? dtype=None")
    results = ("Tensor?" if each.optional else "Tensor" for each in operator.results)
    return f"({', '.join(arguments)}) -> ({', '.join(results)})"


def _take_fields(cls: type, given: dict[str, Any]) -> Any:
    fields = dataclasses.fields(cls)
    return cls(**{field.name: given.pop(field.name) for field in fields})


def kernel(operator: _kinds.Operator, names: list[str]) -> Callable[..., Any]:
    """`names` are those of the schema's arguments."""
    function, parameters = getattr(mortar, operator.name), _parameters(operator)
    eithers = [each.name for each in operator.leaves if isinstance(each, _kinds.NumberOrTensor)]
    followers = [each for each in operator.tensors if each.follows and not each.returned]

    def call(*arguments: Any, **keywords: Any) -> Any:
        given = dict(zip(names, arguments, strict=False), **keywords)
        for each in followers:
            # Python would overwrite the other tensor, which the schema says is only read.
            if given[each.name] is None and given[each.follows] is not None:
                raise Error(
                    f"{operator.name}: {each.name} is None; expected a tensor, like {each.follows}"
                )
        for name in eithers:
            if (number := given.pop(f"{name}_value")) is not None:
                if given[name] is not None:
                    raise Error(
                        f"{operator.name}: {name} is given; expected a number or a tensor, not both"
                    )
                given[name] = number
        if "rope" in parameters:
            given["rope"] = _take_fields(Rope, given)
        if "group" in given:
            given["group"] = _GROUP_NAMES.get(given["group"], given["group"])
            given["quant"] = _take_fields(Quant, given)
        return function(**given)

    return call

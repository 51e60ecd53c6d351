"""An operator as Python calls it: its row of the table, joined to its function's signature."""

import inspect
from collections.abc import Callable
from typing import Any

import mortar
from mortar import Rounding, _kinds, _table
from mortar.calls.arguments import Arguments

# In Python numbers, and elsewhere sizes of the outputs.
_COUNTS = (
    _kinds.Integer("top", 0, samples=(5, 20, 300)),
    _kinds.Integer("top_k", samples=(1, 7, 16)),
    _kinds.Integer("k", samples=(1, 300, 512)),
    _kinds.Integer("experts"),
)


class Operator:
    def __init__(self, row: _kinds.Operator) -> None:
        self.row, self.name, self.flags = row, row.name, Rounding(row.rounding)
        self.function: Callable[..., Any] = getattr(mortar, row.name)
        self.parameters = dict(inspect.signature(self.function).parameters)
        if row.name == "moe_permute":  # With these it is moe_permute_quantize.
            del self.parameters["quant"], self.parameters["scale"]
        declared = {each.name: each for each in _kinds.walk(_COUNTS + row.arguments)}
        # The table's entry for each parameter that is an input or an option.
        self.arguments = {
            name: declared[name]
            for name in self.parameters
            if name not in ("out", "dtype", "rounding")
        }
        self.results = tuple(
            "y" if each.name == "out" else each.name.removesuffix("_out") for each in row.results
        )
        # What it can be asked about: its arguments' names, contents, axes and types.
        self.words = set(self.arguments).union(
            *({each.holds, *each.shape.split(), *each.types} for each in row.tensors)
        )
        if row.family == "moe":
            self.words.discard("weights")  # These are not a norm's, which may be left out.
        self.width = row.sizes["D"]
        self.gathers = "cumulative_lengths" in self.words and "cache" in self.words
        self.is_moe = row.family == "moe"
        # Its results have a row for each token, which depends on that token alone.
        self.by_token = not self.gathers and row.name != "moe_sort"
        self.on_logits = "logits" in self.words and row.family == "sampling"
        # An output may be the small difference of large terms.
        self.cancels = bool({"rope", "biases", "shared"} & self.words)
        # Every combination of its flags.
        self.roundings = [Rounding(n) for n in range(row.rounding + 1) if not n & ~row.rounding]

    def ordinarily_has(self, argument: _kinds.Tensor | _kinds.Bundle) -> bool:
        """Optional inputs are usually given, and optional options and outputs are not."""
        return not argument.optional or argument in _kinds.walk(self.row.inputs)

    def optional(self, arguments: Arguments) -> list[str]:
        """The arguments that a call could leave out."""
        empty = inspect.Parameter.empty
        return [name for name in arguments if self.parameters[name].default is not empty]

    def written(self, arguments: Arguments) -> Arguments:
        """The arguments that a call may write to."""
        names = ["out", *(each.name for each in self.row.tensors if each.written)]
        if "residual_out" not in arguments:
            names.append("residual")
        return {name: value for name, value in arguments.items() if name in names}

    def spell(self, arguments: Arguments) -> tuple[list[Any], Arguments]:
        """The call as one would write it: by position where possible, and with no default."""
        positional: list[Any] = []
        keywords: Arguments = {}
        for index, (name, parameter) in enumerate(self.parameters.items()):
            value, default = arguments.get(name, parameter.default), parameter.default
            if value is default or (isinstance(value, int | float | str) and value == default):
                continue
            if parameter.kind is parameter.KEYWORD_ONLY or index != len(positional):
                keywords[name] = value
            else:
                positional.append(value)
        return positional, keywords


OPERATORS = {name: Operator(row) for name, row in _table.OPERATORS.items()}

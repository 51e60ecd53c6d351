"""The words that the table of operators (`_table.py`) is written in.

A shape is a list of axes, such as "N H D". One symbol is one size throughout a call.

    N        tokens                       D, Dv   the widths of a row or a head
    H, Hq    heads of k and v, and of q   blocks  a paged cache's blocks, each of B slots
    ...      up to three leading axes     S?      an axis that a call has everywhere or nowhere
    D+4      a sum                        _       a size that the bundle's options decide

Any other symbol is a free size. Beside "...", H is the last of the leading axes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

FLOATS = ("f32", "f16", "bf16")
FP8 = ("e4m3", "e4m3fnuz", "e5m2")
INTEGERS = ("i32", "i64")

# The flags of `Rounding`.
NORM, ROPE, GATE, RESIDUAL, HANDOFF = 1, 2, 4, 8, 16

# What a tensor's elements are, which tells a builder of calls how to fill it.
Content = Literal[
    "values", "weights", "biases", "tables", "codes", "scales", "cache", "indexer_cache",
    "positions", "slots", "counts", "block_table", "cumulative_lengths", "workspace",
    "token_ids", "token_counts", "token_mask", "expert_ids", "expert_map", "routes", "places",
    "offsets", "starts", "ends", "window_blocks", "candidates",
]  # fmt: skip


@dataclass(frozen=True)
class Argument:
    name: str
    """In the flat call and in error messages."""
    member: str = field(default="", kw_only=True)
    """Its name in a C or C++ struct, where that differs."""
    doc: str = field(default="", kw_only=True)
    """A remark for the C header."""
    needs: str = field(default="", kw_only=True)
    """It may be given only with this tensor, "k", or with this choice, "activation=silu"."""
    appended: bool = field(default=False, kw_only=True)
    """Newer than its operator's schema, so it ends the flat call, and may be left out."""
    flat: bool = field(default=True, kw_only=True)
    """False for a member of a shared struct that this operator does not read."""

    @property
    def in_struct(self) -> str:
        return self.member or self.name


@dataclass(frozen=True)
class Tensor(Argument):
    shape: str
    types: tuple[str, ...] = FLOATS
    """Names of element types. A tensor's name stands for the type that it has in the call."""
    holds: Content = "values"
    optional: bool = False
    written: bool = False
    follows: str = ""
    """It is given exactly when this optional tensor is."""
    may_alias: tuple[str, ...] = ()
    """The inputs that this output may be."""
    returned: bool = False
    """Python allocates it unless `out=` is given, and returns it."""
    interleaves: bool = False
    """Its last stride may be 2."""


@dataclass(frozen=True)
class Number(Argument):
    default: float | None = None
    """None if it is required. C then takes it as an argument, and not in the options."""
    samples: tuple[float, ...] = ()
    """Other values to test. The first of a required option is the ordinary one."""
    nullable: bool = False
    """Python passes None for the default."""
    c_after: str = ""
    """The argument that a required one follows in C; by default the last weight."""


@dataclass(frozen=True)
class Integer(Argument):
    default: int | None = None
    samples: tuple[int, ...] = ()


@dataclass(frozen=True)
class Flag(Argument):
    """One that defaults to True is `no_NAME` in C, where zero is every default."""

    default: bool = False


@dataclass(frozen=True)
class Enum:
    """An enumeration of the C++ headers. Python gives its values as strings."""

    cpp: str
    names: tuple[str, ...]
    c_prefix: str = "MORTAR_"
    first: int = 0
    """1 if it has no default, so that zero is refused."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Names that only Python has, and the enumerators that they stand for."""
    doc: str = ""


@dataclass(frozen=True)
class Choice(Argument):
    enum: Enum
    default: str | None = None
    among: tuple[str, ...] = ()
    """The names that this operator accepts, if not all."""


@dataclass(frozen=True)
class Triple(Argument):
    """Three integers, or None."""


@dataclass(frozen=True)
class RoundingFlags(Argument):
    """A `Rounding`."""


@dataclass(frozen=True)
class NumberOrTensor(Argument):
    """One number, or a tensor that the kernel reads. Its flat form is NAME and NAME_value."""

    shape: str = "1"
    cpp: str = "Scale"
    """A struct with the members `tensor` and `number`."""
    types: tuple[str, ...] = ("f32",)
    """The tensor's. If they are INTEGERS, the number is an integer too."""
    ordinary: float | None = None
    """What the operator uses when neither is given, if anything."""
    samples: tuple[float, ...] = ()
    """Other values to test."""


@dataclass(frozen=True)
class Bundle(Argument):
    """A struct of the C++ headers, with its members in their order."""

    cpp: str
    fields: tuple[Argument, ...]
    over: str = ""
    """The tensor whose rows it rotates or codes."""
    optional: bool = False
    constructed: bool = False
    """It has constructors, and src/c/convert.hpp converts it."""

    def without(self, *names: str) -> Bundle:
        fields = (replace(each, flat=each.name not in names) for each in self.fields)
        return replace(self, fields=tuple(fields))


Arguments: TypeAlias = tuple[Argument, ...]


def walk(arguments: Arguments) -> Iterator[Argument]:
    """Each argument that the operator reads, with a bundle's members after it."""
    for argument in arguments:
        if argument.flat:
            yield argument
            if isinstance(argument, Bundle):
                yield from walk(argument.fields)


@dataclass(frozen=True, kw_only=True)
class Operator:
    """C++ takes (inputs, outputs, options, context), and a flat call (inputs, options, outputs)."""

    name: str
    family: str
    """Its header in include/mortar, and its module in mortar.ops."""
    fusion: str
    """Its header in src/kernels/fusions."""
    plans: tuple[str, ...]
    """One for each kernel that it may launch."""
    unit: str = ""
    """Plans of one fusion compile together, unless they name different units."""
    rounding: int = 0
    """The flags that can change its outputs."""
    inputs: Arguments
    """Caches are here, written or not."""
    options: Arguments = ()
    outputs: Arguments = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Of an ordinary call, for the symbols that a model fixes."""

    @property
    def arguments(self) -> Arguments:
        return self.inputs + self.options + self.outputs

    @property
    def leaves(self) -> list[Argument]:
        """The arguments with bundles opened, in the flat call's order."""
        found = (each for each in walk(self.arguments) if not isinstance(each, Bundle))
        return sorted(found, key=lambda each: each.appended)

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in self.leaves if isinstance(each, Tensor)]

    @property
    def results(self) -> list[Tensor]:
        return [each for each in self.tensors if each.returned]


def like(model: Tensor, name: str, **changes: Any) -> Tensor:
    """An input with the shape and type of `model`."""
    return replace(Tensor(name, model.shape, (model.name,)), **changes)


def weight(name: str, shape: str = "D") -> Tensor:
    return Tensor(name, shape, holds="weights", optional=True)


def bias(name: str, shape: str = "D") -> Tensor:
    return Tensor(name, shape, holds="biases", optional=True)


def indices(name: Content, shape: str, optional: bool = False) -> Tensor:
    return Tensor(name, shape, INTEGERS, holds=name, optional=optional)


def row_floats(name: str, ordinary: float, *samples: float, member: str = "") -> NumberOrTensor:
    """An option that each row may have its own value of."""
    return NumberOrTensor(name, "N", "RowFloats", ("f32",), ordinary, samples, member=member)


def row_integers(name: str, ordinary: int | None, *samples: int) -> NumberOrTensor:
    return NumberOrTensor(name, "N", "RowIntegers", INTEGERS, ordinary, samples)


def output(name: str, shape: str, types: tuple[str, ...] = FLOATS, **changes: Any) -> Tensor:
    return replace(Tensor(name, shape, types, written=True, returned=True), **changes)


def output_like(model: Tensor, name: str = "out", **changes: Any) -> Tensor:
    """An output with the shape and type of `model`, which it may be."""
    follows = model.name if model.optional else ""
    same = output(name, model.shape, (model.name,), may_alias=(model.name,), follows=follows)
    return replace(replace(same, optional=model.optional), **changes)


def options(cpp: str, *fields: Argument) -> Arguments:
    return (Bundle("options", cpp, fields),)

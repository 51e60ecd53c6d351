"""Cases that take each argument across the range that it has in real models."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch

from mortar import Error, Rounding, _kinds
from mortar.checking.calling import run_mortar
from mortar.checking.cases import Case, Family
from mortar.ops.moe import MAX_EXPERTS

Varied = Iterator[tuple[str, dict[str, Any]]]

_PAST_16_BITS = 70_000
_PAST_8_BITS = 300
_LONGEST_CONTEXT = 1_050_000
_NARROW = 8


_Numeric = _kinds.Number | _kinds.Integer | _kinds.NumberOrTensor
# An option that is off by a 256th changes about one token in a thousand.
_MANY_DRAWS = {"N": 1 << 14, "D": 16}
_LARGEST_VOCABULARY = 262_147
_NAME_TOKENS = {"prompt_ids", "output_ids", "top_k", "top_p", "top"}


def _numbers(family: Family, argument: _Numeric) -> Varied:
    name, largest = argument.name, max(argument.samples)
    values = [*argument.samples, *(type(largest)(factor * largest) for factor in (2.7, -0.6))]
    for value in [*values, *[1e-12] * (name == "eps")]:
        options: dict[str, Any] = {name: value}
        if name == "eps":  # It matters where it is as large as the mean square.
            options["spread"] = max(value, 0) ** 0.5 or 2.0**-10
        if name == "limit":  # Sound kernels clamp in the activations' type.
            options[name] = torch.tensor(value, dtype=family.dtype).item()
        yield f"{name} of {value:.3g}", options


def _magnitudes(family: Family) -> Varied:
    """Outputs far from 1, with a static scale to suit."""
    scale = family.form.options.get("scale")
    for size, factor in (("small", 2.0**-9), ("large", 2.0**9)):
        options = {"spread": factor, "gain": factor}
        yield f"{size} outputs", options | ({"scale": 1.3 * factor * scale} if scale else {})


def _floors(family: Family) -> Varied:
    quant = family.form.options["quant"]
    for floor in (1e-4, 2.3):
        # About half of the groups then lie under the floor.
        size = "gain" if "eps" in family.operator.words else "spread"
        changed = dataclasses.replace(quant, amax_floor=floor)
        yield f"amax_floor of {floor:g}", {"quant": changed, size: floor / 3}


def _shapes(family: Family) -> Varied:
    words = family.operator.words
    if "weights" in words:
        yield "large weights of both signs", {"centre": 0, "gain": 1024}
    if "order" in words:  # Mamba2's groups are far wider than a head.
        yield "rows of 1,024", {"D": 1024}
    if {"H", "H?", "Hq"} & words:
        yield "odd numbers of heads", {"Hq": 9, "H": 3, "N": 3}
        yield "one head", {"Hq": 1, "H": 1}
        yield "many heads", {"Hq": 136, "H": 68, "N": 2, "B": 2}
    if "rope" in words:
        yield "a rotation inside the head", {"rotated": (1 / 8, 3 / 8)}
        yield "heads of 512", {"D": 512, "Dv": 512, "N": 2}
        yield "a rope offset of 448", {"D": 512, "Dv": 512, "N": 2, "rotated": (7 / 8, 1)}
    if "B" in words:
        yield from ((f"blocks of {size}", {"B": size}) for size in (1, 48, 272))
    if family.operator.gathers:
        yield "many sequences", {"sequences": _PAST_8_BITS, "N": 2 * _PAST_8_BITS, "B": 2}


def _logits(family: Family) -> Varied:
    options = family.form.options
    yield "peaked rows", {"spread": 5.0, "gain": 8}
    if "seeds" in family.operator.words:
        # Halfway between two bf16 values, where narrowing costs most.
        halfway = {n: _halfway(value) for n, value in options.items() if isinstance(value, float)}
        yield "thousands of draws", _MANY_DRAWS | halfway | {"spread": 2.0, "gain": 8}
    elif "numbers" in options:
        yield "hundreds of rows", {"N": _PAST_8_BITS, "D": 64}
    if {"prompt_counts", "output_counts"} & options.keys():
        yield "counts past 16 bits", {"least_count": 2**16 - 2}


def _experts(family: Family) -> Varied:
    words, options = family.operator.words, family.form.options
    if "scores" in words:
        yield "most scores tied", {"tied": True}
        yield "fewer candidates than k", {"D": 40, "k": 64}
    elif "groups" in words or "experts" in words:
        yield from ((f"{count} experts", {"D": count}) for count in (16, 288, 896))
        yield "the most experts", {"D": MAX_EXPERTS, "K": 200}
    if "top_groups" in options:
        yield "many groups", {"D": 512, "groups": 256, "top_groups": 130, "K": 256}
    if "block_table" in options:
        yield from ((f"blocks of {size}", {"block_size": size}) for size in (1, 48, 272))
    if "block" in options:
        yield "blocks of 272", {"block": 272}
    if {"shared", "ids"} & options.keys():
        yield "hundreds of tokens", {"N": _PAST_8_BITS, "D": 64}
    if {"routes", "places"} & words or {"ids", "block_table"} & options.keys():
        padding = {} if "experts" in words else {"block": 4}
        yield "indices of -1, and padding", {"dropped": True, **padding}
    if {"routes", "places"} & words:
        yield "many choices", {"K": 200, "N": 2}


def _halfway(value: float) -> float:
    return float(torch.tensor(value).bfloat16()) + 2.0 ** (math.frexp(value)[1] - 9)


def _varied(family: Family, changed: set[str] | None) -> Varied:
    for name, argument in family.operator.arguments.items():
        if isinstance(argument, _Numeric) and argument.samples and name in (changed or {name}):
            yield from _numbers(family, argument)
    if family.operator.on_logits:
        yield from _logits(family)
    if family.operator.is_moe:
        yield from _experts(family)
    if changed is None or changed & {"quant", "cache_type"}:
        yield from _magnitudes(family)
    if torch.float32 in family.form.options.values() and "codes" in family.operator.words:
        # Narrowing an operand moves few codes, so that it takes many to show.
        yield "hundreds of tokens", {"N": 2 * _PAST_8_BITS}
    if changed is None:
        yield from _shapes(family)
        if "quant" in family.operator.words and "codes" not in family.operator.arguments:
            yield from _floors(family)


def ranged_cases(family: Family, changed: set[str] | None = None) -> Iterator[Case]:
    """For every argument, or only for those that bear on the `changed` options."""
    for name, options in _varied(family, changed):
        arguments = family.call(**options)
        try:
            run_mortar(family.operator, arguments, Rounding.STAGED)
        except Error:  # The argument's range ends sooner, as eps does at 0.
            continue
        yield family.case(name, arguments)


def large_cases(family: Family, changed: set[str] | None = None) -> Iterator[Iterator[Case]]:
    """Indices past 16 bits. Each has narrow rows, then ordinary ones in case those are declined."""
    words, options = family.operator.words, family.form.options
    narrow: dict[str, Any] = {"D": _NARROW, "Dv": _NARROW, "H": 1, "Hq": 1}
    if "quant" in options and isinstance(options["quant"].group, int):
        narrow["quant"] = dataclasses.replace(options["quant"], group=_NARROW)

    def either(name: str, first: dict[str, Any], *others: dict[str, Any]) -> Iterator[Case]:
        yield family.case(f"{name}, in narrow rows", family.call(**narrow | first))
        yield from (family.case(name, family.call(**each)) for each in others)

    if "rope" in words and (changed is None or "multimodal" in changed):
        yield either("large positions", {"rows": _LONGEST_CONTEXT}, {"rows": 2 * _PAST_16_BITS})
    if "counts" in options:
        yield either(
            "large counts", {"N": 2, "lead": (_PAST_16_BITS,)}, {"N": 2, "lead": (_PAST_8_BITS,)}
        )
    if family.operator.on_logits and (changed is None or changed & _NAME_TOKENS):
        vocabulary = {"N": 8, "D": _LARGEST_VOCABULARY if changed is None else 2 * _PAST_16_BITS}
        yield iter([family.case("a large vocabulary", family.call(**vocabulary, spread=8.0))])
    if "scores" in words:
        candidates = {"N": 3, "D": 2 * _PAST_16_BITS, "K": 2048}
        yield iter([family.case("many candidates", family.call(**candidates))])
    if changed is not None:
        return
    if "slots" in words:
        blocks = {"blocks": _PAST_16_BITS // 16, "H": 1}
        yield either("large slots and blocks", {"blocks": _PAST_16_BITS, "B": 1}, blocks)
    if family.operator.gathers:
        tokens = {"N": _PAST_16_BITS, "sequences": 1}
        yield either("large lengths and blocks", tokens | {"B": 1}, tokens | {"H": 1})
    else:
        yield either("many tokens", {"N": _PAST_16_BITS})

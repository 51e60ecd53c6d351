"""The forms that a call of each operator can take, as independent choices.

A kernel seldom supports them all. So a check finds the plainest form that it does support, and
from there changes one choice at a time. An option or optional tensor that no choice here names
gets choices from its entry in the table.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from mortar import Quant, _kinds
from mortar.calls.moe_draws import DEEPSEEK_ROUTER
from mortar.calls.operators import Operator


class Choice:
    """Options for a draw, for operators that have each of the words in `needs`.

    A `stressed` one has code of its own, so gets the hard cases too.
    """

    def __init__(self, name: str, needs: str = "", stressed: bool = False, **options: Any) -> None:
        self.name, self.stressed, self.options = name, stressed, options
        self.needs = set(needs.split())


Axis = tuple[Choice, ...]


@dataclass(frozen=True)
class Form:
    axes: tuple[Axis, ...]
    choices: tuple[Choice, ...]

    @property
    def name(self) -> str:
        """The choices that are not their axis's first."""
        chosen = zip(self.choices, self.axes, strict=True)
        return ", ".join(choice.name for choice, axis in chosen if choice is not axis[0])

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for each in self.choices for name, value in each.options.items()}

    def neighbours(self) -> Iterator[tuple["Form", Choice]]:
        for index, axis in enumerate(self.axes):
            for choice in axis:
                if choice is not self.choices[index]:
                    choices = (*self.choices[:index], choice, *self.choices[index + 1 :])
                    yield Form(self.axes, choices), choice


_F32, _E4M3 = torch.float32, torch.float8_e4m3fn
_STATIC = Quant("e4m3", "static")
# A scale at which Gaussian data seldom saturates e4m3, and one at which a fifth does.
_ROOMY, _TIGHT = 0.013, 0.003
_FLASH_MLA: dict[str, Any] = {"cache_type": torch.uint8, "axes": ()}
_EVERY_STEP: dict[str, Any] = {
    **{"temperature": 0.7, "top_k": 50, "top_p": 0.9, "min_p": 0.05, "soft_cap": 2.0},
    **{"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.6},
}

# Each axis applies to the operators that have its first choice.
_AXES: tuple[Axis, ...] = (
    (
        Choice("weights of the activations' type", "weights"),
        Choice("f32 weights", weights=_F32),
        Choice("no weights", weights=None),
        Choice("weights of another 16-bit type", "weight_offset", weights="other"),
        Choice("weight_offset with f32 weights", "weight_offset", weight_offset=1.0, weights=_F32),
    ),
    (
        Choice("no residual", "residual"),
        Choice("residual", stressed=True, residual="same"),
        Choice("residual_out", residual="same", residual_out="same"),
    ),
    (
        Choice("rank 2", "..."),
        Choice("rank 3", lead=(3,)),
        Choice("rank 4", lead=(2, 2)),
        Choice("counts", "counts", lead=(4,), counts="same"),
        Choice("interleaved columns", "up", interleaved=True),
        Choice("f32 up", "up", up=_F32),
    ),
    (
        Choice("e4m3 groups of 128", "quant", quant=Quant("e4m3", 128)),
        Choice("e4m3 groups of 64", quant=Quant("e4m3", 64)),
        Choice("e4m3 groups of 512", quant=Quant("e4m3", 512)),
        Choice("e4m3 rows", quant=Quant("e4m3", "row")),
        Choice("int8 rows", stressed=True, quant=Quant("int8", "row")),
        Choice("int8 groups", quant=Quant("int8", 128)),
        Choice("e5m2 groups", quant=Quant("e5m2", 128)),
        Choice("fnuz groups", quant=Quant("e4m3fnuz", 128)),
        Choice("max_code", quant=Quant("e4m3fnuz", 128, max_code=224)),
        Choice("another max_code", quant=Quant("e4m3", 128, max_code=416)),
        Choice("pow2", quant=Quant("e4m3", 128, pow2=True)),
        Choice("static e4m3", quant=_STATIC, scale=_ROOMY),
        Choice("a static scale in a tensor", quant=_STATIC, scale=_ROOMY, numbers="tensor"),
        Choice("saturating e4m3", quant=_STATIC, scale=_TIGHT),
        Choice("saturating int8", quant=Quant("int8", "static"), scale=_ROOMY),
        Choice("column-major scales", quant=Quant("e4m3", 128, scale_layout="column_major")),
        Choice("packed scales", quant=Quant("e4m3", 128, pow2=True, scale_layout="packed")),
        Choice("mxfp8", quant=Quant("mxfp8")),
        Choice("mxfp4", quant=Quant("mxfp4")),
        Choice("mxfp4 by the OCP rule", quant=Quant("mxfp4", ocp=True)),
        Choice("nvfp4", quant=Quant("nvfp4"), scale=_ROOMY),
        Choice("swizzled mxfp8", quant=Quant("mxfp8", scale_layout="swizzled")),
        Choice("swizzled nvfp4", quant=Quant("nvfp4", scale_layout="swizzled"), scale=_ROOMY),
    ),
    (Choice("neox", "rope"), Choice("interleaved", stressed=True, pairing="interleaved")),
    (
        Choice("tables by position", "rope"),
        Choice("f32 tables", tables=_F32),
        Choice("full-width tables", full_width=True),
        Choice("per-token tables", per_token=True, positions=None),
        Choice("per-token full-width tables", per_token=True, full_width=True),
        Choice("chunked sections", multimodal=(1 / 4, 1 / 8)),
        Choice("interleaved sections", multimodal=(0.3, 0.2), section_layout="interleaved"),
    ),
    (
        Choice("whole heads", "rope"),
        Choice("partial rotation", rotated=(0, 1 / 2)),
        Choice("a rope offset", rotated=(1 / 2, 1)),
        Choice("inverse", inverse=True),
    ),
    (Choice("tokens", "S?"), Choice("batch and sequence", lead=(3,))),
    (Choice("no head axis", "1? cache"), Choice("a head axis", axes=("1?",))),
    (
        Choice("a cache of the activations' type", "cache e5m2"),
        Choice("an e4m3 cache", stressed=True, cache_type=_E4M3, scale=_ROOMY),
        Choice("a saturating cache", cache_type=_E4M3, scale=_TIGHT),
        Choice("an fnuz cache", cache_type=torch.float8_e4m3fnuz, scale=2 * _ROOMY),
        Choice("an e5m2 cache", cache_type=torch.float8_e5m2, scale=_ROOMY),
        Choice("a scale in a tensor", cache_type=_E4M3, scale=_ROOMY, numbers="tensor"),
        Choice("a scale for each head", "H", cache_type=_E4M3, scale=_ROOMY, numbers="each"),
        Choice("a scale for each head", "H?", cache_type=_E4M3, scale=_ROOMY, numbers="each"),
        Choice("HND", "H?", hnd=True),
        Choice("an MLA cache", "H?", axes=()),
        Choice("FlashMLA's cache", "u8", **_FLASH_MLA),
        Choice("FlashMLA's cache with plain scales", "u8 pow2", pow2=False, **_FLASH_MLA),
    ),
    (Choice("NHD", "k_cache"), Choice("HND", hnd=True), Choice("a narrower v", narrow_v=True)),
    (
        Choice("one step at a time", "top_p"),
        Choice("greedy", stressed=True, temperature=0.0),
        Choice("every filter", stressed=True, temperature=0.7, top_k=50, top_p=0.9, min_p=0.05),
        Choice("a bias", bias="same"),
        Choice("a bias for each row", bias="same", axes=("N?",)),
        Choice("an f32 bias", bias=_F32),
    ),
    (
        Choice("options that are numbers", "soft_cap"),
        Choice("options for each row", numbers="each", **_EVERY_STEP),
        Choice("one seed and position", "seeds", seeds=-(2**40) - 42, positions=70_001),
        Choice("the best tokens", "top", stressed=True, top=5),
    ),
    (
        Choice("a choice on the logits", "groups"),
        Choice("a bias", bias="same"),
        Choice("an f32 bias", bias=_F32),
        Choice("groups", groups=8, top_groups=3),
        Choice("DeepSeek V3's router", stressed=True, **DEEPSEEK_ROUTER),
    ),
    (
        Choice("softmax", "groups"),
        Choice("sigmoid", scoring="sigmoid"),
        Choice("sqrt_softplus", scoring="sqrt_softplus"),
    ),
    (Choice("as scored", "groups"), Choice("renormalize", renormalize=True)),
    (
        Choice("f32 weights", "shared", weights=_F32),
        Choice("weights of y's type", weights="same"),
    ),
    (
        Choice("no shared expert", "shared"),
        Choice("shared", stressed=True, shared="same"),
        Choice("shared_gate", shared="same", shared_gate="same"),
        Choice("an f32 shared_gate [N, 1]", shared="same", shared_gate=_F32, axes=("1?",)),
    ),
    (Choice("values", "routes e8m0"), Choice("e4m3 codes", x=_E4M3)),
    (
        Choice("whole rows", "starts"),
        Choice("ends", ends="same"),
        Choice("starts", starts="same"),
        Choice("starts and ends", stressed=True, starts="same", ends="same"),
        Choice("ends and a block_table", ends="same", block_table="same"),
    ),
)

# How many choices a kernel may insist on, and still be found.
_MOST_DEMANDS = 3


def _from_the_table(operator: Operator, named: set[str]) -> Iterator[Axis]:
    numbers: dict[str, Any] = {}
    for name, argument in operator.arguments.items():
        others: dict[str, Any] = {}
        match argument:
            case _kinds.Number(samples=[first, *_]) | _kinds.Integer(samples=[first, *_]):
                numbers |= {} if argument.default is None else {name: first}
            case _kinds.NumberOrTensor() if argument.ordinary is not None:
                numbers[name] = argument.samples[0]
            case _ if name in named:
                continue
            case _kinds.Choice():
                names = argument.among or argument.enum.names
                others = {each: each for each in names if each != (argument.default or names[0])}
            case _kinds.Flag():
                others = {f"no {name}" if argument.default else name: not argument.default}
            case _kinds.Tensor(optional=True) | _kinds.Bundle(optional=True):
                is_ordinary = operator.ordinarily_has(argument)
                others = {f"no {name}": None} if is_ordinary else {name: "same"}
        if others:
            yield Choice(""), *(Choice(label, **{name: each}) for label, each in others.items())
    if numbers:
        together = [Choice(", ".join(numbers), **numbers)] * (len(numbers) > 1)
        yield Choice(""), *(Choice(name, **{name: numbers[name]}) for name in numbers), *together


def forms_of(operator: Operator) -> Iterator[Form]:
    """The forms with the fewest unusual choices first."""
    axes = tuple(
        tuple(choice for choice in axis if choice.needs <= operator.words)
        for axis in _AXES
        if axis[0].needs <= operator.words
    )
    named = {name for axis in axes for choice in axis for name in choice.options}
    named.add("scales")  # The quantisation decides whether there are any.
    axes += tuple(_from_the_table(operator, named))
    for demands in range(_MOST_DEMANDS + 1):
        for varied in itertools.combinations(range(len(axes)), demands):
            options = (axis[1:] if i in varied else axis[:1] for i, axis in enumerate(axes))
            for choices in itertools.product(*options):
                yield Form(axes, choices)

"""The options that several operators share: rounding points, rotations and quantisation."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from mortar._arrays import Tensor
from mortar._choices import Activation as Activation
from mortar._choices import Format as Format
from mortar._choices import Pairing as Pairing
from mortar._choices import ScaleLayout as ScaleLayout
from mortar._choices import SectionLayout as SectionLayout
from mortar.errors import Error

IndexerFormat = Literal["e4m3", "e4m3fnuz"]

_PAIRINGS = get_args(Pairing)
_SECTION_LAYOUTS = get_args(SectionLayout)
_FORMATS = get_args(Format)
_SCALE_LAYOUTS = get_args(ScaleLayout)

# kFormatGroup, kPerRow and kStatic of mortar/quantize.hpp.
NAMED_GROUPS: dict[Any, int] = {None: 0, "row": -1, "static": -2}


def _unknown(owner: str, argument: str, value: object, names: Sequence[str]) -> Error:
    return Error(f"{owner}: {argument} is {value!r}; expected one of {', '.join(map(repr, names))}")


class Rounding(enum.IntFlag):
    """Where intermediate values are narrowed to the activation type. R(x) is that rounding.

    Each operator reads the flags that concern it and ignores the rest.
    """

    NORM = 1
    """RMSNorm gives R(R(x·r)·w), not R(x·r·w)."""
    ROPE = 2
    """RoPE gives R(R(a·c) − R(b·s)), not R(a·c − b·s)."""
    GATE = 4
    """act(g) is rounded to the gate's type before it multiplies u."""
    RESIDUAL = 8
    """A norm reads R(x + residual), not the f32 sum."""
    HANDOFF = 16
    """Fused stages pass on R(value), so a fusion equals the separate calls."""

    ONCE = 0
    """As FlashInfer, torch.compile and ggml."""
    STAGED = GATE | RESIDUAL | HANDOFF
    """As vLLM's CUDA kernels and Ascend ATB. The default."""
    EAGER = STAGED | NORM | ROPE
    """As Transformers' Llama, Qwen and DeepSeek in eager mode."""


# Not frozen: models build one for every call, and a frozen class takes three times as long.
@dataclass(slots=True, eq=False)
class Rope:
    """A rotation of elements `offset` to `offset + dim` of each head; the others pass through.

    A pair (a, b) becomes (a·cos − b·sin, b·cos + a·sin).

    Attributes:
        cos, sin: Tables of one shape, in f32, f16 or bf16. The last axis is dim / 2, an entry for
            a pair, or dim, an entry for an element. With `positions` they are [rows, width];
            without, they have the tokens' shape, [N, width] or [batch, seq, width].
        pairing: "neox" pairs i with i + dim / 2, and "interleaved" 2i with 2i + 1.
        inverse: Negates the sine.
        sections: For multimodal RoPE, how many pairs follow each of three position axes. They sum
            to dim / 2, and `positions` gains a leading axis of 3.
        section_layout: "chunked" as Qwen2-VL, or "interleaved" as Qwen3-VL.
    """

    cos: Tensor
    sin: Tensor
    dim: int
    pairing: Pairing
    offset: int = 0
    inverse: bool = False
    sections: Sequence[int] | None = None
    section_layout: SectionLayout = "chunked"

    def __post_init__(self) -> None:
        if self.pairing not in _PAIRINGS:
            raise _unknown("Rope", "pairing", self.pairing, _PAIRINGS)
        if self.section_layout not in _SECTION_LAYOUTS:
            raise _unknown("Rope", "section_layout", self.section_layout, _SECTION_LAYOUTS)

    @classmethod
    def from_config(
        cls,
        config: Any,
        *,
        max_positions: int | None = None,
        layer_type: str | None = None,
        pairing: Pairing | None = None,
        section_layout: SectionLayout | None = None,
        dtype: Any = None,
        device: Any = None,
    ) -> Rope:
        """A model's own rotation, with PyTorch tables of [max_positions, dim / 2] for `positions`.

        Raises `Error` where it cannot be the model's own. See docs/rope-tables.md.

        Args:
            config: A Transformers configuration, or the dict in a config.json.
            max_positions: By default the model's limit, as YaRN extends it. LongRoPE and dynamic
                scaling get the frequencies for a sequence of this length, and LongRoPE needs it.
            layer_type: For a model whose kinds of layer rotate differently, such as Gemma 3.
            pairing, section_layout: Needed for a family that mortar does not know. For one that
                it knows, they must be the family's.
            dtype: The tables' type, by default f32. The angles are always f32.
        """
        from mortar.rope_tables import rope_fields

        return cls(
            **rope_fields(config, max_positions, layer_type, pairing, section_layout, dtype, device)
        )


@dataclass(frozen=True, slots=True)
class Quant:
    """How values are coded. A stored scale always dequantises: value = code · scale.

    A group's scale is s = max(amax, amax_floor) / M, where M is the format's largest code. Its
    codes are x / s, rounded to nearest even, saturating.

    Attributes:
        format: "e4m3", "e4m3fnuz", "e5m2" and "int8" have f32 scales. The block formats "mxfp8",
            "mxfp4" and "nvfp4" have one-byte scales and their own group size.
        group: How many elements of a row share a scale; "row"; "static", for which the caller
            passes `scale=`; or None for a block format.
        pow2: Raises s to the next power of two.
        max_code: Lowers M, and the point of saturation.
        ocp: For "mxfp8" and "mxfp4", takes s = 2^(floor(log2 amax) − emax) instead.
        scale_layout: "plain" and "column_major" are [..., groups]. "swizzled" is the layout of
            Blackwell's block-scaled GEMMs, and "packed" DeepGEMM's four exponents to an int32.
    """

    format: Format
    group: int | Literal["row", "static"] | None = None
    pow2: bool = False
    amax_floor: float = 1e-10
    max_code: float | None = None
    ocp: bool = False
    scale_layout: ScaleLayout = "plain"

    def __post_init__(self) -> None:
        if self.format not in _FORMATS:
            raise _unknown("Quant", "format", self.format, _FORMATS)
        if self.scale_layout not in _SCALE_LAYOUTS:
            raise _unknown("Quant", "scale_layout", self.scale_layout, _SCALE_LAYOUTS)
        group: Any = self.group
        if not (group > 0 if hasattr(group, "__index__") else group in (None, "row", "static")):
            raise Error(
                f"Quant: group is {group!r}; expected a positive count, 'row', 'static' or None"
            )
        if self.max_code == 0:
            raise Error("Quant: max_code is 0; expected a positive number or None")


NO_ROPE = (None, None, 0, "neox", 0, False, None, "chunked")


def flat_rope(operator: str, rope: Rope) -> tuple[object, ...]:
    """A rotation as arguments of a flat call."""
    if not isinstance(rope, Rope):
        raise Error(f"{operator}: rope has type {type(rope).__name__}; expected a mortar.Rope")
    return (
        rope.cos,
        rope.sin,
        rope.dim,
        rope.pairing,
        rope.offset,
        rope.inverse,
        rope.sections,
        rope.section_layout,
    )


def flat_quant(operator: str, quant: Quant) -> tuple[object, ...]:
    """A quantisation as arguments of a flat call."""
    if not isinstance(quant, Quant):
        raise Error(f"{operator}: quant has type {type(quant).__name__}; expected a mortar.Quant")
    group = quant.group
    return (
        quant.format,
        NAMED_GROUPS[group] if group is None or isinstance(group, str) else group,
        quant.pow2,
        quant.amax_floor,
        quant.max_code,
        quant.ocp,
        quant.scale_layout,
    )

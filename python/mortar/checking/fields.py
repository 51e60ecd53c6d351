"""Decodes everything that a call wrote into plain f32 fields, which can be compared."""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor

import mortar
from mortar.calls.arguments import FLASH_MLA_BYTES, Arguments, pad_rows
from mortar.calls.operators import Operator
from mortar.checking.calling import Outcome, as_tuple


@dataclass(frozen=True)
class Grid:
    """The values that a number format can hold."""

    mantissa_bits: int
    smallest_normal: float
    largest: float

    def step(self, magnitude: Tensor) -> Tensor:
        """The distance from each magnitude to the next value up."""
        exponent_bits = magnitude.clamp(min=self.smallest_normal).view(torch.int32) & 0x7F800000
        return exponent_bits.view(torch.float32) * 2.0**-self.mantissa_bits


_POWERS_OF_TWO = Grid(0, 2.0**-126, 2.0**127)
GRIDS = {
    torch.bfloat16: Grid(7, 2.0**-126, torch.finfo(torch.bfloat16).max),
    torch.float16: Grid(10, 2.0**-14, 65504),
    torch.float8_e4m3fn: Grid(3, 2.0**-6, 448),
    torch.float8_e4m3fnuz: Grid(3, 2.0**-7, 240),
    torch.float8_e5m2: Grid(2, 2.0**-14, 57344),
    torch.float4_e2m1fn_x2: Grid(1, 1, 6),
    torch.int8: Grid(7, 128, 127),
}


@dataclass(frozen=True)
class Field:
    """One output. Where it is quantised, `values` = code · `scale`, and codes lie on `grid`."""

    name: str
    values: Tensor
    dtype: torch.dtype = torch.float32
    grid: Grid | None = None
    scale: Tensor | None = None
    group: int = 1  # Elements that share a computed scale.
    is_scale: bool = False
    is_copy: bool = False

    def codes(self) -> Tensor:
        if self.scale is None:
            return self.values
        return torch.where(self.scale == 0, self.values, self.values / self.scale)


def _plain(name: str, tensor: Tensor, *, is_copy: bool = False) -> Field:
    if tensor.element_size() == 1:
        return Field(name, tensor.float(), grid=GRIDS[tensor.dtype], is_copy=is_copy)
    is_exact = is_copy or not tensor.is_floating_point()
    return Field(name, tensor.float(), tensor.dtype, is_copy=is_exact)


def _scales(name: str, scales: Tensor, *, pow2: bool) -> Field:
    if scales.dtype == torch.int32:
        scales = pad_rows(scales, 0).view(torch.float8_e8m0fnu)
    grid = GRIDS.get(scales.dtype)
    if grid is None and (pow2 or scales.dtype == torch.float8_e8m0fnu):
        grid = _POWERS_OF_TWO
    values = scales.float()
    # Either kind of non-finite scale makes its whole group NaN.
    return Field(name, values.masked_fill(values.isinf(), torch.nan), grid=grid, is_scale=True)


def _grouped(name: str, codes: Tensor, scales: Tensor) -> Field:
    """FP8 codes with one f32 scale for each equal part of a row."""
    group = codes.shape[-1] // scales.shape[-1]
    scale = scales.abs().repeat_interleave(group, -1)
    return Field(name, codes.float() * scale, grid=GRIDS[codes.dtype], scale=scale, group=group)


def _quantized(arguments: Arguments, codes: Tensor, scales: Tensor | None) -> list[Field]:
    quant = arguments["quant"]

    def decode(codes: Tensor) -> Tensor:
        scale = arguments.get("scale")
        values: Tensor = mortar.dequantize(codes, scales, quant, dtype=torch.float32, scale=scale)
        return values

    # Codes of 1 decode to each element's scale, whatever the scales' layout.
    if codes.dtype == torch.float4_e2m1fn_x2:
        ones = torch.full(codes.shape, 0x22, dtype=torch.uint8).view(codes.dtype)
    else:
        ones = torch.ones(codes.shape).to(codes.dtype)
    grid = GRIDS[codes.dtype]
    grid = dataclasses.replace(grid, largest=quant.max_code or grid.largest)
    field = Field("codes", decode(codes), grid=grid, scale=decode(ones).abs())
    if scales is None:
        return [field]
    group = field.values.shape[-1] if quant.group == "row" else quant.group or 32
    return [_scales("scales", scales, pow2=quant.pow2), dataclasses.replace(field, group=group)]


def _indexer_cache(arguments: Arguments) -> list[Field]:
    cache = arguments["cache"]
    blocks, block_size, _ = cache.shape
    codes, scales = mortar.gather_indexer_cache(
        cache,
        torch.arange(blocks, dtype=torch.int32)[None],
        torch.tensor([0, blocks * block_size], dtype=torch.int32),
        **{name: arguments[name] for name in ("preshuffle", "format") if name in arguments},
    )
    scales = scales.reshape(blocks, block_size, 1)
    return [
        _scales("cache scales", scales, pow2=arguments.get("pow2", True)),
        _grouped("cache codes", codes.unflatten(0, (blocks, block_size)), scales),
    ]


def _flash_mla_cache(cache: Tensor, pow2: bool) -> list[Field]:
    codes, scales, rotated = (part.contiguous() for part in torch.split(cache, FLASH_MLA_BYTES, -1))
    scales = scales.view(torch.float32)
    return [
        _scales("cache scales", scales, pow2=pow2),
        _grouped("cache codes", codes.view(torch.float8_e4m3fn), scales),
        _plain("cache rope", rotated.view(torch.bfloat16)),
    ]


def _results(
    operator: Operator, arguments: Arguments, results: tuple[Tensor | None, ...]
) -> list[Field]:
    named = {n: r for n, r in zip(operator.results, results, strict=False) if r is not None}
    if "codes" in named and "quant" in arguments:
        return _quantized(arguments, named["codes"], named.get("scales"))
    if operator.on_logits or "offsets" in named:
        return [
            _plain(name, each if each.ndim > 1 else each[:, None]) for name, each in named.items()
        ]
    if "q_codes" in named:
        # A head's weight is in proportion to its scale, which is not returned.
        weights = named["weights"]
        weight_field = _scales("weights", weights, pow2=False)
        return [weight_field, _grouped("q_codes", named["q_codes"], weights[..., None])]
    is_copy = operator.gathers and ("scales" in named or arguments["cache"].element_size() > 1)
    is_copy = is_copy or operator.name == "moe_permute"
    return [_plain(name, result, is_copy=is_copy) for name, result in named.items()]


def _updates(operator: Operator, arguments: Arguments) -> list[Field]:
    fields = []
    for name, tensor in operator.written(arguments).items():
        if name == "out":
            continue
        if name == "cache" and "indexer_cache" in operator.words:
            fields += _indexer_cache(arguments)
        elif name == "cache" and tensor.dtype == torch.uint8:
            fields += _flash_mla_cache(tensor, arguments.get("pow2", True))
        else:
            copied = name == "v_cache" or operator.name == "write_kv_cache"
            fields.append(_plain(name, tensor, is_copy=copied and tensor.element_size() > 1))
    return fields


def fields_of(operator: Operator, outcome: Outcome) -> list[Field]:
    arguments = outcome.arguments
    return _results(operator, arguments, outcome.results) + _updates(operator, arguments)


def fields_before(operator: Operator, arguments: Arguments) -> dict[str, Field]:
    """What the outputs that a call fills only in part hold beforehand."""
    fields = [field for field in _updates(operator, arguments) if "cache" in field.name]
    if "out" in arguments and (operator.gathers or "counts" in arguments):
        fields += _results(operator, arguments, as_tuple(arguments["out"]))
    return {field.name: field for field in fields}

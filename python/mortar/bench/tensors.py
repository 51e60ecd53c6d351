"""Lays out a workload's call as an engine would, with its outputs.

Inputs repeat every PERIOD tokens. A case of any size is then quick to fill, and a small one gives
its expected results.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from mortar import _kinds
from mortar.bench.case import OperatorCall
from mortar.bench.settings import Setting
from mortar.calls import formulas
from mortar.calls.draws import Draw

PERIOD = 67
_PAGE = 4096
_PADDING = 64
_TYPES = {"f32": torch.float32, "e4m3": formulas.E4M3, "i32": torch.int32, "i64": torch.int64}


class Unsupported(Exception):
    """A workload cannot have these sizes, or a contender cannot run it."""


def page_aligned(count: int, dtype: torch.dtype, device: str = "cpu") -> Tensor:
    """Where buffers lie within their pages changes times in the cache, so it is fixed."""
    if not (size := count * dtype.itemsize):
        return torch.empty(0, dtype=dtype, device=device)
    spare = torch.empty(size + _PAGE, dtype=torch.uint8, device=device)
    # DLPack hides the offset, which differs between runs, from torch.compile's cache.
    return from_dlpack(spare[-spare.data_ptr() % _PAGE :][:size]).view(dtype)


class EngineDraw(Draw):
    def __init__(self, operator: str, dtype: torch.dtype, setting: Setting, **options: Any) -> None:
        super().__init__(operator, dtype, N=setting.tokens, sequences=1, **options)
        self._setting, self._tokens = setting, setting.tokens
        if self.sizes["D"] != (width := options["D"]):
            step = formulas.coding_of(options["quant"]).group if "quant" in options else 0
            units = f"groups of {step}" if step else "its groups, pairs or words"
            raise Unsupported(f"{units} do not divide a width of {width}")
        if self.sizes.get("K") != options.get("K", self.sizes.get("K")):
            raise Unsupported(f"{width} are too few to choose {options['K']} from")

    def with_outputs(self, part: str | None = None) -> OperatorCall:
        """`part` of the projection is the call's x, if it is given."""
        if part:
            self.options |= {"x": self.projection[part], "lead": self.projection[part].shape[1:2]}
        named, parameters = self.call(), self.operator.parameters
        absent = {"ids"} - named.keys()
        results = self.operator.row.results
        if outputs := tuple(None if r.needs in absent else self.output(r) for r in results):
            named["out"] = outputs[0] if len(outputs) == 1 else outputs
        keywords = [n for n in named if parameters[n].kind is parameters[n].KEYWORD_ONLY]
        options = {name: named.pop(name) for name in keywords}
        return OperatorCall(self.operator.name, named, options)

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype, padding: int = 0) -> Tensor:
        shift = int(self._setting.views == "unaligned")
        width = math.prod(shape[1:])
        size = shape[0] * (width + padding) + shift
        flat = page_aligned(size, dtype, self._setting.device)
        return flat[shift:].view(shape[0], width + padding)[:, :width].view(shape)

    def _repeated(self, period: Tensor, count: int) -> Tensor:
        rows = self._empty((count, *period.shape[1:]), period.dtype)
        whole = count - count % PERIOD
        rows[:whole].view(whole // PERIOD, *period.shape).copy_(period)
        rows[whole:].copy_(period[: count - whole])
        return rows

    def rows(self, shape: tuple[int, ...], dtype: torch.dtype, spread: float = 1) -> Tensor:
        return self._repeated(super().rows((PERIOD, *shape[1:]), dtype, spread), shape[0])

    def integers(self, below: int, *shape: int) -> Tensor:
        return self._repeated(super().integers(below, PERIOD, *shape[1:]), shape[0])

    def blank(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return page_aligned(math.prod(shape), dtype, self._setting.device).view(shape)

    def placed(self, tensor: Tensor) -> Tensor:
        if tensor.ndim > 1 and tensor.is_floating_point():
            return self._empty(tensor.shape, tensor.dtype).copy_(tensor)
        return tensor.to(self._setting.device)

    @functools.cached_property
    def projection(self) -> dict[str, Tensor]:
        """The inputs that one matrix multiplication gives side by side."""
        width = self.sizes["D"]
        if "up" in self.operator.words:
            halves = self.rows((self._tokens, 2 * width), self.dtype).chunk(2, 1)
            return dict(zip(("gate", "up"), halves, strict=True))
        heads = [self.sizes[symbol] for symbol in ("Hq", "H", "H")]
        parts = self.rows((self._tokens, sum(heads), width), self.dtype).split_with_sizes(heads, 1)
        return dict(zip("qkv", parts, strict=True))

    def values(self, tensor: _kinds.Tensor) -> Tensor:
        if {"up", "H"} & self.operator.words and tensor.name in self.projection:
            return self.projection[tensor.name]
        return super().values(tensor)

    def output(self, tensor: _kinds.Tensor) -> Tensor:
        if tensor.types:
            shape, name = self.shape(tensor.shape), tensor.types[0]
            is_free = tensor.types == _kinds.FLOATS and not self.operator.on_logits
            dtype = self.dtype if is_free else _TYPES.get(name, self.dtype)
        else:
            coding, is_codes = formulas.coding_of(self.options["quant"]), tensor.holds == "codes"
            width = self.sizes["D"] // (coding.per_byte if is_codes else coding.group)
            shape = self.shape(tensor.shape)[0], width
            dtype = coding.code_type if is_codes else coding.scale_type
        is_padded = self._setting.views == "padded" and len(shape) > 1
        return self._empty(shape, dtype, _PADDING if is_padded else 0)

    def tables(self, rows: tuple[int, ...], width: int) -> tuple[Tensor, Tensor]:
        """By position, one f32 table that holds cosines and then sines."""
        if self.options["per_token"]:
            return self.rows((*rows, width), self.dtype), self.rows((*rows, width), self.dtype)
        angles = 3 * self.normal(PERIOD, width)
        count = math.ceil(self._tokens / PERIOD) * PERIOD
        cos, sin = self._repeated(torch.cat([angles.cos(), angles.sin()], 1), count).chunk(2, 1)
        return cos, sin

    def positions(self, _: _kinds.Tensor) -> Tensor | None:
        positions = torch.arange(self._tokens, device=self._setting.device)
        if self.options["multimodal"]:
            start = positions - positions % PERIOD
            positions = torch.stack([start + positions * step % PERIOD for step in (1, 2, 3)])
        return None if self.options["per_token"] else positions

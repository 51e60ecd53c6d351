"""Builds a valid call of any operator from its row of the table, on Gaussian data.

A draw's options are sizes by their symbols (N=7, D=128), and arguments by their names. A tensor is
given as itself, as None for absent, or as a type: PyTorch's, "same" as the activations, or the
"other" 16-bit one. The remaining options are those of `_ORDINARY`.

A new kind of tensor needs a method named after what it `holds`. An operator whose arguments depend
on each other in a way of its own adds a function to `_FINISHERS`.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import mortar
from mortar import Rope, _kinds
from mortar.calls import formulas, moe_draws
from mortar.calls.arguments import FLASH_MLA_BYTES, Arguments, untouched
from mortar.calls.operators import OPERATORS

_ORDINARY = {
    **{"N": 7, "H": 2, "Hq": 4, "B": 16, "sequences": 3},
    **{"prompt": 11, "output": 9},  # The lengths of the histories.
    "least_count": 0,  # Of any token. Half of them have it.
    "lead": (),  # The axes between the tokens and the rest.
    "spread": 1.0,  # Of the activations, except a gate.
    "weights": "same",  # The type of all weights and biases.
    "gain": 1.0,  # Multiplies them.
    "centre": 1.0,  # Of a weight plus its offset, before the gain.
    "cache_type": "same",
    "hnd": False,
    "narrow_v": False,
    "axes": ("H?",),  # The optional axes that the call has.
    "numbers": None,  # "tensor" passes a scale as a tensor of one, and "each" one a head or row.
    "interleaved": False,  # The inputs that may be alternate columns are.
    "pairing": "neox",
    "tables": "same",
    "rows": 389,  # Of the tables. Longer ones repeat after this prime.
    "full_width": False,
    "per_token": False,
    "rotated": (0, 1),  # From and to which fraction of a head.
    "multimodal": None,  # The shares of the pairs that follow height and width.
    **moe_draws.ORDINARY,
}
_FREE_SIZE = 3
_TILE = 16
_FLASH_MLA_SIZES = {"D": 512, "Dv": 64}


class Draw:
    def __init__(self, operator: str, dtype: torch.dtype, seed: int = 0, **options: Any) -> None:
        self.operator, self.dtype = OPERATORS[operator], dtype
        self.options: dict[str, Any] = _ORDINARY | options
        self.sizes: dict[str, Any] = self._legal_sizes()
        self._values = torch.Generator().manual_seed(seed)
        # Apart, so that the values do not depend on how many indices were drawn.
        self._indices = torch.Generator().manual_seed(seed + 1)

    def call(self) -> Arguments:
        self.arguments: Arguments = {}
        for name, argument in self.operator.arguments.items():
            parameter = self.operator.parameters[name]
            value = self._argument(argument) if self._allows(argument.needs) else None
            if value is not None or parameter.default is parameter.empty:
                self.arguments[name] = value
        if self.options["interleaved"]:
            names = [each.name for each in self.operator.row.tensors if each.interleaves]
            columns = torch.stack([self.arguments[name] for name in names], -1).unbind(-1)
            self.arguments |= zip(names, columns, strict=True)
        if finish := _FINISHERS.get(self.operator.name):
            finish(self, self.arguments)
        return self.arguments

    def _legal_sizes(self) -> dict[str, Any]:
        """The sizes asked for, raised to whole groups, pairs and tiles."""
        words, ordinary = self.operator.words, self.operator.row.sizes
        sizes = {**ordinary, **self.options}
        step = 2 if "rope" in words else 1
        if "quant" in words:
            step = formulas.coding_of(self.options["quant"]).group or 1
        if "indexer_cache" in words:
            step = _TILE if self.options.get("preshuffle") else 4
            sizes["B"] += -sizes["B"] % _TILE * bool(self.options.get("preshuffle"))
        if self.options.get("hadamard"):
            step = max(step, 1 << (sizes["D"] - 1).bit_length())
        width = sizes["D"] = sizes["D"] + -sizes["D"] % step
        if "Dv" in ordinary and "Dv" not in self.options:
            if ordinary["Dv"] == ordinary["D"]:
                sizes["Dv"] = width // (1 + self.options["narrow_v"])
            elif width % ordinary["Dv"]:
                sizes["Dv"] = 10
        if self.options["cache_type"] == torch.uint8:
            sizes |= _FLASH_MLA_SIZES
        if self.operator.is_moe:
            return moe_draws.legal_sizes(self.operator.name, sizes)
        # A mask ends a word or two before the row does.
        derived = {"blocks": sizes["N"] // sizes["B"] + 2, "words": max(width // 32 - 1, 1)}
        return derived | sizes | {"top": min(sizes.get("top", 0), width)}

    def shape(self, axes: str) -> tuple[int, ...]:
        def sizes(symbol: str) -> tuple[int, ...]:
            if symbol == "..." or (symbol == "N" and "S?" in axes):
                return self.sizes["N"], *self.options["lead"]
            if symbol.endswith("?") and symbol not in self.options["axes"]:
                return ()
            if symbol == "H?" and "..." in self.operator.words:
                return tuple(self.options["lead"][-1:])
            terms = symbol.removesuffix("?").split("+")
            return (sum(int(t) if t.isdigit() else self.sizes.get(t, _FREE_SIZE) for t in terms),)

        return tuple(size for symbol in axes.split() for size in sizes(symbol))

    def type_of(self, kind: str | torch.dtype) -> torch.dtype:
        other = torch.float16 if self.dtype == torch.bfloat16 else torch.bfloat16
        return {"same": self.dtype, "other": other}[kind] if isinstance(kind, str) else kind

    def _allows(self, needs: str) -> bool:
        name, _, value = needs.partition("=")
        given = self.arguments.get("rope" if name == "cos" else name)
        return not needs or (given == value if value else given is not None)

    def _argument(self, argument: _kinds.Argument) -> Any:
        asked = self.options.get(argument.name, ...)
        if asked is None or isinstance(asked, Tensor | Rope):
            return asked
        match argument:
            case _kinds.Tensor() if asked is ... and not self.operator.ordinarily_has(argument):
                return None
            case _ if self.operator.is_moe and argument.name in moe_draws.MAKERS:
                return asked if isinstance(asked, int) else moe_draws.MAKERS[argument.name](self)
            case _kinds.Tensor():
                draw = self.output if argument.name.endswith("_out") else None
                return (draw or getattr(self, argument.holds))(argument)
            case _kinds.NumberOrTensor(shape="N"):
                return self._row_option(argument)
            case _kinds.NumberOrTensor():
                return self._number_or_tensor(argument)
            case _kinds.Bundle(cpp="Rope"):
                return self._rope(argument)
            case _ if asked is not ...:
                return asked
            case _kinds.Choice(default=None):
                return (argument.among or argument.enum.names)[0]
            case _kinds.Number(default=None) | _kinds.Integer(default=None):
                return argument.samples[0]
        return None

    def _number_or_tensor(self, argument: _kinds.NumberOrTensor) -> Any:
        value = self.options.get(argument.name)
        if argument.name in ("k_scale", "v_scale") and value is None and "scale" in self.options:
            value = self.options["scale"] * (1.5 if argument.name == "v_scale" else 1)
        if value is None or self.options["numbers"] is None:
            return value
        count = math.prod(self.shape(argument.shape)) if self.options["numbers"] == "each" else 1
        return value * (1 + torch.arange(count) / count)

    def _row_option(self, argument: _kinds.NumberOrTensor) -> Any:
        """With a value for each row, every fifth has the ordinary one, or is greedy."""
        value, rows = self.options.get(argument.name), self.sizes["N"]
        if value is None and argument.ordinary is None:
            return self.integers(2**62 if argument.name == "seeds" else 2**20, rows) - 2**10
        if value is None or self.options["numbers"] != "each":
            return value
        values = value * (1 - self.integers(1000, rows) / 4001)
        values[2::5] = 0 if argument.name == "temperature" else argument.ordinary or 0
        return values.ceil().long() if argument.types == _kinds.INTEGERS else values

    def _rope(self, argument: _kinds.Bundle) -> Rope:
        options = self.options
        over = next(each for each in self.operator.row.tensors if each.name == argument.over)
        head, (start, stop) = self.shape(over.shape)[-1], options["rotated"]
        pairs = max(round(head * (stop - start)) // 2, 1)
        offset = min(int(head * start) // 2 * 2, head - 2 * pairs)
        rows = self.shape("...") if options["per_token"] else (options["rows"],)
        cos, sin = self.tables(rows, pairs * (1 + options["full_width"]))
        spatial = [int(pairs * share) for share in options["multimodal"] or ()]
        sections = (pairs - sum(spatial), *spatial) if spatial else None
        others = {name: options[name] for name in ("inverse", "section_layout") if name in options}
        return Rope(cos, sin, 2 * pairs, options["pairing"], offset, sections=sections, **others)

    # Where values and memory come from, which the benchmark changes.

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._values)

    def rows(self, shape: tuple[int, ...], dtype: torch.dtype, spread: float) -> Tensor:
        return (spread * self.normal(*shape)).to(dtype)

    def blank(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return untouched(shape, dtype)

    def placed(self, tensor: Tensor) -> Tensor:
        return tensor

    def tables(self, rows: tuple[int, ...], width: int) -> tuple[Tensor, Tensor]:
        """No two angles are related, so that any misread entry shows. YaRN's exceed 1, as these."""
        count = math.prod(rows)
        angles = 4 * self.normal(min(count, self.options["rows"], 389), width)
        both = 1.125 * torch.stack([angles.cos(), angles.sin()])
        both = both.to(self.type_of(self.options["tables"]))
        if count > len(angles):
            both = both.repeat(1, -(-count // len(angles)), 1)
        cos, sin = (table[:count].view(*rows, width).clone() for table in both)
        return cos, sin

    def integers(self, below: int, *shape: int) -> Tensor:
        """The first is the largest."""
        drawn = torch.randint(below, shape, generator=self._indices)
        drawn.view(-1)[:1] = below - 1
        return drawn

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self._indices)

    # One method for each thing that a tensor may hold.

    def _type(self, tensor: _kinds.Tensor, ordinary: Any = "same") -> torch.dtype:
        return self.type_of(self.options.get(tensor.name, ordinary))

    def values(self, tensor: _kinds.Tensor) -> Tensor:
        spread = 1 if tensor.name == "gate" else self.options["spread"]
        if limit := self.options.get("limit"):
            spread = 0.6 * limit
        return self.rows(self.shape(tensor.shape), self._type(tensor), spread)

    def output(self, tensor: _kinds.Tensor) -> Tensor:
        return self.blank(self.shape(tensor.shape), self._type(tensor))

    def weights(self, tensor: _kinds.Tensor) -> Tensor | None:
        if self.options["weights"] is None:
            return None
        centre = self.options["centre"] * (tensor.holds == "weights")
        values = self.options["gain"] * (centre + self.normal(*self.shape(tensor.shape)) / 4)
        values -= self.options.get("weight_offset", 0)
        return self.placed(values.to(self._type(tensor, self.options["weights"])))

    biases = weights

    def cache(self, tensor: _kinds.Tensor) -> Tensor:
        shape, dtype = self.shape(tensor.shape), self.type_of(self.options["cache_type"])
        if dtype == torch.uint8:
            shape = (*shape[:-1], sum(FLASH_MLA_BYTES))
        if not self.options["hnd"]:
            return self.blank(shape, dtype)
        return self.blank((shape[0], shape[2], shape[1], shape[3]), dtype).transpose(1, 2)

    def indexer_cache(self, tensor: _kinds.Tensor) -> Tensor:
        return self.blank(self.shape(tensor.shape), torch.uint8)

    def positions(self, _: _kinds.Tensor) -> Tensor | None:
        if self.options["per_token"]:
            return None
        axes = (3,) if self.options["multimodal"] else ()
        return self.integers(self.options["rows"], *axes, *self.shape("..."))

    def slots(self, tensor: _kinds.Tensor) -> Tensor:
        """The first and last stay free, to show a stray -1. The last but one is used."""
        count = self.sizes["blocks"] * self.sizes["B"] - 2
        slots = 1 + self.permutation(count)[: self.sizes["N"]]
        slots[slots.argsort()[-1:]] = count
        return self.placed(slots.to(self._type(tensor, torch.int64)))

    def counts(self, _: _kinds.Tensor) -> Tensor:
        return self.integers(self.options["lead"][0] + 1, self.sizes["N"]).int()

    def cumulative_lengths(self, _: _kinds.Tensor | None = None) -> Tensor:
        """The second sequence is empty."""
        count = self.sizes["sequences"]
        ends: Tensor = torch.arange(count + 1) * self.sizes["N"] // count
        ends[2:-1][:1] = ends[1]
        return ends.int()

    def block_table(self, _: _kinds.Tensor) -> Tensor:
        """Shuffled blocks. The cache is made again, to hold them."""
        count, longest = self.sizes["sequences"], int(self.cumulative_lengths().diff().max())
        each = max(-(-longest // self.sizes["B"]), 1)
        self.sizes["blocks"] = count * each + 2
        self.arguments["cache"] = self._argument(self.operator.arguments["cache"])
        return self.permutation(count * each + 2)[: count * each].view(count, each).int()

    def token_ids(self, tensor: _kinds.Tensor) -> Tensor:
        """Every other one is among the row's best, where a penalty matters. Some are padding."""
        logits, shape = self.arguments["logits"], self.shape(tensor.shape)
        best = logits.topk(min(4, logits.shape[1])).indices
        ids = self.integers(logits.shape[1], len(logits), math.prod(shape[1:]))
        if tensor.name == "ids":
            return ids[:, 0]
        ids[:, 1::2] = best.gather(1, ids[:, 1::2] % best.shape[1])
        ids[1:2, -3:] = -1
        return ids

    def token_counts(self, tensor: _kinds.Tensor) -> Tensor:
        counts = self.integers(8, *self.shape(tensor.shape)) - 3
        return counts.clamp(min=0).add(self.options["least_count"]).int()

    def token_mask(self, tensor: _kinds.Tensor) -> Tensor:
        return self.integers(2**32, *self.shape(tensor.shape)).int() | 1

    def codes(self, _: _kinds.Tensor) -> Tensor:
        values = self.rows(self.shape("... D"), self.dtype, self.options["spread"])
        scale = self.options.get("scale")
        codes, self._scales = mortar.quantize(values, self.options["quant"], scale=scale)
        return self.placed(codes)

    def scales(self, _: _kinds.Tensor) -> Tensor | None:
        return None if self._scales is None else self.placed(self._scales)


def _fill_cache(draw: Draw, arguments: Arguments) -> None:
    """Writes a token to each slot, and first to those that the gather reads, in its order."""
    cache, table, ends = (
        arguments[name] for name in ("cache", "block_table", "cumulative_lengths")
    )
    block = cache.shape[1]
    every_slot = (table[..., None] * block + torch.arange(block)).flatten(1)
    read = every_slot[torch.arange(every_slot.shape[1]) < ends.diff()[:, None]]
    unread = torch.ones(len(cache) * block, dtype=torch.bool).index_fill_(0, read, False)
    slots = draw.placed(torch.cat([read, unread.nonzero()[:, 0]]))
    arguments |= {"block_table": draw.placed(table), "cumulative_lengths": draw.placed(ends)}

    def rows(axes: str) -> Tensor:
        return draw.rows((len(slots), *draw.shape(axes)), draw.dtype, draw.options["spread"])

    if "indexer_cache" in draw.operator.words:
        layout = {name: arguments[name] for name in ("preshuffle", "format") if name in arguments}
        mortar.write_indexer_cache(rows("D"), cache, slots, pow2=False, **layout)
        return
    if cache.dtype == torch.uint8:
        parts = rows("D"), rows("Dv")
        mortar.mla_norm_rope_cache(*parts, None, None, None, cache, slots, eps=0, pow2=False)
    else:
        formulas.store(rows("H? D"), cache, slots, arguments.get("scale"))
    if cache.element_size() == 1:
        arguments["dtype"] = draw.dtype


def _pair_penalties(draw: Draw, arguments: Arguments) -> None:
    """A penalty needs a history, and a history does nothing without one."""
    declared: dict[str, Any] = draw.operator.arguments
    penalties = {name: each.samples[0] for name, each in declared.items() if "penalty" in name}
    has_output = any(name.startswith("output_") for name in arguments)
    if penalties.keys() & arguments.keys():
        if not has_output:
            arguments["output_ids"] = draw.token_ids(declared["output_ids"])
    elif has_output:
        arguments |= penalties
    elif any(name.startswith("prompt_") for name in arguments):
        arguments["repetition_penalty"] = penalties["repetition_penalty"]


_FINISHERS: dict[str, Callable[[Draw, Arguments], None]] = {
    "dequantize": lambda draw, arguments: arguments.update(dtype=draw.dtype),
    "gather_kv_cache": _fill_cache,
    "gather_indexer_cache": _fill_cache,
    "sample": _pair_penalties,
    "filter_logits": _pair_penalties,
    "logprobs": lambda draw, arguments: arguments.update(top=draw.sizes["top"]),
}

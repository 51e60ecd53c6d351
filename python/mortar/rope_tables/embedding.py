"""Runs a family's own rotary embedding, so that exactly the model's keys take effect."""

import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from mortar.rope_tables.refusal import refusal

# An embedding's temporaries are many times the size of its result.
_ROWS_AT_ONCE = 8192


def modelling_module(package: str) -> ModuleType:
    return importlib.import_module(f"transformers.models.{package}.modeling_{package}")


def embedding_class(module: ModuleType, name: str | None) -> Any:
    if name is not None:
        return getattr(module, name)
    found = [cls for cls in vars(module).values() if _embeds_sequences(cls)]
    if len(found) != 1:
        raise refusal(f"{module.__name__} has {len(found)} rotary embeddings; expected one")
    return found[0]


def _embeds_sequences(cls: object) -> bool:
    return isinstance(cls, type) and hasattr(cls, "compute_default_rope_parameters")


class Embedding:
    """The rotary embedding of one kind of layer. `key` names it in nested rope parameters."""

    def __init__(self, cls: Any, config: Any, key: str | None) -> None:
        self.parameters = config.rope_parameters if key is None else config.rope_parameters[key]
        self.kind = self.parameters.get("rope_type", "default")
        known = ["default", *ROPE_INIT_FUNCTIONS]
        if self.kind not in known:
            raise refusal(f"rope_type is {self.kind!r}; expected one of {known}")
        self._module = cls(config)
        self._layer = {} if key is None else {"layer_type": key}
        if key is not None and key not in self._module.rope_type:
            raise refusal(
                f"layer_type is {key!r}; expected one of {sorted(self._module.rope_type)}"
            )
        self.pairs = len(getattr(self._module, "inv_freq" if key is None else f"{key}_inv_freq"))
        sections = getattr(self._module, "mrope_section", None)
        self.sections = sections[key] if isinstance(sections, dict) else sections

    def __call__(self, positions: torch.Tensor) -> Any:
        """What the model hands its attention, in f32."""
        # Integer positions would make dynamic scaling compute in PyTorch's default type.
        positions = positions.float()
        return self._module(positions, positions, **self._layer)

    def rows(self, positions: torch.Tensor, length: int) -> torch.Tensor:
        """Cosines and sines, [2, positions, pairs], in a sequence of `length` tokens."""
        # The embedding takes the sequence's length from its largest position.
        own = self(torch.cat((positions, torch.tensor([length - 1])))[None])
        both = torch.stack(own if isinstance(own, tuple) else (own.real, own.imag))[:, 0, :-1]
        return self._one_for_each_pair(both)

    def tables(self, length: int, dtype: torch.dtype) -> list[torch.Tensor]:
        cos, sin = (torch.empty(length, self.pairs, dtype=dtype) for _ in range(2))
        for start in range(0, length, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, length)
            cos[start:stop], sin[start:stop] = self.rows(torch.arange(start, stop), length)
        return [cos, sin]

    def _one_for_each_pair(self, entries: torch.Tensor) -> torch.Tensor:
        if entries.shape[-1] == self.pairs:
            return entries
        for first, second in (entries.chunk(2, -1), (entries[..., 0::2], entries[..., 1::2])):
            if first.shape[-1] == self.pairs and torch.equal(first, second):
                return first
        raise refusal("config gives tables that do not hold one finite angle for each pair")


def position_axes(sections: Sequence[int], layout: str, pairs: int) -> list[int]:
    """Which of the three position axes each pair follows."""
    if layout == "chunked":
        return [axis for axis, count in enumerate(sections) for _ in range(count)]
    return [pair % 3 if pair // 3 < sections[pair % 3] else 0 for pair in range(pairs)]

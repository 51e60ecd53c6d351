"""A workload at one setting: its calls, with their tensors."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mortar import Rope
from mortar.bench.settings import Setting
from mortar.calls.arguments import CACHES


def tensors_in(value: Any) -> list[Tensor]:
    values = value if isinstance(value, tuple | list) else [value]
    return [each for each in values if isinstance(each, Tensor)]


def poison(tensor: Tensor, index: Any) -> None:
    """Sets every bit of `tensor[index]`, which makes a NaN of each floating-point type."""
    tensor[..., None].view(torch.uint8)[index] = 0xFF


@dataclass
class OperatorCall:
    """mortar.<operator>(*arguments.values(), **options)."""

    operator: str
    arguments: dict[str, Any]
    options: dict[str, Any]

    @property
    def named(self) -> dict[str, Any]:
        return self.arguments | self.options


@dataclass
class Case:
    workload: str
    setting: Setting
    calls: list[OperatorCall]

    def traffic(self) -> tuple[int, int]:
        """The bytes that the calls must read, and those that they must write."""
        read = written = 0
        for call in self.calls:
            for name, value in call.named.items():
                if isinstance(value, Rope):
                    size = self.setting.tokens * 2 * value.cos[0].nbytes
                elif name in CACHES:
                    size = self.setting.tokens * value[0, 0].nbytes
                else:
                    size = sum(tensor.nbytes for tensor in tensors_in(value))
                only_written = name == "out" or (name in CACHES and "slots" in call.arguments)
                written += size if only_written or name == "residual" else 0
                read += 0 if only_written else size
        return read, written

    @property
    def bytes(self) -> int:
        return sum(self.traffic())

"""Drop-in replacements for PyTorch's norm modules, for inference."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, overload

import torch
from torch import Tensor

import mortar
from mortar import Error, Rounding

__all__ = ["LayerNorm", "RMSNorm"]


class _Norm(torch.nn.Module):
    """What the two norms share: inputs of any shape, the residual, and fixed parameter types."""

    normalized_shape: tuple[int, ...]
    keeps_dtype: bool

    @overload
    def forward(self, x: Tensor, residual: None = None) -> Tensor: ...
    @overload
    def forward(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]: ...
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        """Returns the norm of x; with a residual, the norm of x + residual and then that sum.

        Neither argument is changed.
        """
        if x.shape[-len(self.normalized_shape) :] != self.normalized_shape:
            raise Error(
                f"{type(self).__name__}: x has shape {list(x.shape)}; "
                f"expected it to end with {list(self.normalized_shape)}"
            )
        if residual is None:
            return _shaped_like(self._normalize(self._rows(x)), x)
        if residual.shape != x.shape:
            raise Error(
                f"{type(self).__name__}: residual has shape {list(residual.shape)}; "
                f"expected x's, {list(x.shape)}"
            )
        rows = self._rows(x)
        total = rows.new_empty(rows.shape)
        y = self._normalize(rows, residual=self._rows(residual), residual_out=total)
        return _shaped_like(y, x), _shaped_like(total, x)

    def _normalize(self, rows: Tensor, **residual: Any) -> Tensor:
        raise NotImplementedError

    def _rows(self, x: Tensor) -> Tensor:
        """`x` as the operators take it: at most four axes, the last one dense and normalised."""
        x = x.flatten(-len(self.normalized_shape))
        if x.dim() > 4:
            x = x.flatten(0, -2)
        return x if x.stride(-1) == 1 else x.contiguous()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Every conversion of a model (to, half, bfloat16, cuda) reaches its parameters here.
        if self.keeps_dtype:
            fn = partial(_keeping_dtype, fn)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self


def _keeping_dtype(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    converted = convert(tensor)
    return converted if converted.dtype == tensor.dtype else tensor.to(converted.device)


def _shaped_like(rows: Tensor, x: Tensor) -> Tensor:
    return rows if rows.dim() == x.dim() else rows.view(x.shape)


def _flat(parameter: Tensor | None) -> Tensor | None:
    return None if parameter is None else parameter.flatten()


class RMSNorm(_Norm, torch.nn.RMSNorm):
    """`torch.nn.RMSNorm` on `mortar.rms_norm`, with an optional residual.

    With a `dtype`, the weight keeps that type when the model is converted to another. The scale is
    weight + `weight_offset` (1 for Gemma), and starts at 1. The default rounding is PyTorch's;
    `Rounding.EAGER` gives Transformers' Llama.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        weight_offset: float = 0.0,
        rounding: Rounding = Rounding.STAGED,
    ) -> None:
        self.weight_offset = weight_offset  # The base class's constructor resets the weight.
        super().__init__(_shape(normalized_shape), eps, elementwise_affine, device, dtype)
        self.keeps_dtype = dtype is not None
        self.rounding = rounding

    def reset_parameters(self) -> None:
        if self.weight is not None:
            torch.nn.init.constant_(self.weight, 1.0 - self.weight_offset)

    def _normalize(self, rows: Tensor, **residual: Any) -> Tensor:
        weight = _flat(self.weight)
        return mortar.rms_norm(
            rows,
            weight,
            eps=torch.finfo(torch.float32).eps if self.eps is None else self.eps,
            weight_offset=0.0 if weight is None else self.weight_offset,
            rounding=self.rounding,
            **residual,
        )


class LayerNorm(_Norm, torch.nn.LayerNorm):
    """`torch.nn.LayerNorm` on `mortar.layer_norm`, with an optional residual.

    With a `dtype`, the weight and bias keep that type when the model is converted to another.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        rounding: Rounding = Rounding.STAGED,
    ) -> None:
        super().__init__(_shape(normalized_shape), eps, elementwise_affine, bias, device, dtype)
        self.keeps_dtype = dtype is not None
        self.rounding = rounding

    def _normalize(self, rows: Tensor, **residual: Any) -> Tensor:
        weight, bias = _flat(self.weight), _flat(self.bias)
        return mortar.layer_norm(
            rows, weight, bias, eps=self.eps, rounding=self.rounding, **residual
        )


def _shape(normalized_shape: int | Sequence[int]) -> int | list[int]:
    return list(normalized_shape) if isinstance(normalized_shape, Sequence) else normalized_shape

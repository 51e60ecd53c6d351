"""Which tensors the kernels take with the meaning that PyTorch's operators give them.

PyTorch broadcasts, promotes types and lets subclasses intervene; the kernels do none of that. These
tests come before a call, because a compiled graph cannot recover from a kernel's refusal.
"""

from typing import Any

import torch
from torch import Tensor, nn

import mortar

_DTYPES = (torch.bfloat16, torch.float32, torch.float16)
_HAS_GPU_BACKEND = mortar.gpu_backend() != "none"
_MAX_RANK = 4
_PLAIN = (Tensor, nn.Parameter)


def has_kernels(x: Tensor) -> bool:
    """Whether this build has kernels for the type and device of `x`."""
    return x.dtype in _DTYPES and (x.is_cpu or (_HAS_GPU_BACKEND and x.is_cuda))


def takes(x: Any) -> bool:
    """Whether `x` is a plain, dense tensor that has kernels."""
    return (
        (type(x) in _PLAIN or _is_exported(x))
        and has_kernels(x)
        and x.layout is torch.strided
        and not x.is_nested
        and 0 < x.ndim <= _MAX_RANK
    )


def _is_exported(x: object) -> bool:
    """torch.export runs a model on subclasses that stand for plain tensors."""
    return torch.compiler.is_exporting() and isinstance(x, Tensor)


def _is_like(y: Any, x: Tensor) -> bool:
    """`takes` for a second operand, less what its shape or the kernel's refusal will settle."""
    plain = type(y) in _PLAIN or _is_exported(y)
    return plain and y.dtype == x.dtype and y.layout is torch.strided


def takes_pair(x: Any, y: Any) -> bool:
    """Whether both are taken, and combine with no broadcast or promotion."""
    return takes(x) and _is_like(y, x) and x.shape == y.shape


def takes_parameter(parameter: Any, x: Tensor) -> bool:
    """Whether `parameter` has one entry for each column of `x`."""
    return (
        (type(parameter) in _PLAIN or _is_exported(parameter))
        and parameter.dtype in _DTYPES
        and parameter.shape == (x.shape[-1],)
        and parameter.is_contiguous()
    )


def takes_heads(q: Any, k: Any, table: Tensor, heads_axis: int) -> bool:
    """Whether q and k differ only in their heads, and `table` has a row for each token."""
    if not (takes(q) and _is_like(k, q)):
        return False
    q_shape, k_shape, rows = q.shape, k.shape, table.shape
    tokens_axis = 3 - heads_axis
    return bool(
        len(q_shape) == len(k_shape) == 4
        and len(rows) == 3
        and q_shape[0] == k_shape[0]
        and (rows[0] == 1 or rows[0] == q_shape[0])
        and q_shape[tokens_axis] == k_shape[tokens_axis] == rows[1]
        and q_shape[3] == k_shape[3]
    )


def dense_rows(x: Tensor) -> Tensor:
    """`x`, copied if its last axis has gaps."""
    return x if x.is_contiguous() or x.stride(-1) == 1 else x.contiguous()

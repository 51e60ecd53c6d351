"""Allocates outputs in the inputs' library, PyTorch or NumPy, without importing either first.

Given something that is no array, an allocator returns None. The extension then names that argument.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from mortar.errors import Error

if TYPE_CHECKING:
    import numpy.typing
    import torch

    Tensor: TypeAlias = torch.Tensor | numpy.typing.NDArray[Any]
    DType: TypeAlias = torch.dtype | numpy.typing.DTypeLike
else:
    Tensor = DType = Any

T = TypeVar("T", bound=Tensor)

FLOAT_TYPES = ("float32", "float16", "bfloat16")

# NumPy aligns to 16 bytes, and the kernels' streaming stores need 64. Small outputs never stream.
_ALIGNMENT = 64
_ALIGNED_FROM_BYTES = 1 << 18

_torch: Any = None
_torch_tensor: Any = ()
# Looking these up in the module would take a tenth of an allocation's time.
_torch_empty_like: Any = None
_contiguous: Any = None


def connect_torch(module: Any) -> None:
    global _torch, _torch_tensor, _torch_empty_like, _contiguous
    _torch, _torch_tensor = module, module.Tensor
    _torch_empty_like, _contiguous = module.empty_like, module.contiguous_format


def _is_numpy(x: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(x, numpy.ndarray)


def is_array(x: object) -> bool:
    return isinstance(x, _torch_tensor) or _is_numpy(x)


def is_traced_integer(x: object) -> bool:
    return _torch is not None and isinstance(x, _torch.SymInt)


def refuse_parameter(operator: str, residual: Any) -> None:
    """For a residual that is about to be overwritten, though the caller named it only as input."""
    is_plain = type(residual) is _torch_tensor
    if not is_plain and not isinstance(residual, _torch_tensor):
        return
    base = residual._base
    if is_plain and (base is None or type(base) is _torch_tensor):
        return  # Asking whether something is a Parameter is slow.
    for owner, found in ((residual, "a Parameter"), (base, "a view of a Parameter")):
        if isinstance(owner, _torch.nn.Parameter):
            raise Error(
                f"{operator}: residual is {found}, which the sum would overwrite; "
                "expected a residual_out to receive it"
            )


def _numpy_empty(shape: Sequence[int], dtype: Any) -> Any:
    numpy = sys.modules["numpy"]
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGNED_FROM_BYTES or dtype.hasobject:
        return numpy.empty(shape, dtype)
    padded = numpy.empty(size + _ALIGNMENT, numpy.uint8)
    return numpy.ndarray(shape, dtype, padded, -padded.ctypes.data % _ALIGNMENT)


def _numpy_dtype(name: str) -> Any:
    if name == "float4_e2m1fn_x2":  # ml_dtypes has no packed FP4.
        name = "uint8"
    elif name.startswith("float8") or name == "bfloat16":
        import ml_dtypes  # noqa: F401  (registers the names with NumPy)
    return sys.modules["numpy"].dtype(name)


def _is_dense(tensor: Any) -> bool:
    return tensor.layout == _torch.strided and not tensor.is_nested


def empty_like(x: Any) -> Any:
    """A contiguous array of x's shape and type."""
    if not isinstance(x, _torch_tensor):
        return _numpy_empty(x.shape, x.dtype) if _is_numpy(x) else None
    try:
        return _torch_empty_like(x, memory_format=_contiguous)
    except RuntimeError:
        if _is_dense(x):
            raise
        return _torch.empty(0)


def empty(like: Any, shape: Sequence[int], dtype: str = "") -> Any:
    """A contiguous array where `like` is. `dtype` is PyTorch's name for a type, if not like's."""
    if not isinstance(like, _torch_tensor):
        if not _is_numpy(like):
            return None
        return _numpy_empty(shape, _numpy_dtype(dtype) if dtype else like.dtype)
    # PyTorch parses separate sizes faster than a tuple of them.
    return like.new_empty(*shape, dtype=getattr(_torch, dtype) if dtype else None)


def shape_of(x: Any) -> tuple[int, ...]:
    """x's shape. Where it has none, a stand-in that lasts until the extension refuses x."""
    return (tuple(x.shape) if is_array(x) else ()) or (1,)


def dtype_name(dtype: Any) -> str:
    """The name of a PyTorch or NumPy type, without its library's."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def float_output(operator: str, like: Any, shape: Sequence[int], dtype: Any, out: Any) -> Any:
    """The output of an operator that takes `dtype=`, `out=`, or both."""
    if out is None:
        name = dtype_name(dtype)
        if name not in FLOAT_TYPES:
            raise Error(f"{operator}: dtype is {name}; expected float32, float16 or bfloat16")
        return empty(like, shape, name)
    if dtype is None or not is_array(out) or dtype is out.dtype:
        return out
    if dtype_name(dtype) != dtype_name(out.dtype):
        raise Error(
            f"{operator}: dtype is {dtype_name(dtype)}; expected out's, {dtype_name(out.dtype)}"
        )
    return out


def pair(operator: str, out: Any) -> Any:
    """The `out=` of an operator with two outputs. None stands for one that is to be allocated."""
    if out is None:
        return None, None
    # Unpacking alone would split a tensor of two rows.
    if not isinstance(out, (tuple, list)):
        raise Error(f"{operator}: out has type {type(out).__name__}; expected a tuple of 2")
    if len(out) != 2:
        raise Error(f"{operator}: out has length {len(out)}; expected a tuple of 2")
    return out


def flat_scale(scale: object) -> tuple[object, object]:
    """A scale as two arguments of a flat call: a tensor and a number."""
    return (scale, None) if scale is None or is_array(scale) else (None, scale)

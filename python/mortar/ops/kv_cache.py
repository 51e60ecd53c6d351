"""Paged KV caches."""

import math
from typing import Any

from mortar._arrays import (
    FLOAT_TYPES,
    DType,
    T,
    Tensor,
    dtype_name,
    empty_like,
    flat_scale,
    float_output,
    is_array,
    shape_of,
)
from mortar._kernels import kernels
from mortar.options import Rope, Rounding, flat_rope

_NO_SCALES = (None, None, None, None)
_FLASH_MLA_WIDTH = 576


def _flat_scales(k_scale: object, v_scale: object) -> tuple[object, ...]:
    if k_scale is None and v_scale is None:
        return _NO_SCALES
    return flat_scale(k_scale) + flat_scale(v_scale)


def gathered_tokens(cache: object, block_table: object, cumulative_lengths: Any) -> int:
    """The rows of a gather's output. Reading it from a GPU waits for that GPU."""
    lengths, cache_shape = cumulative_lengths, shape_of(cache)
    if not is_array(lengths) or lengths.ndim != 1 or lengths.shape[0] == 0 or len(cache_shape) < 2:
        return 0
    if lengths.dtype.itemsize < 4 or not dtype_name(lengths.dtype).startswith("int"):
        return 0
    # A wild length is for the library to name, not for the allocator to fail on.
    capacity = math.prod(shape_of(block_table)) * cache_shape[1]
    tokens: int = min(max(lengths[-1].item(), 0), capacity)
    return tokens


def write_kv_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    *,
    k_scale: float | Tensor | None = None,
    v_scale: float | Tensor | None = None,
    padded: bool = False,
    rounding: Rounding = Rounding.STAGED,
) -> None:
    """Writes each token to row slot % B of block slot // B. No rounding flag changes the result.

    Args:
        k, v: [N, H, D] and [N, H, Dv], in f32, f16 or bf16.
        k_cache, v_cache: [blocks, B, H, D] with any outer strides, so HND is a transposed view. A
            cache of k's type gets a copy, and an FP8 cache x / scale, rounded and saturated.
        slots: int32 or int64 [N]. A token with a negative slot is padding and writes nothing.
        k_scale, v_scale: For FP8 caches only: a number, or an f32 tensor of 1 or H values.
        padded: Allows fewer than N slots. The later tokens are padding.
    """
    kernels().write_kv_cache(k, v, k_cache, v_cache, *_flat_scales(k_scale, v_scale), slots, padded)


def qk_norm_rope_cache(
    q: T,
    k: Tensor,
    v: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    rope: Rope,
    positions: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    *,
    eps: float,
    weight_offset: float = 0.0,
    k_scale: float | Tensor | None = None,
    v_scale: float | Tensor | None = None,
    padded: bool = False,
    out: T | None = None,
    k_out: Tensor | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> T:
    """`qk_norm_rope` of [N, H, D] tensors, then `write_kv_cache`, in one pass. Returns q.

    `out` may be q. The rotated k goes to the cache, and to `k_out` too if that is given. A padding
    token's outputs are still computed; they are zeros if its position is outside the tables.
    """
    if out is None:
        out = empty_like(q)
    kernels().qk_norm_rope_cache(
        q, k, v, q_weight, k_weight, *flat_rope("qk_norm_rope_cache", rope), positions,
        k_cache, v_cache, *_flat_scales(k_scale, v_scale), slots,
        eps, weight_offset, rounding, out, k_out, padded,
    )  # fmt: skip
    return out


def gather_kv_cache(
    cache: T,
    block_table: Tensor,
    cumulative_lengths: Tensor,
    *,
    dtype: DType | None = None,
    scale: float | Tensor | None = None,
    out: T | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> T:
    """Copies whole sequences out of a cache, end to end. No rounding flag changes the result.

    Args:
        cache: [blocks, B, H, D], which gives [tokens, H, D], or [blocks, B, D], which gives
            [tokens, D]. FlashMLA's uint8 cache of 656 bytes a slot gives D = 576.
        block_table: int32 or int64 [sequences, blocks]: each sequence's blocks, in order.
        cumulative_lengths: int32 or int64 [sequences + 1], rising from 0.
        dtype: The output's type, for a quantised cache. Any other cache gives its own.
        scale: An FP8 cache's scale, as it was written with.
        out: May have more rows than there are tokens; those are not written. Without it, the
            count of tokens is read on the host, which waits for a GPU.
    """
    shape: tuple[int, ...] = ()
    if out is None:
        stored = dtype_name(cache.dtype) if is_array(cache) else "float32"
        shape = (gathered_tokens(cache, block_table, cumulative_lengths), *shape_of(cache)[2:])
        if stored == "uint8":
            shape = (*shape[:-1], _FLASH_MLA_WIDTH)
        if dtype is None and stored != "uint8" and not stored.startswith("float8"):
            dtype = stored if stored in FLOAT_TYPES else "float32"  # The library names any other.
    y: T = float_output("gather_kv_cache", cache, shape, dtype, out)
    kernels().gather_kv_cache(cache, block_table, cumulative_lengths, *flat_scale(scale), y)
    return y

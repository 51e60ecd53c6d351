"""Mixtures of experts, and the top-k of sparse attention."""

from numbers import Integral
from typing import Any, Generic, NamedTuple, overload

from mortar._arrays import T, Tensor, empty, is_array, is_traced_integer, pair, shape_of
from mortar._choices import Scoring
from mortar._kernels import kernels
from mortar.errors import Error
from mortar.ops.quantize import QuantizedOut, quantized_outputs
from mortar.options import Quant

# The library's limits on the numbers that size an output.
MAX_EXPERTS = 4096
MAX_EXPERTS_OF_TOKEN = 256
MAX_BLOCK = 1 << 16
MAX_ROUTES = 1 << 30
MAX_K = 1 << 24


class SortedRoutes(NamedTuple, Generic[T]):
    routes: T
    """Each expert's routes, ascending. The filler N·K pads each to whole blocks, and the end."""
    places: T
    """[N, K]: where each route is in `routes`, or −1."""
    offsets: T
    """[experts + 1]: where each expert's routes start."""
    block_experts: T
    """[len(routes) / block]: each block's expert, or −1."""


def _check_count(operator: str, name: str, count: Any, least: int, most: int) -> Any:
    is_plain = type(count) is int or is_traced_integer(count)
    if not (is_plain or isinstance(count, Integral)) or not least <= count <= most:
        raise Error(f"{operator}: {name} is {count!r}; expected an integer from {least} to {most}")
    return count if is_plain else int(count)


def _check_last_size(operator: str, name: str, count: int, out: Any, extra: int = 0) -> None:
    """The library takes such a count from the output alone."""
    shape = getattr(out, "shape", None)
    if shape and shape[-1] != count + extra:
        raise Error(f"{operator}: {name} is {count}; expected out's, {shape[-1] - extra}")


def _matrix_shape(x: Any) -> Any:
    """If x is no matrix, sizes that allocate nothing before the extension refuses it."""
    return x.shape if is_array(x) and x.ndim == 2 else (0, 0)


def sorted_blocks(routes: int, experts: int, block: int) -> int:
    """The most blocks that so many routes can take, as `moe_sorted_length` in moe.hpp."""
    return routes if block == 1 else (routes + min(routes, experts) * (block - 1)) // block


def moe_route(
    logits: T,
    top_k: int,
    *,
    scoring: Scoring,
    renormalize: bool,
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
    expert_scales: Tensor | None = None,
    ids: Tensor | None = None,
    out: tuple[T | None, T | None] | None = None,
) -> tuple[T, T]:
    """Each token's best experts, as (weights, ids): f32 and int32 [N, top_k], best first.

    The lower id wins a tie. A row with a NaN gets NaN weights, and the ids 0 to top_k − 1.
    docs/moe.md has the arguments of each model's router.

    Args:
        logits: [N, E] in f32, f16 or bf16.
        scoring: "softmax", "sigmoid" or "sqrt_softplus". The weights are these scores.
        renormalize: Divides a token's weights by their sum + 1e-20.
        bias: [E]. It is added to the scores to choose, and is in no weight.
        groups, top_groups: Of this many equal runs of experts, only the best few take part. A group
            counts as the sum of its two best with a bias, and else as its best.
        scale, expert_scales: A number and an array [E], which multiply the weights last.
        ids: int32 or int64 [N, top_k]: choices that are already made, to be weighed. One of −1 gets
            a weight of 0.
    """
    top_k = _check_count("moe_route", "top_k", top_k, 1, MAX_EXPERTS_OF_TOKEN)
    weights, expert_ids = pair("moe_route", out)
    if weights is None or expert_ids is None:
        shape = (_matrix_shape(logits)[0], top_k)
        weights = empty(logits, shape, "float32") if weights is None else weights
        expert_ids = empty(logits, shape, "int32") if expert_ids is None else expert_ids
    if out is not None:
        _check_last_size("moe_route", "top_k", top_k, weights)
    kernels().moe_route(
        logits, scoring, renormalize, bias, groups, top_groups, scale, expert_scales, ids,
        weights, expert_ids,
    )  # fmt: skip
    return weights, expert_ids


def moe_sort(
    ids: T,
    experts: int,
    *,
    block: int = 1,
    expert_map: Tensor | None = None,
    out: tuple[T, T, T, T] | None = None,
) -> SortedRoutes[T]:
    """Sorts the routes by expert, where route n·K + j is token n's j-th choice. Results are int32.

    Args:
        ids: int32 or int64 [N, K]. An id of −1 belongs to no expert.
        experts: How many there are; with `expert_map`, how many are local.
        block: Each expert's routes are padded to a multiple of this.
        expert_map: For each id, its local expert or −1.
        out: The four results, such as an earlier call's.
    """
    experts = _check_count("moe_sort", "experts", experts, 1, MAX_EXPERTS)
    block = _check_count("moe_sort", "block", block, 1, MAX_BLOCK)
    if out is None:
        tokens, top_k = _matrix_shape(ids)
        blocks = sorted_blocks(tokens * top_k, experts, block)
        if top_k > MAX_EXPERTS_OF_TOKEN or blocks * block > MAX_ROUTES:
            blocks = tokens = 0  # The extension refuses the ids.
        out = (
            empty(ids, (blocks * block,), "int32"),
            empty(ids, (tokens, top_k), "int32"),
            empty(ids, (experts + 1,), "int32"),
            empty(ids, (blocks,), "int32"),
        )
    elif isinstance(out, (tuple, list)) and len(out) == 4:
        _check_last_size("moe_sort", "experts", experts, out[2], extra=1)
    else:
        raise Error(f"moe_sort: out is a {type(out).__name__}; expected a tuple of 4")
    kernels().moe_sort(ids, block, expert_map, *out)
    return SortedRoutes(*out)


@overload
def moe_permute(
    x: T, routes: Tensor, top_k: int, *, quant: None = None, out: T | None = None
) -> T: ...
@overload
def moe_permute(
    x: T,
    routes: Tensor,
    top_k: int,
    *,
    quant: Quant,
    scale: float | Tensor | None = None,
    out: QuantizedOut[T] = None,
) -> tuple[T, T | None]: ...
def moe_permute(
    x: Any,
    routes: Tensor,
    top_k: int,
    *,
    quant: Quant | None = None,
    scale: float | Tensor | None = None,
    out: Any = None,
) -> Any:
    """Row p of the result is row routes[p] // top_k of x [N, H], or zeros for the filler N·top_k.

    With `quant`, the result is (codes, scales), as `quantize` gives for those rows and `scale`.
    Without, x may also hold codes or scales: any type of 1, 2 or 4 bytes that mortar writes.
    """
    if quant is not None:
        return moe_permute_quantize(x, routes, top_k, quant, scale=scale, out=out)
    if scale is not None:
        raise Error("moe_permute: scale is given; expected it only with quant")
    if out is None:
        out = empty(x, (shape_of(routes)[0], _matrix_shape(x)[1]))
    kernels().moe_permute(x, routes, top_k, out)
    return out


def moe_permute_quantize(
    x: T,
    routes: Tensor,
    top_k: int,
    quant: Quant,
    *,
    scale: float | Tensor | None = None,
    out: QuantizedOut[T] = None,
) -> tuple[T, T | None]:
    """`moe_permute` with `quant`, under the name that C and C++ have for it."""
    shape = (shape_of(routes)[0], _matrix_shape(x)[1])
    result, flat = quantized_outputs("moe_permute_quantize", x, quant, scale, out, shape=shape)
    kernels().moe_permute_quantize(x, routes, top_k, *flat)
    return result


def moe_combine(
    y: T,
    weights: Tensor,
    places: Tensor | None = None,
    *,
    scale: float = 1.0,
    shared: Tensor | None = None,
    shared_gate: Tensor | None = None,
    out: T | None = None,
) -> T:
    """scale · Σ weights[n, j] · y[places[n, j]] + shared · σ(shared_gate), as [N, H] of y's type.

    The sum is in f32, with j ascending, and is rounded once.

    Args:
        y: The experts' outputs: [rows, H], or [N, K, H] without `places`.
        weights: [N, K] in f32, f16 or bf16.
        places: int32 or int64 [N, K], from `moe_sort`. A place of −1 is skipped.
        shared: [N, H] of y's type: a shared expert's output. `out` may be this.
        shared_gate: [N] or [N, 1], before the sigmoid. Without it `shared` counts in full.
    """
    if out is None:
        width = y.shape[-1] if is_array(y) and y.ndim > 1 else 0
        out = empty(y, (_matrix_shape(weights)[0], width))
    kernels().moe_combine(y, weights, places, scale, shared, shared_gate, out)
    return out


def top_k_indices(
    scores: T,
    k: int,
    *,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    block_table: Tensor | None = None,
    block_size: int = 0,
    out: T | None = None,
) -> T:
    """The indices of each row's best k, as int32 [rows, k]: ascending, and padded with −1.

    The lower index wins a tie. A NaN ranks last, below −∞.

    Args:
        scores: [rows, candidates] in f32, f16 or bf16.
        starts, ends: int32 or int64 [rows]. A row's candidates are those from its start up to its
            end, and its indices count from its start.
        block_table, block_size: With a table [rows, blocks], index i becomes the cache slot
            block_table[row, i // block_size] · block_size + i % block_size, or −1 where that block
            is negative.
    """
    k = _check_count("top_k_indices", "k", k, 0, MAX_K)
    if out is None:
        out = empty(scores, (_matrix_shape(scores)[0], k), "int32")
    else:
        _check_last_size("top_k_indices", "k", k, out)
    kernels().top_k_indices(scores, starts, ends, block_table, block_size, out)
    return out

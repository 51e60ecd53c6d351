"""The formulas of the operators for experts, and of top-k, for calls with no -1 and no padding.

Like most libraries they choose with `topk`, which orders equal values as it likes.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mortar import Quant
from mortar.calls import formulas
from mortar.calls.arguments import bits
from mortar.calls.formulas import Pair


def scores_of(x: Tensor, scoring: str) -> Tensor:
    if scoring == "softmax":
        return x.softmax(-1)
    return x.sigmoid() if scoring == "sigmoid" else functional.softplus(x).sqrt()


def keys_of_groups(keys: Tensor, groups: int, has_bias: bool) -> Tensor:
    members: Tensor = keys.unflatten(1, (groups, -1))
    if has_bias and members.shape[-1] > 1:
        return members.topk(2)[0].sum(-1)
    return members.amax(-1)


def moe_route(
    logits: Tensor,
    top_k: int,
    *,
    scoring: str,
    renormalize: bool,
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
) -> Pair:
    if bias is None and groups == 1 and (renormalize or scoring != "softmax"):
        best, ids = logits.topk(top_k)
        weights = scores_of(best.float(), scoring)
        renormalize = renormalize and scoring != "softmax"
    else:
        scores = scores_of(logits.float(), scoring)
        keys = scores if bias is not None or groups > 1 else logits
        keys = keys if bias is None else keys + bias
        if groups > top_groups:
            kept = keys_of_groups(keys, groups, bias is not None).topk(top_groups)[1]
            dropped = keys.new_ones(len(keys), groups, dtype=torch.bool).scatter_(1, kept, False)
            keys = keys.unflatten(1, (groups, -1)).masked_fill(dropped[..., None], -torch.inf)
        ids = keys.flatten(1).topk(top_k)[1]
        weights = scores.gather(1, ids)
    if renormalize:
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return weights if scale == 1 else weights * scale, ids.int()


def moe_sort(ids: Tensor, experts: int) -> tuple[Tensor, ...]:
    in_order, routes = ids.flatten().sort(stable=True)
    numbers = torch.arange(len(routes), dtype=torch.int32, device=ids.device)
    places = torch.empty_like(numbers).scatter_(0, routes, numbers).view(ids.shape)
    every_id = torch.arange(experts + 1, dtype=ids.dtype, device=ids.device)
    offsets = torch.searchsorted(in_order, every_id, out_int32=True)
    return routes.int(), places, offsets, in_order.int()


def moe_permute(x: Tensor, routes: Tensor, top_k: int) -> Tensor:
    return x.index_select(0, routes // top_k)


def moe_permute_quantize(
    x: Tensor, routes: Tensor, top_k: int, quant: Quant, **options: Any
) -> Pair:
    """Each token is quantised once, and its codes are then copied."""
    parts = formulas.quantize(x, quant, **options)
    codes, scales = (moe_permute(bits(part), routes, top_k).view(part.dtype) for part in parts)
    return codes, scales


def moe_combine(y: Tensor, weights: Tensor, places: Tensor) -> Tensor:
    """Inductor vectorises a sum that is written out, and eager code has a fused call."""
    if torch.compiler.is_compiling():
        terms = [y[places[:, j]] * weights[:, j, None].float() for j in range(places.shape[1])]
        return sum(terms[1:], terms[0]).to(y.dtype)
    return functional.embedding_bag(places, y, per_sample_weights=weights.to(y.dtype), mode="sum")


def top_k_indices(scores: Tensor, k: int) -> Tensor:
    """In any order, which attention does not mind."""
    return scores.topk(k, sorted=False)[1].int()

"""The sizes and arguments that a draw needs for the operators for experts, and for top-k."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import mortar
from mortar.ops.moe import MAX_EXPERTS, SortedRoutes, sorted_blocks

if TYPE_CHECKING:
    from mortar.calls.draws import Draw

ORDINARY = {
    "E": 8,  # The experts that rows are permuted for.
    "dropped": False,  # Every third id or block is -1.
    "tied": False,  # Over 99% of the scores are 0.
}
DEEPSEEK_ROUTER: dict[str, Any] = {
    **{"scoring": "sigmoid", "renormalize": True, "bias": torch.float32},
    **{"groups": 8, "top_groups": 4, "scale": 2.5},
}
_BLOCK_SIZE = 16


def legal_sizes(operator: str, sizes: dict[str, Any]) -> dict[str, Any]:
    """A count that is asked for is passed on even if it is bad, so that mortar refuses it."""
    width, choices = sizes["D"], sizes.get("K", 4)
    if operator == "top_k_indices":
        blocks = -(-width // sizes.get("block_size", _BLOCK_SIZE))
        return sizes | {"K": min(choices, width // 2 + 1), "row_blocks": blocks}
    if operator == "moe_route":
        groups = sizes.get("groups", 1)
        width += -width % groups
        choices = min(choices, width // groups * sizes.get("top_groups", 1))
    choices, block = max(sizes.get("top_k", choices), 1), max(sizes.get("block", 1), 1)
    experts = width if operator == "moe_sort" else sizes["E"]
    blocks = sorted_blocks(sizes["N"] * choices, experts, block)
    routes = {"R": blocks * block, "route_blocks": blocks}
    return sizes | {"D": width, "K": choices, "E": experts} | routes


def _dropping(draw: Draw, indices: Tensor) -> Tensor:
    if draw.options["dropped"]:
        indices.view(-1)[1::3] = -1
    return draw.placed(indices.int())


def _ids(draw: Draw, experts: int) -> Tensor:
    return _dropping(draw, draw.integers(experts, *draw.shape("N K")))


def _sorted(draw: Draw) -> SortedRoutes[Tensor]:
    experts = draw.sizes["E"]
    return mortar.moe_sort(_ids(draw, experts), experts, block=draw.options.get("block", 1))


def _expert_map(draw: Draw) -> Tensor:
    """Every local expert has an id, and as many ids have none. The ids are drawn again."""
    local: int = draw.sizes["D"]
    known = min(2 * local, MAX_EXPERTS)
    draw.arguments["ids"] = _ids(draw, known)
    return (draw.permutation(known) - (known - local)).clamp(min=-1).int()


def _places(draw: Draw) -> Tensor:
    """Rows that no place names may hold anything."""
    routes, places, _, _ = _sorted(draw)
    draw.arguments["y"][routes == places.numel()] = torch.nan
    return places


def _y(draw: Draw) -> Tensor:
    shape = draw.shape("N K D" if draw.options.get("places", ...) is None else "R D")
    return draw.rows(shape, draw.dtype, draw.options["spread"])


def _scores(draw: Draw) -> Tensor:
    scores = draw.rows(draw.shape("N D"), draw.dtype, draw.options["spread"])
    return scores.sub_(2.5 * draw.options["spread"]).relu_() if draw.options["tied"] else scores


def _ends(draw: Draw) -> Tensor:
    """The first row is whole, and the second is empty."""
    starts: Tensor | int = draw.arguments.get("starts", 0)
    lengths = draw.integers(draw.sizes["D"] + 1, draw.sizes["N"])
    lengths[1:2] = 0
    return (starts + lengths).clamp(max=draw.sizes["D"]).int()


def _block_table(draw: Draw) -> Tensor:
    return _dropping(draw, draw.integers(2**17, *draw.shape("N row_blocks")))


# By the argument's name. Other arguments are drawn as the table describes them.
MAKERS: dict[str, Callable[[Draw], Any]] = {
    "top_k": lambda draw: draw.sizes["K"],
    "k": lambda draw: draw.sizes["K"],
    "experts": lambda draw: draw.sizes["D"],
    "renormalize": lambda draw: False,
    "block_size": lambda draw: _BLOCK_SIZE,
    "ids": lambda draw: _ids(draw, draw.sizes["D"]),
    "expert_map": _expert_map,
    "routes": lambda draw: _sorted(draw).routes,
    "places": _places,
    "y": _y,
    "weights": lambda draw: draw.rows(draw.shape("N K"), draw.type_of(draw.options["weights"]), 1),
    "scores": _scores,
    "starts": lambda draw: draw.integers(draw.sizes["D"] * 3 // 4 + 1, draw.sizes["N"]).int(),
    "ends": _ends,
    "block_table": _block_table,
}

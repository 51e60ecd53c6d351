"""What a sound router may choose. Rounding can change which of two close keys is larger, so its
ids may differ from mortar's there, and only there: equal keys have one order.
"""

import dataclasses

import torch
from torch import Tensor

import mortar
from mortar.calls.arguments import Arguments, without
from mortar.calls.moe_formulas import keys_of_groups, scores_of
from mortar.checking.fields import Field

# A few roundings in f32, as a share of a key's terms.
_KEY_NOISE = 2.0**-19
_SMALLEST_NORMAL = 2.0**-126


def _is_blurred(distances: Tensor, noise: Tensor) -> Tensor:
    return (distances <= noise).all(-1) & (distances > 0).any(-1)


def _are_as_good(arguments: Arguments, got: Tensor, expected: Tensor) -> Tensor:
    """For each row of ids that are in range."""
    bias, groups = arguments.get("bias"), arguments.get("groups", 1)
    scores = scores_of(arguments["logits"].double(), arguments["scoring"])
    keys = scores if bias is None else scores + bias
    noise = _KEY_NOISE * (scores + keys.abs()) + _SMALLEST_NORMAL
    distances = (keys.gather(1, got) - keys.gather(1, expected)).abs()
    are_as_good = _is_blurred(distances, noise.gather(1, expected))
    if (kept := arguments.get("top_groups", 1)) < groups:
        ranked = keys_of_groups(keys, groups, bias is not None).sort(descending=True)[0]
        gap = ranked[:, kept - 1, None] - ranked[:, kept, None]
        are_as_good |= _is_blurred(gap, noise.amax(-1, keepdim=True))
    return are_as_good & (got.sort()[0].diff() > 0).all(-1)


def with_its_choices(arguments: Arguments, got: list[Field], expected: list[Field]) -> list[Field]:
    """mortar's weights and ids, for the kernel's choices in the rows where those are as good."""
    is_on_logits = arguments.get("bias") is None and arguments.get("groups", 1) == 1
    if is_on_logits or "ids" in arguments or torch.equal(got[1].values, expected[1].values):
        return expected
    theirs, ours = (fields[1].values.long() for fields in (got, expected))
    theirs = theirs.clamp(0, arguments["logits"].shape[1] - 1)
    rows = _are_as_good(arguments, theirs, ours)[:, None]
    results = mortar.moe_route(**without(arguments, "out"), ids=theirs)
    return [
        dataclasses.replace(field, values=result.float().where(rows, field.values))
        for field, result in zip(expected, results, strict=True)
    ]

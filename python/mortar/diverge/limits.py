"""How far two honest runs of a model may differ."""

from typing import NamedTuple

import torch

from mortar import Error


class Limits(NamedTuple):
    near_tie: float  # The margin of a token that differs.
    max_error: float  # An operator's relative error, on the same input.
    max_kl: float  # A prompt's mean KL divergence, in nats.


# A near-tie is a few units in the last place of a logit of 16 to 32, and an error of 2.5 units is
# above what moving every rounding point gives. In f32 the order of a sum counts for far more.
_DEFAULTS = {
    torch.bfloat16: Limits(0.5, 0.02, 0.03),
    torch.float16: Limits(0.0625, 0.0025, 0.001),
}
_DEFAULTS_F32 = Limits(0.001, 0.0001, 1e-6)


def limits_for(dtypes: list[torch.dtype], **given: float | None) -> Limits:
    """The limits of the least precise of these types, but for those that are given."""
    chosen = {name: value for name, value in given.items() if value is not None}
    for name, value in chosen.items():
        if not value >= 0:
            raise Error(f"{name} is {value}; expected 0 or more")
    return max(_DEFAULTS.get(dtype, _DEFAULTS_F32) for dtype in dtypes)._replace(**chosen)

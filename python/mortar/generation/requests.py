"""What both of Transformers' ways to generate need: each sequence's seed, and the refusals."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from mortar.errors import Error

Seed = int | list[int] | None

_OTHER_METHODS = (
    *("constraints", "force_words_ids", "penalty_alpha", "dola_layers"),
    *("use_mtp", "prompt_lookup_num_tokens", "assistant_early_exit"),
)


def checked_seed(seed: Any) -> Seed:
    """As signed 64-bit integers."""

    def signed(value: Any) -> int:
        if not isinstance(value, Integral) or not -(1 << 63) <= int(value) < 1 << 64:
            raise Error(f"Sampler: seed has {value!r}; expected 64-bit integers")
        return (int(value) + (1 << 63)) % (1 << 64) - (1 << 63)

    seed = seed.tolist() if hasattr(seed, "tolist") else seed
    if isinstance(seed, list | tuple | range):
        return [signed(each) for each in seed]
    return None if seed is None else signed(seed)


def seeds_for(seed: Seed, prompts: Iterable[Tensor], count: int) -> Tensor:
    """One seed is hashed with each unpadded prompt, and with how many like it came before."""
    if seed is None:
        return torch.empty(count, dtype=torch.int64, device="cpu").random_()
    if isinstance(seed, list):
        if len(seed) != count:
            raise Error(
                f"Sampler: seed has length {len(seed)}; expected {count}, one for each sequence"
            )
        return torch.tensor(seed)
    seen: Counter[bytes] = Counter()
    seeds = []
    for prompt in prompts:
        values = prompt.double() if prompt.is_floating_point() else prompt.long()
        content = hashlib.sha256(values.cpu().numpy().tobytes()).digest()
        digest = hashlib.sha256(f"{seed} {seen[content]} ".encode() + content).digest()
        seeds.append(int.from_bytes(digest[:8], "little", signed=True))
        seen[content] += 1
    return torch.tensor(seeds)


def refuse_other_methods(config: Any, assistant_model: Any = None) -> None:
    mode = config.get_generation_mode(assistant_model)
    if mode in ("greedy_search", "sample"):
        return
    names = [name for name in _OTHER_METHODS if getattr(config, name, None)]
    names += ["num_beams"] * ((config.num_beams or 1) > 1)
    names += ["assistant_model"] * (assistant_model is not None)
    raise Error(
        f"Sampler: {' and '.join(names) or 'the generation config'} asks for {mode.value}; "
        "expected sampling or greedy search"
    )


def refuse_empty_rows(tokens: Tensor) -> None:
    if int(tokens.min()) < 0:
        raise Error(
            f"Sampler: the scores of sequence {int(tokens.argmin())} have a NaN or allow no token; "
            "expected some token to draw"
        )

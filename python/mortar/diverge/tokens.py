"""The token gate: the baseline decodes greedily, and the candidate is fed the same tokens."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mortar import Error
from mortar.diverge.failures import reported_as


class Step(NamedTuple):
    """One decoding step. Each field has an entry for each prompt."""

    token: Tensor  # The baseline's choice.
    chosen: Tensor  # The candidate's.
    rank: Tensor
    margin: Tensor
    log_prob: Tensor  # The baseline's, of its choice.
    log_prob_difference: Tensor  # The candidate's less that.
    kl: Tensor


def teacher_forced(
    baseline: Any, candidate: Any, prompts: Sequence[Sequence[int]], steps: int
) -> Iterator[Step]:
    """Decodes a batch of prompts with both models, step by step, each through its own cache.

    Until a prompt's first difference, the candidate sees exactly what it would running alone.
    """
    width = max(map(len, prompts))
    # The padding is masked, so any token will do.
    tokens = torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    decoders = Decoder(baseline, "baseline"), Decoder(candidate, "candidate")
    for _ in range(steps):
        expected, logits = (decoder.next_logits(tokens, mask) for decoder in decoders)
        step = score(expected, logits)
        yield step
        tokens = step.token[:, None]
        mask = torch.cat((mask, torch.ones_like(tokens)), dim=1)


def score(expected: Tensor, logits: Tensor) -> Step:
    """Where the baseline's token stands among `logits`: rank 1 and margin 0 when it wins."""
    if logits.shape != expected.shape:
        raise Error(
            f"the candidate's logits have shape {list(logits.shape)}; "
            f"expected the baseline's, {list(expected.shape)}"
        )
    token = expected.argmax(-1)
    own = logits.gather(1, token[:, None])
    # Greedy decoding gives a tie to the lower token.
    ahead = (logits > own) | ((logits == own) & (torch.arange(logits.shape[1]) < token[:, None]))
    rank = 1 + (ahead | logits.isnan()).sum(-1)
    margin = (logits.amax(-1) - own[:, 0]).nan_to_num(nan=torch.inf, posinf=torch.inf)
    log_p, log_q = expected.double().log_softmax(-1), logits.double().log_softmax(-1)
    if log_p.isnan().any():
        raise Error("the baseline's logits hold a NaN or an infinity, so they are no reference")
    change = (log_q - log_p).nan_to_num(nan=-torch.inf, neginf=-torch.inf)
    kl = -(log_p.exp() * change).where(log_p.exp() > 0, 0).sum(-1)
    log_prob, difference = (x.gather(1, token[:, None])[:, 0] for x in (log_p, change))
    return Step(token, logits.argmax(-1), rank, margin, log_prob, difference, kl.abs())


class Decoder:
    """Feeds a model some tokens at a time, through its cache."""

    def __init__(self, model: Any, role: str) -> None:
        self.model = model
        self.role = role
        self.cache = None

    @torch.no_grad()
    def next_logits(self, tokens: Tensor, mask: Tensor) -> Tensor:
        device = self.model.device
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        with reported_as(f"cannot run the {self.role}"):
            output = self.model(
                input_ids=tokens.to(device),
                attention_mask=mask.to(device),
                position_ids=positions.to(device),
                cache=self.cache,
                use_cache=True,
                logits_to_keep=1,
            )
            self.cache = output.cache
            logits: Tensor = output.logits[:, -1]
        return logits.float().cpu()

    def prefill_and_decode(self, tokens: Sequence[int]) -> Tensor:
        """The logits after one sequence, whose last token is fed by itself."""
        ids = torch.tensor([tokens])
        mask = torch.ones_like(ids)
        if len(tokens) > 1:
            self.next_logits(ids[:, :-1], mask[:, :-1])
        return self.next_logits(ids[:, -1:], mask)

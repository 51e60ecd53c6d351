"""Compares two models: their tokens over many prompts, then their operators on one."""

from collections.abc import Callable, Sequence
from typing import Any

from mortar import Error
from mortar.diverge.limits import limits_for
from mortar.diverge.prompts import PROMPTS
from mortar.diverge.results import Divergence, PromptResult, StepResult
from mortar.diverge.tokens import Step, teacher_forced
from mortar.diverge.trace import trace


def compare(
    baseline: Any,
    candidate: Any,
    tokenizer: Any,
    prompts: Sequence[str] = PROMPTS,
    *,
    steps: int = 48,
    batch_size: int = 8,
    near_tie: float | None = None,
    max_error: float | None = None,
    max_kl: float | None = None,
    strict: bool = False,
    names: tuple[str, str] = ("baseline", "candidate"),
    advance: Callable[[int], None] = lambda _tokens: None,
) -> Divergence:
    """Compares two causal language models of one architecture, each on its own device.

    They pass if no token differs by a margin over `near_tie`, no operator has a relative error over
    `max_error`, and no prompt has a mean KL divergence over `max_kl`. The defaults follow the less
    precise of the models' types. With `strict`, an operator that differs beyond noise fails too.

    `advance` is told of each group of tokens decoded. While the operators are traced, no other
    thread may run a PyTorch module.
    """
    if steps < 1 or batch_size < 1:
        raise Error(f"steps is {steps} and batch_size {batch_size}; expected at least 1 for each")
    dtypes = [baseline.dtype, candidate.dtype]
    limits = limits_for(dtypes, near_tie=near_tie, max_error=max_error, max_kl=max_kl)
    if baseline.training or candidate.training:
        raise Error("a model is in training mode, where dropout differs by chance; call eval()")
    encoded = _encode(tokenizer, prompts, steps, baseline.config.get_text_config())

    results, continuations = [], []
    for start in range(0, len(prompts), batch_size):
        batch = encoded[start : start + batch_size]
        decoded = []
        for step in teacher_forced(baseline, candidate, batch, steps):
            decoded.append(step)
            advance(len(batch))
        for row in range(len(batch)):
            continuations.append([int(step.token[row]) for step in decoded])
            text = tokenizer.decode(continuations[-1])
            results.append(PromptResult(prompts[start + row], text, _row(tokenizer, decoded, row)))

    worst = max(range(len(results)), key=lambda i: (results[i].worst_margin, results[i].mean_kl))
    tokens = encoded[worst] + continuations[worst][:-1]
    differences = trace(baseline, candidate, tokens, limits.max_error)
    return Divergence(*names, *limits, strict, tuple(results), worst, tuple(differences))


def _encode(tokenizer: Any, prompts: Sequence[str], steps: int, config: Any) -> list[list[int]]:
    if isinstance(prompts, str) or not prompts:
        raise Error(f"prompts is {prompts!r}; expected a list of at least one string")
    encoded: list[list[int]] = [tokenizer.encode(prompt) for prompt in prompts]
    limit = getattr(config, "max_position_embeddings", None)
    for number, tokens in enumerate(encoded, start=1):
        if not tokens:
            raise Error(f"prompt {number} has no tokens; expected some text")
        if limit is not None and len(tokens) + steps > limit:
            raise Error(
                f"prompt {number} has {len(tokens)} tokens; "
                f"with {steps} steps that passes the model's {limit} positions"
            )
    return encoded


def _row(tokenizer: Any, decoded: list[Step], row: int) -> tuple[StepResult, ...]:
    return tuple(
        StepResult(
            index,
            tokenizer.decode([int(step.token[row])]),
            tokenizer.decode([int(step.chosen[row])]),
            int(step.rank[row]),
            float(step.margin[row]),
            float(step.log_prob[row]),
            float(step.log_prob_difference[row]),
            float(step.kl[row]),
        )
        for index, step in enumerate(decoded)
    )

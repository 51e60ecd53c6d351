"""What a comparison of two models found."""

import dataclasses
import json
import math
from dataclasses import dataclass
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class StepResult:
    """Where the baseline's token stands among the candidate's logits at one step."""

    step: int  # From 0.
    token: str
    chosen: str  # The candidate's own choice.
    rank: int  # 1 when they agree.
    margin: float  # The candidate's top logit less its logit for `token`; infinite after a NaN.
    log_prob: float  # The baseline's, of `token`.
    log_prob_difference: float  # The candidate's less the baseline's; minus infinity after a NaN.
    kl: float  # The KL divergence of the candidate's distribution from the baseline's, in nats.


@dataclass(frozen=True)
class PromptResult:
    prompt: str
    continuation: str  # The baseline's.
    steps: tuple[StepResult, ...]

    @property
    def differing(self) -> list[StepResult]:
        return [step for step in self.steps if step.rank > 1]

    @property
    def first_differing_step(self) -> int | None:
        return next((step.step for step in self.differing), None)

    @property
    def worst_margin(self) -> float:
        return max(step.margin for step in self.steps)

    @property
    def mean_kl(self) -> float:
        return sum(step.kl for step in self.steps) / len(self.steps)


@dataclass(frozen=True)
class Difference:
    """An operator whose output differs on the same input."""

    layer: int | None
    module: str
    operator: str
    share: float  # Of its elements, from 0 to 1.
    units: float  # The largest difference, in the last place; infinite for a lone NaN.
    noise: bool  # A different summation order or exp would explain it.
    error: float  # The worst row's root mean square difference, over its root mean square.
    fault: bool  # No rounding would explain it.


@dataclass(frozen=True)
class Divergence:
    baseline: str
    candidate: str
    near_tie: float
    max_error: float
    max_kl: float
    strict: bool
    prompts: tuple[PromptResult, ...]
    traced_prompt: int  # The index of the prompt that `differences` come from.
    differences: tuple[Difference, ...]

    @property
    def passed(self) -> bool:
        """Whether tokens, distributions and operators are all within their limits."""
        if self.first_fault is not None or (self.strict and self.first_beyond_noise is not None):
            return False
        near_ties = all(prompt.worst_margin <= self.near_tie for prompt in self.prompts)
        return near_ties and self.worst_kl <= self.max_kl

    @property
    def worst_kl(self) -> float:
        return max(prompt.mean_kl for prompt in self.prompts)

    @property
    def first_fault(self) -> Difference | None:
        return next((found for found in self.differences if found.fault), None)

    @property
    def first_difference(self) -> Difference | None:
        return next(iter(self.differences), None)

    @property
    def first_beyond_noise(self) -> Difference | None:
        return next((found for found in self.differences if not found.noise), None)

    def to_json(self) -> str:
        """Every field, with `null` for an infinity, which JSON cannot hold."""
        fields = dataclasses.asdict(self, dict_factory=_finite)
        for entry, prompt in zip(fields["prompts"], self.prompts, strict=True):
            entry["first_differing_step"] = prompt.first_differing_step
        summary = {"format_version": FORMAT_VERSION, "passed": self.passed}
        return json.dumps(summary | fields, indent=1, allow_nan=False)


def _finite(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: None if value in (math.inf, -math.inf) else value for name, value in items}

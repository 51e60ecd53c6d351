"""What each family of Transformers models computes."""

from dataclasses import dataclass
from typing import Literal

from mortar import Rounding
from mortar.options import Pairing


@dataclass(frozen=True)
class Family:
    """The conventions of one modelling file. The defaults are Llama's."""

    name: str
    rounding: Rounding = Rounding.EAGER
    eps_attribute: str = "variance_epsilon"
    weight_offset: float = 0.0
    pairing: Pairing = "neox"
    # What a row of cos and sin holds: an entry for each element, for each pair, or for each pair
    # and then the same again.
    table: Literal["elements", "pairs", "pairs twice"] = "elements"
    # Tables narrower than a head rotate its start. Other families broadcast them, or fail.
    partial: bool = False
    # The experts interleave gate and up, and clamp both.
    clamped_experts: bool = False
    # Where the rounding flags cannot express the family.
    caveat: str = ""


_WIDE_NORM = Rounding.EAGER & ~Rounding.NORM
_WIDE_NORM_AND_ROPE = _WIDE_NORM & ~Rounding.ROPE

# By the name of the family's package in transformers.models.
FAMILIES = {
    "llama": Family("Llama"),
    "mistral": Family("Mistral"),
    "qwen2": Family("Qwen2"),
    "qwen3": Family("Qwen3"),
    "qwen3_moe": Family("Qwen3 MoE"),
    "phi3": Family("Phi-3", partial=True),
    "gemma2": Family("Gemma 2", _WIDE_NORM, eps_attribute="eps", weight_offset=1.0),
    "gemma3": Family("Gemma 3", _WIDE_NORM, eps_attribute="eps", weight_offset=1.0),
    "olmo2": Family("OLMo 2", _WIDE_NORM_AND_ROPE),
    "cohere": Family("Cohere", _WIDE_NORM_AND_ROPE, pairing="interleaved"),
    "glm4": Family("GLM-4", pairing="interleaved", table="pairs twice", partial=True),
    "gpt_oss": Family(
        "gpt-oss",
        _WIDE_NORM,
        table="pairs",
        clamped_experts=True,
        caveat="Transformers also rounds alpha * gate, its sigmoid and up + 1 in the experts. "
        "No flag expresses that, so their 16-bit results differ in the last places.",
    ),
    "deepseek_v3": Family("DeepSeek V3"),
    "deepseek_v32": Family("DeepSeek V3.2"),
    "gpt2": Family("GPT-2"),
}

_BY_MODULE = {f"transformers.models.{key}.modeling_{key}": row for key, row in FAMILIES.items()}


def family_of(cls: type) -> Family | None:
    """The family whose modelling file defines `cls`. A user's subclass has none."""
    return _BY_MODULE.get(cls.__module__)

"""What a workload is built from: a model's sizes, a token count, and the ways to vary the call."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from mortar import Error, Rounding

TOKENS = (1, 64, 8192)
ROWS_OF_LOGITS = (1, 32, 256)
DTYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}

Views = Literal["dense", "padded", "unaligned"]


@dataclass(frozen=True)
class Sizes:
    """By default, Qwen3-8B's sizes with a quarter of its MLP, and DeepSeek V3.2's own layers."""

    hidden: int = 4096
    intermediate: int = 3072
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    block: int = 16
    latent: int = 512
    rope_dim: int = 64
    index_heads: int = 64
    index_dim: int = 128
    vocabulary: int = 151_936
    experts: int = 256
    top_k: int = 8
    candidates: int = 131_072
    index_top_k: int = 2048

    def __post_init__(self) -> None:
        for name in SIZE_NAMES:
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise Error(f"{name} is {value!r}; expected a positive integer")

    @property
    def wide(self) -> int:
        return 2 * self.intermediate

    def changed(self, assignments: list[str]) -> "Sizes":
        """With changes written as NAME=VALUE."""
        changes = {}
        for assignment in assignments:
            name, _, value = assignment.partition("=")
            if name not in SIZE_NAMES or not value.isdecimal():
                names = ", ".join(SIZE_NAMES)
                raise Error(f"size is {assignment!r}; expected NAME=NUMBER, with one of {names}")
            changes[name] = int(value)
        return replace(self, **changes)


SIZE_NAMES = tuple(field.name for field in fields(Sizes))

# The first key that a Transformers config has gives the size.
_CONFIG_KEYS = {
    "hidden": ("hidden_size", "n_embd"),
    "intermediate": ("moe_intermediate_size", "intermediate_size", "n_inner"),
    "heads": ("num_attention_heads", "n_head"),
    "kv_heads": ("num_key_value_heads", "num_attention_heads", "n_head"),
    "head_dim": ("head_dim", "v_head_dim"),
    "latent": ("kv_lora_rank",),
    "rope_dim": ("qk_rope_head_dim",),
    "index_heads": ("index_n_heads",),
    "index_dim": ("index_head_dim",),
    "vocabulary": ("vocab_size",),
    "experts": ("n_routed_experts", "num_local_experts", "num_experts"),
    "top_k": ("num_experts_per_tok",),
    "index_top_k": ("index_topk",),
}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise Error(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise Error(f"{path} holds a {type(content).__name__}; expected a JSON object")
    return content


def sizes_from_config(path: Path) -> Sizes:
    """The sizes in a Transformers config.json, or in the folder that holds one."""
    path = path / "config.json" if path.is_dir() else path
    config = read_json(path)
    if isinstance(config.get("text_config"), dict):
        config = config["text_config"]
    found = {}
    for name, keys in _CONFIG_KEYS.items():
        if values := [config[key] for key in keys if config.get(key) is not None]:
            found[name] = values[0]
    for name in ("hidden", "heads"):
        if name not in found:
            raise Error(f"{path} has no {_CONFIG_KEYS[name][0]}; expected a model's config")
    sizes = Sizes(**found)
    implied = {"head_dim": sizes.hidden // sizes.heads, "intermediate": 4 * sizes.hidden}
    return Sizes(**(implied | found))


@dataclass(frozen=True)
class Setting:
    tokens: int
    sizes: Sizes = Sizes()
    dtype: str | None = None
    """A key of DTYPES, or None for the workload's own."""
    rounding: Rounding = Rounding.STAGED
    views: Views = "dense"
    """"padded" leaves gaps between output rows; "unaligned" shifts activations by an element."""
    device: str = "cpu"

"""Builds a `Rope` from a Transformers configuration."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from transformers import CONFIG_MAPPING, PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from mortar.errors import Error

_NEOX = "llama mistral qwen2 qwen3 qwen3_moe phi3 gemma2 gemma3 olmo2 gpt_oss"
_PAIRINGS = dict.fromkeys(_NEOX.split(), "neox") | dict.fromkeys(
    ("cohere", "glm4", "deepseek_v3", "deepseek_v32"), "interleaved"
)

# The layout of each multimodal family, and the sections that it uses when none are configured.
_MULTIMODAL: dict[str, tuple[str, tuple[int, int, int]]] = {
    "qwen2_vl": ("chunked", (16, 24, 24)),
    "qwen2_5_vl": ("chunked", (16, 24, 24)),
    "qwen3_vl": ("interleaved", (24, 20, 20)),
    "qwen3_vl_moe": ("interleaved", (24, 20, 20)),
}


def rope_fields(
    config: PreTrainedConfig | Mapping[str, Any],
    max_positions: int | None,
    layer_type: str | None,
    pairing: str | None,
    section_layout: str | None,
    dtype: torch.dtype | None,
    device: torch.device | str | None,
) -> dict[str, Any]:
    """The fields of the `Rope` that `Rope.from_config` returns."""
    text = _text_config(config)
    parameters = _parameters(text, layer_type)
    rows = text.max_position_embeddings if max_positions is None else max_positions
    if not isinstance(rows, int) or rows < 1:
        raise _error(f"max_positions is {rows!r}; expected a positive integer")
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise _error(f"dtype is {dtype}; expected float32, float16 or bfloat16")

    family = text.model_type.removesuffix("_text")
    own_layout, own_sections = _MULTIMODAL.get(family, (None, None))
    sections = parameters.get("mrope_section", own_sections)
    layout = section_layout or own_layout
    if sections is not None and layout is None:
        raise _error(
            f"the sections of a {family!r} model have no known layout; "
            "expected section_layout='chunked' or 'interleaved'"
        )
    pairing = pairing or _pairing(text, family)

    # Built on the CPU, whose cosines do not depend on where the tables go, and by a broadcast
    # product: autocast would narrow a matrix product, and bf16 cannot hold position 257.
    with torch.device("cpu"):
        frequencies, scale = _frequencies(text, parameters, layer_type, rows)
        angles = torch.arange(rows, dtype=torch.float32)[:, None] * frequencies
    device = torch.get_default_device() if device is None else device
    return {
        "cos": (angles.cos() * scale).to(device, dtype),
        "sin": (angles.sin() * scale).to(device, dtype),
        "dim": 2 * len(frequencies),
        "pairing": pairing,
        "sections": None if sections is None else tuple(sections),
        "section_layout": layout or "chunked",
    }


def _error(message: str) -> Error:
    return Error(f"Rope.from_config: {message}")


def _text_config(config: object) -> Any:
    """A copy of the language model's configuration: Transformers edits the one that it reads."""
    config = copy.deepcopy(config)
    if isinstance(config, Mapping):
        model_type = config.get("model_type")
        if model_type not in CONFIG_MAPPING:
            raise _error(f"model_type is {model_type!r}; expected one that Transformers knows")
        config = CONFIG_MAPPING[model_type].from_dict(dict(config))
    if not isinstance(config, PreTrainedConfig):
        raise _error(
            f"config is a {type(config).__name__}; "
            "expected a Transformers configuration or the dict in a config.json"
        )
    return config.get_text_config()


def _parameters(config: Any, layer_type: str | None) -> dict[str, Any]:
    parameters: dict[str, Any] = getattr(config, "rope_parameters", None) or {}
    if not parameters:
        raise _error(
            f"a {config.model_type!r} config has no rope_parameters; expected a RoPE model"
        )
    by_layer = {name: value for name, value in parameters.items() if isinstance(value, dict)}
    if layer_type in by_layer:
        return by_layer[layer_type]
    if by_layer:
        raise _error(f"layer_type is {layer_type!r}; expected one of {sorted(by_layer)}")
    return parameters  # Every kind of layer rotates alike.


def _pairing(config: Any, family: str) -> str:
    if family in _MULTIMODAL:
        return "neox"
    if family not in _PAIRINGS:
        raise _error(
            f"the pairing of a {family!r} model is not known; "
            "expected pairing='neox' or 'interleaved'"
        )
    if family.startswith("deepseek"):  # Its projections interleave, unless the config says not.
        return "interleaved" if getattr(config, "rope_interleave", True) else "neox"
    return _PAIRINGS[family]


def _frequencies(
    config: Any, parameters: dict[str, Any], layer_type: str | None, rows: int
) -> tuple[torch.Tensor, float]:
    """Each pair's angle a position, and the factor on cos and sin, for sequences of `rows`."""
    kind = parameters.get("rope_type", "default")
    if kind == "default":  # Transformers has a shared function for every kind but this.
        kind = "linear"
        parameters.update(rope_type=kind, factor=1.0)
    if kind not in ROPE_INIT_FUNCTIONS:
        known = ["default", *ROPE_INIT_FUNCTIONS]
        raise _error(f"rope_type is {kind!r}; expected one of {known}")
    if parameters is config.rope_parameters:
        layer_type = None
    frequencies, scale = ROPE_INIT_FUNCTIONS[kind](config, seq_len=rows, layer_type=layer_type)
    return frequencies, scale

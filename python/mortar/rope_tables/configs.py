"""Reads a Transformers configuration: its language model, its layers and its length."""

import copy
from collections.abc import Mapping
from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig

from mortar.rope_tables.families import Family
from mortar.rope_tables.refusal import refusal, refusing_failures

_LAYERS_WITHOUT_ATTENTION = ("linear_attention", "conv", "mamba")


def text_config(config: object) -> Any:
    """A copy of the language model's configuration: Transformers edits the one that it reads."""
    if not isinstance(config, Mapping | PreTrainedConfig):
        raise refusal(
            f"config is a {type(config).__name__}; "
            "expected a Transformers configuration or the dict in a config.json"
        )
    with refusing_failures("read config"):
        source: Any = copy.deepcopy(config)
        text = (_parsed(source) if isinstance(source, Mapping) else source).get_text_config()
        # A checkpoint's own class for a family of Transformers lacks the keys that it derives.
        if text.model_type in CONFIG_MAPPING and transformers_class(text) is None:
            text = _parsed(text.to_dict()).get_text_config()
    if not getattr(text, "rope_parameters", None):
        raise refusal(f"a {text.model_type!r} config has no rope_parameters; expected a RoPE model")
    return text


def _parsed(saved: Mapping[str, Any]) -> Any:
    model_type = saved.get("model_type")
    if model_type not in CONFIG_MAPPING:
        raise refusal(f"model_type is {model_type!r}; expected one that Transformers knows")
    return CONFIG_MAPPING[model_type].from_dict(_untagged(saved))


def _untagged(value: Any) -> Any:
    """A config.json spells an infinity {"__float__": "Infinity"}, which from_dict rejects."""
    if isinstance(value, list):
        return [_untagged(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if value.keys() == {"__float__"}:
        return float(value["__float__"])
    return {key: _untagged(item) for key, item in value.items()}


def transformers_class(config: Any) -> Any:
    """The family's class in Transformers that `config` is an instance of, or None."""
    classes = type(config).__mro__
    return next((cls for cls in classes if cls.__module__.startswith("transformers.models.")), None)


def parameters_by_layer(config: Any) -> dict[str, dict[str, Any]]:
    """Empty where all kinds of layer share their rope parameters."""
    return {name: one for name, one in config.rope_parameters.items() if isinstance(one, dict)}


def select_layers(config: Any, family: Family, layer_type: str | None) -> str | None:
    """Makes `config` describe these layers. Returns their key in its rope parameters, if any."""
    if by_layer := parameters_by_layer(config):
        if layer_type not in by_layer:
            raise refusal(f"layer_type is {layer_type!r}; expected one of {sorted(by_layer)}")
        return layer_type
    if layer_type in _LAYERS_WITHOUT_ATTENTION:
        raise refusal(f"layer_type is {layer_type!r}, which does not rotate; expected attention")
    if family.layer is None:
        return None

    kinds = getattr(config, "layer_types", None)
    rotations: list[dict[str, Any]] = []
    for index in range(config.num_hidden_layers):
        if kinds and layer_type not in (None, kinds[index]):
            continue
        if rule := family.layer(config, index):
            parameters = config.rope_parameters | (rule if isinstance(rule, dict) else {})
            if parameters not in rotations:
                rotations.append(parameters)
    if len(rotations) != 1:
        which = "layers" if layer_type is None else f"layers of layer_type {layer_type!r}"
        found = f"rotate in {len(rotations)} ways" if rotations else "do not rotate"
        raise refusal(f"this {config.model_type!r} model's {which} {found}; expected one rotation")
    config.rope_parameters = rotations[0]
    return None


def length_limit(config: Any) -> int:
    """The longest sequence. Users turn YaRN on and leave max_position_embeddings as it was."""
    limits = [config.max_position_embeddings]
    for parameters in parameters_by_layer(config).values() or [config.rope_parameters]:
        if parameters.get("rope_type") == "yarn" and parameters["factor"] is not None:
            original = parameters.get("original_max_position_embeddings", limits[0])
            limits.append(round(parameters["factor"] * original))
    return int(max(limits))


def head_width(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)

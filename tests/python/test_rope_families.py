"""Rope.from_config rotates q as a small model of each family does, layer by layer."""

import copy
import json

import pytest
import torch

import mortar
from mortar import Rope, Rounding
from mortar.rope_tables.families import FAMILIES
from own_rotations import LIMIT, TOKENS, own_rotations, small_config, small_settings

_ORIGINAL = {"original_max_position_embeddings": LIMIT // 4}
YARN = _ORIGINAL | {"rope_type": "yarn", "factor": 4.0, "beta_fast": 8.0, "truncate": False}
SCALINGS = {
    "partial": {"rope_type": "default", "partial_rotary_factor": 0.5, "factor": 3.0},
    "linear": {"rope_type": "linear", "factor": 3.0},
    "dynamic": {"rope_type": "dynamic", "factor": 3.0},
    "yarn": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5},
    "partial yarn": YARN | {"partial_rotary_factor": 0.5},
    "llama3": _ORIGINAL
    | {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "longrope": _ORIGINAL | {"rope_type": "longrope", "factor": 4.0},
    "proportional": {"rope_type": "proportional", "partial_rotary_factor": 0.25},
}
LENGTH = 3 * LIMIT


def layer_type_of(config, layer):
    kinds = getattr(config, "layer_types", None)
    if config.model_type == "deepseek_v4":
        return "main" if kinds[layer] == "sliding_attention" else "compress"
    return kinds[layer] if kinds else None


def some_positions(family, length):
    shape = (3, TOKENS) if FAMILIES[family].section_layout else (TOKENS,)
    positions = torch.randint(length, shape, generator=torch.Generator().manual_seed(0))
    positions[..., -1] = length - 1
    return positions


def assert_same_rotations(config, rotations, positions, source=None):
    assert rotations
    by_type = {layer_type_of(config, layer): own for layer, own in rotations.items()}
    for layer_type, own in by_type.items():
        length = int(positions.max()) + 1
        rope = Rope.from_config(source or config, max_positions=length, layer_type=layer_type)
        ours, _ = mortar.apply_rope(own.before, None, rope, positions, rounding=Rounding.EAGER)
        if own.function.endswith("interleave"):  # It returns the pairs in NeoX's order.
            ours = torch.cat((ours[..., 0::2], ours[..., 1::2]), dim=-1)
        assert not torch.equal(own.after, own.before)
        assert torch.equal(ours, own.after)


def assert_rotates_as_its_model(config, source=None, length=LENGTH):
    positions = some_positions(config.model_type, length)
    assert_same_rotations(config, own_rotations(config, positions), positions, source)


def scaled(config, scaling):
    """With `scaling` in each kind of layer, and factors and sections that fit its tables."""
    config = copy.deepcopy(config)
    nested = {key: one for key, one in config.rope_parameters.items() if isinstance(one, dict)}
    for layer_type, parameters in (nested or {None: config.rope_parameters}).items():
        parameters.update(scaling)
        layer = config.per_layer_config[layer_type] if config.is_heterogeneous else config
        head = getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
        pairs = int(head * parameters.get("partial_rotary_factor", 1)) // 2
        if parameters["rope_type"] == "longrope":
            parameters["short_factor"] = [1 + pair / 10 for pair in range(pairs)]
            parameters["long_factor"] = [2.0 + pair for pair in range(pairs)]
        if config.model_type == "phimoe":
            parameters.update(_ORIGINAL, short_mscale=1.1, long_mscale=1.3)
        if FAMILIES[config.model_type].section_layout:
            parameters["mrope_section"] = [pairs - 5, 3, 2]
    return config


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_rotates_as_its_model_under_every_scaling(family):
    config = scaled(small_config(family), {})
    positions = some_positions(family, LENGTH)
    rotations = own_rotations(config, positions)
    assert_same_rotations(config, rotations, positions, json.loads(config.to_json_string()))

    rotating = {layer_type_of(config, layer) for layer in rotations}
    for layer_type in set(getattr(config, "layer_types", None) or ()) - rotating:
        with pytest.raises(mortar.Error, match="layer_type"):
            Rope.from_config(config, max_positions=LENGTH, layer_type=layer_type)

    for scaling in SCALINGS.values():
        changed = scaled(config, scaling)
        try:
            rotations = own_rotations(changed, positions)
        except (RuntimeError, ValueError):  # The family cannot run this way.
            with pytest.raises(mortar.Error):
                [Rope.from_config(changed, max_positions=9, layer_type=one) for one in rotating]
        else:
            assert_same_rotations(changed, rotations, positions)


_OLD_YARN = _ORIGINAL | {"type": "yarn", "factor": 4.0}
_OLD_LONGROPE = {"short_factor": [1.5] * 32, "long_factor": [4.0] * 32}
_LINEAR = {"rope_type": "linear", "factor": 8.0}


@pytest.mark.parametrize("length", [LIMIT // 4, LENGTH])
@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("llama", {"rope_theta": 5e5, "rope_scaling": SCALINGS["llama3"]}),
        ("llama", {"partial_rotary_factor": 0.5, "rope_interleave": True, "rope_scaling": None}),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0, "alpha": 1000.0}}),
        ("hunyuan_v1_dense", {"rope_scaling": {"type": "dynamic", "factor": 1.0, "alpha": 1000.0}}),
        ("hunyuan_v1_moe", {"rope_scaling": {"type": "dynamic", "factor": 1.0, "alpha": 50.0}}),
        ("qwen3", {"rope_theta": 1e6, "rope_scaling": _OLD_YARN | {"attention_factor": 1.5}}),
        ("phi3", _ORIGINAL | {"rope_scaling": _OLD_LONGROPE | {"type": "longrope"}}),
        ("phi3", _ORIGINAL | {"rope_scaling": _OLD_LONGROPE | {"type": "su"}}),
        ("gpt_neox", {"rotary_pct": 0.5, "rotary_emb_base": 500}),
        ("minimax_m2", {"rotary_dim": 16}),
        ("gemma3_text", {"rope_theta": 1e5, "rope_local_base_freq": 99, "rope_scaling": _LINEAR}),
        ("olmo3", {"rope_theta": 1e5, "rope_scaling": YARN}),
        ("modernbert", {"global_rope_theta": 1e5, "local_rope_theta": 99.0}),
        ("deepseek_v3", {"rope_interleave": False, "rope_scaling": _OLD_YARN}),
        ("deepseek_v32", {"rope_interleave": False}),
        ("deepseek_v4", {"qk_rope_head_dim": 16, "compress_rope_theta": 99, "rope_scaling": YARN}),
        ("qwen2_vl_text", {"rope_scaling": {"type": "mrope", "mrope_section": [8, 12, 12]}}),
        ("qwen3_vl_text", {"rope_scaling": {"mrope_section": [1, 4, 30]}}),
        ("qwen3_vl_text", {"rope_scaling": {"mrope_interleaved": False}}),
        ("qwen3_5_text", {"head_dim": 256}),
        ("qwen3_5_text", {}),
        ("glm4v_text", {}),
        ("granite_swa", {"layer_rope_theta": [99, 0, 99, 99]}),
        (
            "granite_swa",
            {"layer_types": ["full_attention", "sliding_attention"] * 2}
            | {"layer_rope_theta": [1e6, 99] * 2},
        ),
        ("molmo2_text", {"rope_scaling": _LINEAR, "rope_scaling_layers": []}),
        ("exaone4", {"sliding_window": None, "layer_types": ["full_attention"] * 4}),
    ],
)
def test_the_keys_of_a_config_json_mean_what_they_do_to_the_model(family, keys, length):
    saved = {"model_type": family} | small_settings(family) | keys
    before = copy.deepcopy(saved)
    assert_rotates_as_its_model(small_config(family, **keys), saved, length)
    assert saved == before


@pytest.mark.parametrize(
    ("whole", "family"),
    [
        ("gemma3", "gemma3_text"),
        ("gemma4", "gemma4_text"),
        ("llama4", "llama4_text"),
        ("mistral3", "ministral3"),
        ("llava", "qwen2"),
        ("qwen3_5", "qwen3_5_text"),
    ],
)
def test_a_nested_text_config_is_the_one_that_counts(whole, family):
    text = {"model_type": family} | small_settings(family)
    saved = {"model_type": whole, "text_config": text}
    assert_rotates_as_its_model(small_config(family), saved)

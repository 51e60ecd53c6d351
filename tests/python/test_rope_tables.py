"""Rope.from_config: types, lengths, unknown families and refusals."""

import importlib

import pytest
import torch
from transformers import AutoConfig, LlamaConfig, PreTrainedConfig

import mortar
from mortar import Rope, Rounding
from mortar.rope_tables.families import FAMILIES, INEXPRESSIBLE
from tiny_models import tiny_config

_ORIGINAL = {"original_max_position_embeddings": 32}
LONGROPE = _ORIGINAL | {
    "rope_type": "longrope",
    "short_factor": [1 + pair / 10 for pair in range(6)],
    "long_factor": [2.0 + pair for pair in range(6)],
}
YARN = _ORIGINAL | {"rope_type": "yarn", "factor": 4.0}
LLAMA3 = _ORIGINAL | {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
sixteen_and_32_bits = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)


def transformers_parts(config):
    """The rotary embedding of a configuration's model, and the modelling module."""
    family = config.model_type.removesuffix("_text")
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    names = [name for name in vars(module) if name.endswith("RotaryEmbedding")]
    (name,) = (name for name in names if "Vision" not in name)
    return getattr(module, name)(config), module


def q_and_k(tokens, width, dtype):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(tokens, 6, width, generator=generator).to(dtype).split([4, 2], dim=1)


def assert_same_rotation(config, rope, positions, width):
    embedding, module = transformers_parts(config)
    q, k = q_and_k(positions.shape[-1], width, rope.cos.dtype)
    tables = embedding(q, positions.unsqueeze(-2))
    expected = module.apply_rotary_pos_emb(q[None], k[None], *tables, unsqueeze_dim=2)
    rounding = Rounding.STAGED if config.model_type == "cohere" else Rounding.EAGER
    actual = mortar.apply_rope(q, k, rope, positions, rounding=rounding)
    for ours, own in zip(actual, expected, strict=True):
        assert torch.equal(ours, own[0])


@sixteen_and_32_bits
@pytest.mark.parametrize(
    ("family", "changes", "rows"),
    [
        ("llama", {}, 128),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}, 128),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}, 300),
        ("llama", {"rope_parameters": LLAMA3}, 128),
        ("qwen3", {"rope_parameters": YARN}, 128),
        ("gpt_oss", {"rope_parameters": YARN | {"truncate": False}}, 128),
        ("phi3", {}, 128),
        ("phi3", _ORIGINAL | {"rope_parameters": LONGROPE}, 32),
        ("phi3", _ORIGINAL | {"rope_parameters": LONGROPE}, 33),
        ("glm4", {}, 128),
        ("cohere", {}, 128),
    ],
)
def test_rotation_is_transformers_bit_for_bit(family, changes, rows, dtype):
    config = tiny_config(family, **changes)
    before = config.to_dict()
    rope = Rope.from_config(config, max_positions=rows, dtype=dtype)
    assert config.to_dict() == before
    assert rope.cos.shape == (rows, rope.dim // 2)
    assert_same_rotation(config, rope, torch.arange(rows).flip(0), getattr(config, "head_dim", 16))


def test_layer_type_is_harmless_where_all_layers_rotate_alike():
    config = tiny_config("gemma2")
    rope = Rope.from_config(config, layer_type=config.layer_types[0])
    assert_same_rotation(config, rope, torch.arange(128), 32)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("sections", [None, [32, 20, 12]], ids=str)
@pytest.mark.parametrize("family", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"])
def test_multimodal_rotation_is_transformers_bit_for_bit(family, sections, dtype):
    parameters = {"rope_type": "default"} | ({"mrope_section": sections} if sections else {})
    text = {"hidden_size": 512, "num_attention_heads": 4, "rope_parameters": parameters}
    config = AutoConfig.for_model(family, text_config=text)
    rope = Rope.from_config(config, max_positions=500, dtype=dtype)
    positions = torch.randint(500, (3, 37), generator=torch.Generator().manual_seed(0))
    assert_same_rotation(config.text_config, rope, positions, 128)


def test_multimodal_fusions_are_qwen3_vls_norms_and_rotation():
    config = AutoConfig.for_model("qwen3_vl_text")
    embedding, module = transformers_parts(config)
    q, k = q_and_k(16, 128, torch.bfloat16)
    weight = torch.linspace(-2, 2, 128).bfloat16()
    positions = torch.randint(500, (3, 16), generator=torch.Generator().manual_seed(0))
    options = {"eps": 1e-6, "rounding": Rounding.EAGER}
    # mortar's own norm, because PyTorch's sums in another order.
    normalized = [mortar.rms_norm(x, weight, **options)[None] for x in (q, k)]
    tables = embedding(q, positions[:, None])
    own_q, own_k = module.apply_rotary_pos_emb(*normalized, *tables, unsqueeze_dim=2)

    rope = Rope.from_config(config, max_positions=500, dtype=torch.bfloat16)
    ours = mortar.qk_norm_rope(q, k, weight, weight, rope, positions, **options)
    torch.testing.assert_close(ours, (own_q[0], own_k[0]), rtol=0, atol=0)
    caches = k.new_zeros(2, 1, *k.shape)
    our_q = mortar.qk_norm_rope_cache(
        q, k, k, weight, weight, rope, positions, *caches, torch.arange(16), **options
    )
    torch.testing.assert_close((our_q, caches[0]), (own_q[0], own_k), rtol=0, atol=0)


def test_angles_stay_f32_under_autocast_and_a_bf16_default():
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.autocast("cpu"):
            rope = Rope.from_config(tiny_config("llama"), max_positions=258)
    finally:
        torch.set_default_dtype(torch.float32)
    assert rope.cos.dtype == torch.float32
    assert rope.cos[256:, 0].tolist() == pytest.approx([-0.03979, 0.81931], abs=1e-5)


def test_reads_the_dict_of_an_older_config_json():
    saved = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 4}
    saved |= {"max_position_embeddings": 128, "rope_theta": 5e5, "rope_scaling": LLAMA3}
    config = tiny_config("llama", rope_parameters=LLAMA3 | {"rope_theta": 5e5})
    assert_same_rotation(config, Rope.from_config(saved), torch.arange(128), 16)


def test_dynamic_scaling_ignores_a_bf16_default_and_spans_many_rows():
    config = tiny_config("llama", rope_parameters={"rope_type": "dynamic", "factor": 3.0})
    torch.set_default_dtype(torch.bfloat16)
    try:
        rope = Rope.from_config(config, max_positions=20_001)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same_rotation(config, rope, torch.arange(20_001), 16)


def test_deepseek_v4_rotates_the_end_of_a_head():
    rope = Rope.from_config(
        {"model_type": "deepseek_v4"}, max_positions=2, layer_type="main", pairing="interleaved"
    )
    assert (rope.offset, rope.dim) == (448, 64)


def test_hunyuan_reads_alpha():
    scaling = {"type": "dynamic", "alpha": 1000.0, "factor": 1.0}
    saved = {"model_type": "hunyuan_v1_dense", "head_dim": 128, "rope_scaling": scaling}
    rope = Rope.from_config(saved | {"rope_theta": 1e4}, pairing="neox")
    assert rope.sin[1, 32].item() == pytest.approx(0.000299, abs=1e-6)


def test_qwen3_5_has_sections_that_its_config_omits():
    rope = Rope.from_config({"model_type": "qwen3_5"}, max_positions=2, pairing="neox")
    assert (rope.sections, rope.section_layout) == ((11, 11, 10), "interleaved")


@pytest.mark.parametrize(
    ("family", "limit", "original", "layer_type", "rows"),
    [
        ("qwen3", 40_960, 32_768, None, 131_072),
        ("qwen3", 200, 32, None, 200),
        ("qwen3", 100, None, None, 400),
        ("olmo3", 100, 64, "sliding_attention", 256),
    ],
)
def test_tables_reach_the_length_that_yarn_gives(family, limit, original, layer_type, rows):
    yarn = {"rope_type": "yarn", "factor": 4.0}
    yarn |= {"original_max_position_embeddings": original} if original else {}
    saved = {"model_type": family, "max_position_embeddings": limit, "rope_scaling": yarn}
    assert len(Rope.from_config(saved, layer_type=layer_type).cos) == rows


@pytest.mark.parametrize(
    ("family", "parameters"),
    [("phi3", LONGROPE), ("phimoe", YARN | {"short_mscale": 1.1, "long_mscale": 1.3})],
)
def test_a_rotation_that_changes_with_the_length_asks_for_it(family, parameters):
    config = tiny_config(family, **_ORIGINAL, rope_parameters=parameters)
    with pytest.raises(mortar.Error, match=r"max_positions is None.* up to 32 tokens"):
        Rope.from_config(config)


def test_a_checkpoints_own_class_is_read_as_transformers_class():
    class Remote(PreTrainedConfig):
        model_type = "deepseek_v3"

    config = Remote(qk_rope_head_dim=16, hidden_size=7168, num_attention_heads=128)
    assert Rope.from_config(config, max_positions=2).dim == 16


@pytest.mark.parametrize(
    ("family", "pairing", "wrong"),
    [("chameleon", "neox", "interleaved"), ("moonshine", "interleaved", "neox")],
)
def test_an_unknown_family_takes_only_the_pairing_of_its_code(family, pairing, wrong):
    config = AutoConfig.for_model(family, hidden_size=320)
    with pytest.raises(mortar.Error, match=f"pairing of a '{family}' model is not known"):
        Rope.from_config(config)
    with pytest.raises(mortar.Error, match="own code rotates otherwise"):
        Rope.from_config(config, pairing=wrong)
    width = 320 // config.num_attention_heads
    assert_same_rotation(config, Rope.from_config(config, pairing=pairing), torch.arange(9), width)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("nanochat", {"pairing": "neox"}, "rotates otherwise"),
        ("qwen3_vl_text", {"pairing": "neox"}, "no known layout"),
        ("qwen3_vl_text", {"pairing": "neox", "section_layout": "chunked"}, "rotates otherwise"),
        ("deepseek_v3", {"pairing": "neox"}, "qk_rope_head_dim"),
        ("granite_swa", {"pairing": "neox"}, "layer_rope_theta"),
        ("ministral3", {"pairing": "neox"}, "llama_4_scaling_beta"),
        ("phi", {"pairing": "neox"}, "cannot rotate a head"),
    ],
)
def test_a_new_family_with_code_or_keys_of_its_own_is_refused(
    family, options, message, monkeypatch
):
    monkeypatch.delitem(FAMILIES, family)
    with pytest.raises(mortar.Error, match=message):
        Rope.from_config({"model_type": family}, max_positions=2, **options)


def test_a_new_multimodal_family_works_with_its_layout(monkeypatch):
    monkeypatch.delitem(FAMILIES, "qwen3_5_text")
    config = AutoConfig.for_model("qwen3_5_text")
    rope = Rope.from_config(config, max_positions=21, pairing="neox", section_layout="interleaved")
    assert_same_rotation(config, rope, torch.arange(21).view(3, 7), 256)


class OwnConfig(PreTrainedConfig):
    model_type = "own"
    hidden_size: int = 64
    num_attention_heads: int = 4
    max_position_embeddings: int = 128
    rope_parameters: dict | None = None


class DerivedConfig(LlamaConfig):
    model_type = "derived"


def test_a_users_own_config_has_the_standard_keys():
    parameters = YARN | {"partial_rotary_factor": 0.5}
    rope = Rope.from_config(OwnConfig(rope_parameters=dict(parameters)), pairing="neox")
    same = tiny_config("gpt_neox", rope_parameters=parameters)
    assert_same_rotation(same, rope, torch.arange(128), 16)


@pytest.mark.parametrize(
    ("cls", "keys", "message"),
    [
        (OwnConfig, {"rope_parameters": {"alpha": 1000.0}}, "alpha"),
        (OwnConfig, {"rotary_dim": 8}, "rotary_dim"),
        (OwnConfig, {"auto_map": {"AutoModel": "modeling_own.Own"}}, "auto_map"),
        (DerivedConfig, {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ],
)
def test_a_users_own_config_with_other_keys_is_refused(cls, keys, message):
    with pytest.raises(mortar.Error, match=message):
        Rope.from_config(cls(**keys), pairing="neox")


@pytest.mark.parametrize("layout", ["chunked", "interleaved"])
@pytest.mark.parametrize("family", INEXPRESSIBLE)
def test_a_rotation_that_no_rope_expresses_is_refused(family, layout):
    with pytest.raises(mortar.Error, match=INEXPRESSIBLE[family]):
        Rope.from_config({"model_type": family}, pairing="interleaved", section_layout=layout)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("config.json", {}, "config is a str"),
        ({"hidden_size": 64}, {}, "model_type is None"),
        ({"model_type": "gpt2"}, {}, "no rope_parameters"),
        ({"model_type": "llama", "rope_scaling": {"rope_type": "x"}}, {}, "rope_type is 'x'"),
        ({"model_type": "llama"}, {"max_positions": 0}, "max_positions is 0"),
        ({"model_type": "llama"}, {"dtype": torch.int8}, "dtype is torch.int8"),
        ({"model_type": "gemma3_text"}, {}, "layer_type is None; expected one of"),
        ({"model_type": "llama", "rope_scaling": {"mrope_section": [8, 28, 28]}}, {}, "layout"),
        ({"model_type": "llama"}, {"pairing": "interleaved"}, "pairing is 'interleaved'"),
        ({"model_type": "qwen2_vl"}, {"section_layout": "interleaved"}, "section_layout is"),
        ({"model_type": "qwen2_vl_text", "hidden_size": 4096}, {}, "mrope_section is"),
        ({"model_type": "llama", "rope_scaling": {"rope_type": "linear"}}, {}, "read config"),
        ({"model_type": "falcon", "alibi": True}, {}, "layers do not rotate"),
        ({"model_type": "granitemoehybrid"}, {}, "layers do not rotate"),
        ({"model_type": "zamba2"}, {}, "layers do not rotate"),
        ({"model_type": "granite_swa", "layer_rope_theta": [9, 99] * 12}, {}, "rotate in 2 ways"),
    ],
)
def test_bad_input_is_named(config, options, message):
    with pytest.raises(mortar.Error, match=f"Rope.from_config: .*{message}"):
        Rope.from_config(config, **options)

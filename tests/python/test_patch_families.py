"""Every family, patched, against Transformers' own code."""

import pytest
import torch

import mortar
from mortar import Rounding
from mortar.diverge.trace import trace
from mortar.patching.digests import KNOWN
from mortar.patching.families import FAMILIES
from tiny_models import (
    SETTINGS,
    assert_close,
    calls_in,
    logits_of,
    patched_copy,
    some_tokens,
    tiny_model,
)

# The calls in one pass over two layers, counted from each architecture.
_LLAMA = {"rms_norm": 5, "apply_rope": 2, "gated_activation": 2}
_QWEN3 = {"rms_norm": 5, "qk_norm_rope": 2, "gated_activation": 2}
CALLS = {
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3,
    "phi3": _LLAMA,
    "gemma2": _LLAMA | {"rms_norm": 9},
    "gemma3_text": _QWEN3 | {"rms_norm": 9},
    "olmo2": _LLAMA | {"rms_norm": 9},
    "cohere": {"layer_norm": 3, "apply_rope": 2, "gated_activation": 2},
    "glm4": _LLAMA | {"rms_norm": 9},
    "gpt_oss": _LLAMA,
    "deepseek_v3": {"rms_norm": 9, "apply_rope": 2, "gated_activation": 3},
    "deepseek_v32": {"rms_norm": 9, "layer_norm": 2, "apply_rope": 4, "gated_activation": 3},
    "gpt2": {"layer_norm": 5},
}
UNFUSED_RESIDUAL = {"olmo2", "cohere", "gpt2"}


def beyond_noise(model, patched):
    differences = trace(model, patched, some_tokens(1, 48)[0].tolist(), max_error=0)
    return {found.operator for found in differences if not found.noise}


def test_every_family_is_tested():
    assert {name.removesuffix("_text") for name in CALLS} == set(FAMILIES)
    assert set(CALLS) == set(SETTINGS)
    assert set(KNOWN) == {family.name for family in FAMILIES.values()}


@pytest.mark.parametrize("family", CALLS)
def test_f32_logits_and_tokens(family):
    model = tiny_model(family)
    patched = patched_copy(model)
    assert calls_in(model) == {}
    assert calls_in(patched) == CALLS[family]
    assert_close(logits_of(patched), logits_of(model))

    prompt = some_tokens()
    mask = torch.ones_like(prompt)
    mask[0, :3] = 0
    own, ours = (
        each.generate(prompt, attention_mask=mask, max_new_tokens=4, do_sample=False)
        for each in (model, patched)
    )
    assert torch.equal(ours, own)


@pytest.mark.parametrize("family", CALLS)
def test_residual_is_fused_where_a_norm_follows_it(family):
    report = mortar.patch(tiny_model(family))
    fused = [entry for entry in report.replaced if "residual add + rms_norm" in entry.operators]
    assert len(fused) == (0 if family in UNFUSED_RESIDUAL else 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("family", CALLS)
def test_each_operator_rounds_where_the_family_does(family, dtype):
    model = tiny_model(family, dtype)
    patched = patched_copy(model)
    assert calls_in(patched) == CALLS[family]
    assert beyond_noise(model, patched) == ({"GptOssExperts"} if family == "gpt_oss" else set())


@pytest.mark.parametrize(
    ("family", "flag", "operators"),
    [
        ("llama", Rounding.NORM, {"rms_norm"}),
        ("llama", Rounding.ROPE, {"apply_rope"}),
        ("llama", Rounding.GATE, {"gated_activation"}),
        ("llama", Rounding.RESIDUAL, {"rms_norm"}),
        ("qwen3", Rounding.HANDOFF, {"qk_norm_rope"}),
        ("gemma2", Rounding.NORM, {"rms_norm"}),
        ("cohere", Rounding.ROPE, {"apply_rope"}),
    ],
)
def test_one_wrong_flag_is_seen(family, flag, operators):
    model = tiny_model(family, torch.bfloat16)
    wrong = FAMILIES[family].rounding ^ flag
    assert beyond_noise(model, patched_copy(model, rounding=wrong)) == operators


def test_report_says_what_the_flags_cannot_express():
    assert "No flag expresses that" in str(mortar.patch(tiny_model("gpt_oss")))
    assert "No flag" not in str(mortar.patch(tiny_model("llama")))


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_each_expert_implementation(family, implementation):
    model = tiny_model(family, num_experts_per_tok=4)
    model.set_experts_implementation(implementation)
    patched = patched_copy(model)
    dense, sparse = (1, 1) if family == "qwen3_moe" else (0, 2)
    each = 4 if implementation == "eager" else 1
    assert calls_in(patched)["gated_activation"] == dense + sparse * each
    assert_close(logits_of(patched), logits_of(model))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("deepseek_v3", {"rope_interleave": False}),
        ("llama", {"hidden_act": "gelu"}),
        ("llama", {"hidden_act": "relu2"}),
        ("llama", {"hidden_act": "swish"}),
        ("llama", {"attn_implementation": "eager"}),
        ("cohere", {"use_qk_norm": True}),
    ],
    ids=str,
)
def test_variants(family, changes):
    model = tiny_model(family, **changes)
    patched = patched_copy(model)
    assert calls_in(patched) == CALLS[family]
    assert_close(logits_of(patched), logits_of(model))


@pytest.mark.parametrize("family", ["glm4", "deepseek_v3"])
@torch.no_grad()
def test_a_cache_filled_unpatched_serves_the_patched_model(family):
    model, tokens = tiny_model(family), some_tokens()
    expected = model(tokens).logits[:, -1:]
    cache = model(tokens[:, :-1], use_cache=True).cache
    mortar.patch(model)
    actual = model(tokens[:, -1:], cache=cache).logits
    assert_close(actual, expected)

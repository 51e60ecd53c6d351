"""By default, mortar diverge fails broken models and passes honest ones."""

import copy
import functools

import pytest
import torch

import mortar
from mortar.diverge.comparison import compare
from tiny_models import LetterTokenizer, tiny_model

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
LAYER = "model.layers.1"


def verdict(family, dtype, change, **options):
    baseline = tiny_model(family, dtype)
    candidate = copy.deepcopy(baseline)
    change(candidate)
    return compare(
        baseline, candidate, LetterTokenizer(), ["a longer one", "x"], steps=4, **options
    )


def after(name, change):
    return lambda model: model.get_submodule(name).register_forward_hook(lambda _, x, y: change(y))


def assign(name, attribute, value):
    return lambda model: setattr(model.get_submodule(name), attribute, value)


def scale_logits(factor):
    return after("lm_head", lambda logits: factor * logits)


gelu_in_one_layer = assign(f"{LAYER}.mlp", "act_fn", torch.nn.GELU())


def nudge_norms(model):
    """Moves every output of every norm one unit away from zero."""
    for name, _ in model.named_modules():
        if name.endswith("norm"):
            after(name, lambda y: torch.nextafter(y, 2 * y))(model)


def sharpen_the_result(model):
    forward = model.forward

    def sharpened(**inputs):
        output = forward(**inputs)
        output.logits = 1.5 * output.logits
        return output

    model.forward = sharpened


FAULTS = {
    "GELU": (gelu_in_one_layer, "GELU"),
    "logits times 1.5": (scale_logits(1.5), "Linear"),
    "logits times 0.96": (scale_logits(0.96), "Linear"),
    "scaled at the very end": (sharpen_the_result, "LlamaForCausalLM"),
    "a wrong eps": (assign("model.layers.0.input_layernorm", "variance_epsilon", 2e-3), "rms_norm"),
    "attention's scale": (assign(f"{LAYER}.self_attn", "scaling", 0.27), "attention"),
    "a lost column": (
        after(f"{LAYER}.input_layernorm", lambda y: y * (torch.arange(64) < 63)),
        "rms_norm",
    ),
    "only in decoding": (
        after(f"{LAYER}.mlp.up_proj", lambda y: 1.1 * y if y.shape[1] == 1 else y),
        "Linear",
    ),
}


@DTYPES
@pytest.mark.parametrize("name", FAULTS)
def test_a_broken_operator_fails_whatever_the_tokens(name, dtype):
    change, operator = FAULTS[name]
    result = verdict("llama", dtype, change, near_tie=100.0, max_kl=100.0)
    assert not result.passed
    assert result.first_fault.operator == operator


def test_wrong_experts_fail():
    change = after(f"{LAYER}.mlp.gate", lambda routes: (*routes[:2], (routes[2] + 1) % 4))
    result = verdict("qwen3_moe", torch.bfloat16, change, near_tie=100.0, max_kl=100.0)
    assert result.first_fault.module == f"{LAYER}.mlp.gate"


@DTYPES
def test_a_fault_that_only_a_batch_shows_fails_by_its_probabilities(dtype):
    result = verdict("llama", dtype, after("lm_head", lambda y: 1.5 * y if len(y) > 1 else y))
    assert result.differences == ()
    assert not any(prompt.differing for prompt in result.prompts)
    assert not result.passed


HONEST = {
    "norms one unit off": nudge_norms,
    "patched": mortar.patch,
    "rounded once": functools.partial(mortar.patch, rounding=mortar.Rounding.ONCE),
    "eager attention": lambda model: model.set_attn_implementation("eager"),
}


@DTYPES
@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt_oss"])
@pytest.mark.parametrize("name", HONEST)
def test_an_honest_pair_passes(name, family, dtype):
    assert verdict(family, dtype, HONEST[name]).passed


def test_a_narrower_candidate_is_held_to_its_own_type():
    result = verdict("llama", torch.float32, lambda model: model.bfloat16())
    assert result.differences
    assert result.passed

"""SmolLM2-135M-Instruct, patched, in the examples, and with a planted fault.

The first run downloads its 270 MB. Run with -rP to see the differences that bf16 gives.
"""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StopStringCriteria

import mortar
from mortar.diverge.comparison import compare
from mortar.diverge.prompts import PROMPTS
from mortar.diverge.ways import parse_way
from test_diverge_verdicts import gelu_in_one_layer, nudge_norms, scale_logits
from tiny_models import calls_in, kernel_calls, some_tokens, tiny_model

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 48
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(NAME, padding_side="left")


@pytest.fixture(scope="module")
def f32_model():
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


@pytest.fixture(scope="module")
def bf16_model():
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)


@pytest.fixture(scope="module")
def f32_tokens(f32_model, tokenizer):
    return greedy_tokens(f32_model, tokenizer)


@pytest.fixture(scope="module")
def paged_generate():
    return runpy.run_path(str(EXAMPLES / "paged_generate.py"))["generate"]


def greedy_tokens(model, tokenizer):
    batch = tokenizer(list(PROMPTS), padding=True, return_tensors="pt")
    output = model.generate(**batch, do_sample=False, max_new_tokens=STEPS, eos_token_id=None)
    tokens = output[:, batch.input_ids.shape[1] :]
    assert tokens.shape == (6, STEPS)
    return tokens.tolist()


def test_f32_generates_the_same_tokens(f32_model, tokenizer, f32_tokens):
    patched = parse_way("patched").build(f32_model)
    assert calls_in(patched) == {"rms_norm": 61, "apply_rope": 30, "gated_activation": 30}
    assert greedy_tokens(patched, tokenizer) == f32_tokens


def test_bf16_differs_only_at_near_ties(bf16_model, tokenizer):
    result = compare(bf16_model, parse_way("patched").build(bf16_model), tokenizer, steps=STEPS)
    for prompt in result.prompts:
        print(f"{prompt.prompt!r}: {len(prompt.differing)} of {STEPS} tokens differ")
        for step in prompt.differing:
            print(f"  step {step.step}: rank {step.rank}, logit margin {step.margin}")
    assert result.passed
    assert result.first_beyond_noise is None


def test_a_rounding_fault_in_one_layer_is_traced_to_it(bf16_model, tokenizer):
    faulty = parse_way("patched").build(bf16_model)
    mortar.patch(faulty.model.layers[17].mlp, rounding=mortar.Rounding.ONCE)
    result = compare(bf16_model, faulty, tokenizer, PROMPTS[:1], steps=4)
    found = [(found.layer, found.operator) for found in result.differences if not found.noise]
    assert found == [(17, "gated_activation")]


@pytest.mark.parametrize("change", [gelu_in_one_layer, scale_logits(1.5), nudge_norms])
def test_bf16_verdicts(bf16_model, tokenizer, change):
    candidate = parse_way("unpatched").build(bf16_model)
    change(candidate)
    result = compare(bf16_model, candidate, tokenizer, PROMPTS[:1], steps=3)
    assert result.passed == (change is nudge_norms)


def test_paged_example_gives_transformers_tokens(f32_model, tokenizer, f32_tokens, paged_generate):
    prompts = [tokenizer.encode(prompt) for prompt in PROMPTS]
    assert paged_generate(f32_model, prompts, STEPS) == f32_tokens


def test_paged_example_runs_qwen3(paged_generate):
    model, prompts = tiny_model("qwen3"), some_tokens()
    expected = model.generate(prompts, do_sample=False, max_new_tokens=24)[:, -24:]
    assert paged_generate(model, prompts.tolist(), 24) == expected.tolist()
    options = {"do_sample": True, "top_k": 0, "custom_generate": mortar.Sampler([5, 6])}
    expected = model.generate(prompts, temperature=0.7, top_p=0.9, max_new_tokens=24, **options)
    assert paged_generate(model, prompts.tolist(), 24, 5, 0.7, 0.9) == expected[:, -24:].tolist()
    calls = kernel_calls(lambda: paged_generate(model, prompts.tolist(), 1))
    assert calls["qk_norm_rope_cache"] == 2


def test_the_sampler_takes_stop_strings_as_a_criterion_only(f32_model, tokenizer):
    options = dict(tokenizer("1, 2,", return_tensors="pt"), custom_generate=mortar.Sampler())
    with pytest.raises(ValueError, match="stop strings"):
        f32_model.generate(**options, stop_strings=["3"], tokenizer=tokenizer, max_new_tokens=5)
    criteria = [StopStringCriteria(tokenizer, ["3"])]
    output = f32_model.generate(**options, stopping_criteria=criteria, max_new_tokens=5)
    assert tokenizer.decode(output[0]) == "1, 2, 3"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_generate_runs_as_a_script(run_example):
    options = ["--dtype=float32", "--tokens=4", "--prefill=8", "--repeats=1"]
    printed = run_example("generate.py", *options)
    assert "4 of 4 tokens agree" in printed
    assert printed.partition("Sampled with seed 0:")[2].strip()


def test_paged_generate_runs_as_a_script(run_example, tokenizer, f32_tokens):
    printed = run_example("paged_generate.py", "--tokens=3", "--temperature=0", PROMPTS[0])
    assert printed.strip() == PROMPTS[0] + tokenizer.decode(f32_tokens[0][:3])

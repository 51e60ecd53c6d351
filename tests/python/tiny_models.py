"""Two-layer models of each family, with random weights."""

import copy
from collections import Counter

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import mortar

VOCABULARY = 96
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_EXPERTS = {"moe_intermediate_size": 32, "num_experts_per_tok": 2}
_DEEPSEEK = _EXPERTS | {
    "num_key_value_heads": 4,
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
}
_MIXED_LAYERS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8}

SETTINGS = {
    "llama": {},
    "mistral": {},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "qwen3_moe": _EXPERTS | {"head_dim": 32, "num_experts": 4, "mlp_only_layers": [0]},
    "phi3": {"partial_rotary_factor": 0.75},
    "gemma2": {"head_dim": 32, "query_pre_attn_scalar": 32},
    "gemma3_text": _MIXED_LAYERS | {"head_dim": 32, "query_pre_attn_scalar": 32},
    "olmo2": {},
    "cohere": {"logit_scale": 1.0},
    "glm4": {"head_dim": 32},
    "gpt_oss": _MIXED_LAYERS
    | {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 1.5},
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": _DEEPSEEK | {"index_n_heads": 16, "index_head_dim": 32, "index_topk": 6},
    "gpt2": {},
}


def tiny_config(family, **changes):
    settings = _COMMON | SETTINGS.get(family, {}) | changes
    return AutoConfig.for_model(family, **copy.deepcopy(settings))  # It edits nested dicts.


def randomise(module):
    """Gives every parameter a value that matters: a norm's ones or zeros would hide a mistake."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in module.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            is_scale = ("norm" in name or "ln_" in name) and name.endswith("weight")
            weight.copy_(weight + 0.3 * noise if is_scale else 0.125 * noise)
    return module.eval()


def tiny_model(family, dtype=torch.float32, **changes):
    model = AutoModelForCausalLM.from_config(tiny_config(family, **changes), dtype=dtype)
    return randomise(model)


def patched_copy(model, **options):
    patched = copy.deepcopy(model)
    mortar.patch(patched, **options)
    return patched


def some_tokens(batch=2, length=12):
    return torch.randint(2, VOCABULARY, (batch, length), generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def logits_of(model, **options):
    return model(some_tokens(), **options).logits


def assert_close(actual, expected, **options):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4, **options)


def reasons(report):
    return {entry.name: entry.reason for entry in report.left}


def kernel_calls(function):
    """How often each of mortar's operators reaches PyTorch's dispatcher during `function()`."""
    calls = Counter()

    class Counting(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "mortar":
                calls[operator.name().removeprefix("mortar::")] += 1
            return operator(*args, **(kwargs or {}))

    with Counting():
        function()
    return dict(calls)


def calls_in(model):
    return kernel_calls(lambda: logits_of(model))


class LetterTokenizer:
    """One token for each printable ASCII character."""

    def encode(self, text):
        return [(ord(letter) - 32) % VOCABULARY for letter in text]

    def decode(self, tokens):
        return "".join(chr(32 + token) for token in tokens)

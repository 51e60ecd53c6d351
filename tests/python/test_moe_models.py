"""The routers of docs/moe.md and the layer of examples/moe_layer.py, beside Transformers' own.

Run as a script, this file is one rank.
"""

import importlib
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import mortar
from helpers import assert_same_bits, gaussian
from test_distributed import be_a_rank, run_ranks

EXAMPLE = Path(__file__).parents[2] / "examples/moe_layer.py"
moe_layer = runpy.run_path(EXAMPLE)["moe_layer"]

HIDDEN, TOKENS = 64, 300
SOFTMAX = {"scoring": "softmax", "renormalize": True}


def module_of(model_type, class_name, **settings):
    """With the default configuration's experts, and no parameter or bias that hides a mistake."""
    from transformers import AutoConfig

    config = AutoConfig.for_model(model_type, hidden_size=HIDDEN, **settings)
    config._experts_implementation = "eager"
    source = type(config).__module__.replace("configuration_", "modeling_")
    module = getattr(importlib.import_module(source), class_name)(config).requires_grad_(False)
    for seed, tensor in enumerate(module.state_dict().values(), 1):
        noise = gaussian(*tensor.shape, dtype=torch.float32, seed=seed)
        if tensor.is_floating_point():
            tensor.add_(noise / 10) if tensor.ndim == 1 else tensor.copy_(noise / 5)
        else:
            tensor.copy_(torch.rand(len(tensor), module.num_experts).topk(module.top_k)[1])
    return config, module


def deepseek_v3(config, router):
    return {
        **{"scoring": "sigmoid", "renormalize": config.norm_topk_prob},
        **{"bias": router.e_score_correction_bias, "scale": config.routed_scaling_factor},
        **{"groups": config.n_group, "top_groups": config.topk_group},
    }


def deepseek_v4(config, router):
    has_bias = hasattr(router, "e_score_correction_bias")
    choice = {"bias": router.e_score_correction_bias} if has_bias else {"ids": router.tid2eid}
    scale = config.routed_scaling_factor
    return {"scoring": "sqrt_softplus", "renormalize": True, "scale": scale, **choice}


def qwen3(config, _):
    return {"scoring": "softmax", "renormalize": config.norm_topk_prob}


def gemma4(_, router):
    return SOFTMAX | {"expert_scales": router.per_expert_scale}


ROUTERS = [
    ("mixtral", "MixtralTopKRouter", lambda *_: SOFTMAX, {}),
    ("qwen3_moe", "Qwen3MoeTopKRouter", qwen3, {"norm_topk_prob": True}),
    ("qwen3_moe", "Qwen3MoeTopKRouter", qwen3, {"norm_topk_prob": False}),
    ("deepseek_v3", "DeepseekV3TopkRouter", deepseek_v3, {}),
    ("deepseek_v3", "DeepseekV3TopkRouter", deepseek_v3, {"norm_topk_prob": False}),
    ("deepseek_v4", "DeepseekV4TopKRouter", deepseek_v4, {}),
    ("deepseek_v4", "DeepseekV4HashRouter", deepseek_v4, {"vocab_size": TOKENS}),
    ("glm_moe_dsa", "GlmMoeDsaTopkRouter", deepseek_v3, {}),
    ("glm5_next_text", "Glm5NextTextTopkRouter", deepseek_v3, {}),
    ("gpt_oss", "GptOssTopKRouter", lambda *_: SOFTMAX, {}),
    ("gemma4_text", "Gemma4TextRouter", gemma4, {"num_experts": 128, "top_k_experts": 8}),
    ("llama4_text", "Llama4Router", lambda *_: {"scoring": "sigmoid", "renormalize": False}, {}),
]


@pytest.mark.parametrize(("model_type", "name", "arguments_of", "settings"), ROUTERS)
def test_routers(model_type, name, arguments_of, settings):
    config, router = module_of(model_type, name, **settings)
    x, projected = gaussian(TOKENS, HIDDEN, dtype=torch.float32), []
    if name == "Gemma4TextRouter":  # It returns no logits.
        router.proj.register_forward_hook(lambda *call: projected.append(call[2]))
    results = router(x, torch.arange(TOKENS)) if "Hash" in name else router(x)

    def for_every_expert(logits, weights, ids):
        return torch.zeros_like(logits).scatter_(1, ids.long(), weights)

    if name == "Llama4Router":
        (expected, logits), top_k = results, router.top_k
    else:
        expected, top_k = for_every_expert(*results), results[2].shape[1]
        logits = (projected or results)[0]
    routed = mortar.moe_route(logits, top_k, **arguments_of(config, router))
    torch.testing.assert_close(for_every_expert(logits, *routed), expected, rtol=2e-6, atol=0)


def parameters_of(layer):
    return layer.router.weight, layer.experts.gate_up_proj, layer.experts.down_proj


def small_layer():
    """Transformers' layer as its parameters, an input, and its output."""
    sizes = {"intermediate_size": 32, "num_local_experts": 10, "num_experts_per_tok": 3}
    _, layer = module_of("granitemoe", "GraniteMoeMoE", **sizes)
    x = gaussian(37, HIDDEN, dtype=torch.float32)
    return parameters_of(layer), x, layer(x[None])[0]


def test_the_layer_equals_transformers():
    parameters, x, expected = small_layer()
    torch.testing.assert_close(moe_layer(x, *parameters, 3), expected)


def test_the_example_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out.startswith("tensor([[")


@pytest.mark.usefixtures("empty_caches")
def test_one_compiled_graph_serves_every_count_of_tokens():
    parameters, x, _ = small_layer()
    router, *experts = (each.bfloat16() for each in parameters)
    arguments = router, *(each[:5] for each in experts), 3, torch.arange(-5, 5).clamp(min=-1)
    compiled = torch.compile(moe_layer, fullgraph=True)
    for tokens, stance in [(37, "default"), (2, "fail_on_recompile"), (20, "fail_on_recompile")]:
        part = x[:tokens].bfloat16()
        torch._dynamo.mark_dynamic(part, 0)
        with torch.compiler.set_stance(stance):
            assert_same_bits(compiled(part, *arguments), moe_layer(part, *arguments))


def run_rank(rank, ranks):
    """Experts are dealt round the ranks. The inputs lie beside the store."""
    (router, *experts), x, expected = torch.load(Path(sys.argv[2]).with_name("layer.pt"))
    ids = torch.arange(len(router))
    expert_map = torch.where(ids % ranks == rank, ids // ranks, -1)
    y = moe_layer(x, router, *(each[rank::ranks] for each in experts), 3, expert_map)
    assert not torch.allclose(y, expected, atol=0.1)
    dist.all_reduce(y)
    torch.testing.assert_close(y, expected)


def test_experts_split_over_two_gloo_ranks(tmp_path):
    torch.save(small_layer(), tmp_path / "layer.pt")
    run_ranks(__file__, tmp_path)


@pytest.mark.large
@torch.no_grad()
def test_the_layer_on_granites_weights():
    """Run with -rP to see the differences."""
    from transformers import AutoModel, AutoTokenizer

    name = "ibm-granite/granite-3.1-1b-a400m-instruct"
    options = {"num_hidden_layers": 1, "dtype": torch.float32, "experts_implementation": "eager"}
    model, calls = AutoModel.from_pretrained(name, **options), []
    layer = model.layers[0].block_sparse_moe
    layer.register_forward_hook(lambda _, inputs, y: calls.append((inputs[0][0], y[0])))
    model(**AutoTokenizer.from_pretrained(name)(EXAMPLE.read_text("utf-8"), return_tensors="pt"))
    (x, exact), top_k = calls[0], layer.router.top_k

    def errors(y):
        return (y - exact).norm(dim=1) / exact.norm(dim=1)

    worst = errors(moe_layer(x, *parameters_of(layer), top_k)).max()
    # In bf16 logits tie, and either side may then take other experts than f32 does.
    x, layer = x.bfloat16(), layer.bfloat16()
    ours = errors(moe_layer(x, *parameters_of(layer), top_k)).median()
    theirs = errors(layer(x[None])[0]).median()
    print(f"{len(x)} tokens; f32: {worst:.1e} at most; bf16: {ours:.1e}, Transformers {theirs:.1e}")
    assert worst < 1e-5
    assert ours <= theirs


if __name__ == "__main__":
    be_a_rank(run_rank)

"""A patch never drops code that is not the code it knows, whenever that was put in."""

import copy
import functools
import importlib.util
import sys
import types
from pathlib import Path

import pytest
import torch
from torch.nn.utils import parametrize
from transformers import activations
from transformers.models.cohere import modeling_cohere as cohere
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek
from transformers.models.gemma3 import modeling_gemma3 as gemma3
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss
from transformers.models.llama import modeling_llama as llama
from transformers.models.qwen3 import modeling_qwen3 as qwen3

import mortar
from tiny_models import (
    assert_close,
    calls_in,
    logits_of,
    patched_copy,
    reasons,
    some_tokens,
    tiny_model,
)

LAYER = "model.layers.1"
ATTENTION, MLP = f"{LAYER}.self_attn", f"{LAYER}.mlp"
NORM = f"{LAYER}.post_attention_layernorm"


def doubled(function):
    """`function` with its results doubled, under its own name and module."""

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        return (
            tuple(x if x is None else 2 * x for x in result)
            if type(result) is tuple
            else 2 * result
        )

    return wrapper


def double(owner, name):
    """A change to a global or a class, or to the model's module of this name."""

    def change(model, monkeypatch):
        target = model.get_submodule(owner) if isinstance(owner, str) else owner
        monkeypatch.setattr(target, name, doubled(getattr(target, name)))

    return change


def assign(owner, name, value):
    def change(model, monkeypatch):
        target = model.get_submodule(owner) if isinstance(owner, str) else owner
        monkeypatch.setattr(target, name, value)

    return change


def kernelize_the_rotation(model, monkeypatch):
    function = llama.apply_rotary_pos_emb
    if not isinstance(function, torch.nn.Module):
        pytest.skip("the kernels package is not installed")
    (private,) = model.get_submodule(ATTENTION)._kernel_funcs.values()
    private.forward = types.MethodType(lambda _, q, k, *tables, **axis: (q, k), private)


CHANGES = {
    "apply_rotary_pos_emb": ("llama", ATTENTION, double(llama, "apply_rotary_pos_emb")),
    "rotate_half": ("llama", ATTENTION, double(llama, "rotate_half")),
    "rotate_half in a fusion": ("qwen3", ATTENTION, double(qwen3, "rotate_half")),
    "another family's rotate_half": (
        "llama",
        ATTENTION,
        assign(llama, "rotate_half", cohere.rotate_half),
    ),
    "reloaded in place": (
        "llama",
        ATTENTION,
        assign(llama.rotate_half, "__code__", (lambda x: -x).__code__),
    ),
    "gpt-oss's helper": ("gpt_oss", ATTENTION, double(gpt_oss, "_apply_rotary_emb")),
    "DeepSeek's": ("deepseek_v3", ATTENTION, double(deepseek, "apply_rotary_pos_emb_interleave")),
    "a hub kernel": ("llama", ATTENTION, kernelize_the_rotation),
    "attention's class": ("llama", ATTENTION, double(llama.LlamaAttention, "forward")),
    "a layer's class": ("llama", LAYER, double(llama.LlamaDecoderLayer, "forward")),
    "an MLP's class": ("llama", MLP, double(llama.LlamaMLP, "forward")),
    "a norm's class": ("qwen3", NORM, double(qwen3.Qwen3RMSNorm, "forward")),
    "one norm": ("llama", NORM, double(NORM, "forward")),
    "a norm's helper": ("gemma3_text", NORM, double(gemma3.Gemma3RMSNorm, "_norm")),
    "one norm's helper": (
        "gemma3_text",
        f"{ATTENTION}.q_norm",
        double(f"{ATTENTION}.q_norm", "_norm"),
    ),
    "torch.rsqrt": ("llama", NORM, double(torch, "rsqrt")),
    "LayerNorm": ("gpt2", "transformer.ln_f", double(torch.nn.LayerNorm, "forward")),
    "F.layer_norm": ("gpt2", "transformer.ln_f", double(torch.nn.functional, "layer_norm")),
    "an activation's class": ("llama", MLP, double(activations.SiLUActivation, "forward")),
    "one activation": ("llama", MLP, double(f"{MLP}.act_fn", "forward")),
    "another activation": ("llama", MLP, assign(MLP, "act_fn", torch.nn.Tanh())),
    "F.silu": ("llama", MLP, double(torch.nn.functional, "silu")),
    "a GELU's act": ("gemma3_text", MLP, assign(f"{MLP}.act_fn", "act", torch.tanh)),
    "the experts' gate": (
        "gpt_oss",
        f"{MLP}.experts",
        double(gpt_oss.GptOssExperts, "_apply_gate"),
    ),
    "one gate": ("gpt_oss", f"{MLP}.experts", double(f"{MLP}.experts", "_apply_gate")),
}


@pytest.mark.filterwarnings("ignore:mortar.patch replaced nothing")
@pytest.mark.parametrize("name", CHANGES)
def test_code_replaced_before_patching_is_left_and_reported(name, monkeypatch):
    family, module, change = CHANGES[name]
    model = tiny_model(family)
    stock = logits_of(patched_copy(model))  # Nothing that this leaves behind may be trusted.
    change(model, monkeypatch)
    expected = logits_of(model)
    assert (expected - stock).abs().max() > 1e-2
    reason = reasons(mortar.patch(model))[module]
    assert any(words in reason for words in ("replaced", "changed", "not the code", "not have"))
    assert_close(logits_of(model), expected)


@pytest.mark.parametrize("name", CHANGES)
def test_code_replaced_after_patching_runs(name, monkeypatch):
    family, _, change = CHANGES[name]
    model = tiny_model(family)
    patched = patched_copy(model)
    calls = calls_in(patched)
    with monkeypatch.context() as scope:
        change(model, scope)
        expected = logits_of(model)
    assert calls_in(patched) == calls
    change(patched, monkeypatch)
    assert_close(logits_of(patched), expected)


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
def test_a_compiled_model_follows_a_replacement(family, monkeypatch):
    model = tiny_model(family)
    patched, graphs = patched_copy(model), []

    def backend(graph, _inputs):
        graphs.append(graph.code)
        return graph

    compiled = torch.compile(patched, fullgraph=True, backend=backend)
    assert_close(logits_of(compiled), logits_of(model))
    assert all(f"mortar.{name}" in graphs[0] for name in calls_in(patched))
    home = sys.modules[type(model).__module__]
    monkeypatch.setattr(home, "rotate_half", lambda x: -x)
    assert_close(logits_of(compiled), logits_of(model))


def test_a_change_to_a_patched_modules_class_runs_and_reaches_no_later_patch(monkeypatch):
    model = tiny_model("qwen3")
    first = patched_copy(model)
    with monkeypatch.context() as scope:
        double(type(model.model.norm), "forward")(model, scope)
        expected = logits_of(model)
    double(type(first.model.norm), "forward")(first, monkeypatch)
    assert_close(logits_of(first), expected)
    assert_close(logits_of(patched_copy(model)), logits_of(model))


@pytest.fixture
def editable(tmp_path, monkeypatch):
    """Imports Llama's modelling file from a copy, with edits before and after the import."""

    def build(before=("", ""), after=("", "")):
        text, path = Path(llama.__file__).read_text(encoding="utf-8"), tmp_path / "modeling.py"
        assert before[0] in text
        assert after[0] in text
        path.write_text(text.replace(*before), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(llama.__name__, path)
        module = importlib.util.module_from_spec(spec)
        stock = tiny_model("llama")
        monkeypatch.setitem(sys.modules, llama.__name__, module)
        spec.loader.exec_module(module)
        model = module.LlamaForCausalLM(stock.config).eval()
        model.load_state_dict(stock.state_dict())
        path.write_text(text.replace(*before).replace(*after), encoding="utf-8")
        return model

    return build


@pytest.mark.filterwarnings("ignore:mortar.patch replaced nothing")
@pytest.mark.parametrize(
    ("edits", "module", "reason"),
    [
        ({"after": ("return down_proj", "return -down_proj")}, MLP, "changed since"),
        ({"after": ("import torch\n", "import torch\n" * 30)}, MLP, "changed since"),
        ({"after": ("import torch\n", "import (\n")}, MLP, "changed since"),
        ({"before": ("(-x2, x1)", "(x2, -x1)")}, ATTENTION, "rotate_half is not the code"),
        ({"before": ("pow(2)", "pow(4)")}, NORM, "its forward is not the code"),
    ],
    ids=["edited", "moved", "unparsable", "edited rotation", "edited norm"],
)
def test_an_edited_source_file(editable, edits, module, reason):
    model = editable(**edits)
    expected = logits_of(model)
    assert reason in reasons(mortar.patch(model))[module]
    assert_close(logits_of(model), expected)


def test_an_edit_beside_the_replaced_lines_is_kept(editable):
    model = editable(before=("return down_proj", "return -down_proj  # Edited."))
    expected = logits_of(model)
    mortar.patch(model)
    assert calls_in(model) == {"rms_norm": 5, "apply_rope": 2, "gated_activation": 2}
    assert_close(logits_of(model), expected)


def test_without_source_nothing_is_recognised(editable):
    model = editable()
    Path(sys.modules[llama.__name__].__file__).unlink()
    with pytest.warns(UserWarning, match="replaced nothing in this LlamaForCausalLM"):
        assert "is not installed" in str(mortar.patch(model))


def gradients(model):
    model(some_tokens()).logits.sum().backward()
    return [weight.grad for weight in model.parameters()]


@pytest.mark.parametrize("remove", [False, True])
def test_unpatch_restores_a_parametrized_module(remove):
    model = tiny_model("llama")
    patched = patched_copy(model)
    for each in (model, patched):
        parametrize.register_parametrization(each.get_submodule(NORM), "weight", torch.nn.Tanh())
    assert_close(logits_of(patched), logits_of(model))
    mortar.unpatch(patched)
    norm = patched.get_submodule(NORM)
    assert type(norm).__bases__ == (llama.LlamaRMSNorm,)
    if remove:
        for each in (model, patched):
            parametrize.remove_parametrizations(each.get_submodule(NORM), "weight")
        assert type(norm) is llama.LlamaRMSNorm
    torch.testing.assert_close(gradients(patched), gradients(model), rtol=0, atol=0)


def test_unpatch_reaches_a_forward_that_a_wrapper_kept():
    model = patched_copy(tiny_model("llama"))
    for name in (NORM, MLP, ATTENTION, LAYER):
        module = model.get_submodule(name)
        module.forward = doubled(module.forward)
    mortar.unpatch(model)
    assert calls_in(model) == {}


def test_a_class_derived_from_a_patched_one_survives_copying_and_unpatching():
    model = patched_copy(tiny_model("llama"))
    norm = model.model.norm

    class Doubling(type(norm)):
        def forward(self, x):
            return 2 * super().forward(x)

    expected = 2 * logits_of(model)
    norm.__class__ = Doubling
    assert_close(logits_of(copy.deepcopy(model)), expected)
    mortar.unpatch(model)
    assert Doubling.__bases__ == (llama.LlamaRMSNorm,)
    assert_close(logits_of(model), expected)

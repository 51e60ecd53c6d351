"""What patching a model changes, and what it leaves working."""

import copy
import gc
import pickle
import traceback
import weakref

import pytest
import torch
from transformers import AutoModelForCausalLM
from transformers.models.qwen3 import modeling_qwen3

import mortar
from mortar import Rounding
from tiny_models import (
    assert_close,
    calls_in,
    logits_of,
    patched_copy,
    reasons,
    some_tokens,
    tiny_model,
)

CALLS = {"rms_norm": 5, "qk_norm_rope": 2, "gated_activation": 2}


@pytest.fixture
def model():
    return tiny_model("qwen3", torch.bfloat16)


def test_only_that_model_changes(model):
    def definitions():
        names = vars(modeling_qwen3)
        classes = [value for name, value in names.items() if name.startswith("Qwen3")]
        return dict(names), [dict(vars(cls)) for cls in classes]

    other = copy.deepcopy(model)
    logits_of(other)  # Transformers caches things on its classes at first use.
    before = definitions()
    mortar.patch(model, rounding=Rounding.ROPE)
    assert calls_in(model) == CALLS
    assert calls_in(other) == {}
    assert definitions() == before


def test_unpatch_restores_the_model_after_any_number_of_patches(model):
    expected = logits_of(model)
    modules = [(type(module), set(vars(module))) for module in model.modules()]
    first = mortar.patch(model)
    mortar.patch(model, rounding=Rounding.ONCE)
    assert not torch.equal(logits_of(model), expected)
    assert mortar.patch(model) == first
    assert calls_in(model) == CALLS
    for _ in range(2):
        mortar.unpatch(model)
        assert [(type(module), set(vars(module))) for module in model.modules()] == modules
        assert torch.equal(logits_of(model), expected)


def test_state_and_saved_files_are_unchanged(model, tmp_path):
    model.save_pretrained(tmp_path / "own")
    addresses = {name: value.data_ptr() for name, value in model.state_dict().items()}
    mortar.patch(model)
    assert {name: value.data_ptr() for name, value in model.state_dict().items()} == addresses
    model.save_pretrained(tmp_path / "patched")
    own, patched = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("own", "patched")
    )
    assert "model.safetensors" in own
    assert patched == own
    assert calls_in(AutoModelForCausalLM.from_pretrained(tmp_path / "patched")) == {}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_patched_and_independent(model, clone):
    mortar.patch(model, rounding=Rounding.ONCE)
    expected = logits_of(model)
    twin = clone(model)
    mortar.unpatch(model)
    for weight in model.parameters():
        weight.data.zero_()
    assert calls_in(twin) == CALLS
    assert torch.equal(logits_of(twin), expected)


def test_new_weights_and_types_are_followed(model):
    patched = patched_copy(model)
    for each in (model, patched):
        each.to(torch.float32)
        norm = each.model.layers[0].self_attn.q_norm
        norm.weight = torch.nn.Parameter(3 * norm.weight)
    assert calls_in(patched) == CALLS
    assert_close(logits_of(patched), logits_of(model))


def test_f64_runs_on_the_models_own_code_and_the_report_says_so(model):
    expected = logits_of(model.double())
    assert "no kernels for torch.float64" in str(mortar.patch(model))
    assert torch.equal(logits_of(model), expected)


def test_autocast_keeps_the_models_own_types(model):
    def types_and_logits():
        with torch.no_grad(), torch.autocast("cpu"):
            output = model(some_tokens(), use_cache=True, output_hidden_states=True)
        tensors = output.cache.layers[0].keys, *output.hidden_states
        return [tensor.dtype for tensor in tensors], output.logits

    model.float()
    expected_types, expected = types_and_logits()
    mortar.patch(model)
    types, logits = types_and_logits()
    assert types == expected_types
    torch.testing.assert_close(logits, expected)


@pytest.mark.parametrize("family", ["qwen3", "gemma3_text"])
def test_hooks_see_and_change_what_they_did(family):
    def seen_by_hooks(model):
        seen = {}
        for name, module in model.model.layers.named_modules():
            if name.endswith(("norm", "_proj", "act_fn", "mlp")):
                module.register_forward_pre_hook(lambda _, args: (1.25 * args[0],))
                module.register_forward_hook(
                    lambda _, args, output, name=name: seen.update({name: (args[0], output)})
                )
        return seen, logits_of(model)

    model = tiny_model(family)
    patched = patched_copy(model)
    expected = seen_by_hooks(model)
    assert "1.self_attn.k_norm" in expected[0]
    torch.testing.assert_close(seen_by_hooks(patched), expected, rtol=1e-4, atol=1e-4)
    assert calls_in(patched)["apply_rope"] == 2


def test_a_hook_does_not_change_the_bits(model):
    mortar.patch(model)
    expected = logits_of(model)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert calls_in(model).items() - {("apply_rope", 2)} == {("rms_norm", 9)}
        assert torch.equal(logits_of(model), expected)


@torch.no_grad()
def test_hidden_states_and_attentions_are_still_returned():
    model = tiny_model("qwen3", attn_implementation="eager")
    own, ours = (
        each(some_tokens(), output_hidden_states=True, output_attentions=True)
        for each in (model, patched_copy(model))
    )
    assert len(ours.hidden_states) == 3
    assert_close(ours.hidden_states, own.hidden_states)
    assert_close(ours.attentions, own.attentions)


def test_subclasses_and_replaced_forwards_are_left_alone():
    class Doubling(modeling_qwen3.Qwen3RMSNorm):
        def forward(self, x):
            return 2 * super().forward(x)

    model = tiny_model("qwen3")
    first, second = model.model.layers
    first.post_attention_layernorm.__class__ = first.self_attn.q_norm.__class__ = Doubling
    second.post_attention_layernorm.forward = torch.tanh
    expected = logits_of(model)
    left = reasons(mortar.patch(model))
    assert "subclass" in left["model.layers.0.post_attention_layernorm"]
    assert "subclass" in left["model.layers.0.self_attn.q_norm"]
    assert "replaced" in left["model.layers.1.post_attention_layernorm"]
    assert_close(logits_of(model), expected)


def test_a_class_that_another_library_changed_is_left_alone(model, monkeypatch):
    monkeypatch.setattr(modeling_qwen3.Qwen3RMSNorm, "forward", lambda self, x: x)
    assert "replaced" in reasons(mortar.patch(model))["model.norm"]
    assert "rms_norm" not in calls_in(model)


@pytest.mark.parametrize("activation", ["mish", "gelu_python"])
def test_an_unknown_activation_is_left_alone(activation):
    model = tiny_model("llama", hidden_act=activation)
    assert "its activation" in reasons(mortar.patch(model))["model.layers.0.mlp"]
    assert "gated_activation" not in calls_in(model)


@pytest.mark.parametrize("family", ["granite", "gpt_neox"])
def test_an_unknown_family_is_left_alone(family):
    model = tiny_model(family)
    with pytest.warns(UserWarning, match="replaced nothing"):
        report = mortar.patch(model)
    assert report.replaced == ()
    assert "Replaced: nothing" in str(report)
    assert "not part of a family" in str(report)
    assert calls_in(model) == {}


def test_a_part_of_a_model_can_be_patched(model):
    mortar.patch(model.model.layers[1])
    assert calls_in(model) == {"rms_norm": 2, "qk_norm_rope": 1, "gated_activation": 1}


def test_report_groups_the_layers(model):
    text = " ".join(str(mortar.patch(model, rounding=Rounding.STAGED)).split())
    assert "2 x model.layers.*.self_attn qk_norm_rope" in text
    assert "15 x Linear mortar has no operator for it" in text
    assert "Qwen3 runs with rounding STAGED, not its own EAGER." in text


def test_a_traceback_points_at_transformers_own_line(model):
    mortar.patch(model)
    with pytest.raises(RuntimeError) as raised:
        model.model.layers[0].mlp(torch.zeros(1, 3))
    frames = traceback.extract_tb(raised.tb)
    lines = [frame.line for frame in frames if frame.filename == modeling_qwen3.__file__]
    assert "self.gate_proj(x)" in lines[0]


def test_a_patched_model_is_freed_without_the_collector():
    model = patched_copy(tiny_model("llama"))
    layer = weakref.ref(model.model.layers[0])
    gc.disable()
    try:
        del model
        assert layer() is None
    finally:
        gc.enable()


def test_backward_raises(model):
    expected = logits_of(patched_copy(model))
    mortar.patch(model)
    logits = model(some_tokens()).logits
    assert torch.equal(logits, expected)
    with pytest.raises(RuntimeError, match="mortar"):
        logits.sum().backward()


def test_compiles_as_one_graph_with_the_same_bits(model):
    mortar.patch(model, rounding=Rounding.ONCE)  # So that the model's own code would show.
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert torch.equal(logits_of(compiled), logits_of(model))


def test_bad_arguments_change_nothing(model):
    with pytest.raises(mortar.Error, match="patch: model is a str; expected"):
        mortar.patch("Qwen/Qwen3-8B")
    with pytest.raises(mortar.Error, match="patch: rounding is 'eager'; expected"):
        mortar.patch(model, rounding="eager")
    assert calls_in(model) == {}

"""A patched model takes whatever the model's own code does, and gives what that gives."""

import pytest
import torch

from tiny_models import assert_close, calls_in, logits_of, patched_copy, tiny_model


class Halving(torch.Tensor):
    """A subclass that gives multiplication a meaning of its own."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result / 2 if function is torch.Tensor.mul else result


CHANGES = {
    "one token": lambda x: x[..., :1, :],
    "one sequence": lambda x: x[:1],
    "one column": lambda x: x[..., :1],
    "no batch": lambda x: x[0],
    "a scalar": lambda x: x.mean(),
    "a number": lambda x: 0.5,
    "expanded": lambda x: x[..., :1, :].expand_as(x),
    "transposed": lambda x: x.mT.contiguous().mT,
    "batch last": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "strided": lambda x: x.repeat_interleave(3, -1)[..., ::3],
    "five axes": lambda x: x[None, None],
    "uneven halves": lambda x: x * torch.linspace(0.5, 1, x.shape[-1]),
    "f64": lambda x: x.double(),
    "bf16": lambda x: x.round().bfloat16(),  # Coarse, so that the last bits of x flip nothing.
    "integers": lambda x: x.long(),
    "negated lazily": lambda x: torch.complex(x, x).conj().imag,
    "sparse": lambda x: x.to_sparse(),
    "a subclass": lambda x: x.as_subclass(Halving),
}
LAYER = "model.layers.1"
PLACES = [
    ("llama", f"{LAYER}.self_attn"),
    ("llama", f"{LAYER}.self_attn.q_proj"),
    ("llama", f"{LAYER}.self_attn.k_proj"),
    ("llama", f"{LAYER}.mlp"),
    ("llama", f"{LAYER}.mlp.gate_proj"),
    ("llama", f"{LAYER}.mlp.up_proj"),
    ("llama", "model.layers.0"),
    ("qwen3", f"{LAYER}.self_attn.k_proj"),
    ("gemma3_text", f"{LAYER}.self_attn.q_proj"),
    ("cohere", LAYER),
    ("gpt2", "transformer.h.1"),
    *(
        (family, "model.rotary_emb")
        for family in ("llama", "qwen3", "phi3", "glm4", "cohere", "gpt_oss", "deepseek_v3")
    ),
]


def hook(change):
    def changed(_module, _inputs, output):
        if isinstance(output, tuple):
            return tuple(x if x is None else change(x) for x in output)
        return change(output)

    return changed


def outcome(model, place, change):
    with model.get_submodule(place).register_forward_hook(hook(change)):
        try:
            return logits_of(model)
        except (RuntimeError, TypeError, AttributeError, IndexError, ValueError) as error:
            return type(error)


@pytest.mark.parametrize(("family", "place"), PLACES)
def test_whatever_a_hook_returns(family, place):
    model = tiny_model(family)
    patched = patched_copy(model)
    working = 0
    for name, change in CHANGES.items():
        expected, actual = (outcome(each, place, change) for each in (model, patched))
        if isinstance(expected, torch.Tensor):
            working += 1
            assert isinstance(actual, torch.Tensor), name
            assert_close(actual, expected, msg=name)
    assert working >= 5


@pytest.mark.parametrize("family", ["llama", "qwen3", "deepseek_v32"])
def test_one_position_for_every_token(family):
    model, positions = tiny_model(family), torch.tensor([[3]])
    actual = logits_of(patched_copy(model), position_ids=positions)
    assert_close(actual, logits_of(model, position_ids=positions))


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("weight", torch.nn.Parameter(torch.tensor([2.0]))),
        ("weight", torch.nn.Parameter(torch.linspace(0, 2, 128)[::2])),
        ("variance_epsilon", torch.full((64,), 0.5)),
        ("variance_epsilon", -1e-9),
    ],
)
def test_unusual_parameters(attribute, value):
    model = tiny_model("llama")
    patched = patched_copy(model)
    for each in (model, patched):
        setattr(each.model.layers[1].post_attention_layernorm, attribute, value)
    assert_close(logits_of(patched), logits_of(model))


def test_a_compiled_model_falls_back_too():
    model, positions = tiny_model("llama"), torch.tensor([[3]])
    patched = patched_copy(model)
    for each in (model, patched):
        layer = each.model.layers[1]
        layer.self_attn.register_forward_hook(hook(CHANGES["transposed"]))
        layer.mlp.up_proj.register_forward_hook(hook(CHANGES["one token"]))
    compiled = torch.compile(patched, fullgraph=True, backend="eager")
    actual = logits_of(compiled, position_ids=positions)
    assert_close(actual, logits_of(model, position_ids=positions))
    assert calls_in(patched) == {"rms_norm": 5, "apply_rope": 2, "gated_activation": 1}


@torch.no_grad()
def test_vmap_runs_the_models_own_code():
    mlp, x = tiny_model("llama").model.layers[0].mlp, torch.randn(3, 5, 64)
    assert torch.equal(torch.vmap(patched_copy(mlp))(x), torch.vmap(mlp)(x))


@torch.no_grad()
def test_export_keeps_the_kernels():
    mlp = patched_copy(tiny_model("llama").model.layers[0].mlp)
    assert "mortar.gated_activation" in str(torch.export.export(mlp, (torch.randn(5, 64),)).graph)

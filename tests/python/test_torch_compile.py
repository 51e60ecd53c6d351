"""The torch operators, under opcheck, torch.compile and torch.export."""

import re
from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import run_and_get_code

import mortar
from helpers import COPYING, assert_same_bits, bits, gaussian, run_script
from mortar.calls.flat import flat_call
from samples import OPERATORS, SAMPLES, effects, rope_tables, sample

pytestmark = pytest.mark.usefixtures("empty_caches")


@pytest.mark.parametrize("name", SAMPLES)
def test_opcheck(name, monkeypatch):
    # opcheck looks for writes with torch.allclose, which has no FP8 or FP4 kernels.
    def allclose(a, b, own=torch.allclose, **options):
        if a.itemsize == 1:
            return torch.equal(a.view(torch.uint8), b.view(torch.uint8))
        return own(a, b, **options)

    monkeypatch.setattr(torch, "allclose", allclose)
    torch.library.opcheck(*flat_call(*sample(name)))


@pytest.mark.parametrize("name", SAMPLES)
def test_exactly_the_declared_arguments_are_written(name):
    operator, arguments = flat_call(*sample(name))
    tensors = [
        (declared, value)
        for declared, value in zip(operator._schema.arguments, arguments, strict=False)
        if isinstance(value, torch.Tensor)
    ]
    for declared, value in tensors:
        if declared.is_write and declared.name != "residual_out":
            bits(value)[...] = 0x55
    before = [bits(value).copy() for _, value in tensors]
    operator(*arguments)
    changed = {
        id(value)
        for (_, value), old in zip(tensors, before, strict=True)
        if (bits(value) != old).any()
    }
    assert changed == {id(value) for declared, value in tensors if declared.is_write}


@pytest.mark.parametrize("name", SAMPLES)
def test_one_graph_serves_every_token_count_with_eagers_bits(name):
    compiled = torch.compile(sample(name)[0], backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens, stance in [(5, "default"), (7, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            actual = effects(compiled, sample(name, tokens)[1])
        assert_same_bits(actual, effects(*sample(name, tokens)))


def attention_inputs(qkv, weight, cos, sin, positions, kv_cache, slots):
    q, k, v = qkv.unflatten(1, (8, 32)).split([4, 2, 2], 1)
    rope = mortar.Rope(cos, sin, 32, "neox")
    return mortar.qk_norm_rope_cache(
        q, k, v, weight, weight, rope, positions, kv_cache[0], kv_cache[1], slots,
        eps=1e-6, out=q, k_out=k, rounding=mortar.Rounding.EAGER & ~mortar.Rounding.NORM,
    )  # fmt: skip


@pytest.fixture(params=[True, False], ids=["default", "as vLLM"])
def _either_functionalization(request):
    with torch._inductor.config.patch(enable_auto_functionalized_v2=request.param):
        yield


@pytest.mark.usefixtures("_either_functionalization")
def test_inductor_copies_no_cache_when_q_and_k_share_a_buffer():
    def arguments(tokens):
        cos, sin = rope_tables(64, 32)
        return {
            "qkv": gaussian(tokens, 256),
            "weight": torch.nn.Parameter(gaussian(32, seed=1)),
            "cos": cos,
            "sin": sin,
            "positions": torch.arange(tokens),
            "kv_cache": gaussian(2, 11, 16, 2, 32, seed=2),
            "slots": torch.arange(tokens) * 3 - 1,
        }

    compiled = torch.compile(attention_inputs, fullgraph=True, dynamic=True)
    with torch.no_grad():
        actual, (code,) = run_and_get_code(effects, compiled, arguments(5))
        assert_same_bits(actual, effects(attention_inputs, arguments(5)))
        assert_same_bits(effects(compiled, arguments(7)), effects(attention_inputs, arguments(7)))
    assert "qk_norm_rope_cache" in code
    assert not re.search(COPYING, code), code


@pytest.mark.usefixtures("_either_functionalization")
def test_inductor_calls_every_operator_directly_with_no_copy_and_eagers_bits():
    def run_all(calls):
        return [each for function, arguments in calls for each in effects(function, arguments)]

    compiled = torch.compile(run_all, fullgraph=True)
    calls = [sample(name) for name in SAMPLES]
    actual, sources = run_and_get_code(compiled, calls)
    assert_same_bits(actual, run_all([sample(name) for name in SAMPLES]))
    code = re.sub("#.*", "", "".join(sources))
    assert set(re.findall(r"\bmortar_(\w+)\(", code)) == set(OPERATORS)
    assert not re.search(rf"{COPYING}|torch\.ops\.mortar", code), code


def add_and_norm(x, pool):
    return mortar.rms_norm(x, eps=1e-6, residual=pool[1])


def test_a_new_process_runs_a_cached_graph_and_another_version_does_not(monkeypatch):
    def cache_hits():
        torch.compiler.reset()
        counters.clear()
        torch.compile(add_and_norm, fullgraph=True)(gaussian(2, 16), gaussian(3, 2, 16)[1:])
        return counters["inductor"]["fxgraph_cache_hit"]

    assert [cache_hits(), cache_hits()] == [0, 1]
    run_script("""
        from test_torch_compile import *

        actual, expected, x = gaussian(3, 2, 16), gaussian(3, 2, 16), gaussian(2, 16)
        y = torch.compile(add_and_norm, fullgraph=True)(x, actual[:2])
        assert_same_bits([y, actual], [add_and_norm(x, expected[:2]), expected])
        assert counters["inductor"]["fxgraph_cache_hit"] == 1
    """)
    monkeypatch.setattr(mortar._dynamo, "_cache_tag", lambda: "mortar-other")
    with torch.compiler.config.patch(cache_key_tag=""):
        assert cache_hits() == 0


def test_a_compiled_write_is_known_to_autograd():
    pool = gaussian(2, 2, 16)
    loss = (pool * torch.ones(16, requires_grad=True)).sum()
    torch.compile(add_and_norm, fullgraph=True)(gaussian(2, 16), pool)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_negated_view_is_refused_while_tracing():
    x = torch._neg_view(gaussian(2, 16))
    with pytest.raises(Exception, match="rms_norm: x is a lazily negated view"):
        torch.compile(add_and_norm, fullgraph=True)(x, gaussian(2, 2, 16))


def test_calls_in_the_branches_of_a_condition():
    silu, gelu = (partial(mortar.gated_activation, activation=each) for each in ("silu", "gelu"))
    compiled = torch.compile(lambda which, *x: torch.cond(which, silu, gelu, x), fullgraph=True)
    x = gaussian(2, 16), gaussian(2, 16, seed=1)
    assert_same_bits(compiled(torch.tensor(True), *x), silu(*x))
    assert_same_bits(compiled(torch.tensor(False), *x), gelu(*x))


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_compiled_forward_pass_works_and_its_backward_pass_raises(backend):
    def layer(x, weight):
        return mortar.rms_norm(x, weight, eps=1e-6)

    x, weight = gaussian(3, 16), torch.nn.Parameter(gaussian(16, dtype=torch.float32))
    y = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)(x, weight)
    assert_same_bits(y, layer(x, weight))
    with pytest.raises(RuntimeError, match=r"mortar\.rms_norm has no backward pass"):
        y.sum().backward()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_bad_input_in_a_compiled_graph_is_still_named(backend):
    function, arguments = sample("apply_rope")
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    with pytest.raises(mortar.Error, match=r"^apply_rope: positions"):
        compiled(**{**arguments, "positions": arguments["positions"] + 1000})


def test_export():
    class Norm(torch.nn.Module):
        def forward(self, x):
            return mortar.rms_norm(x, eps=1e-6)

    tokens = {"x": {0: torch.export.Dim("tokens")}}
    program = torch.export.export(Norm(), (gaussian(3, 16),), dynamic_shapes=tokens)
    assert_same_bits(program.module()(gaussian(9, 16)), Norm()(gaussian(9, 16)))


@pytest.mark.usefixtures("_either_functionalization")
def test_inductor_copies_no_cache_that_is_viewed_as_fp8_inside_the_graph():
    def write(k, pool, slots):
        k_cache, v_cache = (pool[1, half].view(torch.float8_e4m3fn) for half in range(2))
        mortar.write_kv_cache(k, k, k_cache, v_cache, slots, k_scale=1.0, v_scale=2.0)

    k, slots = gaussian(3, 2, 32), torch.arange(3)
    actual, expected = (torch.zeros(3, 2, 1, 16, 2, 32, dtype=torch.uint8) for _ in range(2))
    _, (code,) = run_and_get_code(torch.compile(write, fullgraph=True), k, actual[1:], slots)
    write(k, expected[1:], slots)
    assert_same_bits(actual, expected)
    assert not re.search(COPYING, code), code


@pytest.mark.usefixtures("_either_functionalization")
@pytest.mark.parametrize("name", ["write_kv_cache/fp8", "qk_norm_rope_cache"])
def test_inductor_copies_no_cache_when_both_are_passed_as_slices_of_one_buffer(name):
    def arguments():
        own = sample(name)[1]
        k_cache, v_cache = torch.stack([own["k_cache"], own["v_cache"]])
        return own | {"k_cache": k_cache, "v_cache": v_cache}

    operator = sample(name)[0]

    def twice(slots, **others):
        operator(slots=slots[1:], padded=True, **others)
        return operator(slots=slots, **others)

    compiled = torch.compile(twice, fullgraph=True, dynamic=True)
    with torch.inference_mode():
        actual, (code,) = run_and_get_code(effects, compiled, arguments())
    assert_same_bits(actual, effects(twice, arguments()))
    assert not re.search(COPYING, code), code


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("first_layer", [0, 1])
def test_inductor_writes_the_layer_that_was_sliced_inside_the_graph(dynamic, first_layer):
    def write(caches, k, slots):
        mortar.write_indexer_cache(k, caches[1], slots)

    actual, expected = (torch.zeros(4, 3, 16, 36, dtype=torch.uint8) for _ in range(2))
    compiled = torch.compile(write, fullgraph=True, dynamic=dynamic)
    for function, caches in [(compiled, actual), (write, expected)]:
        function(caches[first_layer : first_layer + 3], gaussian(5, 32), torch.arange(5))
    assert expected[first_layer + 1].any()
    assert_same_bits(actual, expected)

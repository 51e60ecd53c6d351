"""`torch.ops.mortar.<name>.returning` gives what the Python function does, however it is run."""

import re

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

import mortar
from helpers import COPYING, assert_same_bits, gaussian
from mortar import _table
from mortar.calls.flat import flat_call
from samples import OPERATORS, SAMPLES, layouts, outputs_of, sample

WITH_OVERLOAD = [n for n in OPERATORS if "returning" in getattr(torch.ops.mortar, n).overloads()]
RETURNING = [name for name in SAMPLES if name.partition("/")[0] in WITH_OVERLOAD]

pytestmark = pytest.mark.usefixtures("empty_caches")


def returning_call(name, tokens=5):
    """The overload, and the sample's arguments for it by name."""
    flat, values = flat_call(*sample(name, tokens))
    given = dict(zip((each.name for each in flat._schema.arguments), values, strict=False))
    given = sample(name)[1] | given
    overload = flat.overloadpacket.returning
    declared = (each.name for each in overload._schema.arguments)
    return overload, {key: given[key] for key in declared if key in given}


def results_and_writes(name, function, arguments):
    result = function(**arguments)
    row = _table.OPERATORS[name.partition("/")[0]]
    written = ["residual", *(each.name for each in row.tensors if each.written)]
    # Python's `residual` is its `residual_out` too, unless that is given.
    kept = dict.fromkeys(arguments.get(key) for key in written if key != "workspace")
    return outputs_of(result) + [each for each in kept if each is not None]


def expected_of(name, tokens=5):
    return results_and_writes(name, *sample(name, tokens))


def test_an_operator_has_it_if_its_arguments_size_its_results():
    with_results = {name for name, row in _table.OPERATORS.items() if row.results}
    assert set(WITH_OVERLOAD) == with_results - {"gather_kv_cache", "gather_indexer_cache"}


@pytest.mark.parametrize("name", RETURNING)
def test_eager_and_fake_calls(name):
    overload, arguments = returning_call(name)
    actual, expected = results_and_writes(name, overload, arguments), expected_of(name)
    assert_same_bits(actual, expected)
    assert layouts(actual) == layouts(expected)
    with FakeTensorMode() as mode:
        fakes = tree_map_only(torch.Tensor, mode.from_tensor, arguments)
        assert layouts(results_and_writes(name, overload, fakes)) == layouts(expected)


@pytest.mark.parametrize("name", RETURNING)
def test_a_call_that_names_no_overload_takes_the_one_that_fits(name):
    flat, values = flat_call(*sample(name))
    assert flat.overloadpacket(*values) is None
    actual = results_and_writes(name, flat.overloadpacket, returning_call(name)[1])
    assert_same_bits(actual, expected_of(name))


def run_all(calls):
    return [results_and_writes(name, *call) for name, call in zip(RETURNING, calls, strict=True)]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inductor_calls_each_directly_with_no_copy(mode):
    calls = [returning_call(name) for name in RETURNING]
    with mode():
        actual, sources = run_and_get_code(torch.compile(run_all, fullgraph=True), calls)
    assert_same_bits(actual, [expected_of(name) for name in RETURNING])
    code = re.sub("#.*", "", "".join(sources))
    assert set(re.findall(r"\bmortar_(\w+)\(", code)) == set(WITH_OVERLOAD)
    assert not re.search(rf"{COPYING}|torch\.ops\.mortar", code), code


@pytest.mark.parametrize("name", RETURNING)
def test_one_graph_serves_every_token_count(name):
    overload, _ = returning_call(name)
    compiled = torch.compile(overload, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens, stance in [(5, "default"), (7, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            actual = results_and_writes(name, compiled, returning_call(name, tokens)[1])
        assert_same_bits(actual, expected_of(name, tokens))


@pytest.mark.parametrize("name", RETURNING)
def test_export(name):
    overload, arguments = returning_call(name)

    class Call(torch.nn.Module):
        def forward(self, **given):
            return overload(**arguments | given)

    def tensors():
        given = returning_call(name)[1]
        return {key: each.clone() for key, each in given.items() if torch.is_tensor(each)}

    exported = torch.export.export(Call(), (), tensors())
    for program in (exported, exported.run_decompositions({}), exported.run_decompositions()):
        actual = results_and_writes(name, program.module(), tensors())
        assert_same_bits(actual, results_and_writes(name, Call(), tensors()))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rms_norm", {"residual_out": None}, "residual_out is None"),
        ("rms_norm", {"weight": gaussian(3)}, "weight "),
        ("quantize", {"scale_value": 1.0}, "scale .* not both"),
    ],
)
def test_bad_input_is_named(name, change, message):
    overload, arguments = returning_call(name)
    with pytest.raises(mortar.Error, match=f"^{name}: {message}"):
        overload(**arguments | change)


def test_backward_raises():
    overload, arguments = returning_call("rms_norm")
    arguments["weight"].requires_grad_()
    with pytest.raises(RuntimeError, match="has no backward pass"):
        overload(**arguments).sum().backward()

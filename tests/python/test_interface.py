"""What every operator's Python form promises: outputs, `out=`, NumPy, and named errors."""

import inspect

import ml_dtypes
import numpy as np
import pytest
import torch

import mortar
from helpers import as_numpy, assert_same_bits, bits, gaussian
from mortar import Quant, Rope, Rounding
from mortar._table import OPERATORS as ROWS
from samples import OPERATORS, SAMPLES, convert, effects, outputs_of, rope_tables, sample

RETURNING = [name for name in SAMPLES if "out" in inspect.signature(sample(name)[0]).parameters]


def test_samples_cover_every_exported_operator():
    assert {name.partition("/")[0] for name in SAMPLES} == set(OPERATORS) <= set(mortar.__all__)


@pytest.mark.parametrize(
    "name", [n for n in OPERATORS if ROWS[n].family not in ("sampling", "moe")]
)
def test_default_rounding_is_staged(name):
    rounding = inspect.signature(getattr(mortar, name)).parameters["rounding"]
    assert (rounding.default, rounding.kind) == (Rounding.STAGED, rounding.KEYWORD_ONLY)


@pytest.mark.parametrize("name", SAMPLES)
def test_numpy_gives_pytorchs_bits(name):
    expected = effects(*sample(name))
    function, arguments = sample(name)
    arguments = convert(arguments, as_numpy)
    if "dtype" in arguments:
        arguments["dtype"] = np.float16
    actual = effects(function, arguments)
    assert_same_bits(actual, expected)
    assert [each.dtype for each in actual] == [as_numpy(each).dtype for each in expected]


@pytest.mark.parametrize("name", RETURNING)
def test_out_is_filled_and_returned(name):
    function, arguments = sample(name)
    expected = function(**arguments)
    function, arguments = sample(name)
    out = function(**sample(name)[1])
    for each in outputs_of(out):
        bits(each)[...] = 0x55
    result = function(**arguments, out=out)
    assert [id(each) for each in outputs_of(result)] == [id(each) for each in outputs_of(out)]
    assert_same_bits(result, expected)


@pytest.mark.parametrize("name", SAMPLES)
def test_zero_tokens_write_nothing(name):
    function, arguments = sample(name, tokens=0)
    before = [each.clone() for each in effects(lambda **_: None, arguments)]
    outputs = outputs_of(function(**arguments))
    if name == "moe_sort":
        assert not outputs.pop(2).any()  # Each expert still has an offset.
    assert all(len(each) == 0 for each in outputs)
    assert_same_bits(effects(lambda **_: None, arguments), before)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "spoil",
    [lambda _: "text", lambda x: torch.zeros(x.shape).double(), lambda x: x[(None,) * 6]],
    ids=["type", "dtype", "rank"],
)
def test_each_bad_tensor_is_named_and_nothing_is_written(name, spoil):
    function, arguments = sample(name)
    tensors = {key: value for key, value in arguments.items() if isinstance(value, torch.Tensor)}
    before = [each.clone() for each in tensors.values()]
    for key, tensor in tensors.items():
        if key in ("min_p", "repetition_penalty") and getattr(spoil(tensor), "ndim", 0) == 1:
            continue  # An option for each row is converted.
        with pytest.raises(mortar.Error, match=rf"^{function.__name__}: {key}\w* .*; expected "):
            function(**{**arguments, key: spoil(tensor)})
    assert_same_bits(list(tensors.values()), before)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("rank", [None, 0, 5])
def test_outputs_are_not_sized_from_a_bad_first_argument(name, rank):
    function, arguments = sample(name)
    key = next(iter(inspect.signature(function).parameters))
    arguments[key] = None if rank is None else arguments[key].new_zeros((3,) * rank)
    with pytest.raises(mortar.Error, match=rf"^{function.__name__}: .*; expected "):
        function(**arguments)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rms_norm", {"eps": -1.0}, "eps is -1"),
        ("rms_norm", {"eps": float("nan")}, "eps is nan"),
        ("rms_norm", {"eps": None}, "eps has type NoneType; expected a number"),
        ("rms_norm", {"rounding": "eager"}, "rounding is 'eager'"),
        ("rms_norm", {"rounding": 64}, "rounding is 64"),
        ("rms_norm", {"rounding": 2**32}, "rounding is 4294967296"),
        ("layer_norm", {"residual": None}, "residual"),
        ("gated_activation", {"activation": "swish"}, "activation is 'swish'; expected one of"),
        ("gated_activation", {"activation": None}, "activation is None"),
        ("apply_rope", {"rope": None}, "rope has type NoneType; expected a mortar.Rope"),
        ("apply_rope", {"out": torch.zeros(2, 4, 32)}, "out has type Tensor; expected a tuple"),
        ("apply_rope", {"out": (None,)}, "out has length 1"),
        ("quantize", {"quant": "e4m3"}, "quant has type str; expected a mortar.Quant"),
        ("quantize", {"scale": None}, "scale "),
        ("quantize/packed", {"quant": Quant("e4m3", 48)}, ".*group"),
        ("quantize/packed", {"quant": Quant("e4m3")}, ".*group"),
        ("quantize/packed", {"quant": Quant("mxfp4", 16)}, ".*group"),
        ("quantize/packed", {"quant": Quant("mxfp4"), "x": gaussian(2, 48)}, ".*48"),
        ("dequantize", {"dtype": torch.int8}, "dtype is int8"),
        ("dequantize", {"dtype": None}, "dtype is None"),
        ("dequantize", {"out": gaussian(5, 128)}, "dtype is float16; expected out's, bfloat16"),
        ("write_kv_cache", {"k_scale": 1.0}, "k_scale "),
        ("write_kv_cache/fp8", {"v_scale": None}, "v_scale "),
        ("write_indexer_cache", {"format": "e5m2"}, "format "),
        ("gather_kv_cache", {"cumulative_lengths": torch.tensor([0, 1, 2**50])}, "cumulative"),
        ("gather_kv_cache", {"cumulative_lengths": torch.tensor([0, 1, -1])}, "cumulative"),
    ],
)
def test_bad_options_are_named(name, change, message):
    function, arguments = sample(name)
    with pytest.raises(mortar.Error, match=f"^{function.__name__}: {message}"):
        function(**{**arguments, **change})


@pytest.mark.parametrize("sections", [(8, 8), (0, 0, 0), "abc", 16, (4, 6, 7)])
def test_bad_sections_are_named(sections):
    function, arguments = sample("apply_rope/multimodal")
    arguments["rope"].sections = sections
    with pytest.raises(mortar.Error, match=r"^apply_rope: .*sections"):
        function(**arguments)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Rope(*rope_tables(2, 4), 4, "half"), "Rope: pairing is 'half'"),
        (lambda: Rope(*rope_tables(2, 4), 4, "neox", section_layout="x"), "Rope: section_layout"),
        (lambda: Quant("fp8", 128), "Quant: format is 'fp8'"),
        (lambda: Quant("e4m3", -1), "Quant: group is -1"),
        (lambda: Quant("e4m3", 128.0), "Quant: group is 128.0"),
        (lambda: Quant("e4m3", "token"), "Quant: group is 'token'"),
        (lambda: Quant("e4m3", 128, max_code=0), "Quant: max_code is 0"),
        (lambda: Quant("e4m3", 128, scale_layout="tiled"), "Quant: scale_layout is 'tiled'"),
    ],
)
def test_options_refuse_unknown_names(build, message):
    with pytest.raises(mortar.Error, match=message) as raised:
        build()
    assert isinstance(raised.value, ValueError)


def test_allocated_outputs_are_contiguous():
    q = gaussian(2, 4, 3, 16).transpose(1, 2)
    cos, sin = (table[None] for table in rope_tables(3, 16))
    for array in (q, as_numpy(q)):
        rotated, absent = mortar.apply_rope(array, None, Rope(cos, sin, 16, "neox"))
        assert absent is None
        assert bits(rotated).flags.c_contiguous


def test_large_numpy_outputs_are_aligned_for_streaming():
    x = np.ones((64, 4096), ml_dtypes.bfloat16)
    outputs = [mortar.rms_norm(x, eps=0.0) for _ in range(8)]
    assert [each.ctypes.data % 64 for each in outputs] == [0] * 8
    assert_same_bits(outputs[0], x)


def test_residual_is_updated_in_place_unless_residual_out_is_given():
    x, residual = gaussian(3, 64), gaussian(3, 64, seed=1)
    total, before, elsewhere = x + residual, residual.clone(), torch.empty_like(x)
    first = mortar.rms_norm(x, eps=1e-6, residual=residual, residual_out=elsewhere)
    assert_same_bits((residual, elsewhere), (before, total))
    second = mortar.rms_norm(x, eps=1e-6, residual=residual)
    assert_same_bits((residual, first, second), (total, *[mortar.rms_norm(total, eps=1e-6)] * 2))

"""Codes equal ml_dtypes' for every 16-bit input, and at and beside every tie."""

import ml_dtypes
import numpy as np
import pytest

import mortar
from coding import CODE_TYPES, encode, grouped, largest, quantize_groups, unpack
from helpers import assert_same_bits, bits
from mortar import Quant

SCALAR_FORMATS = ["e4m3", "e4m3fnuz", "e5m2", "int8"]
BLOCK_FORMATS = ["mxfp8", "mxfp4", "nvfp4"]
SOURCES = ["float16", "bfloat16", "ties"]


@pytest.fixture(autouse=True)
def _special_values_are_expected():
    with np.errstate(all="ignore"):
        yield


def every_code(format):
    return np.arange(16 if format.endswith("fp4") else 256, dtype="u1").view(CODE_TYPES[format])


def inputs(source, format):
    if source != "ties":
        return np.arange(2**16, dtype=np.uint16).view(source)
    values = every_code(format).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    # One more step at each end gives the ties between the largest code and overflow.
    values = np.concatenate([2 * values[:1] - values[1], values, 2 * values[-1:] - values[-2]])
    ties = (values[:-1] + values[1:]) / 2
    return np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])


def finite_groups(source, format, group):
    """Each finite input twice: beside its neighbours in size, and shuffled among the others."""
    x = inputs(source, format)
    x = x[np.isfinite(x)]
    return np.resize(
        np.concatenate([x, np.random.default_rng(0).permutation(x)]),
        (2 * len(x) // group + 1, group),
    )


def assert_same_codes(actual, expected):
    """e5m2 has three positive NaNs, and any will do."""
    assert actual.dtype == expected.dtype
    is_nan = np.isnan(expected.astype(np.float32))
    assert np.isnan(actual[is_nan].astype(np.float32)).all()
    assert_same_bits(bits(actual)[is_nan] >> 7, bits(expected)[is_nan] >> 7)
    assert_same_bits(actual[~is_nan], expected[~is_nan])


@pytest.mark.parametrize("format", SCALAR_FORMATS)
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("scale", [1.0, 0.3, 7.0])
def test_static_scale(format, source, scale):
    x = inputs(source, format)
    codes, scales = mortar.quantize(x, Quant(format, "static"), scale=scale)
    assert scales is None
    assert_same_codes(codes, encode(x.astype(np.float32) / np.float32(scale), format))


@pytest.mark.parametrize("format", SCALAR_FORMATS)
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("pow2", [False, True])
def test_dynamic_scales(format, source, pow2):
    x = finite_groups(source, format, 64)
    expected = quantize_groups(x, format, 64, pow2=pow2)
    assert_same_bits(mortar.quantize(x, Quant(format, 64, pow2)), expected)
    assert_same_bits(mortar.quantize(x, Quant(format, "row", pow2)), expected)


@pytest.mark.parametrize("format", BLOCK_FORMATS)
@pytest.mark.parametrize("source", SOURCES)
def test_block_elements_under_a_scale_of_one(format, source):
    x = inputs(source, format)
    x = x[np.abs(x.astype(np.float32)) <= largest(format)]
    rows = np.resize(x, (len(x) // 15 + 1, 15))
    # The largest code, once in every 16 elements, sets each group's scale to 1.
    x = np.tile(np.insert(rows, 0, largest(format), axis=1), 2)
    codes, scales = mortar.quantize(x, Quant(format), scale=1.0 if format == "nvfp4" else None)
    assert (scales.astype(np.float32) == 1).all()
    assert_same_bits(unpack(codes, format), encode(x.astype(np.float32), format))


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4"])
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("ocp", [False, True])
def test_mx_formats(format, source, ocp):
    x = finite_groups(source, format, 32)
    expected, powers = quantize_groups(x, format, 32, pow2=True)
    if ocp:
        amax = np.abs(x.astype(np.float64)).max(-1, keepdims=True)
        exponents = np.floor(np.log2(amax)) - {"mxfp8": 8, "mxfp4": 2}[format]
        powers = 2.0 ** exponents.clip(min=-127)
        expected = encode((x.astype(np.float64) / powers).astype(np.float32), format)
    codes, scales = mortar.quantize(x, Quant(format, ocp=ocp))
    assert scales.dtype == ml_dtypes.float8_e8m0fnu
    assert_same_bits(scales, (np.log2(powers) + 127).astype(np.uint8))
    assert_same_bits(unpack(codes, format), expected)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("tensor_scale", [np.float32(1), np.float32(0.013)])
def test_nvfp4(source, tensor_scale):
    x = finite_groups(source, "nvfp4", 16)
    codes, scales = mortar.quantize(x, Quant("nvfp4"), scale=tensor_scale)
    amax = np.abs(grouped(x, 16)).max(-1)
    assert_same_codes(scales, encode(amax / (6 * tensor_scale), "e4m3"))
    divisors = scales.astype(np.float32) * tensor_scale
    quotients = np.where(divisors == 0, 0, x.astype(np.float32) / divisors)
    assert_same_bits(unpack(codes, "nvfp4"), encode(quotients, "nvfp4"))


@pytest.mark.parametrize("format", SCALAR_FORMATS + BLOCK_FORMATS)
@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_group_with_a_special_value_gets_a_nan_scale_and_zero_codes(format, special):
    x = np.ones((2, 32), np.float32)
    x[0, [3, 19]] = special
    quant = Quant(format, 32 if format in SCALAR_FORMATS else None)
    codes, scales = mortar.quantize(x, quant, scale=1.0 if format == "nvfp4" else None)
    assert np.isnan(scales[0].astype(np.float32)).all()
    assert np.isfinite(scales[1].astype(np.float32)).all()
    assert not bits(codes[0]).any()
    assert bits(codes[1]).all()


def test_amax_floor_and_max_code():
    x = np.float32([[3, -1.5], [0.25, 0]])
    codes, scales = mortar.quantize(x, Quant("e4m3fnuz", 2, amax_floor=1.0, max_code=224))
    assert_same_bits(scales, np.float32([[3], [1]]) / np.float32(224))
    assert codes.astype(np.float32).tolist() == [[224, -112], [56, 0]]


@pytest.mark.parametrize("format", SCALAR_FORMATS + BLOCK_FORMATS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_dequantize_every_code(format, dtype):
    every_byte = np.arange(256, dtype=np.uint8)
    codes = np.tile(every_byte if format.endswith("fp4") else every_code(format), (256, 1))
    values = unpack(codes, format).astype(np.float32)
    tensor_scale = np.float32(0.3) if format == "nvfp4" else None
    if format in SCALAR_FORMATS:
        quant, scales = Quant(format, "row"), np.geomspace(1e-9, 1e3, 256, dtype="f4")[:, None]
    else:
        scale_type = CODE_TYPES["e4m3"] if tensor_scale else ml_dtypes.float8_e8m0fnu
        groups = values.shape[1] // (16 if tensor_scale else 32)
        quant, scales = Quant(format), every_byte.view(scale_type)[:, None].repeat(groups, 1)
    actual = mortar.dequantize(codes, scales, quant, dtype=dtype, scale=tensor_scale)
    products = values * (scales[:, :1].astype(np.float32) * (tensor_scale or 1))
    limit = np.float32(ml_dtypes.finfo(dtype).max)
    expected = np.where(np.isinf(values), products, products.clip(-limit, limit)).astype(dtype)
    is_nan = np.isnan(expected)
    assert_same_bits(np.isnan(actual), is_nan)
    assert_same_bits(actual[~is_nan], expected[~is_nan])

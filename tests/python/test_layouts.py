"""Byte layouts, decoded with reshapes rather than with the kernels' index arithmetic."""

import ml_dtypes
import numpy as np
import pytest
import torch

import mortar
from coding import CODE_TYPES, encode, quantize_groups
from helpers import as_numpy, assert_same_bits, bits, gaussian
from mortar import Quant


def values(*shape):
    """Data whose groups differ widely in size, so that a misplaced scale shows."""
    sizes = gaussian(*shape[:-1], shape[-1] // 16, seed=1).mul(2).exp2()
    return gaussian(*shape) * sizes.repeat_interleave(16, -1)


def zero_padded(array, rows, columns):
    padding = [(0, -array.shape[-2] % rows), (0, -array.shape[-1] % columns)]
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + padding)


def unswizzle(scales):
    """cuBLAS's block scaling layout: tiles of 128 rows by 4, each stored as [32][4][4]."""
    *experts, rows, columns = scales.shape
    tiles = bits(scales).reshape(-1, columns // 4, 32, 4, 4)
    return tiles.transpose(0, 3, 2, 1, 4).reshape(*experts, rows, columns)


@pytest.mark.parametrize(
    ("format", "code_type", "scale_type", "code_width", "groups"),
    [
        ("mxfp8", torch.float8_e4m3fn, torch.float8_e8m0fnu, 160, 5),
        ("mxfp4", torch.float4_e2m1fn_x2, torch.float8_e8m0fnu, 80, 5),
        ("nvfp4", torch.float4_e2m1fn_x2, torch.float8_e4m3fn, 80, 10),
    ],
)
def test_swizzled_scales(format, code_type, scale_type, code_width, groups):
    x, scale = values(2, 75, 160), 0.05 if format == "nvfp4" else None
    plain = mortar.quantize(x, Quant(format), scale=scale)
    assert [(each.dtype, each.shape) for each in plain] == [
        (code_type, (2, 75, code_width)),
        (scale_type, (2, 75, groups)),
    ]
    quant = Quant(format, scale_layout="swizzled")
    codes, scales = mortar.quantize(x, quant, scale=scale)
    bits(scales)[...] = 0x55
    mortar.quantize(x, quant, scale=scale, out=(codes, scales))
    expected = zero_padded(bits(plain[1]).reshape(150, groups), 128, 4)
    assert_same_bits((codes, unswizzle(scales)), (plain[0], expected))
    assert_same_bits(
        mortar.dequantize(codes, scales, quant, dtype=torch.float32, scale=scale),
        mortar.dequantize(*plain, Quant(format), dtype=torch.float32, scale=scale),
    )


def test_swizzled_scales_pad_each_expert():
    gate, up, counts = values(3, 40, 96), gaussian(3, 40, 96, seed=2), torch.tensor([40, 0, 33])
    _, plain = mortar.gated_activation_quantize(gate, up, "silu", quant=Quant("mxfp8"))
    _, scales = mortar.gated_activation_quantize(
        gate, up, "silu", quant=Quant("mxfp8", scale_layout="swizzled"), counts=counts
    )
    assert scales.shape == (3, 128, 4)
    for expert, count in enumerate(counts):
        assert_same_bits(unswizzle(scales)[expert, :count, :3], plain[expert, :count])


@pytest.mark.parametrize("experts", [(), (3,)])
def test_packed_scales(experts):
    """DeepGEMM's layout: exponent bytes four to an int32, column-major, rows padded to 4."""
    x = values(*experts, 6, 5 * 128)
    plain = mortar.quantize(x, Quant("e4m3", 128, pow2=True))
    quant = Quant("e4m3", 128, pow2=True, scale_layout="packed")
    codes, scales = mortar.quantize(x, quant)
    assert (scales.dtype, scales.shape) == (torch.int32, (*experts, 6, 2))
    assert scales.stride() == (16, 1, 8)[-x.ndim :]

    memory = bits(scales.as_strided((*experts, 8, 2), scales.stride()))
    exponents = (bits(plain[1]) >> 23).astype(np.uint8)
    assert_same_bits((codes, memory), (plain[0], zero_padded(exponents, 4, 4).view("<u4")))
    assert_same_bits(
        mortar.dequantize(codes, scales, quant, dtype=torch.bfloat16),
        mortar.dequantize(*plain, Quant("e4m3", 128, pow2=True), dtype=torch.bfloat16),
    )


def test_column_major_scales():
    x = values(2, 6, 384)
    codes, scales = mortar.quantize(x, Quant("e4m3", 128, scale_layout="column_major"))
    assert scales.mT.is_contiguous()
    assert_same_bits((codes, scales), quantize_groups(as_numpy(x), "e4m3", 128))


@pytest.mark.parametrize("format", ["e4m3", "e4m3fnuz", "e5m2"])
def test_fp8_cache(format):
    k, v = as_numpy(values(2, 4, 3, 32))
    k_cache, v_cache = np.zeros((2, 2, 4, 3, 32), CODE_TYPES[format])
    per_head, slots = np.float32([0.01, 0.3, 5]), np.arange(4, 8)
    mortar.write_kv_cache(k, v, k_cache, v_cache, slots, k_scale=0.3, v_scale=per_head)
    assert_same_bits(k_cache[1], encode(k.astype(np.float32) / np.float32(0.3), format))
    assert_same_bits(v_cache[1], encode(v.astype(np.float32) / per_head[:, None], format))

    sequence = v_cache, np.array([[1]]), np.array([0, 4])
    gathered = mortar.gather_kv_cache(*sequence, dtype=np.float32, scale=per_head)
    assert_same_bits(gathered, v_cache[1].astype(np.float32) * per_head[:, None])
    with pytest.raises(mortar.Error, match=r"^gather_kv_cache: dtype is None"):
        mortar.gather_kv_cache(*sequence, scale=per_head)


def test_flash_mla_cache():
    slot = np.dtype([("codes", "u1", 512), ("scales", "<f4", 4), ("rotated", "<u2", 64)])
    latent, k_rope = as_numpy(values(4, 512)), as_numpy(values(4, 64))
    latent[2, 128:256] = 0
    cache = np.zeros((2, 4, 1, slot.itemsize), np.uint8)
    mortar.mla_norm_rope_cache(
        latent, k_rope, None, None, None, cache, np.arange(4, 8), eps=0.0, pow2=False
    )

    stored = cache[1].view(slot).ravel()
    codes, scales = quantize_groups(latent, "e4m3", 128, floor=0)
    assert_same_bits([stored[name] for name in slot.names], [codes, scales, k_rope])
    assert not cache[0].any()

    decoded = (codes.astype(np.float32) * scales.repeat(128, 1)).astype(ml_dtypes.bfloat16)
    gathered = mortar.gather_kv_cache(cache, np.array([[1]]), np.array([0, 4]), dtype="bfloat16")
    assert_same_bits(gathered, np.hstack([decoded, k_rope])[:, None])


@pytest.mark.parametrize("format", ["e4m3", "e4m3fnuz"])
@pytest.mark.parametrize("pow2", [False, True])
@pytest.mark.parametrize("preshuffle", [False, True])
def test_indexer_cache(format, pow2, preshuffle):
    blocks, rows, width = 3, 32, 48
    k = as_numpy(values(blocks * rows, width))
    k[5] = 0
    slots = np.random.default_rng(0).permutation(len(k))
    cache = np.zeros((blocks, rows, width + 4), np.uint8)
    layout = {"preshuffle": preshuffle, "format": format}
    mortar.write_indexer_cache(k[slots], cache, slots, pow2=pow2, **layout)

    codes, scales = np.split(cache.reshape(blocks, -1), [rows * width], axis=1)
    if preshuffle:
        codes = codes.reshape(blocks, rows // 16, width // 16, 16, 16).swapaxes(2, 3)
    expected = quantize_groups(k, format, width, pow2=pow2, floor=1e-4)
    assert_same_bits((codes.reshape(k.shape), scales.view("<f4").reshape(-1, 1)), expected)

    table, lengths = np.int32([[2, 0], [1, -1]]), np.int32([0, 40, 43])
    tokens = [*range(64, 96), *range(8), *range(32, 35)]
    gathered = mortar.gather_indexer_cache(cache, table, lengths, **layout)
    assert gathered[0].dtype == CODE_TYPES[format]
    assert_same_bits(gathered, (expected[0][tokens], expected[1][tokens, 0]))

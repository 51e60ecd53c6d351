"""Inputs on which a plain reading of a formula loses data or gives a wrong value."""

import pytest
import torch

import mortar
from mortar import Quant

SEQUENCE = torch.tensor([[0]]), torch.tensor([0, 1])


def flash_slot(latent, k_rope=None, **options):
    cache = torch.zeros(1, 1, 656, dtype=torch.uint8)
    k_rope = latent[:, :64] if k_rope is None else k_rope
    slots = torch.tensor([0])
    mortar.mla_norm_rope_cache(latent, k_rope, None, None, None, cache, slots, eps=0.0, **options)
    return cache


def test_flash_mla_scales_survive_being_cut_to_their_exponents():
    sizes = torch.tensor([3.0, 1e-3, 0, 0.06]).repeat_interleave(128)
    latent = (torch.linspace(-1, 1, 128).repeat(4) * sizes).bfloat16()[None]
    slot = flash_slot(latent)[0, 0]
    assert slot[512:528].view(torch.float32).tolist() == [2**-7, 2**-13, 2**-13, 2**-12]
    exponents = (slot[512:528].view(torch.int32) & 0x7F800000).view(torch.float32)
    read = slot[:512].view(torch.float8_e4m3fn).float() * exponents.repeat_interleave(128)
    assert (read - latent).norm() < 0.03 * latent.float().norm()


@pytest.mark.parametrize("value", [100.1, -7e5, 1e-3, 3e12])
@pytest.mark.parametrize("width", [3, 769, 4096, 20000])
def test_layer_norm_of_a_constant_row_is_zero(value, width):
    assert not mortar.layer_norm(torch.full((2, width), value), eps=1e-12).any()


def test_layer_norm_far_from_zero_is_as_accurate_as_near_it():
    noise = torch.randn(8, 1536, generator=torch.Generator().manual_seed(0))
    x = noise + 10.0 ** torch.arange(8)[:, None]
    expected = torch.nn.functional.layer_norm(x.double(), [1536], eps=1e-12)
    y = mortar.layer_norm(x, eps=1e-12)
    assert (y - expected).abs().max() < 1e-6
    assert torch.equal(y[:1], mortar.layer_norm(x[:1], eps=1e-12))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "quant", [Quant("mxfp4"), Quant("mxfp8"), Quant("int8", 32, pow2=True), Quant("e5m2", "row")]
)
def test_the_largest_value_decodes_as_finite(dtype, quant):
    largest = torch.finfo(dtype).max
    x = torch.tensor([largest, -largest], dtype=dtype).repeat(16)
    y = mortar.dequantize(*mortar.quantize(x, quant), quant, dtype=dtype)
    torch.testing.assert_close(y, x, rtol=2e-7, atol=0)


def test_gathers_saturate_what_is_finite_and_keep_what_is_not():
    x = torch.full((1, 512), 65504.0, dtype=torch.float16)
    assert (mortar.gather_kv_cache(flash_slot(x), *SEQUENCE, dtype=x.dtype) == 65504).all()
    cache = torch.tensor([[[-57344, torch.inf, 1]]]).to(torch.float8_e5m2)
    y = mortar.gather_kv_cache(cache, *SEQUENCE, dtype=x.dtype, scale=2.0)
    assert y.tolist() == [[-65504, torch.inf, 2]]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tokens_with_no_slot_need_padded(count):
    k, cache = torch.ones(4, 1, 8), torch.zeros(2, 1, 4, 1, 8)
    with pytest.raises(mortar.Error, match=r"slots has shape .* set padded"):
        mortar.write_kv_cache(k, k, *cache, torch.arange(count))
    assert not cache.any()
    mortar.write_kv_cache(k, k, *cache, torch.arange(count), padded=True)
    assert cache.sum() == 2 * count * 8

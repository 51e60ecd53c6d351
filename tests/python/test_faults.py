"""Faults that other libraries have shipped, where a binding could bring them back."""

import mmap

import ml_dtypes
import numpy as np
import pytest
import torch

import mortar
from helpers import as_numpy, assert_same_bits, bits, gaussian
from mortar import Quant, Rope, Rounding
from samples import rope_tables

BF16 = torch.bfloat16


def norm(x, weight=None, **options):
    return mortar.rms_norm(x, weight, eps=1e-6, **options)


@pytest.mark.parametrize("library", [lambda tensor: tensor, as_numpy], ids=["torch", "numpy"])
def test_strides_past_32_bits(library):
    stride = 2_147_496_960
    memory = mmap.mmap(-1, 2 * (stride + 5120), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    x = torch.frombuffer(memory, dtype=BF16).as_strided((2, 1, 5120), (stride, 5120, 1))
    expected = norm(x.copy_(gaussian(2, 1, 5120)).clone())
    norm(library(x), out=library(x))
    assert_same_bits(x, expected)


def test_packed_qkv_is_read_where_it_lies():
    buffer = torch.full((3, 8, 128), torch.nan, dtype=BF16)
    q = buffer[:, :4].fill_(2)
    assert (norm(q) == 1).all()
    norm(q, out=q)
    assert (q == 1).all()
    assert buffer[:, 4:].isnan().all()


def test_heads_that_are_not_adjacent():
    x = gaussian(32, 256, 512).transpose(0, 1)
    assert_same_bits(norm(x), norm(x.contiguous()))


def test_a_misaligned_half():
    gate, up = torch.empty(2, 6840, dtype=BF16).chunk(2, -1)
    assert (mortar.gated_activation(gate.fill_(1), up.fill_(2), "silu") == 1.4609375).all()


def test_a_last_stride_other_than_one_is_refused():
    with pytest.raises(mortar.Error, match=r"^rms_norm: x .*stride"):
        norm(gaussian(8, 8).T)


def test_overlapping_outputs_are_refused():
    x = gaussian(5, 8)
    with pytest.raises(mortar.Error, match=r"^rms_norm: .*overlap"):
        norm(x[:4], out=x[1:])
    with pytest.raises(mortar.Error, match=r"^rms_norm: out "):
        norm(x, out=torch.empty(8, dtype=BF16).expand(5, 8))
    assert_same_bits(x, gaussian(5, 8))


def test_slot_minus_one_does_not_wrap_round():
    caches, k = torch.full((2, 2, 4, 1, 8), 7.0), torch.ones(2, 1, 8)
    mortar.write_kv_cache(k, k, *caches, torch.tensor([0, -1]))
    assert caches.flatten(1, 2)[..., 0, 0].tolist() == [[1] + [7] * 7] * 2


def test_padding_is_not_read_too_far():
    q, k, v = gaussian(3, 512, 2, 16)
    caches = torch.full((2, 32, 16, 2, 16), torch.nan, dtype=BF16)
    slots, positions = torch.arange(509), torch.arange(512) % 8
    slots[100], positions[100] = -1, 2**30
    rope = Rope(*rope_tables(8, 16), 16, "neox")
    q = mortar.qk_norm_rope_cache(
        q, k, v, None, None, rope, positions, *caches, slots, eps=1e-6, padded=True
    )
    assert caches.isfinite().flatten(3).all(-1).flatten(1).sum(-1).tolist() == [508, 508]
    assert q.flatten(1).any(-1).tolist() == [token != 100 for token in range(512)]


def test_a_position_past_the_table_writes_nothing():
    q = gaussian(2, 1, 8)
    with pytest.raises(mortar.Error, match=r"^apply_rope: positions"):
        mortar.apply_rope(
            q, None, Rope(*rope_tables(8, 8), 8, "neox"), torch.tensor([7, 8]), out=(q, None)
        )
    assert_same_bits(q, gaussian(2, 1, 8))


def test_f32_weights_are_not_narrowed():
    x, weight = torch.full((1, 8), 2, dtype=BF16), torch.full((8,), 0.1)
    assert (norm(x, weight, weight_offset=1) == 1.1015625).all()


def test_a_zero_group_has_a_usable_scale():
    x = np.repeat([[0, 1]], 128, axis=1).astype(ml_dtypes.bfloat16)
    codes, scales = mortar.quantize(x, Quant("e4m3", 128))
    assert bits(codes).tolist() == [[0x00] * 128 + [0x7E] * 128]
    assert (np.isfinite(scales) & (scales > 0)).all()


@pytest.mark.parametrize(
    ("format", "values", "expected"),
    [
        ("e4m3", [448, 464, 465, 1000, -1000], "7e7e7e7efe"),
        ("e4m3", [-1e-6, -0.0, 1], "808038"),
        ("e4m3fnuz", [-1e-6, -0.0, 1], "000040"),
    ],
)
def test_saturation_and_negative_zero(format, values, expected):
    codes, _ = mortar.quantize(torch.tensor(values).float(), Quant(format, "static"), scale=1)
    assert bits(codes).tobytes().hex() == expected


@pytest.mark.parametrize(
    ("rounding", "expected"), [(Rounding.RESIDUAL, 0.447265625), (Rounding.ONCE, 0.44921875)]
)
def test_residual_rounding(rounding, expected):
    x, residual = torch.tensor([[1, 3], [2**-8, 0]], dtype=BF16)
    assert norm(x, residual=residual, rounding=rounding)[0] == expected


@pytest.mark.parametrize(
    ("rounding", "expected"), [(Rounding.GATE, 0.9296875), (Rounding.ONCE, 0.93359375)]
)
def test_gate_rounding(rounding, expected):
    gate, up = torch.tensor([[0.5], [3]], dtype=BF16)
    assert mortar.gated_activation(gate, up, "silu", rounding=rounding).item() == expected


def test_norm_and_handoff_rounding():
    x, weight = gaussian(8, 256), gaussian(256, seed=1)
    assert_same_bits(norm(x, weight, rounding=Rounding.NORM), norm(x) * weight)
    fused = mortar.rms_norm_quantize(x, eps=1e-6, quant=Quant("int8", 64), rounding=Rounding.ONCE)
    assert_same_bits(fused, mortar.quantize(norm(x.float()), Quant("int8", 64)))


def test_the_callers_flush_mode_is_ignored_and_kept():
    x, zeros = torch.full((4096, 1024), 2.0**-130), torch.zeros(8)
    assert torch.set_flush_denormal(True)
    try:
        y = mortar.rms_norm(x, eps=2**-20)
        with_subnormal_eps = mortar.rms_norm(zeros, eps=2**-140)
        still_flushing = (x[0, :1] * 2).view(torch.int32).item() == 0
    finally:
        torch.set_flush_denormal(False)
    assert (y == 2**-120).all()
    assert_same_bits(with_subnormal_eps, zeros)
    assert still_flushing

"""Faults that a binding could bring back, and that the inputs of `mortar check` do not show."""

import mmap

import pytest
import torch

import mortar
from helpers import as_numpy, assert_same_bits, gaussian, norm
from mortar import Quant, Rounding

BF16 = torch.bfloat16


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


def test_norm_and_handoff_rounding():
    x, weight = gaussian(8, 256), gaussian(256, seed=1)
    assert_same_bits(norm(x, weight, rounding=Rounding.NORM), norm(x) * weight)
    fused = mortar.rms_norm_quantize(x, eps=1e-6, quant=Quant("int8", 64), rounding=Rounding.ONCE)
    assert_same_bits(fused, mortar.quantize(norm(x.float()), Quant("int8", 64)))

"""Where PyTorch's arithmetic is fully specified, mortar gives its bits."""

import pytest
import torch
import torch.nn.functional as F

import mortar
from helpers import assert_same_bits, gaussian
from mortar import Rope, Rounding
from mortar.calls.formulas import rotate
from samples import rope_tables

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pairing", ["neox", "interleaved"])
@pytest.mark.parametrize("rounding", [Rounding.ONCE, Rounding.ROPE])
@pytest.mark.parametrize(("offset", "dim", "inverse"), [(0, 128, False), (30, 66, True)])
def test_rope_with_positions(dtype, pairing, rounding, offset, dim, inverse):
    q, k, _ = gaussian(33, 12, 128, dtype=dtype).split([8, 2, 2], 1)
    positions = torch.arange(33) * 37 % 500
    # PyTorch rounds each product to the type of the tables.
    cos, sin = rope_tables(500, dim, dtype if rounding else torch.float32)
    rope = Rope(cos, sin, dim, pairing, offset, inverse)
    actual = mortar.apply_rope(q, k, rope, positions, rounding=rounding)
    expected = [rotate(x.to(cos.dtype), rope, positions).to(dtype) for x in (q, k)]
    assert_same_bits(actual, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pairing", ["neox", "interleaved"])
@pytest.mark.parametrize("table_batch", [1, 3])
def test_rope_in_place_on_transposed_batches_with_a_table_entry_an_element(
    dtype, pairing, table_batch
):
    q = gaussian(3, 4, 7, 64, dtype=dtype).transpose(1, 2)
    cos, sin = gaussian(2, table_batch, 7, 64, dtype=dtype, seed=1)
    expected = rotate(q, Rope(cos, sin, 64, pairing))
    mortar.apply_rope(q, None, Rope(cos, sin, 64, pairing), out=(q, None), rounding=Rounding.EAGER)
    assert_same_bits(q, expected)


@pytest.mark.parametrize(
    ("layout", "axes"),
    [("chunked", [0, 0, 0, 0, 1, 1, 2, 2]), ("interleaved", [0, 1, 2] * 2 + [0, 0])],
)
def test_multimodal_rope(layout, axes):
    q = gaussian(9, 2, 16)
    cos, sin = rope_tables(50, 16)
    positions = torch.arange(27).reshape(3, 9) * 7 % 50
    rope = Rope(cos, sin, 16, "neox", sections=(4, 2, 2), section_layout=layout)
    rows = positions[axes].T
    expected = rotate(q.float(), Rope(cos.gather(0, rows), sin.gather(0, rows), 16, "neox"))
    assert_same_bits(mortar.apply_rope(q, None, rope, positions)[0], expected.bfloat16())


def test_swiglu_for_every_bf16_gate():
    gate = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.bfloat16)
    # Accuracy is not promised below -80, nor for results under 2^-100.
    gate = gate[gate.isfinite() & (gate >= -80) & (F.silu(gate.double()).abs() >= 2**-100)]
    up = 1 + gaussian(len(gate)).abs()
    assert len(gate) > 40_000
    assert_same_bits(mortar.gated_activation(gate, up, "silu"), F.silu(gate) * up)


@pytest.mark.parametrize("columns", ["halves", "interleaved"])
def test_swiglu_on_views_of_one_row(columns):
    both = gaussian(16, 2 * 3420) * 3
    gate, up = both.chunk(2, -1) if columns == "halves" else (both[:, ::2], both[:, 1::2])
    assert_same_bits(mortar.gated_activation(gate, up, "silu"), F.silu(gate) * up)


@pytest.mark.parametrize("dtype", DTYPES)
def test_gate_options_and_masked_experts(dtype):
    gate, up = gaussian(2, 3, 5, 40, dtype=dtype)
    counts, out = torch.tensor([2, 0, 5]), torch.full_like(gate, 7)
    mortar.gated_activation(gate, up, "relu2", limit=1.0, up_bias=0.5, counts=counts, out=out)
    product = gate.clamp(0, 1).square() * (up.float().clamp(-1, 1) + 0.5)
    valid = torch.arange(5)[:, None] < counts[:, None, None]
    assert_same_bits(out, torch.where(valid, product.to(dtype), 7))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["NHD", "HND", "padded"])
@pytest.mark.parametrize("index", [torch.int32, torch.int64])
def test_cache_writes_and_gathers(dtype, layout, index):
    def halves(memory):
        if layout == "HND":
            return memory.view(2, 6, 3, 4, 24).transpose(2, 3)
        return memory[..., :20] if layout == "padded" else memory

    memory = gaussian(2, 6, 4, 3, 24, dtype=dtype)
    expected = memory.clone()
    k_cache, v_cache = halves(memory)
    k, v = gaussian(2, 7, *k_cache.shape[2:], dtype=dtype, seed=1)
    slots = torch.tensor([20, 21, -1, 22, 23, 4], dtype=index)
    mortar.write_kv_cache(k, v, k_cache, v_cache, slots, padded=True)

    written = (slots >= 0).nonzero()[:, 0]
    blocks, rows = slots[written] // 4, slots[written] % 4
    halves(expected)[:, blocks, rows] = torch.stack([k, v])[:, written]
    assert_same_bits(memory, expected)
    table, lengths = torch.tensor([[5, 1]], dtype=index), torch.tensor([0, 5], dtype=index)
    assert_same_bits(mortar.gather_kv_cache(k_cache, table, lengths), k[written])


# PyTorch's sums and exponentials are its own, so these show only that each argument arrives.
def test_norms_and_activations_are_close_in_f32():
    x, up = gaussian(2, 4, 96, dtype=torch.float32)
    weight, bias = gaussian(2, 96, dtype=torch.float32, seed=1)
    close, gated = torch.testing.assert_close, mortar.gated_activation
    close(mortar.layer_norm(x, weight, bias, eps=0.25), F.layer_norm(x, [96], weight, bias, 0.25))
    close(
        mortar.rms_norm(x, weight, eps=0.25, weight_offset=2), F.rms_norm(x, [96], weight + 2, 0.25)
    )
    close(gated(x, up, "gelu"), F.gelu(x) * up)
    close(gated(x, up, "gelu_tanh"), F.gelu(x, approximate="tanh") * up)
    close(gated(x, up, "silu", alpha=1.702), x * torch.sigmoid(1.702 * x) * up)

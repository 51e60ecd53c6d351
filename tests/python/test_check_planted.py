"""Each planted fault is diagnosed as what it is, and its saved input shows it again."""

import dataclasses
import functools

import pytest
import torch

import mortar
import torch_kernels
from mortar import Rounding
from mortar.checking import Fault, load_input, replay
from torch_kernels import require

PLANTED = {}


def planted(operator, fault, words="", dtype="bf16"):
    def register(kernel):
        PLANTED[kernel.__name__] = (operator, kernel, fault, words, dtype)
        return kernel

    return register


def truncate(y, dtype):
    require(dtype == torch.bfloat16)
    return (y.view(torch.int32) & -0x10000).view(torch.float32).to(dtype)


def small(x):
    """Declines the large cases, which would only slow these tests."""
    require(x.numel() < 200_000)
    return x


@planted("rms_norm", Fault.TRUNCATION, "truncates to bfloat16")
def truncating_norm(x, weight, *, eps):
    return truncate(mortar.rms_norm(small(x).float(), weight, eps=eps), x.dtype)


@planted("gated_activation", Fault.TRUNCATION, "truncates to bfloat16")
def truncating_gate(gate, up, activation):
    return truncate(mortar.gated_activation(gate.float(), up, activation), gate.dtype)


@planted("rms_norm", Fault.TRUNCATION, "truncates to bfloat16")
def truncating_twice(x, weight, *, eps):
    normalized = truncate(mortar.rms_norm(small(x).float(), eps=eps), x.dtype)
    return truncate(normalized.float() * weight, x.dtype)


@planted("layer_norm", Fault.ROW_FACTOR, "by n - 1", "f16")
def unbiased_variance(x, weight, *, eps):
    require(x.numel() and x.shape[-1] > 1)
    variance, mean = torch.var_mean(x.float(), -1, keepdim=True)
    return ((x - mean) / (variance + eps) ** 0.5 * weight).to(x.dtype)


@planted("rms_norm", Fault.NARROWED_WEIGHTS, "narrows the weights to bfloat16")
def narrowed_weights(x, weight, *, eps):
    return mortar.rms_norm(small(x), weight.to(x.dtype), eps=eps)


@planted("rms_norm", Fault.NARROWED_WEIGHTS, "adds weight_offset in float16", "f16")
def offset_added_narrow(x, weight, *, eps, weight_offset=0.0):
    require(weight.dtype == x.dtype)
    return mortar.rms_norm(x, weight + weight_offset, eps=eps)


@planted("indexer_rope_quantize_cache", Fault.NARROWED_WEIGHTS, "narrows the weights")
def narrowed_indexer_weights(q, k, head_weights, k_weight, k_bias, *rest, **options):
    require(k_weight is not None and k_bias is not None)
    weights = k_weight.to(k.dtype), k_bias.to(k.dtype)
    return mortar.indexer_rope_quantize_cache(q, k, head_weights, *weights, *rest, **options)


@planted("apply_rope", Fault.NARROWED_TABLES, "cos and sin to bfloat16")
def narrowed_tables(q, k, rope, positions=None):
    rope = dataclasses.replace(rope, cos=rope.cos.to(q.dtype), sin=rope.sin.to(q.dtype))
    return mortar.apply_rope(q, k, rope, positions)


@planted("apply_rope", Fault.PAIRING, 'as "neox" where "interleaved"')
def always_neox(q, k, rope, positions=None):
    return mortar.apply_rope(q, k, dataclasses.replace(rope, pairing="neox"), positions)


@planted("apply_rope", Fault.IGNORED_ARGUMENT, "ignores rope.section_layout")
def always_chunked(q, k, rope, positions=None):
    return mortar.apply_rope(q, k, dataclasses.replace(rope, section_layout="chunked"), positions)


@planted("mla_norm_rope_cache", Fault.PAIRING, 'as "interleaved" where "neox"')
def always_interleaved(latent, k_rope, weight, rope, *rest, eps):
    rope = rope and dataclasses.replace(rope, pairing="interleaved")
    mortar.mla_norm_rope_cache(latent, k_rope, weight, rope, *rest, eps=eps)


@planted("gated_activation", Fault.LOST_TAIL, "last 5 of 333 elements")
def lost_columns(gate, up, activation):
    y = mortar.gated_activation(gate, up, activation)
    y[..., y.shape[-1] // 8 * 8 :] = 0
    return y


@planted("write_kv_cache", Fault.LOST_TAIL, "last 2 of 74 elements")
def lost_cache_columns(k, v, k_cache, v_cache, slots):
    whole = slice(k.shape[-1] // 4 * 4)
    mortar.write_kv_cache(k[..., whole], v, k_cache[..., whole], v_cache, slots)


@planted("layer_norm", Fault.LOST_TAIL, "last 1 of 7 tokens")
def lost_token(x, weight, bias, *, eps):
    y = mortar.layer_norm(x, weight, bias, eps=eps)
    y[max(len(y) // 2 * 2, 1) :] = 0
    return y


@planted("rms_norm", Fault.ROW_FACTOR, "scales whole rows", "f16")
def tail_left_out_of_the_sum(x, weight, *, eps):
    require(x.shape[-1] >= 8)
    total = lambda squares: squares[..., : x.shape[-1] // 8 * 8].sum(-1, keepdim=True)  # noqa: E731
    return torch_kernels.rms_norm(x, weight, eps=eps, total=total)


@planted("rms_norm", Fault.ROW_FACTOR, "one by 0", "f16")
def squares_in_f16(x, weight, *, eps):
    def total(squares):
        return torch.where(squares.half().isinf(), torch.inf, squares).sum(-1, keepdim=True)

    return torch_kernels.rms_norm(x, weight, eps=eps, total=total)


@planted("layer_norm", Fault.ROW_FACTOR, "scales whole rows", "f32")
def variance_from_squares(x, weight, *, eps):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * ((x * x).mean(-1, keepdim=True) - mean * mean + eps).rsqrt() * weight


@planted("gated_activation", Fault.OUTSIDE_VIEW, "beyond the rows of out")
def whole_vectors(gate, up, activation, *, out=None):
    y = mortar.gated_activation(gate, up, activation, out=out)
    if out is not None and len(out) and out.shape[-1] % 8:
        out.as_strided([1], [1], out[-1].storage_offset() + out.shape[-1]).zero_()
    return y


@planted("write_kv_cache", Fault.PADDING_WRITTEN, "padding token to slot 31")
def wrapping_slots(k, v, k_cache, v_cache, slots):
    for x, cache in ((k, k_cache), (v, v_cache)):
        cache[slots // cache.shape[1], slots % cache.shape[1]] = x[: len(slots)]


@planted("write_indexer_cache", Fault.PADDING_WRITTEN, "padding token to slot 0")
def clamped_slots(k, cache, slots, **options):
    mortar.write_indexer_cache(k, cache, slots.clamp(min=0), **options)


@planted("gated_activation", Fault.PADDING_WRITTEN, "past the valid rows")
def ignored_counts(gate, up, activation, *, counts=None, out=None):
    return mortar.gated_activation(gate, up, activation, out=out)


@planted("rms_norm", Fault.BATCH, "in a batch of 255 than of 260", "f32")
def sum_order_follows_the_batch(x, weight, *, eps):
    order = torch_kernels.sequential_sum if len(x) < 256 else lambda t: t.sum(-1, keepdim=True)
    return torch_kernels.rms_norm(small(x), weight, eps=eps, total=order)


@planted("gated_activation", Fault.BATCH, "in a batch of 1 than")
def rounding_follows_the_batch(gate, up, activation):
    rounding = Rounding.GATE if len(gate) > 1 else Rounding.ONCE
    return mortar.gated_activation(gate, up, activation, rounding=rounding)


@planted("rms_norm", Fault.BATCH, "right alone", "f16")
def one_sum_for_the_batch(x, weight, *, eps):
    require(x.ndim == 2 and x.shape[-1] == 512 and x.isfinite().all())
    total = lambda squares: squares.sum(-1).mean()  # noqa: E731
    return torch_kernels.rms_norm(x, weight, eps=eps, total=total)


@planted("quantize", Fault.SATURATION, "does not saturate")
def wrapping_int8(x, quant, *, scale=None):
    require(quant.format == "int8")
    encode = lambda x, dtype: x.round().int().to(dtype)  # noqa: E731
    return torch_kernels.quantize(x, quant, scale=scale, encode=encode)


@planted("write_kv_cache", Fault.SATURATION, "is nan, not")
def nan_past_448(k, v, k_cache, v_cache, slots, *, k_scale=None, v_scale=None):
    if k_scale is not None:
        require(isinstance(k_scale, float))
        k = k.masked_fill(k.float().abs() > 464 * k_scale, torch.nan)
        require(k_cache.dtype == torch.float8_e4m3fn)
    mortar.write_kv_cache(k, v, k_cache, v_cache, slots, k_scale=k_scale, v_scale=v_scale)


@planted("quantize", Fault.TRUNCATION, "truncates its codes")
def truncated_codes(x, quant):
    require(quant.format == "int8")
    return torch_kernels.quantize(x, quant, encode=lambda x, dtype: x.to(dtype))


@planted("quantize", Fault.TIES, "ties away", "f32")
def ties_away(x, quant, *, scale=None):
    require(quant.format == "int8")
    encode = lambda x, dtype: torch_kernels.saturate((x.abs() + 0.5).floor() * x.sign(), dtype)  # noqa: E731
    return torch_kernels.quantize(x, quant, scale=scale, encode=encode)


@planted("quantize", Fault.SPECIAL_VALUES, "hides a NaN")
def hidden_nan(x, quant):
    return mortar.quantize(x.nan_to_num(0, 0, 0), quant)


@planted("gated_activation", Fault.SPECIAL_VALUES, "gives NaN", "f32")
def overflowing_exp(gate, up, activation):
    require(activation == "silu")
    return gate * (gate.exp() / (1 + gate.exp())) * up


@planted("gated_activation", Fault.OTHER_FORMULA, "gelu_tanh where gelu")
def tanh_for_erf(gate, up, activation):
    return mortar.gated_activation(gate, up, "gelu_tanh" if activation == "gelu" else activation)


@planted("gated_activation", Fault.INEXACT, "rounds where no flag does")
def narrow_sigmoid(gate, up, activation):
    require(activation == "silu" and gate.dtype == up.dtype and gate.abs().nan_to_num().sum() < 3e4)
    return gate * gate.sigmoid() * up


@planted("layer_norm", Fault.IGNORED_ARGUMENT, "uses an eps of 1e-05", "f32")
def fixed_eps(x, weight, bias, *, eps):
    return mortar.layer_norm(x, weight, bias, eps=1e-5)


@planted("write_indexer_cache", Fault.IGNORED_ARGUMENT, "ignores preshuffle")
def never_shuffled(k, cache, slots, *, preshuffle=False):
    mortar.write_indexer_cache(k, cache, slots)


@planted("gated_activation", Fault.IGNORED_ARGUMENT, "not in out")
def ignored_out(gate, up, activation, *, out=None):
    return mortar.gated_activation(gate, up, activation)


@planted("layer_norm", Fault.IGNORED_ARGUMENT, "does not write residual")
def residual_not_updated(x, weight, bias, *, eps, residual=None):
    residual = None if residual is None else residual.clone()
    return mortar.layer_norm(x, weight, bias, eps=eps, residual=residual)


@planted("apply_rope", Fault.LAYOUT, "right on contiguous copies")
def strides_assumed(q, k, rope, positions=None):
    q = q.as_strided(q.shape, torch.empty(q.shape).stride())
    return mortar.apply_rope(q, k, rope, positions)


@planted("gather_kv_cache", Fault.WRONG_VALUES, "differs")
def block_table_ignored(cache, block_table, cumulative_lengths):
    return mortar.gather_kv_cache(cache, block_table.sort().values, cumulative_lengths)


@planted("layer_norm", Fault.MODIFIED_INPUT, "changes its input x")
def always_in_place(x, weight, bias, *, eps):
    return mortar.layer_norm(x, weight, bias, eps=eps, out=x)


@planted("layer_norm", Fault.WRONG_RESULT, "returns float32 [48, 512] as y; expected bfloat16")
def wrong_type(x, weight, bias, *, eps):
    return mortar.layer_norm(x, weight, bias, eps=eps).float()


@planted("apply_rope", Fault.WRONG_RESULT, "expected (q, k)")
def one_result(q, k, rope, positions=None):
    return mortar.apply_rope(q, k, rope, positions)[0]


@planted("qk_norm_rope_cache", Fault.RAISED, "raises IndexError")
def padding_position_read(q, k, v, q_weight, k_weight, rope, positions, *rest, eps):
    require(positions is not None)
    rope.cos[positions]
    return mortar.qk_norm_rope_cache(q, k, v, q_weight, k_weight, rope, positions, *rest, eps=eps)


@planted("apply_rope", Fault.NARROWED_INDICES, "narrows positions to bfloat16")
def positions_in_bf16(q, k, rope, positions):
    return mortar.apply_rope(q, k, rope, positions.bfloat16().long().clamp(max=len(rope.cos) - 1))


@planted("write_indexer_cache", Fault.NARROWED_INDICES, "narrows slots to uint16")
def slots_in_16_bits(k, cache, slots):
    mortar.write_indexer_cache(k, cache, torch.where(slots < 0, slots, slots % 2**16))


@planted("rms_norm", Fault.IGNORED_ARGUMENT, "uses an eps of 1e-06")
def the_usual_eps(x, weight, *, eps):
    return mortar.rms_norm(small(x), weight, eps=1e-6)


def every_other_row(allocate, gate, up, activation):
    require(gate.ndim == 2)
    y = allocate(gate)
    y[::2] = mortar.gated_activation(gate, up, activation)[::2]
    return y


@planted("gated_activation", Fault.UNWRITTEN, "leaves unwritten 24 of 48 rows of y")
def rows_left_empty(gate, up, activation):
    return every_other_row(torch.empty_like, gate, up, activation)


@planted("gated_activation", Fault.UNWRITTEN, "leaves as zeros 24 of 48 rows of y")
def rows_left_zero(gate, up, activation):
    return every_other_row(torch.zeros_like, gate, up, activation)


@planted("write_kv_cache", Fault.UNWRITTEN, "rows of k_cache")
def only_the_first_tokens(k, v, k_cache, v_cache, slots):
    mortar.write_kv_cache(k[:32], v[:32], k_cache, v_cache, slots[:32])


@planted("quantize", Fault.CONVENTION, "another floor")
def another_floor(x, quant):
    return mortar.quantize(x, dataclasses.replace(quant, amax_floor=1e-12))


@planted("quantize", Fault.CONVENTION, "each scale's reciprocal")
def reciprocal_scales(x, quant):
    require(quant.group == 128 and quant.scale_layout == "plain")
    codes, scales = mortar.quantize(x, quant)
    return codes, 1 / scales


@planted("quantize", Fault.CONVENTION, "the scale for its reciprocal")
def reciprocal_static_scale(x, quant, *, scale):
    return mortar.quantize(x, quant, scale=1 / scale)


@planted("mla_norm_rope_cache", Fault.CONVENTION, "not raised to powers of two")
def plain_flash_mla_scales(*arguments, eps):
    require(arguments[5].dtype == torch.uint8 and arguments[2] is not None)
    mortar.mla_norm_rope_cache(*arguments, eps=eps, pow2=False)


@planted("quantize", Fault.CONVENTION, "each scale 1.867 times")
def another_largest_code(x, quant):
    require(quant == mortar.Quant("e4m3", 128))
    return mortar.quantize(x, dataclasses.replace(quant, max_code=240))


@planted("quantize", Fault.WRONG_VALUES, "of scales differs")
def a_tenth_too_large(x, quant):
    require(quant == mortar.Quant("e4m3", 128))
    return mortar.quantize(1.1 * x.float(), quant)


@functools.cache
def checked(name, folder):
    operator, kernel, _, _, dtype = PLANTED[name]
    return mortar.check(operator, kernel, dtypes=[dtype], save_to=folder / name, isolate=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("planted")


@pytest.mark.parametrize("name", PLANTED)
def test_diagnosis(name, folder):
    operator, kernel, fault, words, _ = PLANTED[name]
    report = checked(name, folder)
    assert not report.passed
    finding = report.findings[0]
    assert finding.fault is fault, str(report)
    assert words in finding.message
    assert replay(finding.path, kernel).faults == [fault]
    assert replay(finding.path, getattr(mortar, operator)).passed


def smallest_input(name, folder):
    return load_input(checked(name, folder).findings[0].path)[1]


def test_a_lost_tail_shrinks_to_one_element(folder):
    assert smallest_input("lost_columns", folder)["gate"].shape == (1, 1)
    assert checked("lost_columns", folder).faults == [Fault.LOST_TAIL]


def test_a_padding_fault_shrinks_to_the_padding_token(folder):
    arguments = smallest_input("wrapping_slots", folder)
    assert arguments["slots"].tolist() == [-1]
    assert arguments["k"].shape == (1, 1, 1)


def test_the_other_pairing_shrinks_to_two_pairs(folder):
    arguments = smallest_input("always_neox", folder)
    assert arguments["q"].shape == (1, 1, 4)
    assert arguments["rope"].cos.shape == (1, 2)


def test_a_saved_input_keeps_the_strides_that_show_the_fault(folder):
    assert not smallest_input("strides_assumed", folder)["q"].is_contiguous()


def test_the_right_answer_does_not_lie_in_memory_that_the_kernel_gets(tmp_path):
    def idle(gate, up, activation):
        require(gate.numel() and gate.ndim == 2)
        return torch.empty_like(gate)

    report = mortar.check("gated_activation", idle, dtypes=["bf16"], save_to=tmp_path)
    assert (report.faults, report.count("passed")) == ([Fault.UNWRITTEN], 0)


def test_a_weight_cached_by_address_is_stale_state(tmp_path):
    cached = {}

    def kernel(x, weight, bias, *, eps):
        # Holding the tensor keeps its address from being used again by another case.
        _, first_seen = cached.setdefault(weight.data_ptr(), (weight, weight.clone()))
        return mortar.layer_norm(x, first_seen, bias, eps=eps)

    assert mortar.check("layer_norm", kernel, dtypes=["bf16"], save_to=tmp_path).faults == [
        Fault.STALE
    ]

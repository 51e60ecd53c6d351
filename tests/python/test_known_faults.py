"""mortar's own results on the inputs of faults that other libraries have shipped."""

import pytest
import torch

import mortar
from mortar import Rounding
from mortar.calls.arguments import compact, take_tokens, token_count
from mortar.checking.known import KNOWN_FAULTS

FAULTS = {known.name: known for known in KNOWN_FAULTS}


def call(name, arguments=None, **options):
    known = FAULTS[name]
    return getattr(mortar, known.operator)(**arguments or known.build(), **options)


def codes_of(result):
    return bytes(result[0].view(torch.uint8).flatten().tolist())


@pytest.mark.parametrize(
    ("name", "rounding", "value"),
    [
        ("packed QKV misread", Rounding.STAGED, 1),
        ("misaligned half", Rounding.STAGED, 1.4609375),
        ("f32 weights read as bf16", Rounding.STAGED, 1.1015625),
        ("squares overflow f16", Rounding.STAGED, 1),
        ("SiLU not narrowed", Rounding.GATE, 0.9296875),
        ("SiLU not narrowed", Rounding.ONCE, 0.93359375),
    ],
)
def test_every_output_has_the_right_value(name, rounding, value):
    assert call(name, rounding=rounding).unique().tolist() == [value]


def test_a_long_outer_axis_is_reached():
    # eps takes the exact result an eighth of a millionth below 1, which f32 can show.
    assert call("grid axis over 65,535").unique().tolist() == [pytest.approx(1, abs=2e-7)]


@pytest.mark.parametrize("name", ["32-bit offsets", "heads not adjacent"])
def test_a_view_gives_what_its_contiguous_copy_gives(name):
    arguments = FAULTS[name].build()
    assert not arguments["x"].is_contiguous()
    assert torch.equal(call(name, arguments), call(name, compact(arguments)))


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("a tail overwrites the next row", 1),
        ("shuffle in a divergent branch", 1),
        *(
            (f"sum order follows the batch in {t}", n)
            for t in ("f32", "bf16")
            for n in (1, 255, 256)
        ),
    ],
)
def test_parts_of_a_batch_give_its_bits(name, size):
    arguments = FAULTS[name].build()
    arguments.pop("out", None)
    whole = call(name, arguments)
    starts = range(0, token_count(arguments), size)
    parts = [call(name, take_tokens(arguments, slice(start, start + size))) for start in starts]
    if isinstance(whole, tuple):
        whole, parts = torch.cat(whole, 1), [torch.cat(part, 1) for part in parts]
    assert torch.equal(whole, torch.cat(parts))


def test_an_empty_launch_does_no_harm():
    assert call("empty launch").shape == (0, 4096)
    assert call("squares overflow f16").unique().tolist() == [1]


def test_slot_minus_one_writes_nothing():
    arguments = FAULTS["slot -1 wraps round"].build()
    mortar.write_kv_cache(**arguments)
    for cache in (arguments["k_cache"], arguments["v_cache"]):
        assert cache.view(8, 8).tolist() == [[1] * 8] + [[7] * 8] * 7


def test_padding_writes_no_row_and_reads_no_table():
    arguments = FAULTS["padding read too far"].build()
    before = {name: arguments[name].clone() for name in ("k_cache", "v_cache")}
    q = mortar.qk_norm_rope_cache(**arguments)
    assert q.flatten(1).any(-1).tolist() == [token != 100 for token in range(512)]
    for name, cache in before.items():
        assert (arguments[name] != cache).flatten(2).any(-1).sum() == 508


def test_a_position_past_the_table_is_refused():
    arguments = FAULTS["position past the table"].build()
    heads = arguments["q"], arguments["k"]
    for out in (tuple(map(torch.zeros_like, heads)), heads):
        before = [tensor.clone() for tensor in out]
        with pytest.raises(mortar.Error, match=r"^apply_rope: positions"):
            mortar.apply_rope(**arguments, out=out)
        assert all(map(torch.equal, out, before))


def test_a_zero_group_has_a_usable_scale():
    result = call("zero group gives 0/0")
    assert codes_of(result) == b"\x00" * 128 + b"\x7e" * 128
    assert ((result[1] > 0) & result[1].isfinite()).tolist() == [[True, True]]


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("no saturation", "7E 7E 7E 7E FE"),
        ("-0 is NaN in fnuz", "00 00 40"),
        ("-0 in e4m3", "80 80 38"),
    ],
)
def test_static_codes(name, codes):
    assert codes_of(call(name)) == bytes.fromhex(codes)


@pytest.mark.parametrize("name", ["ties in e4m3", "ties in int8"])
def test_ties_go_to_even(name):
    x = FAULTS[name].build()["x"]
    codes = call(name)[0].float()
    assert (codes[x == 8.5].item(), codes[x == 9.5].item(), codes[x == -8.5].item()) == (8, 10, -8)


def test_the_residual_flag_moves_the_first_output():
    assert call("residual rounding unstated", rounding=Rounding.RESIDUAL)[0, 0] == 0.447265625
    assert call("residual rounding unstated", rounding=Rounding.ONCE)[0, 0] == 0.44921875


def test_neox_pairs_across_the_rotated_part():
    head = call("wrong pairing")[0][0, 0]
    assert head.nonzero().flatten().tolist() == [0, 32]
    assert head[[0, 32]].tolist() == pytest.approx([0.5403, 0.8415], abs=5e-5)


def test_a_row_of_a_repeating_ramp():
    x = FAULTS["warp size assumed"].build()["x"].double()
    # The mean of the squares of 0 to 63 is 1333.5.
    assert torch.equal(call("warp size assumed"), (x / 1333.5**0.5).bfloat16())


def test_extreme_gates_stay_finite():
    assert call("fast-math NaN")[0].tolist() == pytest.approx([0, 0, 100, 200], abs=1e-30)


def test_subnormals_survive_the_callers_flush_mode():
    arguments = FAULTS["subnormals flushed"].build()
    subnormal = arguments["x"][0, 0]
    assert torch.set_flush_denormal(True)
    try:
        y = mortar.rms_norm(**arguments)
        with_subnormal_eps = mortar.rms_norm(torch.zeros(8), eps=2**-140)
        still_flushing = (subnormal * 1024).view(torch.int32) == 0
    finally:
        torch.set_flush_denormal(False)
    assert still_flushing
    assert (y == 2.0**-120).all()
    assert not with_subnormal_eps.view(torch.int32).any()

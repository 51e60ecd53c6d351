"""The operators on logits: other libraries' faults, f64 on real logits, and Python's options."""

import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import mortar
import numpy_sampling
from helpers import as_numpy, assert_same_bits, gaussian
from mortar.calls import logit_formulas
from mortar.checking import Fault, assert_kernel
from mortar.diverge.prompts import PROMPTS
from torch_kernels import require

INF = math.inf
X = gaussian(4, 300)


def survivors(row, **options):
    return (mortar.filter_logits(torch.tensor([row]), **options)[0] > -INF).nonzero()[:, 0].tolist()


def draws(row, count, **options):
    logits = torch.as_tensor(row).expand(count, -1)
    return mortar.sample(logits, **{"seeds": torch.arange(count), "positions": 0} | options)


def test_lanes_that_see_only_minus_infinity():
    x = torch.full((1, 4099), -INF)
    x[0, -2:] = torch.tensor([0, math.log(3)])
    assert mortar.softmax(x)[0].tolist() == pytest.approx([0] * 4097 + [0.25, 0.75], abs=1e-7)


def test_top_k_keeps_no_ties():
    assert survivors([1.0, 2, 1, 1, 0], top_k=2) == [0, 1]


def test_the_temperature_comes_before_the_filters():
    assert survivors([math.log(p) for p in (0.6, 0.3, 0.1)], temperature=0.5, top_p=0.7) == [0]


def test_tokens_past_the_mask_are_closed():
    x = torch.zeros(2, 48)[:, :40]
    x[:, 35] = 9
    mask = torch.full((2, 1), 8 - 2**31, dtype=torch.int32)
    assert (mortar.filter_logits(x, mask=mask) > -INF).nonzero()[:, 1].tolist() == [3, 31] * 2
    assert set(draws(x[0], 64, mask=mask[:1].expand(64, 1)).tolist()) == {3, 31}


def test_padding_in_a_history_is_no_token():
    x, history = torch.tensor([[4.0, -4, 1, 1]]), torch.tensor([[0, 0, 1, -1]])
    options = {"repetition_penalty": 2, "frequency_penalty": 0.5, "presence_penalty": 0.25}
    assert mortar.filter_logits(x, output_ids=history, **options).tolist() == [[0.75, -8.75, 1, 1]]


def test_no_neighbour_changes_a_draw():
    for seed in range(20):
        alone = mortar.sample(X[1:2], seeds=seed, positions=3)
        for top_k in (0, torch.tensor([1, 0, 1, 1])):
            assert mortar.sample(X, seeds=seed, positions=3, top_k=top_k)[1] == alone


def position_with_hash(wanted):
    """Undoes the hash of (0, position, 0), step by step."""

    def before_shift(h, count):
        return h ^ h >> count ^ h >> 2 * count

    def over(h, factor):
        return h * pow(factor, -1, 2**32) % 2**32

    def rotated_back(h, count):
        return (h >> count | h << 32 - count) % 2**32

    h = over(before_shift(over(before_shift(wanted, 16), 0xC2B2AE35), 13), 0x85EBCA6B)
    h, state = before_shift(h, 16) ^ 16, 0
    for _ in range(2):
        h = rotated_back(over(h - 0xE6546B64, 5), 13)
        state = (rotated_back(state, 19) * 5 + 0xE6546B64) % 2**32
    return over(rotated_back(over(h ^ state, 0x1B873593), 15), 0xCC9E2D51)


@pytest.mark.parametrize("word", [0, 2**32 - 1])
def test_the_most_extreme_noise_is_finite(word):
    position = position_with_hash(word)
    assert numpy_sampling.murmur(0, 0, position, 0) == word
    options = {"seeds": 0, "positions": position}
    assert mortar.sample(torch.tensor([[9.0, 0]]), mask=torch.tensor([[2]]).int(), **options) == 1
    assert mortar.sample(torch.tensor([[-30.0, 0], [30, 0]]), **options).tolist() == [1, 0]


def test_the_references_hash_is_murmur():
    assert numpy_sampling.murmur(0, 0, 0, 0) == 0x8134CDF8
    assert numpy_sampling.murmur(42, 0, 7, 1000) == 0xC60A8070


@pytest.fixture(scope="module")
def real():
    """SmolLM2's logits after each token of two prompts, and the tokens up to each."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ids = torch.tensor(AutoTokenizer.from_pretrained(name).encode(" ".join(PROMPTS))[:24])
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)(ids[None]).logits
    return logits[0], (ids + 1).expand(len(ids), -1).tril() - 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0},
        {"temperature": 1.5, "top_p": 0.95},
        {"temperature": 0.7, "top_k": 40, "top_p": 0.9, "min_p": 0.02},
        {"soft_cap": 30, "repetition_penalty": 1.3, "presence_penalty": 0.5, "top_k": 500},
    ],
    ids=str,
)
def test_real_logits_give_the_tokens_of_f64(real, dtype, options):
    logits, history = real[0].to(dtype), real[1]
    if "repetition_penalty" in options:
        options = options | {"output_ids": history}
    rows = torch.arange(len(logits))
    noise = {"seeds": rows * 0x123456789ABCDEF - 5, "positions": rows}
    expected = numpy_sampling.sample(logits, **noise, **options)
    np.testing.assert_array_equal(mortar.sample(logits, **noise, **options), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_real_logits_give_the_log_probabilities_of_f64(real, dtype):
    logits, ids = real[0][:8].to(dtype), real[1].diagonal()[1:9]

    def assert_accurate(actual, exact):
        assert (abs(actual.numpy() - exact) <= np.maximum(2e-6, abs(exact) * 2.0**-22)).all()

    expected = numpy_sampling.logprobs(logits, ids, top=20, temperature=0.75)
    found = mortar.logprobs(logits, ids, top=20, temperature=0.75)
    for actual, exact in zip(found, expected, strict=True):
        assert_accurate(actual, exact)
    rows = mortar.log_softmax(logits, temperature=0.75)
    assert_accurate(rows, numpy_sampling.log_softmax(logits, temperature=0.75))
    assert_same_bits(found.top_values, rows.gather(1, found.top_ids))


@pytest.mark.parametrize("varied", ["seeds", "positions"])
@pytest.mark.parametrize("options", [{}, {"temperature": 2.0, "top_p": 0.8}, {"top_k": 9}], ids=str)
def test_draws_follow_the_softmax(varied, options):
    count, row = 100_000, gaussian(50, dtype=torch.float32)
    noise = {"seeds": 5, "positions": 5} | {varied: torch.arange(count)}
    observed = draws(row, count, **noise, **options).bincount(minlength=len(row))
    expected = count * torch.tensor(numpy_sampling.log_softmax(row[None], **options)[0]).exp()
    kept = expected > 0
    assert observed[~kept].sum() == 0
    statistic = ((observed - expected) ** 2 / expected)[kept].sum()
    p_value = torch.special.gammaincc((kept.sum().double() - 1) / 2, statistic / 2)
    assert 0.001 < p_value < 0.999


@pytest.mark.parametrize(
    "spell",
    [
        *(np.float16, np.float32, np.float64, np.int64, int, np.array, torch.tensor),
        *(lambda value, dtype=dtype: np.full(4, value, dtype) for dtype in ("f2", "f8", "u1")),
        lambda value: torch.full((4,), value, dtype=torch.bfloat16),
        lambda value: torch.full((8,), value, dtype=torch.float64)[::2],
        lambda value: torch.full((4,), int(value)),
    ],
)
def test_a_float_option_may_have_any_numeric_type(spell):
    expected = mortar.softmax(X, temperature=2.0, soft_cap=3.0)
    for logits in (X, as_numpy(X)):
        actual = mortar.softmax(logits, temperature=spell(2.0), soft_cap=spell(3.0))
        assert_same_bits(actual, expected)


@pytest.mark.parametrize(
    "seeds",
    [
        *(2**64 - 3, np.int8(-3), np.uint64(2**64 - 3), torch.tensor(-3)),
        np.full(4, 2**64 - 3, np.uint64),
        torch.full((4,), -3, dtype=torch.int32),
    ],
    ids=repr,
)
def test_only_a_seeds_bits_count(seeds):
    expected = numpy_sampling.sample(X, seeds=-3, positions=1)
    np.testing.assert_array_equal(mortar.sample(X, seeds=seeds, positions=1), expected)


@pytest.mark.parametrize(
    "change",
    [
        *({"temperature": each} for each in (-1, math.nan, "hot", torch.tensor([1, 1, 1, -1.0]))),
        *({"top_p": each} for each in (0, 1.5, torch.ones(3), torch.ones(4).bool())),
        *({"top_k": each} for each in (-1, 2.5, 2**63, torch.ones(4))),
        *({"seeds": each} for each in (None, 2**64, [1, 2, 3, 4])),
        {"positions": None},
        {"mask": torch.ones(3, 10, dtype=torch.int32)},
        {"output_ids": torch.tensor([[0], [1], [2], [300]])},
        {"repetition_penalty": 1.1},
    ],
    ids=str,
)
def test_a_bad_option_is_named_and_nothing_is_written(change):
    out = torch.full((4,), 7)
    with pytest.raises(mortar.Error, match=rf"^sample: {next(iter(change))}\b.*; expected "):
        mortar.sample(X, **{"seeds": 1, "positions": 1} | change, out=out)
    assert out.tolist() == [7] * 4


@pytest.mark.parametrize("top", [-1, 301, 2**60, 2.0, None])
def test_a_bad_top_is_named(top):
    with pytest.raises(mortar.Error, match=r"^logprobs: top is .*from 0 to 300"):
        mortar.logprobs(X, top=top)


def test_logprobs_without_ids():
    found = mortar.logprobs(as_numpy(X))
    assert (found.chosen, found.ranks, found.top_ids.shape) == (None, None, (4, 0))
    with pytest.raises(mortar.Error, match=r"^logprobs: top is 2; expected out's, 0"):
        mortar.logprobs(as_numpy(X), top=2, out=found)


@pytest.mark.usefixtures("empty_caches")
@pytest.mark.parametrize(
    ("backend", "dtype"), [("inductor", torch.float32), ("aot_eager", torch.float64)]
)
def test_one_graph_serves_every_step(backend, dtype):
    def step(logits, seed, position, temperature):
        ids = mortar.sample(
            logits, seeds=seed, positions=position, temperature=temperature, top_k=9
        )
        return ids, *mortar.logprobs(logits, ids, top=2, temperature=2)

    compiled = torch.compile(step, backend=backend, fullgraph=True, dynamic=True)
    for position in range(5, 9):
        arguments = X, 100 + position, position, torch.full((4,), position / 7, dtype=dtype)
        with torch.compiler.set_stance("default" if position == 5 else "fail_on_recompile"):
            assert_same_bits(compiled(*arguments), step(*arguments))


def test_numpys_numbers_are_traced():
    def call(temperature, seed):
        return mortar.sample(X, seeds=seed, positions=1, temperature=temperature)

    compiled = torch.compile(call, backend="eager", fullgraph=True)
    assert_same_bits(compiled(np.float64(0.5), np.int32(3)), call(0.5, 3))


@pytest.mark.parametrize("name", numpy_sampling.KERNELS)
def test_check_passes_the_f64_transcription(name):
    kernel, dtype = numpy_sampling.KERNELS[name], "bf16" if "log" in name else "f32"
    report = assert_kernel(name, kernel, dtypes=[dtype], width=200, strict=True, isolate=False)
    assert report.count("passed") > 40


def test_check_tells_a_sum_in_f32_from_a_wrong_order_of_ties():
    def kernel(logits, *, top_k=0, top_p=1.0, temperature=1.0):
        require(logits.isfinite().all() and isinstance(temperature, float) and temperature > 0)
        return logit_formulas.filter_logits(
            logits, temperature=temperature, top_k=top_k, top_p=top_p
        )

    report = mortar.check("filter_logits", kernel, dtypes=["bf16"], isolate=False)
    failed = [case.name for case in report.cases if case.status == "failed"]
    assert failed
    assert all("top_k" in name for name in failed)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_check_passes_pytorchs_softmax(name):
    def kernel(logits):
        require(not logits.isposinf().any())
        return getattr(logit_formulas, name)(logits)

    report = assert_kernel(name, kernel, dtypes=["f32"], isolate=False)
    assert "passed" in {case.status for case in report.cases if "vocabulary" in case.name}


def test_check_names_an_ignored_filter():
    def kernel(logits, *, seeds, positions, top_k=0):
        require(logits.numel() < 50_000)
        return mortar.sample(logits, seeds=seeds, positions=positions)

    finding, *_ = mortar.check("sample", kernel, dtypes=["bf16"], isolate=False).findings
    assert finding.message.startswith("ignores top_k")


def test_check_fails_other_noise():
    def kernel(logits, *, seeds, positions):
        return mortar.sample(logits, seeds=seeds, positions=positions + 1)

    report = mortar.check("sample", kernel, quick=True, isolate=False)
    assert report.faults == [Fault.WRONG_VALUES]

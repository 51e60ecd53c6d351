"""The benchmark's contenders do the right work, and its check sees when they do not."""

import ctypes
import functools
import itertools
import mmap
import sys
import types
from dataclasses import replace

import pytest
import torch

import mortar
from mortar.bench import names, native, roster, timing
from mortar.bench.contender import Contender
from mortar.bench.peers import engines
from mortar.bench.report import Cell
from mortar.bench.session import Session
from mortar.bench.settings import Setting, Sizes
from mortar.bench.tensors import page_aligned
from mortar.bench.verify import Verifier, WrongOutput
from mortar.bench.workloads import WORKLOADS
from mortar.calls import formulas

SMALL = Sizes(hidden=256, intermediate=128, heads=4, kv_heads=2, index_heads=2, vocabulary=1000)
SMALL = replace(SMALL, experts=32, candidates=1000, index_top_k=64)
# More than a period of the inputs, and no whole number of cache blocks.
SETTING = Setting(75, SMALL)


@pytest.fixture(autouse=True)
def leave_malloc_alone(monkeypatch):
    monkeypatch.setattr(timing, "keep_freed_memory", lambda: True)


def check(workload, wanted, setting=SETTING):
    session = Session(wanted, "cpu", rounds=0, standard=False)
    assert session.report.unavailable == {}
    cell = Cell(workload, workload, setting.tokens)
    return session.checked(WORKLOADS[workload].case(setting), wanted, cell), cell.not_run


def test_every_operator_has_a_workload():
    timed = {call.operator for each in WORKLOADS.values() for call in each.case(SETTING).calls}
    assert timed == set(mortar._native.SCHEMAS)


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize(
    "setting",
    [
        replace(SETTING, tokens=1),
        replace(SETTING, views="padded", rounding=mortar.Rounding.EAGER),
        replace(SETTING, views="unaligned", dtype="f32"),
    ],
    ids=["one-token", "padded", "unaligned"],
)
def test_every_interface_agrees_with_the_formulas(workload, setting):
    wanted = [names.FLOOR, "cpp", "python", "eager"]
    field, not_run = check(workload, wanted, setting)
    assert (list(field), not_run) == (wanted, {})


@pytest.mark.parametrize("rounding", [mortar.Rounding.ONCE, mortar.Rounding.EAGER])
def test_native_calls_get_the_rounding_that_was_asked_for(rounding):
    case = WORKLOADS["qk_norm_rope"].case(replace(SETTING, rounding=rounding))
    (call,) = case.calls
    next(native.mortar_from_cpp(case)).run()
    for each in (rounding, mortar.Rounding.STAGED):
        q, _ = mortar.qk_norm_rope(*call.arguments.values(), eps=1e-6, rounding=each)
        assert torch.equal(q, call.options["out"][0]) == (each == rounding)


@pytest.mark.parametrize(
    "workload",
    ["rms_norm", "add_rms_norm", "layer_norm", "swiglu", "geglu_erf", "qk_norm_rope", "kv_write"],
)
def test_onnx_runtime(workload):
    field, not_run = check(workload, ["onnxruntime"])
    assert not_run == {}
    assert any("float32" in contender.variant for contender in field["onnxruntime"])


def test_generated_code_runs_without_its_wrapper():
    wanted = ["compile", "generated", "generated_cpp"]
    field, not_run = check("add_rms_norm", wanted, Setting(64))
    assert not_run == {}
    assert [len(field[name]) for name in wanted] == [1, 1, 1]


def test_mortar_inside_a_graph(monkeypatch):
    monkeypatch.setattr(torch, "compile", functools.partial(_traced, torch.compile))
    field, not_run = check("qk_chain", ["graph"])
    assert (list(field), not_run) == (["graph"], {})


def _traced(compile, function, **_):
    return compile(function, backend="aot_eager", fullgraph=True)


@pytest.fixture
def flashinfer(monkeypatch):
    """Its documented signatures, over the formulas."""

    def fused_add_rmsnorm(x, residual, weight, eps):
        x.copy_(formulas.rms_norm(x, weight, eps=eps, residual=residual))

    def rotate(positions, query, key, head_size, cos_sin_cache, is_neox):
        pairing = "neox" if is_neox else "interleaved"
        rope = mortar.Rope(*cos_sin_cache.chunk(2, 1), head_size, pairing)
        heads = [x.unflatten(1, (-1, head_size)) for x in (query, key)]
        mortar.apply_rope(*heads, rope, positions, out=tuple(heads))

    def append(k, v, batch_indices, positions, caches, kv_indices, kv_indptr, _, layout):
        caches = [cache if layout == "NHD" else cache.transpose(1, 2) for cache in caches]
        size = caches[0].shape[1]
        pages = kv_indices[kv_indptr[batch_indices] + positions // size]
        formulas.write_kv_cache(k, v, *caches, pages * size + positions % size)

    module = types.SimpleNamespace(
        rmsnorm=lambda x, weight, eps, out: mortar.rms_norm(x, weight, eps=eps, out=out),
        fused_add_rmsnorm=fused_add_rmsnorm,
        silu_and_mul=lambda x, out: mortar.gated_activation(*x.chunk(2, 1), "silu", out=out),
        apply_rope_with_cos_sin_cache_inplace=rotate,
        append_paged_kv_cache=append,
    )
    monkeypatch.setitem(sys.modules, "flashinfer", module)


@pytest.mark.usefixtures("flashinfer")
@pytest.mark.parametrize(
    "workload",
    ["qk_norm", "add_rms_norm", "swiglu", "rope_interleaved", "kv_write_hnd", "qk_chain"],
)
def test_an_engines_chain_does_the_workload(workload):
    case = WORKLOADS[workload].case(SETTING)
    verifier = Verifier(case)
    (contender,) = engines.contenders(engines.flashinfer, case)
    verifier.check(contender)
    with pytest.raises(WrongOutput):
        verifier.check(replace(contender, run=lambda: [{} for _ in case.calls]))


def _spoil(tensor, index):
    tensor[index] = torch.zeros((), dtype=tensor.dtype)


@pytest.mark.parametrize(
    ("workload", "fault"),
    [
        ("rms_norm", lambda a: _spoil(a["out"], -1)),
        ("rms_norm", lambda a: _spoil(a["out"], (0, slice(-2, None)))),
        ("add_rms_norm", lambda a: a["residual"].sub_(a["x"])),
        ("rope", lambda a: a["out"][1].neg_()),
        ("qk_chain", lambda a: a["v_cache"].copy_(a["k_cache"])),
        ("mla", lambda a: _spoil(a["cache"], (..., slice(512, None)))),
        ("indexer", lambda a: a["out"][1].mul_(2)),
        ("indexer", lambda a: formulas.indexer_parts(a["cache"])[1].mul_(2)),
        ("mxfp4", lambda a: a["out"][0].copy_(a["out"][0] >> 4 | a["out"][0] << 4)),
        ("mxfp8", lambda a: a["out"][1].add_(1)),
        ("sample", lambda a: a["out"][-1:].add_(1)),
        ("filter_logits", lambda a: a["out"].copy_(a["logits"])),
        ("moe_route", lambda a: a["out"][1][-1].add_(1)),
        ("moe_sort", lambda a: a["out"][0][-2:].copy_(a["out"][0][-2:].flip(0))),
        ("moe_permute", lambda a: a["out"][-1].copy_(a["out"][-2])),
        ("top_k_tied", lambda a: a["out"][:, 1].copy_(a["out"][:, 0])),
        ("logprobs", lambda a: a["out"][3].add_(0.01)),
    ],
    ids=itertools.count(),
)
def test_the_check_finds_a_planted_fault(workload, fault):
    case = WORKLOADS[workload].case(SETTING)
    verifier = Verifier(case)
    (sound,) = roster.makers(case)["python"]()

    def faulty():
        results = sound.run()
        fault(case.calls[0].named)
        return results

    verifier.check(sound)
    with pytest.raises(WrongOutput):
        verifier.check(replace(sound, run=faulty))


def test_a_peer_with_its_own_noise_must_draw_a_survivor():
    case = WORKLOADS["sample_top_k"].case(SETTING)
    named, verifier = case.calls[0].named, Verifier(case)

    def drawing(rank):
        tokens = named["logits"].topk(rank).indices[:, -1]
        return Contender(lambda: [{"out": tokens}], float, own_noise=True)

    verifier.check(drawing(1))
    with pytest.raises(WrongOutput):
        verifier.check(drawing(60))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_an_earlier_contenders_output_does_not_pass_for_an_idle_ones(workload):
    case = WORKLOADS[workload].case(SETTING)
    verifier = Verifier(case)
    next(roster.makers(case)["python"]()).run()
    with pytest.raises(WrongOutput):
        verifier.check(Contender(lambda: [{} for _ in case.calls], float))


@pytest.mark.parametrize(
    ("workload", "read", "written"),
    [
        ("add_rms_norm", 64 * 2 * 8192 + 8192, 64 * 2 * 8192),
        ("qk_norm", 64 * 40 * 256 + 2 * 256, 64 * 40 * 256),
        ("kv_write_hnd", 64 * (16 * 256 + 8), 64 * 16 * 256),
        ("qk_chain", 64 * (48 * 256 + 512 + 16) + 2 * 256, 64 * 48 * 256),
        ("mxfp4", 64 * 8192, 64 * (2048 + 128)),
        ("indexer_gather", 64 * 132 + 4 + 8, 64 * 132),
    ],
)
def test_traffic(workload, read, written):
    assert WORKLOADS[workload].case(Setting(64)).traffic() == (read, written)


@pytest.mark.parametrize("method", [1, 2, 3])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("read", "written"), [(7, 7), (17, 7), (40, 7), (7, 17)])
def test_the_floor_reads_and_writes_every_line_and_no_more(method, threads, read, written):
    source = page_aligned(64 * (read + 1), torch.uint8).view(-1, 64).zero_()
    target = page_aligned(64 * (written + 1), torch.uint8).view(-1, 64).fill_(0xFF)
    # Lines are merged by OR, so each marks a byte of its own.
    source[:read, :read] = torch.eye(read)
    source[read] = 2
    sides = [
        (ctypes.c_void_p(buffer.data_ptr()), ctypes.c_int64(64 * lines))
        for buffer, lines in ((source, read), (target, written))
    ]
    native.library("floor").mortar_floor(method, threads, *sides[0], *sides[1], ctypes.c_int64(1))
    assert target[:written].amax(0).tolist() == [1] * read + [0] * (64 - read)
    assert (target[written] == 0xFF).all()


def test_a_race_interleaves_and_takes_the_best_variants_median():
    order = []

    def clock(label, *microseconds):
        def seconds(repeats):
            order.append(label)
            return repeats * microseconds[order.count(label) % len(microseconds)] / 1e6

        return Contender(list, seconds, label)

    field = {"a": [clock("slow", 90), clock("fast", 10)], "b": [clock("noisy", *[20] * 6, 60)]}
    times = timing.race(field, rounds=9)
    assert (times["a"].variant, times["a"].samples) == ("fast", 9)
    assert times["a"].microseconds == pytest.approx(10)
    assert times["b"].microseconds == pytest.approx(20)
    assert times["b"].slowest == pytest.approx(60)
    assert order.count("slow") < order.count("fast") / 2
    assert order[-4:] == ["fast", "fast", "noisy", "noisy"]


def test_a_sample_with_page_faults_is_taken_again():
    calls = []

    def seconds(_):
        calls.append(None)
        if len(calls) > 2:
            return 0.03
        with mmap.mmap(-1, 1 << 24) as fresh:
            fresh.madvise(mmap.MADV_NOHUGEPAGE)
            fresh.write(bytes(1 << 24))
        return 0.05

    (result,) = timing.race({"a": [Contender(list, seconds)]}, rounds=1).values()
    assert (result.microseconds, result.variant) == (pytest.approx(30_000), "")

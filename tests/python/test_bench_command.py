"""`mortar bench` as its users meet it: options, reports, targets and the sweep."""

import itertools
import json
import re
from pathlib import Path

import pytest

import mortar
from mortar.bench import report, sweep, targets, timing
from mortar.bench.report import Cell, Report, Timing, Variation
from mortar.bench.settings import Sizes, sizes_from_config
from mortar.bench.workloads import WORKLOADS
from mortar.calls import formulas
from mortar.cli import main

QUICK = ["--rounds", "1", "--tokens", "1"]


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "keep_freed_memory", lambda: True)


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "run.json"


def bench(*arguments):
    return main(["bench", *map(str, arguments)])


def timings(**microseconds):
    return {name: Timing(time, time, time, 1, "") for name, time in microseconds.items()}


def cell(workload, tokens, **microseconds):
    return Cell(workload, workload, tokens, 1000, timings(**microseconds))


def outcomes(*cells, device="cpu"):
    evaluated = targets.evaluate(Report({}, device, True, list(cells)))
    return {outcome.target: outcome for outcome in evaluated}


def test_a_run_gives_a_table_json_a_chart_and_a_page(saved, tmp_path, capsys):
    only = ["--only", "cpp", "python", "eager", "flashinfer"]
    files = ["--json", saved, "--chart", "run.svg", "--markdown", "run.md"]
    assert bench("rms_norm", "kv_write_h*", *QUICK, "--linearity", *only, *files) == 0
    printed = capsys.readouterr()
    assert "[2/2] kv_write_hnd 1" in printed.err
    assert "Not run: flashinfer: it runs on GPUs only" in printed.out
    assert re.search(r"x\.neg\(\) +(met|missed|unknown)", printed.out)

    content = json.loads(saved.read_text())
    assert content["format_version"] == 1
    assert [each["workload"] for each in content["cells"]] == ["rms_norm", "kv_write_hnd"]
    assert set(content["cells"][0]["times"]) == {"floor", "cpp", "python", "eager", "neg"}
    assert set(content["cells"][0]["tenfold"]) == {"floor", "cpp"}
    assert "RMSNorm, 4096" in (tmp_path / "run.svg").read_text()
    assert "| KV write, HND, 8 heads of 128 |" in (tmp_path / "run.md").read_text()

    assert bench("--load", saved) == 0
    assert capsys.readouterr().out == printed.out


def test_a_wrong_peer_is_named_and_not_timed(monkeypatch, saved, capsys):
    right = formulas.rms_norm
    monkeypatch.setattr(
        formulas, "rms_norm", lambda x, *a, **k: right(x, *a, **k) * (2 if len(x) > 67 else 1)
    )
    assert bench("rms_norm", *QUICK, "100", "--only", "eager", "--json", saved) == 0
    assert "Not run: eager on rms_norm: wrong output" in capsys.readouterr().out
    assert ["eager" in each.times for each in report.load([saved]).cells] == [True, False]


def test_a_wrong_output_of_mortars_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(mortar, "rms_norm", lambda x, weight, eps, out: out.copy_(x))
    assert bench("rms_norm", *QUICK, "--only", "python") == 1
    assert "FAILED: mortar Python, RMSNorm, 4096" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rms_norm nothing*", "no workload matches 'nothing*'"),
        ("mla --only onnxruntime --tokens 1", "no contender has these operators"),
        ("rms_norm --only flashinfer", "no contender can run"),
        ("fp8 --size hidden=100 --only cpp", "groups of 128 do not divide a width of 100"),
        ("rms_norm --tokens 99999999999 --only cpp", "over half of the memory"),
        ("--size width=3", "expected NAME=NUMBER"),
        ("--size hidden=0", "expected a positive integer"),
        ("--config missing.json", "missing.json"),
        ("--chart run.txt", "expected one of .svg"),
        ("--json missing/run.json", "a folder that exists"),
        ("--seed 3", "need --sweep"),
        ("--sweep --tokens 3", "cannot be combined with tokens"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, capsys, tmp_path):
    assert bench(*arguments.split()) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xff", "is not JSON"),
        (b"[]", "expected a JSON object"),
        (b'{"format_version": 2}', "format_version 2; expected 1"),
        (b'{"format_version": 1, "cells": [{}]}', "is not a report"),
    ],
)
def test_a_bad_report_is_refused(content, message, saved, capsys):
    saved.write_bytes(content)
    assert bench("--load", saved) == 2
    assert message in capsys.readouterr().err


def test_sizes_come_from_a_config_and_have_no_targets(tmp_path, saved, capsys):
    text = {
        "hidden_size": 576,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "head_dim": None,
    }
    (tmp_path / "config.json").write_text(json.dumps({"text_config": text}), encoding="utf-8-sig")
    expected = Sizes(hidden=576, intermediate=2304, heads=9, kv_heads=3, head_dim=64)
    assert sizes_from_config(tmp_path) == expected

    options = ["--config", tmp_path, "--size", "kv_heads=1", "--json", saved]
    assert bench("rope", "fp8", *QUICK, "--only", "python", "eager", *options) == 0
    assert [each.title for each in report.load([saved]).cells] == ["NeoX RoPE, 9 + 1 heads of 64"]
    printed = capsys.readouterr().out
    assert "FP8 in groups of 128, 576, 1 tokens, is left out" in printed
    assert "Targets" not in printed


def test_saved_text_stays_text_and_a_page_keeps_its_prose(saved, tmp_path, capsys):
    odd = cell("[bold]x[/y]", 1, cpp=1, onednn=2)
    odd.title = r"a|b $\nosuch$"
    Report({}, "cpu", True, [odd]).save(saved)
    page = tmp_path / "page.md"
    page.write_text("Before.\n")
    assert bench("--load", saved, "--markdown", page, "--chart", "run.svg") == 0
    assert "[bold]x[/y]" in capsys.readouterr().out
    assert odd.title in (tmp_path / "run.svg").read_text()
    page.write_text(first := page.read_text() + "After.\n")
    assert r"| a\|b $\\nosuch$ | 1.00 | 2.00x / – |" in first
    assert bench("--load", saved, "--markdown", page) == 0
    assert page.read_text() == first


def test_only_runs_from_one_machine_are_joined(tmp_path):
    paths = [tmp_path / f"{index}.json" for index in range(3)]
    for path, threads, workload in zip(paths, "224", ["rope", "mla", "fp8"], strict=True):
        Report({"threads": threads}, "cpu", True, [cell(workload, 1, cpp=1)]).save(path)
    assert [each.workload for each in report.load(paths[:2]).cells] == ["rope", "mla"]
    with pytest.raises(mortar.Error, match="another machine"):
        report.load(paths)


def test_the_targets_name_real_workloads():
    assert len(set(targets.CORE)) == 16
    assert {*targets.CORE, *targets.BLOCK_FORMATS, *targets.FUSED_CHAINS} <= set(WORKLOADS)
    assert {*targets.ROUTING, *targets.MOVING_ROWS, *targets.TOP_K} <= set(WORKLOADS)
    on_logits = {name for name, workload in WORKLOADS.items() if workload.on_logits}
    assert {*targets.SAMPLING, *targets.OTHER_SAMPLING} == on_logits


def test_logits_have_their_own_rows_and_table(saved, tmp_path):
    options = ["--size", "vocabulary=99", "--only", "python", "--rounds", "1", "--json", str(saved)]
    assert bench("sample", *options) == 0
    run = report.load([saved])
    assert [(each.title, each.tokens) for each in run.cells] == [
        ("Draw, 99", n) for n in (1, 32, 256)
    ]
    run.cells.append(cell("rope", 64, cpp=1))
    run.save(saved)
    assert bench("--load", str(saved), "--markdown", str(page := tmp_path / "page.md")) == 0
    assert page.read_text(encoding="utf-8").count("| Workload |") == 2


def test_each_call_meets_the_fastest_peer_from_its_own_language():
    found = outcomes(
        cell("rope", 64, cpp=1, python=4, onednn=8, generated_cpp=9, eager=3, generated=5),
        cell("mla", 64, cpp=2, python=2, generated_cpp=4, eager=6),
        cell("kv_gather", 64, cpp=9, generated_cpp=1),
    )
    mean = "geometric mean of 2x the fastest peer, 64-token calls"
    assert {target: outcome.met for target, outcome in found.items()} == {
        f"C++: {mean}": True,
        "C++: no cell behind a peer": True,
        "C++: 3x the peer on GeGLU, FP8, MLA and the indexer": False,
        f"Python: {mean}": False,
        "Python: no cell behind a peer": False,
        "Python: 3x the peer on GeGLU, FP8, MLA and the indexer": True,
    }
    assert found[f"C++: {mean}"].measured == "4.00 over 2 of 16 workloads"
    assert found["Python: no cell behind a peer"].measured == "1 of 2 cells; worst rope at 64: 0.75"


@pytest.mark.parametrize(
    ("device", "words", "workload", "tokens", "others", "ours", "limit"),
    [
        ("cpu", "of the floor", "swiglu", 8192, {"floor": 10}, "cpp", 12),
        ("cpu", "block formats", "nvfp4", 64, {"generated_cpp": 30}, "cpp", 10),
        ("cpu", "within 3x", "rms_norm", 1, {"neg": 1}, "python", 3),
        ("cpu", "within 8x", "qk_chain", 1, {"neg": 1}, "python", 8),
        ("cpu", "20x", "sample_top_p", 32, {"eager": 90, "llama_cpp": 40}, "python", 2),
        ("cpu", "other logits", "softmax", 256, {"floor": 1, "eager": 8}, "cpp", 4),
        ("cpu", "routing", "moe_route", 64, {"eager": 32}, "cpp", 8),
        ("cpu", "top-k", "top_k_tied", 32, {"eager": 820}, "python", 82),
        ("cpu", "for experts", "moe_sort", 1, {"floor": 1, "eager": 8}, "cpp", 4),
        ("cpu", "combining", "moe_combine", 8192, {"floor": 20}, "cpp", 23),
        ("gpu", "Never behind", "rope", 1, {"compile": 3, "flashinfer": 2}, "python", 2),
        ("gpu", "Fused chains", "mla", 64, {"compile": 8}, "python", 4),
        ("gpu", "InfiniOps", "kv_write", 8192, {}, "uncaptured", 76.5),
    ],
)
def test_a_bound_is_met_inside_it_only(device, words, workload, tokens, others, ours, limit):
    for factor, met in ((0.99, True), (1.01, False)):
        found = outcomes(cell(workload, tokens, **others, **{ours: limit * factor}), device=device)
        assert [outcome.met for target, outcome in found.items() if words in target] == [met]


@pytest.mark.parametrize(("floor", "expected"), [(10, 2), (20, 1), (5, 2)])
def test_growth_allows_for_a_floor_that_slows(floor, expected):
    measured = cell("mla", 8192, cpp=2, floor=1)
    measured.tenfold = timings(cpp=40, floor=floor)
    assert targets.growth(measured) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("disturbed", "met", "measured"),
    [
        ([], False, "1 of 2 cells; worst mla at 64: 0.50"),
        (["rope at 64"], False, "0 of 1 cells; worst mla at 64: 0.50; 1 unreliable and not"),
        (["mla at 64"], None, "1 of 1 cells; worst rope at 64: 9.00; 1 unreliable and not"),
        (["rope at 64", "mla at 64"], None, "2 unreliable and not counted"),
    ],
)
def test_an_unreliable_cell_meets_no_target(disturbed, met, measured):
    cells = [cell("rope", 64, cpp=1, onednn=9), cell("mla", 64, cpp=2, onednn=1)]
    mean, bound, _ = targets.evaluate(Report({}, "cpu", True, cells, disturbed=disturbed))
    assert mean.met is (None if disturbed else True)
    assert bound.met is met
    assert bound.measured.startswith(measured)


def test_nor_does_an_unreliable_tenfold_run_or_sweep():
    grown = cell("mla", 8192, cpp=1)
    grown.tenfold = timings(cpp=10)
    run = Report({}, "cpu", True, [grown], sweep=[Variation("rope", "", 2, "f16", 1, 1, 1, 1.5)])
    assert [outcome.met for outcome in targets.evaluate(run)] == [True, True]
    run.disturbed = ["mla at 81920", "rope at 2"]
    assert [outcome.met for outcome in targets.evaluate(run)] == [None, None]


def test_a_page_gets_figures_and_neither_targets_nor_a_log(saved, tmp_path, capsys):
    cells = [cell("rope", 64, cpp=1, onednn=9)]
    Report({}, "cpu", True, cells, {"vllm": "absent"}, disturbed=["rope at 64"]).save(saved)
    assert bench("--load", saved, "--markdown", "page.md") == 0
    assert re.search(r"behind a peer +unknown", capsys.readouterr().out)
    page = (tmp_path / "page.md").read_text(encoding="utf-8")
    assert "| rope | 1.00† | 9.00x / – |" in page
    assert not re.search("target|peer|vllm", page)


def test_a_run_saved_by_release_0_1_opens_whole(saved):
    old = Path(__file__).parent / "data" / "bench-1.json"
    assert bench("--load", old, "--json", saved) == 0
    assert json.loads(saved.read_bytes()) == json.loads(old.read_bytes())


def test_a_seed_repeats_its_draws_with_or_without_a_filter():
    workloads = list(WORKLOADS.values())[:4]
    drawn = sweep.draws(workloads, 8, seed=5)
    assert sweep.draws(workloads[1:2], 2, seed=5) == drawn[1::4]
    assert sweep.draws(workloads, 8, seed=6) != drawn
    assert all(2 <= draw.setting.tokens <= 100_000 for draw in drawn)


def test_a_sweep_varies_each_draw_and_prints_its_seed(monkeypatch, saved, capsys):
    monkeypatch.setattr(sweep, "_TOKENS", (2, 20))
    assert bench("swiglu", "--sweep", "--draws", 1, "--rounds", 1, "--json", saved) == 0
    result = report.load([saved])
    assert f"--seed {result.seed}" in capsys.readouterr().out
    changes = {each.change: each for each in result.sweep}
    assert set(changes) >= {"drawn shape", "f16", "f32", "EAGER", "ONCE", "padded", "unaligned"}
    assert ("AVX2" in changes) == (mortar.instruction_set() == "avx512")
    speeds = [changes[name].picoseconds_a_byte for name in ("f32", "drawn shape")]
    assert changes["f32"].ratio == pytest.approx(speeds[0] / speeds[1])


def test_cliffs_are_ranked_and_judged(saved, capsys):
    cases = [("f16", 1.0, 1.6, 1.5), ("AVX2", 3.0, 2.0, 2.2), ("f32", 2.0, 9.0, None)]
    rows = [Variation("rope", "RoPE", 2, change, 1000, *rest) for change, *rest in cases]
    Report({}, "cpu", True, seed=7, sweep=rows).save(saved)
    assert bench("--load", saved) == 0
    printed = capsys.readouterr().out
    assert re.findall(r"RoPE +(\w+)", printed) == ["AVX2", "f32", "f16", "f16"]
    assert re.search(r"missed +1 of 2 cases with seed 7", printed)


@pytest.mark.parametrize("step", [0, 1000])
def test_a_cell_that_waited_for_a_core_is_named(step, monkeypatch, capsys):
    assert timing.seconds_kept_waiting() >= 0
    monkeypatch.setattr(timing, "seconds_kept_waiting", itertools.count(0, step).__next__)
    assert bench("rope", *QUICK, "--only", "cpp") == 0
    assert ("competed for the cores: rope at 1" in capsys.readouterr().out) == bool(step)

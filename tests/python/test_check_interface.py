"""How `mortar.check` calls a kernel, and what its report, files and command say."""

import dataclasses
import io
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import mortar
import torch_kernels
from mortar import Rounding
from mortar.calls import formulas
from mortar.calls.arguments import bits, map_tensors, tensors_of
from mortar.calls.operators import OPERATORS
from mortar.checking import Fault, assert_kernel, load_input
from mortar.checking.cases import Family
from mortar.checking.forms import forms_of
from mortar.checking.memory import places_of
from mortar.checking.saving import save_case
from mortar.cli import main
from torch_kernels import require


@pytest.fixture(autouse=True)
def saved_inputs_go_with_the_test(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def check_gate(kernel, **options):
    return mortar.check("gated_activation", kernel, dtypes=[torch.bfloat16], **options)


def test_importing_mortar_and_its_command_leaves_pytorch_alone():
    script = "import sys, mortar.cli; mortar.cli.build_parser(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(mortar.__file__).parents[1])


@pytest.mark.parametrize("name", ["layer_norm", "gated_activation", "write_indexer_cache"])
def test_a_kernel_is_never_passed_rounding_or_a_default(name):
    operator, passed = OPERATORS[name], []

    def kernel(*positional, **keywords):
        passed.extend([*zip(operator.parameters, positional, strict=False), *keywords.items()])
        return operator.function(*positional, **keywords)

    assert_kernel(name, kernel, dtypes=["bf16"], isolate=False)
    assert {name for name, _ in passed} == set(operator.parameters) - {"rounding"}
    for parameter, value in passed:
        assert isinstance(value, torch.Tensor) or value != operator.parameters[parameter].default


@pytest.mark.parametrize("hidden", [False, True])
def test_a_missing_parameter_is_unsupported(hidden):
    kernel = torch_kernels.eager_gate
    report = check_gate((lambda *a, **k: kernel(*a, **k)) if hidden else kernel)
    assert report.passed
    assert {"no parameter out", "no parameter limit"} <= set(report.unsupported_reasons())
    assert {case.status for case in report.cases if "limit" in case.name} == {"unsupported"}


def test_another_type_error_is_a_failure():
    report = check_gate(lambda gate, up, activation: json.dumps(1, cls=lambda: None))
    assert report.faults == [Fault.RAISED]


def test_a_kernel_that_supports_only_empty_calls_does_not_pass():
    def kernel(gate, up, activation):
        require(gate.numel() == 0)
        return gate

    report = check_gate(kernel)
    assert not report.passed
    assert report.count("unsupported") == len(report.cases) > 0
    assert "Nothing was checked" in str(report)


def test_a_kernel_of_one_form_and_width_still_gets_the_hard_cases():
    def kernel(gate, up, activation):
        require(activation == "relu2" and gate.shape[-1] == 96 and gate.ndim == 3)
        return mortar.gated_activation(gate, up, activation)

    passed = [case.name for case in check_gate(kernel, width=96).cases if case.status == "passed"]
    assert "bfloat16, rank 3, relu2, padded rows" in passed


def test_a_quick_check_makes_few_small_calls_and_says_so():
    def work(**options):
        sizes = []

        def kernel(x, weight, *, eps):
            sizes.append(x.numel())
            return mortar.rms_norm(x, weight, eps=eps)

        return assert_kernel("rms_norm", kernel, isolate=False, **options), sum(sizes)

    (quick, little), (_, much) = work(quick=True), work(dtypes=["bf16"])
    assert 20 * little < much
    assert quick.observed == Rounding.NORM
    assert "in a quick check" in str(quick)
    assert not mortar.check(
        "rms_norm", lambda x, w, *, eps: mortar.rms_norm(x, w, eps=1e-6), quick=True
    )


def test_the_rounding_in_words():
    (note,) = check_gate(torch_kernels.fused_gate).rounding_notes
    words, _, share = note.rpartition(": ")
    assert words == "GATE off: multiplies before narrowing silu(gate)"
    assert share.endswith("% of outputs differ from STAGED")
    assert 20 <= int(share[:2]) <= 32


def test_f32_shows_no_rounding():
    report = mortar.check("gated_activation", mortar.gated_activation, dtypes="f32")
    assert report.passed
    assert (report.observed, report.presets) == (Rounding.ONCE, [])
    assert "not observed" in report.rounding_notes[0]


def test_a_path_that_rounds_otherwise_is_a_warning_unless_strict():
    def kernel(gate, up, activation):
        rounding = Rounding.GATE if gate.shape[-1] % 8 == 0 else Rounding.ONCE
        return mortar.gated_activation(gate, up, activation, rounding=rounding)

    report = check_gate(kernel)
    assert report.passed
    assert [(f.fault, f.is_warning) for f in report.findings] == [(Fault.MIXED_ROUNDING, True)]
    assert check_gate(kernel, strict=True).faults == [Fault.MIXED_ROUNDING]


def test_what_only_mortar_promises_is_a_warning():
    def flushing(x, weight, *, eps):
        return mortar.rms_norm(x * (x.abs() >= 2.0**-126), weight, eps=eps)

    def sharing_a_wide_row(x, weight, *, eps):
        if len(x) == 1 and x.shape[-1] >= 1024:
            return torch_kernels.rms_norm(x, weight, eps=eps)
        return mortar.rms_norm(x, weight, eps=eps)

    def unchecked(q, k, rope, positions):
        return mortar.apply_rope(q, k, rope, positions % len(rope.cos))

    for name, kernel, dtype, case in (
        ("rms_norm", flushing, "f32", "subnormals flushed"),
        ("rms_norm", sharing_a_wide_row, "f32", "sum order follows the batch in f32"),
        ("apply_rope", unchecked, "bf16", "position past the table"),
    ):
        report = assert_kernel(name, kernel, dtypes=[dtype])
        assert [finding.cases for finding in report.findings] == [(case,)]


def test_a_promoted_result_is_a_warning_and_its_values_are_still_judged():
    def kernel(gate, up, activation):
        return formulas.activate(gate, activation) * up

    def wrong_when_promoting(gate, up, activation):
        return kernel(gate, up if up.dtype == gate.dtype else -up, activation)

    (finding,) = assert_kernel("gated_activation", kernel, dtypes=["bf16"]).findings
    assert finding.cases == ("bfloat16, f32 up, Gaussian data",)
    assert check_gate(kernel, strict=True).faults == [Fault.WRONG_RESULT]
    assert not check_gate(wrong_when_promoting).passed


def test_a_kernel_that_overlooks_sections_fails_only_if_it_is_silent():
    def kernel(q, k, rope, positions=None):
        return mortar.apply_rope(q, k, dataclasses.replace(rope, sections=None), positions)

    def silent(q, k, rope, positions=None):
        return kernel(q, k, rope, positions[0] if rope.sections else positions)

    (finding,) = assert_kernel("apply_rope", kernel, dtypes=["bf16"]).findings
    assert "to decline rope.sections" in finding.message
    assert not mortar.check("apply_rope", silent, dtypes=["bf16"]).passed


def test_the_test_helper_insists_on_passing_and_on_the_rounding():
    options = {"dtypes": ["bf16"], "rounding": Rounding.STAGED}
    assert_kernel("gated_activation", torch_kernels.eager_gate, **options)
    with pytest.raises(AssertionError, match="not seen to round as"):
        assert_kernel("gated_activation", torch_kernels.fused_gate, **options)
    with pytest.raises(AssertionError, match="wrong shape or type"):
        assert_kernel("gated_activation", lambda gate, up, activation: None, **options)


def outline(arguments):
    """The call, with the first path and the type of each tensor in its place."""
    return repr(map_tensors(arguments, lambda path, tensor: (path, tensor.dtype)))


@pytest.mark.parametrize("name", ["apply_rope", "gather_kv_cache", "dequantize"])
def test_a_saved_case_keeps_its_values_strides_aliasing_and_options(name, tmp_path):
    operator, path = OPERATORS[name], tmp_path / "case.safetensors"
    plain = Family(operator, next(forms_of(operator)), torch.bfloat16, operator.width)
    others = [Family(operator, form, torch.float16, 32) for form, _ in plain.form.neighbours()]
    for case in [*plain.hard_cases(), *(family.case("", family.call()) for family in others)]:
        save_case(path, name, case)
        saved_for, loaded = load_input(path)
        original, copy = tensors_of(case.arguments), tensors_of(loaded)
        assert saved_for == name
        assert outline(loaded) == outline(case.arguments)
        assert all(torch.equal(bits(original[key]), bits(copy[key])) for key in original)
        assert places_of(copy) == places_of(original) or "no tokens" in case.name


KERNELS = """
import mortar

def sound(gate, up, activation):
    print("a kernel's own output")
    return mortar.gated_activation(gate, up, activation)

def broken(gate, up, activation):
    raise RuntimeError("[/bold] is not markup")

number = 3
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    (tmp_path / "my_kernels.py").write_text(KERNELS)
    (tmp_path / "bad_syntax.py").write_text("def (")
    save_file({"x": torch.ones(1)}, tmp_path / "weights.safetensors")
    future = {"mortar": json.dumps({"format_version": 99})}
    save_file({"x": torch.ones(1)}, tmp_path / "future.safetensors", future)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(line):
        status = main(["check", "--dtypes", "bf16", *line.split()])
        return status, *capfd.readouterr()

    return run


def test_the_command_prints_json_alone(command):
    status, out, _ = command("gated_activation my_kernels.py:sound --json")
    report = json.loads(out)
    assert (status, report["format_version"], report["passed"]) == (0, 1, True)
    assert report["rounding"]["flags"] == ["GATE"]
    assert not Path("mortar-check").exists()


def test_the_command_prints_its_formulas_in_an_ascii_locale(monkeypatch):
    ascii_output = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", ascii_output)
    assert main(["check", "rms_norm", "mortar:rms_norm", "--dtypes", "bf16"]) == 0
    assert rb"narrowing x\xb7r" in ascii_output.buffer.getvalue()


def test_a_log_gets_whole_lines_and_a_terminal_wrapped_ones(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    line = "GATE on: narrows silu(gate) before multiplying, as STAGED does"
    assert line in command("gated_activation my_kernels:sound")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = command("gated_activation my_kernels:sound")[1]
    assert "GATE on" in out
    assert line not in out


def test_a_terminal_gets_a_progress_bar(command, monkeypatch):
    assert "%" not in command("gated_activation my_kernels:sound --quick")[2]
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    err = command("gated_activation my_kernels:sound --quick")[2]
    shares = [int(share) for share in re.findall(r"(\d+)%", err)]
    assert shares == sorted(shares)
    assert shares[0] == 0 < 50 < shares[-1]


def test_the_command_fails_saves_and_replays(command):
    status, out, _ = command("gated_activation my_kernels:broken")
    assert status == 1
    assert "raises RuntimeError: [/bold] is not markup" in out
    (path,) = Path("mortar-check").iterdir()
    assert str(path) in out
    assert load_file(path)["gate"].shape == (1, 1)
    assert command(f"gated_activation my_kernels:broken --replay {path}")[0] == 1
    assert command(f"gated_activation my_kernels:sound --replay {path}")[0] == 0
    assert "not rms_norm" in command(f"rms_norm my_kernels:sound --replay {path}")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rmsnorm my_kernels:sound", "operator is 'rmsnorm'; expected one of apply_rope"),
        ("rms_norm my_kernels", "expected module:function"),
        ("rms_norm absent:sound", "No module named 'absent'"),
        ("rms_norm absent.py:sound", "absent.py is not a file"),
        ("rms_norm bad_syntax:sound", "SyntaxError"),
        ("rms_norm my_kernels:absent", "my_kernels has no function 'absent'"),
        ("rms_norm my_kernels:number", "kernel has type int"),
        ("rms_norm my_kernels:sound --device cuda:99", "device is 'cuda:99'"),
        ("rms_norm my_kernels:sound --device abacus", "device is 'abacus'"),
        ("rms_norm my_kernels:sound --device meta", "device is 'meta'"),
        ("rms_norm my_kernels:sound --dtypes f64", "dtypes is ['f64']"),
        ("rms_norm my_kernels:sound --width 0", "width is 0"),
        ("rms_norm my_kernels:sound --replay absent", "absent is not a file"),
        ("rms_norm my_kernels:sound --replay my_kernels.py", "not a case saved by"),
        ("rms_norm my_kernels:sound --replay weights.safetensors", "not a case saved by"),
        ("rms_norm my_kernels:sound --replay future.safetensors", "format version 99"),
    ],
)
def test_a_mistake_gets_one_line(command, line, message):
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert "check: check:" not in err

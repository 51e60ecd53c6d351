"""What release 0.1's `mortar check` wrote still opens with its meaning."""

import json
from pathlib import Path

import pytest
from safetensors.torch import load_file

import mortar
from helpers import assert_same_bits
from mortar.calls.operators import OPERATORS
from mortar.checking import Fault, load_input, replay
from mortar.checking.calling import run_mortar
from mortar.checking.display import as_text

SAVED = Path(__file__).parent / "data" / "check-1"


@pytest.mark.parametrize("name", ["short-slots", "flash-mla", "nvfp4"])
def test_an_input_gives_the_outputs_that_it_gave(name):
    operator_name, arguments = load_input(SAVED / f"{name}.safetensors")
    operator = OPERATORS[operator_name]
    outcome = run_mortar(operator, arguments, mortar.Rounding.STAGED)
    outputs = [*outcome.results, *operator.written(outcome.arguments).values()]
    then = load_file(SAVED / "outputs.safetensors")
    assert_same_bits(outputs, [then[key] for key in sorted(then) if key.startswith(name)])
    assert replay(SAVED / f"{name}.safetensors", operator.function, strict=True).passed


def test_a_kernel_of_that_time_needs_no_new_parameter():
    def write(k, v, k_cache, v_cache, slots):
        mortar.write_kv_cache(k, v, k_cache, v_cache, slots, padded=True)

    def mla(*arguments, eps, pow2=False):
        mortar.mla_norm_rope_cache(*arguments, eps=eps, pow2=pow2)

    assert replay(SAVED / "short-slots.safetensors", write).passed
    assert replay(SAVED / "flash-mla.safetensors", lambda *a, eps: mla(*a, eps=eps)).passed
    raised = replay(SAVED / "flash-mla.safetensors", lambda *a, eps: mla(*a, eps=eps, pow2=True))
    assert not raised.passed


def test_a_report_is_shown_and_its_input_replays():
    def lost_tail(gate, up, activation):
        y = mortar.gated_activation(gate, up, activation)
        y[..., y.shape[-1] // 8 * 8 :] = 0
        return y

    then = json.loads((SAVED / "report.json").read_bytes())
    (finding,) = then["findings"]
    text = as_text(then, every_case=True)
    assert all(words in text for words in (finding["message"], *(c["name"] for c in then["cases"])))
    now = replay(SAVED / finding["path"], lost_tail)
    assert now.faults == [Fault(finding["fault"])]
    written = now.to_dict()
    assert written["format_version"] == then["format_version"]
    assert written.keys() >= then.keys()
    assert written["findings"][0].keys() >= finding.keys()

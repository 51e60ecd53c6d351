"""How `make test` reports its steps."""

import re
import subprocess

import pytest
from commands import CHECKOUT

STEPS = f"""
include {CHECKOUT}/Makefile
good: ; @true
bad: ; @false
unable: ; @$(call need_program,no-such-compiler,from its maker)
in-part: ; @echo 'SKIPPED [1] a test'; printf '\\t 5 - neon.golden (Skipped)\\n'
"""


@pytest.fixture
def run_steps(tmp_path):
    (tmp_path / "Makefile").write_text(STEPS, encoding="utf-8")

    def run(*stages):
        command = [CHECKOUT / "scripts/run-steps", *stages]
        status = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode
        results = (tmp_path / "build/logs/results").read_text(encoding="utf-8")
        return status, dict(re.findall(r"^(\S+) +(not run|\w+)", results, re.M)), results

    return run


def test_what_cannot_run_is_reported_as_skipped_with_the_reason(run_steps):
    status, outcomes, text = run_steps("good", "unable in-part")
    assert (status, outcomes) == (0, {"good": "passed", "unable": "SKIPPED", "in-part": "passed"})
    for reason in "needs no-such-compiler", "SKIPPED [1] a test", "neon.golden (Skipped)":
        assert reason in text


def test_a_failure_is_no_skip(run_steps):
    assert run_steps("bad unable")[:2] == (1, {"bad": "FAILED", "unable": "SKIPPED"})


def test_a_step_that_others_build_on_cannot_be_skipped(run_steps):
    assert run_steps("unable", "good")[:2] == (1, {"unable": "FAILED", "good": "not run"})

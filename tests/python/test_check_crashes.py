"""A kernel that ends its process is reported like any other faulty one."""

import ctypes
import json
import os
import sys

import pytest
import torch

import mortar
from helpers import finish, start_python
from mortar.calls.arguments import restride
from mortar.checking import Fault, replay

ENDINGS = {
    "SIGSEGV": lambda: ctypes.string_at(0),
    "SIGABRT": os.abort,
    "status 0": lambda: os._exit(0),
    "SystemExit: 3": lambda: sys.exit(3),
}


def crashing_on_short_rows(gate, up, activation, end=ENDINGS["SIGSEGV"]):
    if 1 < gate.shape[-1] < 8:
        end()
    return mortar.gated_activation(gate, up, activation)


def check(kernel, folder):
    return mortar.check("gated_activation", kernel, quick=True, save_to=folder)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_crash_costs_one_case(ending, tmp_path):
    def kernel(gate, up, activation):
        return crashing_on_short_rows(gate, up, activation, ENDINGS[ending])

    report = check(kernel, tmp_path)
    (finding,) = report.findings
    assert (finding.fault, finding.cases) == (Fault.CRASHED, ("bfloat16, short rows",))
    assert finding.message.endswith(ending)
    assert report.count("passed") > 20
    assert replay(finding.path, kernel).faults == [Fault.CRASHED]


def test_a_kernel_that_always_crashes_is_given_up(tmp_path):
    report = check(lambda gate, up, activation: os.abort(), tmp_path)
    assert (report.faults, report.count("failed")) == ([Fault.CRASHED], 10)
    assert "stopped here, after 10 crashes" in str(report)


def test_the_command_reports_a_crash(tmp_path):
    line = f"check gated_activation {__name__}:crashing_on_short_rows --quick --json --save-to"
    status, out, err = finish(start_python("-m", "mortar", *line.split(), str(tmp_path)))
    assert (status, err) == (1, "")
    assert [finding["fault"] for finding in json.loads(out)["findings"]] == ["crashed"]


def test_a_kernel_may_use_threads_after_its_caller_has(tmp_path):
    def kernel(gate, up, activation):
        torch.ones(1 << 18).sum()
        return mortar.gated_activation(gate, up, activation)

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        kernel(torch.ones(1), torch.ones(1), "silu")
        assert check(kernel, tmp_path).passed
    finally:
        torch.set_num_threads(threads)


def test_buffers_of_gaps_do_not_stop_a_fork():
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    far_apart = [restride(torch.ones(2), (1 << 30,)) for _ in range(3 * memory >> 32)]
    report = mortar.check("gated_activation", mortar.gated_activation, quick=True, dtypes=["bf16"])
    assert report.count("passed") > 0
    assert all(each.tolist() == [1, 1] for each in far_apart)

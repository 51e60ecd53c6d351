"""Runs cells: builds each case, checks its contenders, and races those that pass."""

import os
import platform
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

import mortar
from mortar.bench import gpu, names, roster, timing
from mortar.bench.case import Case
from mortar.bench.contender import Contender
from mortar.bench.report import Cell, Report, Timing, place
from mortar.bench.settings import Setting
from mortar.bench.targets import CALL_BUDGETS
from mortar.bench.tensors import Unsupported
from mortar.bench.verify import Verifier, WrongOutput
from mortar.bench.workloads import Workload

Field = dict[str, list[Contender]]

_REASON_LENGTH = 200
_TENFOLD_ROUNDS = 3


def reason(error: Exception) -> str:
    """One line, since a peer's errors can run to pages."""
    lines = str(error).strip().splitlines() or [""]
    expected = isinstance(error, Unsupported | WrongOutput | ImportError | mortar.Error)
    return (lines[0] if expected else f"{type(error).__name__}: {lines[0]}")[:_REASON_LENGTH]


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (ln.partition(":") for ln in lines)}
    if "model name" not in facts:
        return platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"


def _machine(device: str) -> dict[str, str]:
    facts = {"processor": _processor()}
    if device == "cpu":
        facts |= {"instructions": mortar.instruction_set(), "threads": str(torch.get_num_threads())}
    else:
        facts["GPU"] = torch.cuda.get_device_name(device)
    # It changes what a threaded call costs by several microseconds.
    facts |= {key: os.environ[key] for key in ["OMP_WAIT_POLICY"] if key in os.environ}
    return facts | {"mortar": mortar.__version__, "PyTorch": str(torch.__version__)}


def build_case(workload: Workload, setting: Setting) -> Case:
    """Refuses a case that, with its floor, would take over half of the machine's memory."""
    needed = 2 * workload.bytes_a_token(setting) * setting.tokens
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2:
        raise Unsupported(f"it needs {needed / 2**30:.0f} GiB, over half of the memory")
    return workload.case(setting)


class Session:
    def __init__(self, wanted: Iterable[str], device: str, rounds: int, standard: bool) -> None:
        """With no rounds, contenders are checked but not timed."""
        if device != "cpu" and not (mortar.gpu_count() and torch.cuda.is_available()):
            raise mortar.Error("device is gpu, but mortar and PyTorch do not both see one")
        self.device = device
        self.rounds = rounds
        self.checks = 0
        self.report = Report(_machine(device), "cpu" if device == "cpu" else "gpu", standard)
        if not timing.keep_freed_memory():
            self.report.notes.append("Peers that allocate may pay for page faults: no glibc.")
        self.available = []
        for name in wanted:
            try:
                self.report.machine |= roster.probe(name, device)
                self.available.append(name)
            except Exception as error:  # A peer's import can raise anything.
                self.report.unavailable[name] = reason(error)

    @property
    def innermost(self) -> str:
        return "cpp" if "cpp" in self.available else "python"

    def checked(self, case: Case, wanted: Iterable[str], cell: Cell) -> Field:
        """The contenders that give the right output. `cell` notes why the others are missing."""
        verifier = Verifier(case)
        makers = roster.makers(case)
        field: Field = {}
        for name in wanted:
            if not roster.covers(name, case):
                continue
            try:
                field[name] = []
                for contender in makers[name]():
                    if name == names.FLOOR:
                        contender.run()
                    else:
                        verifier.check(contender)
                        self.checks += 1
                    field[name].append(contender)
            except Exception as error:  # One contender's failure should not cost the whole run.
                del field[name]
                cell.not_run[name] = reason(error)
                if name not in names.PEERS:
                    self.report.failures.append(
                        f"{names.LABELS[name]}, {cell.title}, {cell.tokens} tokens: {reason(error)}"
                    )
        return field

    def race(self, field: Field, rounds: int, label: str) -> dict[str, Timing]:
        return timing.race(field, rounds, lambda: self.report.disturbed.append(label))

    def _time(
        self, workload: Workload, setting: Setting, wanted: list[str], cell: Cell, rounds: int
    ) -> dict[str, Timing]:
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # Each case is specialised afresh.
        case = build_case(workload, setting)
        cell.bytes = cell.bytes or case.bytes
        field = self.checked(case, wanted, cell)
        if setting.device != "cpu":
            field = _on_gpu(workload, case, field)
        elif setting.tokens == 1 and workload.name in CALL_BUDGETS and "python" in field:
            field[names.NEG] = [roster.neg()]
        return self.race(field, rounds, place(workload.name, setting.tokens)) if rounds else {}

    def measure(self, workload: Workload, setting: Setting, tenfold: bool = False) -> None:
        cell = Cell(workload.name, workload.title(setting.sizes), setting.tokens)
        try:
            cell.times = self._time(workload, setting, self.available, cell, self.rounds)
            self.report.cells.append(cell)
            if tenfold:
                setting = replace(setting, tokens=10 * setting.tokens)
                pair = [name for name in (names.FLOOR, self.innermost) if name in self.available]
                rounds = min(self.rounds, _TENFOLD_ROUNDS)
                cell.tenfold = self._time(workload, setting, pair, cell, rounds)
        except Unsupported as error:
            self.report.notes.append(
                f"{cell.title}, {setting.tokens} tokens, is left out: {error}."
            )


def _on_gpu(workload: Workload, case: Case, field: Field) -> Field:
    others = [roster.makers(workload.case(case.setting)) for _ in range(gpu.copies_for(case) - 1)]
    replays = {
        name: [gpu.replayed([first, *(next(makers[name]()) for makers in others)])]
        for name, (first,) in field.items()
    }
    if "python" in field:
        replays[names.UNCAPTURED] = [gpu.synchronized(field["python"][0])]
    return replays

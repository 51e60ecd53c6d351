"""Looks for cliffs: random shapes, varied in one way at a time and raced with a neighbour."""

import functools
import math
import multiprocessing
import os
import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest import mock

import torch

import mortar
from mortar import Rounding
from mortar.bench import timing
from mortar.bench.contender import Contender
from mortar.bench.report import Cell, Variation, place
from mortar.bench.session import Session
from mortar.bench.settings import Setting, Sizes
from mortar.bench.tensors import Unsupported
from mortar.bench.workloads import WORKLOADS, Workload

_WIDTHS = (576, 896, 1152, 2880, 3420, 5120, 7168)
_HEAD_DIMS = (64, 80, 96, 192, 256)
_HEADS = ((9, 3), (14, 2), (28, 4), (32, 8), (64, 8))
_VOCABULARIES = (32_000, 49_152, 50_257, 128_256, 151_936, 201_088, 262_144)
_TOKENS = (2, 100_000)
_MOST_BYTES = 1 << 28
_TUNED_WIDTH = 128
_ATTEMPTS = 100

_CLIFF = 1.5
_AVX2_CLIFF = 2.2
_TUNED = "tuned"
_DRAWN = "drawn shape"
_ONE_THREAD = "one thread"
_AVX2 = "AVX2"
_LIMITS = dict.fromkeys([_DRAWN, "f16", "EAGER", "padded", "unaligned"], _CLIFF)
_LIMITS[_AVX2] = _AVX2_CLIFF


@dataclass(frozen=True)
class Draw:
    workload: Workload
    setting: Setting


def _draw_one(workload: Workload, generator: random.Random) -> Draw:
    """Draws again where the workload's groups do not divide a width."""
    for _ in range(_ATTEMPTS):
        heads, kv_heads = generator.choice(_HEADS)
        sizes = Sizes(
            hidden=generator.choice(_WIDTHS),
            intermediate=generator.choice(_WIDTHS),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=generator.choice(_HEAD_DIMS),
            latent=generator.choice((*_HEAD_DIMS, *_WIDTHS[:2])),
            index_heads=heads,
            index_dim=generator.choice(_HEAD_DIMS),
        )
        if workload.on_logits:
            sizes = replace(sizes, vocabulary=generator.choice(_VOCABULARIES))
        setting = Setting(1, sizes, "bf16")
        try:
            most = min(_TOKENS[1], _MOST_BYTES // workload.bytes_a_token(setting))
        except Unsupported:
            continue
        tokens = round(math.exp(generator.uniform(math.log(_TOKENS[0]), math.log(most))))
        return Draw(workload, replace(setting, tokens=tokens))
    raise mortar.Error(f"{workload.name} fits none of the sweep's widths")


def draws(workloads: list[Workload], count: int, seed: int) -> list[Draw]:
    """Takes the workloads in turn. A seed gives each the same draws, whichever others there are."""
    turns = (divmod(index, len(workloads)) for index in range(count))
    return [
        _draw_one(workloads[at], random.Random(f"{seed} {workloads[at].name} {lap}"))
        for lap, at in turns
    ]


def _tuned(draw: Draw) -> Setting:
    """The nearest case of the usual kind: widths in whole 128s, and about as many bytes."""
    sizes = draw.setting.sizes
    rounded = {
        name: _TUNED_WIDTH * max(1, round(getattr(sizes, name) / _TUNED_WIDTH))
        for name in ("hidden", "intermediate", "latent", "vocabulary")
    }
    sizes = replace(sizes, **rounded, head_dim=_TUNED_WIDTH, index_dim=_TUNED_WIDTH)
    setting = replace(draw.setting, sizes=sizes)
    share = draw.workload.bytes_a_token(draw.setting) / draw.workload.bytes_a_token(setting)
    return replace(setting, tokens=max(1, round(share * setting.tokens)))


def _settings(draw: Draw) -> dict[str, Setting]:
    drawn = draw.setting
    return {
        _TUNED: _tuned(draw),
        _DRAWN: drawn,
        "f16": replace(drawn, dtype="f16"),
        "f32": replace(drawn, dtype="f32"),
        "EAGER": replace(drawn, rounding=Rounding.EAGER),
        "ONCE": replace(drawn, rounding=Rounding.ONCE),
        "padded": replace(drawn, views="padded"),
        "unaligned": replace(drawn, views="unaligned"),
    }


def _contender(
    session: Session, workload: Workload, setting: Setting, change: str
) -> Contender | None:
    cell = Cell(workload.name, f"{workload.title(setting.sizes)}, {change}", setting.tokens)
    field = session.checked(workload.case(setting), [session.innermost], cell)
    return field[session.innermost][0] if field else None


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _on_one_thread(contender: Contender, repeats: int) -> float:
    with _one_thread():
        return contender.seconds(repeats)


# A process has one instruction set, so AVX2 runs in a second one, which calls the functions below.


@functools.lru_cache(maxsize=1)
def _in_worker(layer: str, name: str, setting: Setting) -> tuple[Contender | None, list[str]]:
    session = Session([layer], "cpu", rounds=0, standard=False)
    if mortar.instruction_set() != "avx2":
        raise mortar.Error(f"the AVX2 process runs {mortar.instruction_set()}")
    return _contender(session, WORKLOADS[name], setting, _AVX2), session.report.failures


def _worker_failures(layer: str, name: str, setting: Setting) -> list[str]:
    return _in_worker(layer, name, setting)[1]


def _worker_seconds(layer: str, name: str, setting: Setting, repeats: int) -> float:
    contender, _ = _in_worker(layer, name, setting)
    assert contender is not None
    timing.warm_up(contender, repeats)  # Its threads have slept since the last sample.
    seconds = contender.seconds(repeats)
    timing.settle()
    return seconds


@contextmanager
def avx2_worker() -> Iterator[ProcessPoolExecutor | None]:
    if mortar.instruction_set() != "avx512":
        yield None
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        with mock.patch.dict(os.environ, MORTAR_ISA="avx2"):
            worker.submit(int).result()  # Starts the process, which takes the environment.
        yield worker


def measure(session: Session, draw: Draw, worker: ProcessPoolExecutor | None) -> None:
    workload, drawn = draw.workload, draw.setting
    settings = _settings(draw)
    found = {name: _contender(session, workload, each, name) for name, each in settings.items()}
    if torch.get_num_threads() > 1:
        with _one_thread():
            if serial := _contender(session, workload, drawn, _ONE_THREAD):
                seconds = functools.partial(_on_one_thread, serial)
                found[_ONE_THREAD] = replace(serial, seconds=seconds)
    if worker:
        job = session.innermost, workload.name, drawn
        session.report.failures += (failures := worker.submit(_worker_failures, *job).result())
        if not failures:
            found[_AVX2] = Contender(
                run=list,
                seconds=lambda repeats: worker.submit(_worker_seconds, *job, repeats).result(),
                own_threads=True,
            )
    if not session.rounds:
        return
    field = {name: [each] for name, each in found.items() if each}
    times = session.race(field, session.rounds, place(workload.name, drawn.tokens))
    sizes = {
        name: workload.bytes_a_token(setting := settings.get(name, drawn)) * setting.tokens
        for name in times
    }
    for name in times:
        if name != _TUNED and (neighbour := _TUNED if name == _DRAWN else _DRAWN) in times:
            time, neighbours = times[name].microseconds, times[neighbour].microseconds
            ratio = (time / sizes[name]) / (neighbours / sizes[neighbour])
            title = workload.title(drawn.sizes)
            session.report.sweep.append(
                Variation(
                    workload.name,
                    title,
                    drawn.tokens,
                    name,
                    sizes[name],
                    time,
                    ratio,
                    _LIMITS.get(name),
                )
            )

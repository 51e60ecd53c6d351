"""Timing on a GPU: a graph that runs each of several copies of a case, to defeat the caches."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from mortar.bench.case import Case
from mortar.bench.contender import Contender, Step, from_python

_FEWEST_COPIES = 2
# Small cases stay in the L2 at this count, as a decode step's activations do.
_MOST_COPIES = 32


def copies_for(case: Case) -> int:
    cache = torch.cuda.get_device_properties(case.setting.device).L2_cache_size
    return min(max(math.ceil(2 * cache / case.bytes), _FEWEST_COPIES), _MOST_COPIES)


def floor(case: Case) -> Iterator[Contender]:
    """A device-to-device copy with the same traffic."""
    source = torch.ones(case.bytes // 2, dtype=torch.uint8, device=case.setting.device)
    yield from_python([Step(torch.empty_like(source).copy_, [source])], [])


def replayed(copies: list[Contender]) -> Contender:
    for contender in copies:
        contender.run()  # Compiles and allocates outside the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [contender.run() for contender in copies]

    def seconds(repeats: int) -> float:
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(repeats):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / len(copies)

    return replace(copies[0], seconds=seconds, owns=(copies, outputs))


def synchronized(contender: Contender) -> Contender:
    """Ordinary calls, timed by the host until the last has finished."""

    def seconds(repeats: int) -> float:
        start = time.perf_counter()
        contender.seconds(repeats)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    return replace(contender, seconds=seconds)

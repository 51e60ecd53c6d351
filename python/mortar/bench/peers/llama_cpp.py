"""llama.cpp's sampler chain, called from C++. It has one thread, and noise of its own."""

from collections.abc import Iterator
from dataclasses import replace

from mortar.bench.case import Case
from mortar.bench.contender import Contender, in_place
from mortar.bench.native import Program

OPERATORS = ("sample",)


def contenders(case: Case) -> Iterator[Contender]:
    (call,) = case.calls
    program = Program("llama", 1)
    # Its models give f32 logits, so widening them is not timed.
    widened = {"logits": call.named["logits"].float()}
    program.append("llama", "sample", {"temperature": 1, "top_p": 1} | call.named | widened)
    yield replace(program.contender(in_place(case.calls)), own_noise=True)

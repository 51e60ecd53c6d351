"""Times Transformers' `generate` with top-p, with and without mortar.Sampler, for docs/sampling.md.

PYTHONPATH=python .venv/bin/python scripts/sampling_speed.py [--dtype bfloat16] [--sequences 8]
"""

import argparse
import statistics
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import mortar
from mortar.diverge.ways import parse_way


class Clock:
    """A streamer that notes when the prompt and each step's tokens arrive."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def seconds(model: Any, **arguments: Any) -> tuple[float, float]:
    """Of the whole call, and of its median step after the prefill."""
    clock, start = Clock(), time.perf_counter()
    model.generate(**arguments, streamer=clock)
    steps = torch.tensor(clock.times[1:], dtype=torch.float64).diff()
    return time.perf_counter() - start, float(steps.median())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--sequences", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--repeats", type=int, default=5, help="the figures are their medians")
    arguments = parser.parse_args()
    if arguments.tokens < 2 or arguments.sequences < 1 or arguments.repeats < 1:
        parser.error("--tokens must be at least 2, and --sequences and --repeats at least 1")

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    patched = parse_way("patched").build(model)
    prompts = ["Once upon a time"] * arguments.sequences
    batch = AutoTokenizer.from_pretrained(arguments.model)(prompts, return_tensors="pt")
    stock = {"do_sample": True, "temperature": 0.8, "top_k": 0, "top_p": 0.95}
    ours = stock | {"custom_generate": mortar.Sampler(seed=0)}
    ways = {
        "Transformers, top-p": (model, stock),
        "Transformers, greedy": (model, {"do_sample": False}),
        "Sampler, top-p": (model, ours),
        "Sampler and patch, top-p": (patched, ours),
    }

    def run(tokens: int) -> list[tuple[float, float]]:
        """In turns, so that a busy spell slows all. No sequence ends early."""
        common = {**batch, "max_new_tokens": tokens, "eos_token_id": None}
        return [seconds(each, **common, **options) for each, options in ways.values()]

    run(2)  # PyTorch prepares its kernels on their first use.
    times = torch.tensor([run(arguments.tokens) for _ in range(arguments.repeats)])
    print(f"{'':26}{'whole call':>19}{'a step':>19}")
    for index, name in enumerate(ways):
        cells = (
            f"{1e3 * statistics.median(own.tolist()):9.1f} ms "
            f"{statistics.median((first / own).tolist()):5.2f}x"
            for own, first in zip(times[:, index].T, times[:, 0].T, strict=True)
        )
        print(f"{name:26}{''.join(cells)}")


if __name__ == "__main__":
    main()

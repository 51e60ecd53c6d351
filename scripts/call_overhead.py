"""Measures what one tiny call adds to a compiled graph, beside the kernel that Inductor writes.

Each graph is a chain of layers of one token: a matrix product, then a step. What the step adds is
the difference from a chain of products alone, for each layer. The chains take turns, and each
counts its fastest round.
"""

import argparse
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import mortar

Step = Callable[[Tensor, Tensor, Tensor], Tensor]
HEAD = 16
ANGLES = torch.rand(1, HEAD // 2)
ROPE = mortar.Rope(ANGLES.cos(), ANGLES.sin(), HEAD, "neox")


def plain_norm(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def plain_add_norm(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
    return plain_norm(residual.add_(x), weight, residual)


def plain_rope(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
    first, second = x.view(1, -1, HEAD).chunk(2, -1)
    cos, sin = ROPE.cos, ROPE.sin
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).view_as(x)


def our_norm(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
    return mortar.rms_norm(x, weight, eps=1e-6)


def our_add_norm(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
    return mortar.rms_norm(x, weight, eps=1e-6, residual=residual)


def our_rope(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
    q, k = x.view(1, -1, HEAD).chunk(2, 1)
    mortar.apply_rope(q, k, ROPE, out=(q, k))
    return x


STEPS: dict[str, tuple[Step, Step]] = {
    "rms_norm": (plain_norm, our_norm),
    "add + rms_norm": (plain_add_norm, our_add_norm),
    "RoPE on packed q and k": (plain_rope, our_rope),
}


def compiled_chain(step: Step, layers: int, width: int) -> Callable[[], Tensor]:
    def chain(x: Tensor, matrix: Tensor, weight: Tensor) -> Tensor:
        residual = x @ matrix
        for _ in range(layers):
            x = step(x @ matrix, weight, residual)
        return x

    matrix = torch.linalg.qr(torch.randn(width, width)).Q.contiguous()
    # The default limit counts the graphs of every step together.
    with torch._dynamo.config.patch(recompile_limit=64):
        compiled = torch.compile(chain, fullgraph=True, dynamic=False)
        call = partial(compiled, torch.randn(1, width), matrix, torch.ones(width))
        call()
    return call


def fastest(calls: list[Callable[[], object]], rounds: int, number: int) -> list[float]:
    """Microseconds for each call."""
    times = [[timeit.timeit(call, number=number) for call in calls] for _ in range(rounds)]
    return [min(own) / number * 1e6 for own in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--width", type=int, default=64)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)

    steps = [lambda x, weight, residual: x, *(each for pair in STEPS.values() for each in pair)]
    calls = [compiled_chain(step, options.layers, options.width) for step in steps]
    bare, *times = fastest(calls, rounds=200, number=20)
    added = [(each - bare) / options.layers for each in times]
    print(f"{'µs a call, in a graph':24} {'Inductor':>8} {'mortar':>8} {'ratio':>6}")
    for name, theirs, ours in zip(STEPS, added[::2], added[1::2], strict=True):
        print(f"{name:24} {theirs:8.2f} {ours:8.2f} {ours / theirs:6.2f}")

    arguments = (
        torch.randn(1, options.width),
        torch.ones(options.width),
        torch.zeros(1, options.width),
    )
    eager = [partial(ours, *arguments) for _, ours in STEPS.values()]
    print("\nµs a call, eager")
    for name, ours in zip(STEPS, fastest(eager, rounds=200, number=200), strict=True):
        print(f"{name:24} {'':8} {ours:8.2f}")


if __name__ == "__main__":
    main()

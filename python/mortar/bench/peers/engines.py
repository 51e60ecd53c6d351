"""vLLM's and FlashInfer's operators. A fused workload becomes the chain that they offer for it."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mortar.bench.case import Case, OperatorCall
from mortar.bench.contender import Contender, Step, from_python
from mortar.bench.tensors import Unsupported

OPERATORS = (
    "rms_norm",
    "gated_activation",
    "apply_rope",
    "qk_norm_rope",
    "write_kv_cache",
    "qk_norm_rope_cache",
)


@dataclass
class Engine:
    """Each member returns the engine's call for the arguments that `_chain` gives it."""

    norm: Callable[..., Step]
    add_norm: Callable[..., Step]
    """This and `rotate` work in place."""
    gate: Callable[..., Step]
    rotate: Callable[..., Step]
    write: Callable[..., Step]


def vllm() -> Engine:
    importlib.import_module("vllm._custom_ops")  # Registers the operators.
    operators = torch.ops._C

    def rotate(positions: Tensor, q: Tensor, k: Tensor, width: int, *table: Any) -> Step:
        arguments = [positions, q, k, width, table[0].to(q.dtype), table[1]]
        return Step(operators.rotary_embedding, arguments)

    def write(k: Tensor, *rest: Tensor) -> Step:
        if k.is_cpu:
            raise Unsupported("its CPU cache has a layout of its own")
        one = torch.ones((), device=k.device)
        return Step(torch.ops._C_cache_ops.reshape_and_cache_flash, [k, *rest, "auto", one, one])

    return Engine(
        norm=lambda x, weight, eps, out: Step(operators.rms_norm, [out, x, weight, eps]),
        add_norm=lambda *arguments: Step(operators.fused_add_rms_norm, arguments),
        gate=lambda name, both, out: Step(getattr(operators, f"{name}_and_mul"), [out, both]),
        rotate=rotate,
        write=write,
    )


def flashinfer() -> Engine:
    module = importlib.import_module("flashinfer")

    def write(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor) -> Step:
        # One request that owns every block in order makes a position the same as a slot.
        blocks, block = k_cache.shape[:2]
        slots = slots.int()
        layout, caches = "NHD", (k_cache, v_cache)
        if not k_cache.is_contiguous():
            layout, caches = "HND", (k_cache.transpose(1, 2), v_cache.transpose(1, 2))
        pages = [slots.new_tensor(values) for values in (range(blocks), [0, blocks], [block])]
        arguments = [k, v, torch.zeros_like(slots), slots, caches, *pages, layout]
        return Step(module.append_paged_kv_cache, arguments)

    return Engine(
        norm=lambda *arguments: Step(module.rmsnorm, arguments),
        add_norm=lambda *arguments: Step(module.fused_add_rmsnorm, arguments),
        gate=lambda name, both, out: Step(getattr(module, f"{name}_and_mul"), [both, out]),
        rotate=lambda *arguments: Step(module.apply_rope_with_cos_sin_cache_inplace, arguments),
        write=write,
    )


def _dense_like(x: Tensor) -> Tensor:
    return torch.zeros_like(x, memory_format=torch.contiguous_format)


def _attention_chain(engine: Engine, named: dict[str, Any]) -> tuple[list[Step], dict[str, Any]]:
    steps, results = [], {}
    k = named["k"]
    if rope := named.get("rope"):
        if rope.sections is not None:
            raise Unsupported("it has no multimodal rotation")
        q, k = (named[name].clone(memory_format=torch.contiguous_format) for name in "qk")
        if "q_weight" in named:
            for name, out in (("q", q), ("k", k)):
                steps.append(engine.norm(named[name], named[f"{name}_weight"], named["eps"], out))
        table = torch.cat([rope.cos, rope.sin], 1), rope.pairing == "neox"
        heads = q.flatten(1), k.flatten(1), q.shape[2]
        steps.append(engine.rotate(named["positions"], *heads, *table))
        results["out"] = q if "slots" in named else (q, k)
    if "slots" in named:
        if "k_scale" in named:
            raise Unsupported("its FP8 cache is not set up here")
        steps.append(engine.write(k, *(named[n] for n in ("v", "k_cache", "v_cache", "slots"))))
    return steps, results


def _chain(engine: Engine, call: OperatorCall) -> tuple[list[Step], dict[str, Any]]:
    named = call.named
    if "k" in named:
        return _attention_chain(engine, named)
    if "residual" in named:
        x = named["x"].clone()
        return [engine.add_norm(x, named["residual"], named["weight"], named["eps"])], {"out": x}
    out = _dense_like(named["out"])
    if "gate" in named:
        both = torch.cat([named["gate"], named["up"]], 1)
        return [engine.gate(named["activation"], both, out)], {"out": out}
    return [engine.norm(named["x"], named["weight"], named["eps"], out)], {"out": out}


def contenders(load: Callable[[], Engine], case: Case) -> Iterator[Contender]:
    chains = [_chain(load(), call) for call in case.calls]
    results = [written for _, written in chains]
    yield from_python([step for steps, _ in chains for step in steps], results)

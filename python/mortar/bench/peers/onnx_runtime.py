"""ONNX Runtime on the CPU, called from Python with its inputs and outputs bound beforehand.

It gets dense copies of the inputs, in each type that it has kernels for, and a pool that spins.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from mortar.bench.case import Case
from mortar.bench.contender import Contender, Step, from_python, on_threads, thread_counts
from mortar.bench.tensors import Unsupported
from mortar.calls.arguments import dtype_name

_MICROSOFT = "com.microsoft"
_OPSET = 23
_IR_VERSION = 11
_FATAL_ONLY = 4
# The numbers of onnx.TensorProto.
_TYPES = {torch.float32: 1, torch.int64: 7, torch.float16: 10, torch.bfloat16: 16}


def version() -> str:
    import onnx  # noqa: F401
    import onnxruntime

    return str(onnxruntime.__version__)


class _Graph:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.nodes: list[Any] = []
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}

    def input(self, tensor: Tensor) -> str:
        dtype = self.dtype if tensor.is_floating_point() else torch.int64
        self.inputs[name := f"in{len(self.inputs)}"] = tensor.to(dtype).contiguous()
        return name

    def node(self, kind: str, inputs: list[str], *outputs: str, **attributes: Any) -> str:
        from onnx import helper

        outputs = outputs or (f"value{len(self.nodes)}",)
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0]

    def output(self, tensor: Tensor) -> str:
        self.outputs[name := f"out{len(self.outputs)}"] = tensor
        return name

    def result(self, kind: str, inputs: list[str], shape: Any, **attributes: Any) -> Tensor:
        tensor = torch.zeros(shape, dtype=self.dtype)
        self.node(kind, inputs, self.output(tensor), **attributes)
        return tensor

    def step(self, threads: int) -> Step:
        import onnxruntime
        from onnx import helper

        inputs, outputs = (
            [helper.make_tensor_value_info(n, _TYPES[t.dtype], t.shape) for n, t in side.items()]
            for side in (self.inputs, self.outputs)
        )
        model = helper.make_model(
            helper.make_graph(self.nodes, "workload", inputs, outputs),
            opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_MICROSOFT, 1)],
            ir_version=_IR_VERSION,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        binding = session.io_binding()
        for bind, side in ((binding.bind_input, self.inputs), (binding.bind_output, self.outputs)):
            for name, tensor in side.items():
                bind(name, "cpu", 0, _TYPES[tensor.dtype], tuple(tensor.shape), tensor.data_ptr())
        return Step(session.run_with_iobinding, [binding])


def _norm(graph: _Graph, x: Tensor, weight: Tensor, *, eps: float, **rest: Any) -> dict[str, Any]:
    inputs = [graph.input(x), graph.input(weight)]
    if "bias" in rest:
        inputs.append(graph.input(rest["bias"]))
        return {"out": graph.result("LayerNormalization", inputs, x.shape, epsilon=eps)}
    if "residual" not in rest:
        return {"out": graph.result("RMSNormalization", inputs, x.shape, epsilon=eps)}
    inputs.insert(1, graph.input(rest["residual"]))
    out, total = (torch.zeros(x.shape, dtype=graph.dtype) for _ in range(2))
    outputs = graph.output(out), "", "", graph.output(total)
    graph.node("SkipSimplifiedLayerNormalization", inputs, *outputs, epsilon=eps, domain=_MICROSOFT)
    return {"out": out, "residual": total}


def _gated(graph: _Graph, gate: Tensor, up: Tensor, activation: str, **_: Any) -> dict[str, Any]:
    kind, attributes = {
        "silu": ("QuickGelu", {"alpha": 1.0, "domain": _MICROSOFT}),
        "gelu": ("Gelu", {}),
        "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    }[activation]
    activated = graph.node(kind, [graph.input(gate)], **attributes)  # type: ignore[arg-type]
    return {"out": graph.result("Mul", [activated, graph.input(up)], gate.shape)}


def _rope(graph: _Graph, rope: Any, positions: Tensor, **named: Any) -> dict[str, Any]:
    if rope.sections is not None:
        raise Unsupported("it has no multimodal rotation")
    tables = [graph.input(rope.cos), graph.input(rope.sin), graph.input(positions[None])]
    outputs = []
    for name in ("q", "k"):
        x = named[name]
        tokens, heads, width = x.shape
        if (weight := named.get(f"{name}_weight")) is not None:
            normalized = graph.node(
                "RMSNormalization", [graph.input(x), graph.input(weight)], epsilon=named["eps"]
            )
            shape = graph.node("Constant", [], value_ints=[1, tokens, heads * width])
            source = graph.node("Reshape", [normalized, shape])
        else:
            source = graph.input(x.flatten(1)[None])
        rotated = graph.result(
            "RotaryEmbedding",
            [source, *tables],
            (1, tokens, heads * width),
            num_heads=heads,
            interleaved=int(rope.pairing == "interleaved"),
        )
        outputs.append(rotated.view(x.shape))
    return {"out": tuple(outputs)}


def _kv_write(graph: _Graph, slots: Tensor, **named: Any) -> dict[str, Any]:
    """ScatterND copies the whole cache unless its output is bound to its input."""
    if "k_scale" in named or not named["k_cache"].is_contiguous():
        raise Unsupported("it scatters plain rows only")
    results = {}
    for name in ("k", "v"):
        cache = torch.zeros_like(named[f"{name}_cache"], dtype=graph.dtype)
        rows = cache.flatten(0, 1)
        inputs = [graph.input(rows), graph.input(slots[:, None]), graph.input(named[name])]
        graph.node("ScatterND", inputs, graph.output(rows))
        results[f"{name}_cache"] = cache
    return results


_BUILDERS: dict[str, Any] = {
    "rms_norm": _norm,
    "layer_norm": _norm,
    "gated_activation": _gated,
    "apply_rope": _rope,
    "qk_norm_rope": _rope,
    "write_kv_cache": _kv_write,
}
OPERATORS = tuple(_BUILDERS)


def contenders(case: Case) -> Iterator[Contender]:
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    own = next(iter(case.calls[0].arguments.values())).dtype
    # Most of its CPU kernels lack bf16. f16 moves the same bytes, and f32 needs no conversion.
    narrow = [] if own == torch.float32 else [own, torch.float16]
    for candidates in (narrow, [torch.float32]):
        for dtype in candidates:
            graph = _Graph(dtype)
            results = [_BUILDERS[call.operator](graph, **call.named) for call in case.calls]
            try:
                steps = {n: graph.step(n) for n in thread_counts(case, torch.get_num_threads())}
            except (errors.NotImplemented, errors.InvalidGraph, errors.Fail):
                if dtype == torch.float32:
                    raise
                continue
            for threads, step in steps.items():
                variant = f"{dtype_name(dtype)}, {on_threads(threads)}"
                yield from_python(
                    [step], results, variant=variant, own_threads=threads > 1, owns=graph
                )
            break

"""Every workload, for every contender and language."""

from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from typing import Any

import torch

from mortar import Error, Quant, Rounding
from mortar.bench.case import Case
from mortar.bench.settings import DTYPES, ROWS_OF_LOGITS, TOKENS, Setting, Sizes
from mortar.bench.tensors import PERIOD, EngineDraw
from mortar.calls.formulas import E4M3
from mortar.calls.moe_draws import DEEPSEEK_ROUTER
from mortar.calls.operators import OPERATORS

_ATTENTION = {"D": "head_dim", "Hq": "heads", "H": "kv_heads", "B": "block"}


class Workload:
    """`options` are a draw's. A size's is the name of a model's size, and any may be a function."""

    def __init__(
        self, name: str, title: str, operator: str, dtype: str = "bf16", **options: Any
    ) -> None:
        self.name, self._title, self._operator, self._dtype = name, title, operator, dtype
        self._options = _ATTENTION | options
        self.on_logits = OPERATORS[operator].on_logits
        self.tokens = ROWS_OF_LOGITS if self.on_logits or operator == "top_k_indices" else TOKENS

    def title(self, sizes: Sizes) -> str:
        heads = f"{sizes.heads} + {sizes.kv_heads} heads of {sizes.head_dim}"
        kv = f"{sizes.kv_heads} heads of {sizes.head_dim}"
        return self._title.format(**asdict(sizes), qk=heads, kv=kv, wide=sizes.wide)

    def _draw(self, setting: Setting) -> EngineDraw:
        def resolved(name: str, value: Any) -> Any:
            if name[0].isupper() and isinstance(value, str):
                return getattr(setting.sizes, value)
            return value(setting.sizes) if callable(value) else value

        options = {name: resolved(name, value) for name, value in self._options.items()}
        dtype = getattr(torch, DTYPES[setting.dtype or self._dtype])
        return EngineDraw(self._operator, dtype, setting, **options)

    def case(self, setting: Setting) -> Case:
        draw = self._draw(setting)
        calls = [draw.with_outputs(part) for part in self._options.get("parts", [None])]
        if setting.rounding != Rounding.STAGED and "rounding" in draw.operator.parameters:
            for call in calls:
                call.options["rounding"] = setting.rounding
        return Case(self.name, setting, calls)

    def bytes_a_token(self, setting: Setting) -> int:
        return self.case(replace(setting, tokens=PERIOD, device="cpu")).bytes // PERIOD


_FP8 = Quant("e4m3", 128)
# Not a power of two, which a compiler could turn into a multiplication.
_SCALE = 0.7
_F32 = torch.float32
_ROWS: dict[str, Any] = {"D": "hidden"}
_MLP: dict[str, Any] = {"D": "intermediate"}
_INDEXER: dict[str, Any] = {"D": "index_dim", "Hq": "index_heads", "B": 64}
# Gaussian logits. Top-p 0.95 keeps three quarters of a flat row, and dozens of a peaked one.
_LOGITS: dict[str, Any] = {"D": "vocabulary", "spread": 3.0}
_FLAT: dict[str, Any] = _LOGITS | {"spread": 1.0}
_PEAKED: dict[str, Any] = _LOGITS | {"spread": 5.0}
_ROUTER: dict[str, Any] = {"D": "experts", "K": "top_k"}
_ROUTED: dict[str, Any] = {"D": "hidden", "E": "experts", "K": "top_k"}
_TOP_K: dict[str, Any] = {"D": "candidates", "K": "index_top_k"}

# fmt: off
_ALL = (
    Workload("rms_norm", "RMSNorm, {hidden}", "rms_norm", **_ROWS),
    Workload("add_rms_norm", "Add + RMSNorm, {hidden}", "rms_norm", residual="same", **_ROWS),
    Workload("layer_norm", "LayerNorm, {hidden}", "layer_norm", weights=_F32, **_ROWS),
    Workload("layer_norm_narrow", "LayerNorm, {head_dim}", "layer_norm", weights=_F32),
    Workload("qk_norm", "Q/K RMSNorm, {qk}", "rms_norm", parts=("q", "k")),
    Workload("rope", "NeoX RoPE, {qk}", "apply_rope"),
    Workload("swiglu", "SwiGLU, {intermediate}", "gated_activation", **_MLP),
    Workload("swiglu_wide", "SwiGLU, {wide}", "gated_activation", D="wide"),
    Workload("geglu_tanh", "GeGLU (tanh), {intermediate}", "gated_activation",
             activation="gelu_tanh", **_MLP),
    Workload("geglu_erf", "GeGLU (erf), {intermediate}", "gated_activation",
             activation="gelu", **_MLP),
    Workload("kv_write", "KV write, NHD, {kv}", "write_kv_cache"),
    Workload("kv_write_hnd", "KV write, HND, {kv}", "write_kv_cache", hnd=True),
    Workload("qk_chain", "Q/K norm + RoPE + KV write, {qk}", "qk_norm_rope_cache"),
    # As Ascend ATB's users call it.
    Workload("mla", "MLA norm + RoPE + write, {latent} + {rope_dim}", "mla_norm_rope_cache", "f16",
             D="latent", Dv="rope_dim", axes=("1?",), per_token=True, full_width=True,
             slots=torch.int32, eps=1e-5),
    Workload("indexer", "V3.2 indexer, {index_heads} heads of {index_dim}",
             "indexer_rope_quantize_cache", weights=_F32, **_INDEXER,
             rotated=lambda sizes: (0, min(sizes.rope_dim / sizes.index_dim, 1))),
    Workload("fp8", "FP8 in groups of 128, {hidden}", "quantize", quant=_FP8, **_ROWS),
    Workload("mxfp8", "MXFP8, {hidden}", "quantize", quant=Quant("mxfp8"), **_ROWS),
    Workload("mxfp4", "MXFP4, {hidden}", "quantize", quant=Quant("mxfp4"), **_ROWS),
    Workload("nvfp4", "NVFP4, {hidden}", "quantize", quant=Quant("nvfp4"), scale=_SCALE, **_ROWS),
    Workload("dequantize", "Dequantise FP8 groups, {hidden}", "dequantize", quant=_FP8, **_ROWS),
    Workload("rms_norm_fp8", "RMSNorm + FP8, {hidden}", "rms_norm_quantize", quant=_FP8, **_ROWS),
    Workload("layer_norm_fp8", "LayerNorm + FP8, {hidden}", "layer_norm_quantize",
             weights=_F32, quant=_FP8, **_ROWS),
    Workload("swiglu_fp8", "SwiGLU + FP8, {intermediate}", "gated_activation_quantize",
             quant=_FP8, **_MLP),
    Workload("gated_norm", "Gated RMSNorm, {hidden}", "rms_norm_gated", **_ROWS),
    Workload("gated_norm_fp8", "Gated RMSNorm + FP8, {hidden}", "rms_norm_gated_quantize",
             quant=_FP8, **_ROWS),
    Workload("rope_interleaved", "Interleaved RoPE, {qk}", "apply_rope", pairing="interleaved"),
    Workload("rope_multimodal", "Multimodal RoPE, {qk}", "apply_rope", multimodal=(3 / 8, 3 / 8)),
    Workload("qk_norm_rope", "Q/K norm + RoPE, {qk}", "qk_norm_rope"),
    Workload("kv_write_fp8", "KV write, FP8, {kv}", "write_kv_cache",
             cache_type=E4M3, k_scale=_SCALE, v_scale=_SCALE),
    Workload("kv_gather", "KV gather, {kv}", "gather_kv_cache"),
    Workload("indexer_write", "Indexer cache write, {index_dim}", "write_indexer_cache",
             **_INDEXER),
    Workload("indexer_gather", "Indexer cache gather, {index_dim}", "gather_indexer_cache",
             **_INDEXER),
    Workload("sample_greedy", "Greedy, {vocabulary}", "sample", temperature=0.0, **_LOGITS),
    Workload("sample", "Draw, {vocabulary}", "sample", **_LOGITS),
    Workload("sample_top_p", "Top-p 0.95, peaked, {vocabulary}", "sample", top_p=0.95, **_PEAKED),
    Workload("sample_top_p_flat", "Top-p 0.95, flat, {vocabulary}", "sample", top_p=0.95, **_FLAT),
    Workload("sample_top_k", "Top-k 50 + top-p 0.95, {vocabulary}", "sample",
             top_k=50, top_p=0.95, **_LOGITS),
    Workload("sample_penalties", "Penalties on 512 ids + draw, {vocabulary}", "sample",
             output_ids="same", output=512, **_LOGITS),
    Workload("filter_logits", "Filter by top-p 0.95, {vocabulary}", "filter_logits",
             top_p=0.95, **_LOGITS),
    Workload("logsumexp", "Logsumexp, {vocabulary}", "logprobs", ids=None, **_LOGITS),
    Workload("logprobs", "Top five log-probabilities, {vocabulary}", "logprobs",
             ids=None, top=5, **_LOGITS),
    Workload("softmax", "Softmax, {vocabulary}", "softmax", **_LOGITS),
    Workload("log_softmax", "Log-softmax, {vocabulary}", "log_softmax", **_LOGITS),
    Workload("moe_route", "Route by softmax, {top_k} of {experts}", "moe_route",
             renormalize=True, **_ROUTER),
    Workload("moe_route_groups", "Route as DeepSeek V3, {top_k} of {experts}", "moe_route", "f32",
             gain=0.2, **DEEPSEEK_ROUTER, **_ROUTER),
    Workload("moe_sort", "Sort routes, {top_k} of {experts}", "moe_sort", **_ROUTER),
    Workload("moe_permute", "Permute, {top_k} x {hidden}", "moe_permute", **_ROUTED),
    Workload("moe_permute_fp8", "Permute + FP8, {top_k} x {hidden}", "moe_permute_quantize",
             quant=_FP8, **_ROUTED),
    Workload("moe_combine", "Combine, {top_k} x {hidden}", "moe_combine", weights=_F32, **_ROUTED),
    Workload("top_k", "Best {index_top_k} of {candidates}", "top_k_indices", "f32", **_TOP_K),
    Workload("top_k_tied", "Best {index_top_k} of {candidates}, tied", "top_k_indices", "f32",
             tied=True, **_TOP_K),
)
# fmt: on
WORKLOADS = {workload.name: workload for workload in _ALL}


def select(patterns: list[str]) -> list[Workload]:
    """The workloads that match any of the shell patterns, or all of them if there is none."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in WORKLOADS):
            raise Error(f"no workload matches {pattern!r}; expected one of {', '.join(WORKLOADS)}")
    return [w for w in _ALL if any(fnmatchcase(w.name, pattern) for pattern in patterns or ["*"])]

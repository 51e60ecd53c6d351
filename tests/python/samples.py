"""Valid calls that between them use every operator and every kind of argument."""

import numpy as np
import torch

import mortar
from mortar import Quant, Rounding, _table
from mortar.calls.arguments import map_tensors
from mortar.calls.draws import Draw
from mortar.calls.moe_draws import DEEPSEEK_ROUTER

OPERATORS = sorted(_table.OPERATORS)

_ROWS = {"D": 128}
_NORM = {**_ROWS, "residual": "same"}
_SECTIONS = {"rotated": (0, 1), "multimodal": (3 / 8, 3 / 8)}
_PACKED = Quant("e4m3", 32, pow2=True, scale_layout="packed")
_ORDINARY = {
    **{"D": 32, "Dv": 32, "blocks": 4, "rows": 40, "rotated": (1 / 4, 3 / 4)},
    **{"weights": torch.float32, "tables": torch.float32, "quant": Quant("e4m3", 32)},
}
# What sets a sample apart from the ordinary call, which every other operator gets.
_OPTIONS = {
    "rms_norm": {**_NORM, "weight_offset": 1.0, "rounding": Rounding.EAGER},
    "layer_norm": {**_NORM, "residual_out": "same"},
    "rms_norm_quantize": {**_NORM, "quant": Quant("e4m3", 64, scale_layout="column_major")},
    "layer_norm_quantize": {**_NORM, "quant": Quant("int8", "row")},
    "gated_activation": {**_ROWS, "limit": 1.0, "up_bias": 1.0},
    "gated_activation_quantize": {**_ROWS, "activation": "gelu", "quant": Quant("mxfp8")},
    "quantize": {**_ROWS, "quant": Quant("e5m2", "static"), "scale": 0.5, "numbers": "tensor"},
    "quantize/packed": {**_ROWS, "quant": _PACKED},
    "quantize/fp4": {**_ROWS, "quant": Quant("nvfp4", scale_layout="swizzled"), "scale": 0.01},
    "dequantize": {**_ROWS, "quant": Quant("e4m3", 64)},
    "apply_rope/multimodal": dict(k=None, pairing="interleaved", **_SECTIONS),
    "write_kv_cache/fp8": {"cache_type": torch.float8_e4m3fn, "k_scale": 0.5},
    "qk_norm_rope_cache": {"k_out": "same"},
    "mla_norm_rope_cache": {**_ROWS, "eps": 1e-5},
    "indexer_rope_quantize_cache": {"preshuffle": True, "hadamard": True},
    "write_indexer_cache": {"preshuffle": True},
    "gather_indexer_cache": {"preshuffle": True},
    "sample": {"top_k": 9, "top_p": 0.9, "mask": "same", "output_ids": "same", "bias": "same"},
    "filter_logits": {"numbers": "each", "top_k": 9, "min_p": 0.1, "prompt_counts": "same"},
    "logprobs": {"top": 3, "soft_cap": 2.0},
    "softmax": {"temperature": 0.7},
    "moe_route": {**DEEPSEEK_ROUTER, "expert_scales": "same"},
    "moe_sort": {"D": 4, "block": 3, "expert_map": "same", "dropped": True},
    "moe_permute": {"block": 2},
    "moe_combine": {"shared": "same", "shared_gate": "same", "scale": 2.5, "dropped": True},
    "top_k_indices": {"starts": "same", "ends": "same", "block_table": "same"},
}
SAMPLES = sorted({*OPERATORS, *_OPTIONS})


def rope_tables(rows, dim, dtype=torch.float32):
    angles = torch.arange(rows)[:, None] * 100.0 ** -(torch.arange(dim // 2) / (dim // 2))
    return angles.cos().to(dtype), angles.sin().to(dtype)


def sample(name, tokens=5):
    """An operator, and keyword arguments for it that are new but the same each time."""
    operator, options = name.partition("/")[0], _ORDINARY | _OPTIONS.get(name, {})
    options["slots"] = torch.arange(tokens, dtype=torch.int32) * 5 - 1
    if "k_scale" in options:
        options["v_scale"] = torch.tensor([0.25, 3.0])
    dtype = torch.float16 if operator == "dequantize" else torch.bfloat16
    arguments = Draw(operator, dtype, N=tokens, **options).call()
    if "rounding" in options:
        arguments["rounding"] = options["rounding"]
    # `data` has a version of 0, however the tensor was filled.
    return getattr(mortar, operator), convert(arguments, lambda tensor: tensor.data)


def convert(arguments, function):
    """The arguments with `function` applied to each tensor in them."""
    return map_tensors(arguments, lambda _, tensor: function(tensor))


def outputs_of(result):
    return [
        each for each in (result if isinstance(result, tuple) else [result]) if each is not None
    ]


def layouts(tensors):
    return [(each.shape, each.stride(), each.dtype) for each in tensors]


def effects(function, arguments):
    """Calls the function. Returns its outputs, then its array arguments as it left them."""
    outputs = outputs_of(function(**arguments))
    return outputs + [
        each for each in arguments.values() if isinstance(each, (torch.Tensor, np.ndarray))
    ]

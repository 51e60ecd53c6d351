"""Runs a small model of any family, and records how each of its layers rotates q."""

import copy
import inspect
import sys
from dataclasses import dataclass

import pytest
import torch
import transformers
from transformers import CONFIG_MAPPING, MODEL_MAPPING

TOKENS, HEAD, LAYERS, LIMIT = 7, 64, 4, 128
# Each applies to the families that have such a key.
_SMALL = {
    "vocab_size": 32,
    "vocab_size_per_layer_input": 32,
    "hidden_size": 2 * HEAD,
    "head_dim": HEAD,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": LIMIT,
    "pad_token_id": 0,
    "num_kv_shared_layers": 0,
    "qk_rope_head_dim": HEAD,
    "index_head_dim": 2 * HEAD,
}
_SMALL |= dict.fromkeys(["n_group", "topk_group"], 1)
_SMALL |= dict.fromkeys(
    """num_attention_heads num_key_value_heads num_experts num_local_experts n_routed_experts
    moe_num_experts num_experts_per_tok moe_k moe_topk index_n_heads o_groups linear_num_key_heads
    linear_num_value_heads""".split(),  # noqa: SIM905
    2,
)
_SMALL |= dict.fromkeys(
    """intermediate_size moe_intermediate_size shared_expert_intermediate_size q_lora_rank
    shared_intermediate_size intermediate_size_mlp dense_intermediate_size kv_lora_rank o_lora_rank
    expert_ffn_hidden_size ffn_hidden_size hidden_size_per_layer_input linear_key_head_dim
    linear_value_head_dim mamba_d_state mamba_chunk_size""".split(),  # noqa: SIM905
    16,
)
_HYBRID = ["linear_attention", "full_attention"] * 2
_MAMBA = {"mamba_n_heads": 4}
_PARTICULAR = {
    "bailing_hybrid": {"layer_group_size": 2},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "cohere_compass_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "rope_parameters": {"sliding_attention": {"rope_theta": 99.0}, "full_attention": None},
    },
    "cosmos3_edge_text": {"head_dim": 128},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 16},
        "d_model": 2 * HEAD,
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * LAYERS},
    "dory": {"n_input_layers": 1, "n_output_layers": 1},
    "dots1": {"n_shared_experts": 1},
    "diffusion_gemma_text": {"global_head_dim": 2 * HEAD, "top_k_experts": 1},
    "dots3_note_text": {"head_dim": 3 * HEAD, "swa_num_attention_heads": 2}
    | {"swa_num_key_value_heads": 2, "swa_q_lora_rank": 16, "swa_kv_lora_rank": 16},
    "ergo": {"first_dense_intermediate_size": 16},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 32},
    "gemma3_text": {"sliding_window_pattern": 2},
    "gemma3n_text": {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "gemma4_text": {"global_head_dim": 2 * HEAD},
    "granitemoehybrid": _MAMBA | {"layer_types": _HYBRID, "position_embedding_type": "rope"},
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"num_layers": 2, "num_hidden_layers": 4, "zero_expert_num": 1},
    "mimo_v2_flash": {"num_key_value_heads": 1, "head_dim": 96},
    "muse_spark_text": {"moe_hidden_size": 16},
    "phi4_multimodal": {
        "vision_config": {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1},
        "audio_config": {"hidden_size": 16, "intermediate_size": 16, "num_blocks": 1}
        | dict.fromkeys(
            ["nemo_conv_channels", "ext_pw_out_channel", "depthwise_separable_out_channel"], 16
        ),
    },
    "qwen4_exp_text": {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": HEAD}
    | {"indexer_budget": 8, "indexer_compress_ratio": 2},
    "step3p5": {"sliding_window": 8},
    "unlimited_ocr_text": {"mlp_layer_types": ["dense"] * LAYERS},
    "zamba2": {"layers_block_type": ["mamba", "hybrid", "mamba", "mamba"], "use_mem_rope": True}
    | {"chunk_size": 16},
    "zaya": {"num_experts_per_tok": 1},
}
_MODELS = {
    "diffusion_gemma_text": "DiffusionGemmaEncoderTextModel",
    "paddleocr_vl_text": "PaddleOCRTextModel",
    "qwen2_5_omni_text": "Qwen2_5OmniThinkerTextModel",
    "qwen3_omni_moe_text": "Qwen3OmniMoeThinkerTextModel",
}


def small_settings(family):
    cls = CONFIG_MAPPING[family]
    keys = inspect.signature(cls).parameters.keys() | cls.attribute_map.keys()
    settings = {key: value for key, value in _SMALL.items() if key in keys}
    return copy.deepcopy(settings | _PARTICULAR.get(family, {}))


def small_config(family, **changes):
    return CONFIG_MAPPING[family](**small_settings(family) | copy.deepcopy(changes))


def _model_class(config):
    if type(config) in MODEL_MAPPING and config.model_type not in _MODELS:
        return MODEL_MAPPING[type(config)]
    name = type(config).__name__.removesuffix("Config")
    return getattr(transformers, _MODELS.get(config.model_type, f"{name}Model"))


@dataclass
class Rotation:
    """The first call of a rotating function in a layer's attention, as [tokens, heads, width]."""

    function: str
    before: torch.Tensor
    after: torch.Tensor


def _by_token(x):
    return (x[0] if x.shape[1] == TOKENS else x[0].transpose(0, 1)).clone(
        memory_format=torch.contiguous_format
    )


@torch.no_grad()
def own_rotations(config, positions):
    """By the index of each layer that rotates. `positions` is [TOKENS] or [3, TOKENS]."""
    torch.manual_seed(0)
    model = _model_class(config)(copy.deepcopy(config)).eval()
    rotations = {}

    def spy(name, function):
        def record(x, *args, **kwargs):
            result = function(x, *args, **kwargs)
            caller = inspect.currentframe().f_back.f_locals["self"]
            if caller in layer_of and type(caller).__name__.endswith(("Attention", "MLA")):
                after = result[0] if isinstance(result, tuple) else result
                rotation = Rotation(name, _by_token(x), _by_token(after))
                rotations.setdefault(layer_of[caller], rotation)
            return result

        return record

    layer_of = {}
    for name, part in model.named_modules():
        if indices := [int(step) for step in name.split(".") if step.isdigit()]:
            layer_of[part] = indices[0]
    module = sys.modules[type(model).__module__]
    with pytest.MonkeyPatch.context() as patch:
        for name, function in vars(module).items():
            if name.startswith("apply_rotary"):
                patch.setattr(module, name, spy(name, function))
        tokens = torch.arange(1, TOKENS + 1)[None]
        model(input_ids=tokens, position_ids=positions.unsqueeze(-2), use_cache=False)
    return rotations

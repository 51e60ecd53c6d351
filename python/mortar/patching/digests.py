"""The functions that mortar's operators stand in for, each by its `source.digest`.

Every one has been read, and is tested against its operator. A report gives the digest of a function
that is not here, as after an edit or in a later release of Transformers.
"""

TORCH_LAYER_NORM = "dd41a29d3824"
TORCH_SILU = "85d36b101df1"
SILU = "dde807375cfa"
RELU2 = "d25bc5dea4e0"
CALLS_ACT = "490f772b682f"  # Both GELUs.

# A norm's forward, and any method that it calls.
_LLAMA_NORM = {"b968aa742256"}
_GEMMA_NORM = {"2364e273a13c", "ed569cbdfdcf"}
_OLMO_NORM = {"2e810f794490"}
_COHERE_NORM = {"fa300e64ddc3"}

# apply_rotary_pos_emb, and the function that it calls.
_ROTATE_HALF = "dec62f5be621"
_LLAMA_ROPE = {"e1e89b25d97f", _ROTATE_HALF}
_PHI_ROPE = {"551da242910b", _ROTATE_HALF}
_OLMO_ROPE = {"7c6f484ee597", _ROTATE_HALF}
_COHERE_ROPE = {"f8d7034d0960", "207a064ed1b7"}
_GLM_ROPE = {"be3d4d7ff86e", "a02898e8cdb7"}
_GPT_OSS_ROPE = {"1a03ed61f363", "07d9fe527db2"}

_DEEPSEEK_INTERLEAVED_ROPE = {"198fd8b6fdc4"}
_GPT_OSS_GATE = {"d0917cd940d9"}

_LLAMA = _LLAMA_NORM | _LLAMA_ROPE

# By the family's name. One family's function is wrong in another, whose conventions differ.
KNOWN: dict[str, set[str]] = {
    "Llama": _LLAMA,
    "Mistral": _LLAMA,
    "Qwen2": _LLAMA,
    "Qwen3": _LLAMA,
    "Qwen3 MoE": _LLAMA,
    "Phi-3": _LLAMA_NORM | _PHI_ROPE,
    "Gemma 2": _GEMMA_NORM | _LLAMA_ROPE,
    "Gemma 3": _GEMMA_NORM | _LLAMA_ROPE,
    "OLMo 2": _OLMO_NORM | _OLMO_ROPE,
    "Cohere": _COHERE_NORM | _COHERE_ROPE,
    "GLM-4": _LLAMA_NORM | _GLM_ROPE,
    "gpt-oss": _OLMO_NORM | _GPT_OSS_ROPE | _GPT_OSS_GATE,
    "DeepSeek V3": _LLAMA | _DEEPSEEK_INTERLEAVED_ROPE,
    "DeepSeek V3.2": _LLAMA | _DEEPSEEK_INTERLEAVED_ROPE,
    "GPT-2": set(),
}

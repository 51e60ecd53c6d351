"""What each family of Transformers models does with its tables, by `model_type`.

The angles are not here: they come from the family's own rotary embedding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

# For a configuration and a layer's index: whether the layer rotates, or the rope parameters that
# it overrides.
LayerRule = Callable[[Any, int], bool | dict[str, Any]]


@dataclass(frozen=True)
class Family:
    """The defaults are Llama's."""

    pairing: str = "neox"
    # The key that selects interleaved pairs, in place of `pairing`.
    pairing_key: str | None = None
    # Its sparse-attention indexer shares the tables, but pairs as NeoX.
    neox_indexer: bool = False
    section_layout: str | None = None
    # What its attention rotates whatever the tables' width: a part of qk_rope_head_dim elements,
    # the whole head, or partial_rotary_factor of it. With None, it is the unscaled tables' width.
    part: Literal["latent", "head", "share"] | None = None
    # It rotates the end of each head.
    trailing: bool = False
    inverse: bool = False
    layer: LayerRule | None = None
    # The package in transformers.models that runs it, if not its configuration's.
    package: str | None = None
    # Its rotary embedding, where the package has several.
    embedding: str | None = None


def _sliding(config: Any, index: int) -> bool:
    return bool(config.layer_types[index] == "sliding_attention")


def _windowed(config: Any, index: int) -> bool:
    return _sliding(config, index) and config.sliding_window is not None


def _windowed_or_first_dense(config: Any, index: int) -> bool:
    dense = config.mlp_layer_types[index] == "dense"
    return _windowed(config, index) or (dense and config.prefix_dense_sliding_window_pattern == 1)


def _sliding_if_hybrid(config: Any, index: int) -> bool:
    return config.sliding_window is None or _sliding(config, index)


def _listed(config: Any, index: int) -> bool:
    return bool(config.no_rope_layers[index])  # Despite its name, 1 means that the layer rotates.


def _own_theta(config: Any, index: int) -> bool | dict[str, Any]:
    theta = config.layer_rope_theta[index]
    return {"rope_theta": theta} if theta else False


def _scaled_if_listed(config: Any, index: int) -> bool | dict[str, Any]:
    return index in config.rope_scaling_layers or {"rope_type": "default"}


_ROWS = {
    """
    apertus apertus1p5_text arcee aria_text bamba beam bitnet cwm dbrx diffllama doge dory dots1
    embedding_gemma2_text emu3_text_model eurobert falcon_h1 flex_olmo gemma gemma2 gemma3_text
    gemma3n_text gemma4_text gemma4_unified_text glm4_moe gpt_neox gpt_oss granite
    granite4_vision_text granite_docling_text granitemoe granitemoeshared gte hunyuan_v1_dense
    hunyuan_v1_moe hy_v3 hyperclovax jais2 jetmoe jina_embeddings_v3 laguna lfm2 lfm2_moe lfm3 llama
    mimo_v2_flash minicpm5_moe minimax minimax_m2 minimax_m3_vl_text ministral ministral3 mistral
    mixtral mllama_text_model modernbert modernbert-decoder nemotron nomic_bert olmo olmo2 olmo3
    olmo_hybrid olmoe phi3 phi4_multimodal phimoe qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next
    recurrent_gemma seed_oss starcoder2 step3p5 ultrabert unlimited_ocr_text vaultgemma zaya
    """: Family(),
    "exaone internlm3 iquestcoder": Family(package="llama"),
    "param2moe sarvam_moe": Family(package="glm4_moe"),
    "molmo3_text": Family(embedding="Molmo3RotaryEmbedding"),
    "deepseek_ocr2_text": Family(embedding="DeepseekOcr2TextRotaryEmbedding"),
    "cohere ergo ernie4_5 ernie4_5_moe glm glm4 helium openai_privacy_filter": Family(
        "interleaved"
    ),
    "diffusion_gemma_text mellum solar_open": Family(part="head"),
    "gpt_neox_japanese persimmon phi stablelm": Family(part="share"),
    "nanochat": Family(inverse=True),
    "deepseek_v4": Family("interleaved", trailing=True),
    # Layers that differ.
    "afmoe kolibri1_1 lara_mini": Family(layer=_sliding),
    "flint": Family(layer=_windowed),
    "cohere2": Family("interleaved", layer=_windowed),
    "cohere2_moe": Family("interleaved", layer=_windowed_or_first_dense),
    "exaone4 exaone_moe kolibri1": Family(layer=_sliding_if_hybrid),
    "smollm3": Family(layer=_listed),
    "llama4_text": Family("interleaved", layer=_listed),
    "granite_swa granitemoe_swa": Family(layer=_own_theta),
    "molmo2_text": Family(layer=_scaled_if_listed),
    "muse_glimmer_text muse_spark_text": Family(
        layer=lambda config, index: bool(config.layer_rope_theta[index])
    ),
    "falcon": Family(layer=lambda config, _: not config.alibi),
    "granitemoehybrid": Family(layer=lambda config, _: config.position_embedding_type == "rope"),
    "zamba2": Family(layer=lambda config, _: bool(config.use_mem_rope)),
    # Multi-head latent attention.
    "minicpm3": Family(part="latent"),
    "bailing_hybrid deepseek_v2 glm_moe_dsa hy_v4 longcat_flash": Family(
        "interleaved", part="latent"
    ),
    "axk2 deepseek_v32": Family("interleaved", neox_indexer=True, part="latent"),
    "axk1 deepseek_v3 glm4_moe_lite mistral4 youtu": Family(
        pairing_key="rope_interleave", part="latent"
    ),
    "dots3_note_text": Family(
        "interleaved", part="latent", embedding="Dots3NoteTextRotaryEmbedding"
    ),
    "sarvam_mla": Family(pairing_key="rope_interleave", part="latent", package="deepseek_v3"),
    # Three position axes.
    "glm4v_moe_text glm_image_text paddleocr_vl_text qwen2_vl_text qwen2_5_vl_text": Family(
        section_layout="chunked"
    ),
    "qwen2_5_omni_text": Family(section_layout="chunked", embedding="Qwen2_5OmniRotaryEmbedding"),
    "glm4v_text glm_ocr_text": Family("interleaved", section_layout="chunked"),
    """
    cohere_compass_text cosmos3_edge_text qwen3_vl_text qwen3_vl_moe_text qwen3_5_text
    qwen3_5_moe_text qwen4_text qwen4_exp_text qwen4_moe_text
    """: Family(section_layout="interleaved"),
    "qwen3_omni_moe_text": Family(
        section_layout="interleaved", embedding="Qwen3OmniMoeThinkerTextRotaryEmbedding"
    ),
    "hy_v4_vl_text": Family("interleaved", section_layout="interleaved", part="latent"),
}
FAMILIES = {name: family for names, family in _ROWS.items() for name in names.split()}

# Rotations that a `Rope` built from a configuration cannot be.
INEXPRESSIBLE = {
    "ernie4_5_vl_moe_text": "alternates height and width and puts time last, as no layout does",
    "hunyuan_vl_text": "turns the two elements of a pair by different position axes",
    "mistral_large4_text": "learns its frequencies, so they are among its weights",
    "neomme": "has two position axes",
    "neucodec": "turns by the index of the head, not of the token",
    "xcodec2": "turns by the index of the head, not of the token",
}

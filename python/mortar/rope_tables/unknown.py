"""Checks on a family that mortar does not know, whose caller gave the pairing."""

import copy
import re
from types import ModuleType
from typing import Any

import torch
from transformers.modeling_rope_utils import RopeParameters

from mortar.rope_tables.configs import head_width
from mortar.rope_tables.embedding import Embedding, embedding_class, modelling_module, position_axes
from mortar.rope_tables.refusal import refusal

_ABOUT_POSITIONS = re.compile(r"(^|_)(m?rope|nope|rotary|alibi|ntk|yarn)|position_embedding_type")
_STANDARD_KEYS = {"rope_parameters", "rope_theta", "partial_rotary_factor", "type"}


def check_keys(config: Any, embedding: Embedding, layout: str | None) -> None:
    """Attention may read any other key about positions, out of the embedding's sight."""
    keys = {key for key in config.to_dict() if _ABOUT_POSITIONS.search(key)}
    keys |= embedding.parameters.keys() - RopeParameters.__annotations__.keys()
    if embedding.parameters.get("mrope_interleaved") == (layout == "interleaved"):
        keys.remove("mrope_interleaved")
    keys -= _STANDARD_KEYS
    share = embedding.parameters.get("partial_rotary_factor", 1)
    if share != 1 and embedding.kind == "default" and 2 * embedding.pairs == head_width(config):
        keys.add("partial_rotary_factor")
    if keys:
        raise refusal(
            f"config has {sorted(keys)}, whose meaning in a {config.model_type!r} model is not "
            "known; expected only Transformers' standard rope parameters"
        )


def standard_embedding(config: Any, key: str | None) -> Embedding:
    """For a configuration with no model in Transformers: each key has its documented meaning."""
    if getattr(config, "auto_map", None):
        raise refusal(
            f"a {config.model_type!r} model runs its checkpoint's own code (auto_map), "
            "which mortar cannot check; expected a model of Transformers"
        )
    flat = copy.copy(config)
    flat.rope_parameters = config.rope_parameters if key is None else config.rope_parameters[key]
    # GPT-NeoX's is the plain embedding that also reads partial_rotary_factor.
    embedding = Embedding(embedding_class(modelling_module("gpt_neox"), None), flat, None)
    embedding.sections = embedding.parameters.get("mrope_section")
    return embedding


def check_rotation(
    config: Any, module: ModuleType, embedding: Embedding, fields: dict[str, Any]
) -> None:
    """Rotates each unit vector of a head with the family's own code, and as `fields` say."""
    pairs, width = embedding.pairs, head_width(config)
    pair = torch.arange(pairs)
    if fields["sections"] is None:
        positions, row = torch.tensor([[1]]), torch.zeros_like(pair)
    else:
        positions = torch.tensor([1, 2, 3]).view(3, 1, 1)
        row = torch.tensor(position_axes(fields["sections"], fields["section_layout"], pairs))
    cos, sin = embedding.rows(positions.flatten(), int(positions.max()) + 1)[:, row, pair]
    a, b = (pair, pair + pairs) if fields["pairing"] == "neox" else (2 * pair, 2 * pair + 1)
    units = torch.eye(width, dtype=torch.float32)
    ours = units.clone()
    ours[a, a], ours[a, b], ours[b, a], ours[b, b] = cos, sin, -sin, cos

    heads = units.view(1, width, 1, width)
    own, _ = module.apply_rotary_pos_emb(heads, heads, *embedding(positions))
    if not torch.equal(own.view(width, width), ours):
        given = "pairing" if fields["sections"] is None else "pairing and section_layout"
        raise refusal(
            f"a {config.model_type!r} model's own code rotates otherwise; "
            f"expected its {given}, if a Rope can express it"
        )

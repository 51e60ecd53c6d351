"""Finds the fields of a model's `Rope` from its Transformers configuration, or refuses."""

import copy
from typing import Any

import torch

from mortar.rope_tables import configs, unknown
from mortar.rope_tables.embedding import Embedding, embedding_class, modelling_module, position_axes
from mortar.rope_tables.families import FAMILIES, INEXPRESSIBLE, Family
from mortar.rope_tables.refusal import refusal, refusing_failures


def rope_fields(
    config: object,
    max_positions: int | None,
    layer_type: str | None,
    pairing: str | None,
    section_layout: str | None,
    dtype: torch.dtype | None,
    device: torch.device | str | None,
) -> dict[str, Any]:
    """See `Rope.from_config`."""
    if max_positions is not None and (not isinstance(max_positions, int) or max_positions < 1):
        raise refusal(f"max_positions is {max_positions!r}; expected a positive integer")
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise refusal(f"dtype is {dtype}; expected float32, float16 or bfloat16")
    text = configs.text_config(config)
    # Built on the CPU, whose cosines do not depend on where the tables go.
    with (
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        refusing_failures(f"rotate a head of this {text.model_type!r} config"),
    ):
        embedding, fields = _rotation(text, layer_type, pairing, section_layout)
        length = max_positions or _default_length(text, embedding)
        tables = embedding.tables(length, dtype or torch.float32)
    cos, sin = (
        table.to(torch.get_default_device() if device is None else device) for table in tables
    )
    return fields | {"cos": cos, "sin": sin}


def _rotation(
    config: Any, layer_type: str | None, pairing: str | None, layout: str | None
) -> tuple[Embedding, dict[str, Any]]:
    """The embedding that gives the tables, and the other fields."""
    base = configs.transformers_class(config)
    name = config.model_type if base is None else base.model_type
    if name in INEXPRESSIBLE:
        raise refusal(f"a {name!r} model {INEXPRESSIBLE[name]}")
    known = name in FAMILIES and name == config.model_type
    if not known and pairing is None:
        raise refusal(
            f"the pairing of a {config.model_type!r} model is not known; "
            "expected pairing='neox' or 'interleaved'"
        )
    family = FAMILIES.get(name, Family())
    key = configs.select_layers(config, family, layer_type)
    if base is None:
        module, embedding = None, unknown.standard_embedding(config, key)
    else:
        module = modelling_module(family.package or base.__module__.split(".")[2])
        cls = embedding_class(module, family.embedding)
        embedding = Embedding(cls, config, key)
        _check_width(config, family, cls, key, embedding)

    if known:
        pairing = _own_pairing(config, family, pairing)
        layout = _own_layout(config, family, embedding, layout)
    dim = 2 * embedding.pairs
    fields = {
        "dim": dim,
        "pairing": pairing,
        "offset": configs.head_width(config) - dim if family.trailing else 0,
        "inverse": family.inverse,
        "sections": _sections(config, embedding, layout),
        "section_layout": layout or "chunked",
    }
    if not known:
        unknown.check_keys(config, embedding, layout)
        if module is not None:
            unknown.check_rotation(config, module, embedding, fields)
    return embedding, fields


def _check_width(
    config: Any, family: Family, cls: Any, key: str | None, embedding: Embedding
) -> None:
    """Tables may follow partial_rotary_factor in a family whose attention does not."""
    dim = 2 * embedding.pairs
    layer = config.per_layer_config[key] if key and config.is_heterogeneous else config
    if family.part == "latent":
        fits = dim == layer.qk_rope_head_dim
    elif family.part is not None:
        share = (
            embedding.parameters.get("partial_rotary_factor", 1) if family.part == "share" else 1
        )
        fits = dim == int(share * configs.head_width(layer))
    else:
        unscaled = copy.deepcopy(config)
        parameters = unscaled.rope_parameters
        (parameters if key is None else parameters[key])["rope_type"] = "default"
        fits = embedding.pairs >= Embedding(cls, unscaled, key).pairs
    if not fits:
        raise refusal(
            f"config's head_dim and partial_rotary_factor give tables for {dim} "
            f"elements, which a {config.model_type!r} model's attention cannot use"
        )


def _own_pairing(config: Any, family: Family, given: str | None) -> str:
    interleaves = family.pairing_key is not None and getattr(config, family.pairing_key)
    own = "interleaved" if interleaves else family.pairing
    if given not in (None, own) and not (family.neox_indexer and given == "neox"):
        raise refusal(f"pairing is {given!r}; expected this {config.model_type!r} model's {own!r}")
    return given or own


def _own_layout(config: Any, family: Family, embedding: Embedding, given: str | None) -> str | None:
    own = family.section_layout
    if own is None and "mrope_section" in embedding.parameters:
        raise refusal(
            f"config has mrope_section, but a {config.model_type!r} model has one position axis "
            "and no section_layout; expected the multimodal model's config"
        )
    if own is not None and given not in (None, own):
        raise refusal(
            f"section_layout is {given!r}; expected this {config.model_type!r} model's {own!r}"
        )
    return own


def _sections(config: Any, embedding: Embedding, layout: str | None) -> tuple[int, ...] | None:
    sections, pairs = embedding.sections, embedding.pairs
    if sections is None:
        return None
    if layout is None:
        raise refusal(
            f"the sections of a {config.model_type!r} model have no known layout; "
            "expected section_layout='chunked' or 'interleaved'"
        )
    if len(sections) != 3 or min(sections) < 0 or (layout == "chunked" and sum(sections) != pairs):
        raise refusal(f"mrope_section is {sections}; expected three counts that sum to {pairs}")
    if sum(sections) == pairs:
        return tuple(sections)
    # Interleaving models give time whatever height and width leave, and stop at the last pair.
    axes = position_axes(sections, layout, pairs)
    return tuple(axes.count(axis) for axis in range(3))


def _default_length(config: Any, embedding: Embedding) -> int:
    limit, first = configs.length_limit(config), torch.tensor([1])
    if embedding.kind == "longrope" or not torch.equal(
        embedding.rows(first, 2), embedding.rows(first, max(limit, 2))
    ):
        original = embedding.parameters.get("original_max_position_embeddings")
        raise refusal(
            f"max_positions is None, but this model rotates sequences of up to {original} tokens "
            "in one way and longer ones in another; expected the sequence's length"
        )
    return limit

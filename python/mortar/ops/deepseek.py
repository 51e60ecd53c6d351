"""DeepSeek's operators: the MLA cache write and the V3.2 indexer."""

from mortar._arrays import T, Tensor, empty, flat_scale, pair, shape_of
from mortar._kernels import kernels
from mortar.ops.kv_cache import gathered_tokens
from mortar.ops.quantize import FORMATS
from mortar.options import NO_ROPE, IndexerFormat, Rope, Rounding, flat_rope

_SCALE_BYTES = 4


def _code_type(format: str) -> str:
    # The library refuses any other format by name.
    return FORMATS["e4m3fnuz" if format == "e4m3fnuz" else "e4m3"][0]


def mla_norm_rope_cache(
    latent: Tensor,
    k_rope: Tensor,
    weight: Tensor | None,
    rope: Rope | None,
    positions: Tensor | None,
    cache: Tensor,
    slots: Tensor,
    *,
    eps: float,
    scale: float | Tensor | None = None,
    pow2: bool = True,
    padded: bool = False,
    rounding: Rounding = Rounding.STAGED,
) -> None:
    """Writes rms_norm(latent), then the rotated `k_rope`, to each token's slot.

    Args:
        latent, k_rope: [N, L] and [N, P], or [N, 1, L] and [N, 1, P].
        weight: [L]. None skips the norm.
        rope: None skips the rotation.
        cache: [blocks, B, L + P] or [blocks, B, 1, L + P], of latent's type or FP8. A uint8 cache
            of 656 bytes a slot has FlashMLA's format.
        slots, padded: As for `write_kv_cache`.
        scale: For an FP8 cache only: one value, by which the elements are divided.
        pow2: FlashMLA's scales are max(amax / 448, 1e-4), raised to a power of two, as vLLM writes
            them. With False they are amax / 448, as SGLang does.
    """
    rotation = NO_ROPE if rope is None else flat_rope("mla_norm_rope_cache", rope)
    kernels().mla_norm_rope_cache(
        latent, k_rope, weight, *rotation, positions, cache, slots,
        eps, *flat_scale(scale), rounding, pow2, padded,
    )  # fmt: skip


def indexer_rope_quantize_cache(
    q: T,
    k: Tensor,
    head_weights: Tensor,
    k_weight: Tensor | None,
    k_bias: Tensor | None,
    rope: Rope,
    positions: Tensor | None,
    cache: Tensor,
    slots: Tensor,
    *,
    eps: float,
    weights_scale: float,
    pow2: bool = True,
    preshuffle: bool = False,
    hadamard: bool = False,
    format: IndexerFormat = "e4m3",
    padded: bool = False,
    out: tuple[T | None, T | None] | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> tuple[T, T]:
    """The DeepSeek V3.2 indexer's work before its scores, in one pass. Returns (q_codes, weights).

    Each head of q is rotated and quantised as one group, with scale sq, and its weight becomes
    head_weight · sq · weights_scale. k goes through `layer_norm`, the rotation and
    `write_indexer_cache`.

    Args:
        q, k, head_weights: [N, H, D], [N, D] and [N, H].
        k_weight, k_bias: [D], usually f32.
        cache, slots, padded, pow2, preshuffle, format: As for `write_indexer_cache`. `pow2` and
            `format` hold for q too.
        weights_scale: (D · H)^−½ in the model.
        hadamard: Follows each rotation with the Hadamard transform, times D^−½.
        out: (q_codes, weights): FP8 [N, H, D] and f32 [N, H].
    """
    q_codes, weights = pair("indexer_rope_quantize_cache", out)
    if q_codes is None:
        q_codes = empty(q, shape_of(q), _code_type(format))
    if weights is None:
        weights = empty(q, shape_of(q)[:2], "float32")
    kernels().indexer_rope_quantize_cache(
        q, k, head_weights, k_weight, k_bias, *flat_rope("indexer_rope_quantize_cache", rope),
        positions, cache, slots, eps, weights_scale, format, pow2, preshuffle, hadamard, rounding,
        q_codes, weights, padded,
    )  # fmt: skip
    return q_codes, weights


def write_indexer_cache(
    k: Tensor,
    cache: Tensor,
    slots: Tensor,
    *,
    pow2: bool = True,
    preshuffle: bool = False,
    format: IndexerFormat = "e4m3",
    padded: bool = False,
    rounding: Rounding = Rounding.STAGED,
) -> None:
    """Quantises each row of k as one group, into its slot. No rounding flag changes the result.

    Args:
        k: [N, D]. Its scale is max(amax, 1e-4) / the format's largest code.
        cache: uint8 [blocks, B, D + 4]. A block holds all its codes, then all its f32 scales.
        slots, padded: As for `write_kv_cache`.
        pow2: Raises each scale to the next power of two.
        preshuffle: Lays the codes in tiles of 16 by 16; B and D must be multiples of 16.
    """
    kernels().write_indexer_cache(k, cache, slots, format, pow2, preshuffle, padded)


def gather_indexer_cache(
    cache: T,
    block_table: Tensor,
    cumulative_lengths: Tensor,
    *,
    preshuffle: bool = False,
    format: IndexerFormat = "e4m3",
    out: tuple[T | None, T | None] | None = None,
    rounding: Rounding = Rounding.STAGED,
) -> tuple[T, T]:
    """Copies whole sequences out of an indexer cache: FP8 codes [tokens, D], f32 scales [tokens].

    `preshuffle` and `format` are as the cache was written; the codes come out unshuffled. The
    other arguments are as for `gather_kv_cache`. No rounding flag changes the result.
    """
    codes, scales = pair("gather_indexer_cache", out)
    if codes is None or scales is None:
        tokens = gathered_tokens(cache, block_table, cumulative_lengths)
        if codes is None:
            width = max(shape_of(cache)[-1] - _SCALE_BYTES, 0)
            codes = empty(cache, (tokens, width), _code_type(format))
        if scales is None:
            scales = empty(cache, (tokens,), "float32")
    kernels().gather_indexer_cache(
        cache, block_table, cumulative_lengths, format, preshuffle, codes, scales
    )
    return codes, scales

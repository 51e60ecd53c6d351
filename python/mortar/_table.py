"""The table of operators. Run `make generate` after changing it.

Everything that only forwards or lists an operator is generated from its row, and the tests and
tools build their calls from its shapes. `_kinds.py` explains the words. These modules and
`_bundles.py` are plain data, and import nothing else of mortar.
"""

import math
from dataclasses import replace

from mortar._bundles import (
    EPS,
    FORMAT,
    KV_CACHE,
    PADDED,
    ROUNDING,
    SEQUENCES,
    SLOTS,
    WEIGHT_OFFSET,
    quantized,
    residual,
    rope,
)
from mortar._kinds import (
    FLOATS,
    FP8,
    GATE,
    HANDOFF,
    INTEGERS,
    NORM,
    RESIDUAL,
    ROPE,
    Bundle,
    Choice,
    Enum,
    Flag,
    Integer,
    Number,
    NumberOrTensor,
    Operator,
    Tensor,
    bias,
    indices,
    like,
    options,
    output,
    output_like,
    row_floats,
    row_integers,
    weight,
)

OPERATORS: dict[str, Operator] = {}


def add(operator: Operator) -> Operator:
    OPERATORS[operator.name] = operator
    return operator


def add_quantizing(operator: Operator, plan: str, unit: str = "") -> None:
    """Adds NAME_quantize, which has the codes and scales of the operator's output in its place."""
    fused = replace(
        operator,
        name=operator.name + "_quantize",
        plans=(plan,),
        unit=unit,
        rounding=operator.rounding | HANDOFF,
        outputs=(quantized("out", operator.tensors[0]),),
    )
    add(fused)


# fmt: off

# Quantisation

X = Tensor("x", "... D")
VALUES = output("out", "... D")
ROW = {"D": 512}

add(Operator(
    name="quantize", family="quantize", fusion="quantize", plans=("QuantizePlan",), sizes=ROW,
    inputs=(X,),
    outputs=(quantized("out", X),),
))
add(Operator(
    name="dequantize", family="quantize", fusion="quantize", plans=("DequantizePlan",), sizes=ROW,
    inputs=(quantized("x", VALUES, written=False),),
    outputs=(VALUES,),
))

# Norms

RMS_NORM = add(Operator(
    name="rms_norm", family="norm", fusion="norm", plans=("RmsNormPlan",),
    rounding=NORM | RESIDUAL, sizes=ROW,
    inputs=(X, weight("weight")),
    options=options("RmsNormOptions", EPS, WEIGHT_OFFSET, residual(X), ROUNDING),
    outputs=(output_like(X),),
))
LAYER_NORM = add(Operator(
    name="layer_norm", family="norm", fusion="norm", plans=("LayerNormPlan",),
    rounding=RESIDUAL, sizes=ROW,
    inputs=(X, weight("weight"), bias("bias")),
    options=options("LayerNormOptions", EPS, residual(X), ROUNDING),
    outputs=(output_like(X),),
))
add_quantizing(RMS_NORM, "RmsNormQuantizePlan", unit="quantizing")
add_quantizing(LAYER_NORM, "LayerNormQuantizePlan", unit="quantizing")

# Gated activations

ACTIVATION = Enum("Activation", ("silu", "gelu", "gelu_tanh", "relu2", "sigmoid"))

GATED_ACTIVATION = add(Operator(
    name="gated_activation", family="activation", fusion="gate", plans=("GatePlan",),
    rounding=GATE, sizes=ROW,
    inputs=(
        Tensor("gate", "... D", interleaves=True),
        Tensor("up", "... D", ("gate", *FLOATS), interleaves=True),
        Choice("activation", ACTIVATION),
    ),
    options=options(
        "GateOptions",
        Number("limit", math.inf, samples=(3.0, 7.0, 0.3), nullable=True, doc="0 means none."),
        Number("alpha", 1.0, samples=(1.702,), needs="activation=silu"),
        Number("up_bias", 0.0, samples=(1.0,)),
        indices("counts", "N", optional=True),  # For [N, rows, D] only: N experts.
        ROUNDING,
    ),
    outputs=(output("out", "... D", ("gate", *FLOATS), may_alias=("gate", "up")),),
))
add_quantizing(GATED_ACTIVATION, "GateQuantizePlan")

# Gated norms

RMS_NORM_GATED = add(Operator(
    name="rms_norm_gated", family="norm", fusion="gated_norm", plans=("GatedNormPlan",),
    rounding=NORM, sizes={"D": 128},
    inputs=(
        X, like(X, "gate"), weight("weight", "H? D"),
        Choice("order", Enum("GateOrder", ("norm_first", "gate_first"), first=1)),
    ),
    options=options(
        "GatedNormOptions", EPS, Choice("activation", ACTIVATION, "silu"), WEIGHT_OFFSET, ROUNDING
    ),
    outputs=(output_like(X, may_alias=("x", "gate")),),
))
add_quantizing(RMS_NORM_GATED, "GatedNormQuantizePlan")

# RoPE

Q = Tensor("q", "S? N Hq D")
K = Tensor("k", "S? N H D", ("q",), optional=True)
QK_OPTIONS = options("QkNormOptions", EPS, WEIGHT_OFFSET, ROUNDING)
HEAD = {"D": 128}

add(Operator(
    name="apply_rope", family="rope", fusion="qk", plans=("RopePlan",), unit="plain",
    rounding=ROPE, sizes=HEAD,
    inputs=(Q, K, *rope(Q, "S? N")),
    options=options("RopeOptions", ROUNDING),
    outputs=(output_like(Q, "q_out"), output_like(K, "k_out")),
))
add(Operator(
    name="qk_norm_rope", family="rope", fusion="qk", plans=("QkPlan",),
    rounding=NORM | ROPE | HANDOFF, sizes=HEAD,
    inputs=(Q, K, weight("q_weight"), replace(weight("k_weight"), needs="k"), *rope(Q, "S? N")),
    options=QK_OPTIONS,
    outputs=(output_like(Q, "q_out"), output_like(K, "k_out")),
))

# Paged KV caches

Q = Tensor("q", "N Hq D")
K = Tensor("k", "N H D", ("q",))
V = Tensor("v", "N H Dv", ("k",))
HEADS = {"D": 128, "Dv": 128}

add(Operator(
    name="write_kv_cache", family="kv_cache", fusion="caches", plans=("KvWritePlan",),
    sizes=HEADS,
    inputs=(replace(K, types=FLOATS), V, KV_CACHE, SLOTS),
))
add(Operator(
    name="qk_norm_rope_cache", family="kv_cache", fusion="qk", plans=("QkPlan",),
    rounding=NORM | ROPE | HANDOFF, sizes=HEADS,
    inputs=(Q, K, V, weight("q_weight"), weight("k_weight"), *rope(Q), KV_CACHE, SLOTS),
    options=QK_OPTIONS,
    outputs=(output_like(Q), output_like(K, "k_out", optional=True, returned=False)),
))
add(Operator(
    name="gather_kv_cache", family="kv_cache", fusion="caches",
    plans=("GatherPlan", "FlashMlaGatherPlan"), sizes=HEAD,
    # A u8 cache is FlashMLA's: 656 bytes a slot, for D = 576.
    inputs=(Tensor("cache", "blocks B H? D", ("out", *FP8, "u8"), "cache"), SEQUENCES),
    options=(NumberOrTensor("scale", "H?"),),
    outputs=(output("out", "N H? D"),),
))

# DeepSeek

K_ROPE = Tensor("k_rope", "N 1? Dv", ("latent",))

add(Operator(
    name="mla_norm_rope_cache", family="deepseek", fusion="mla",
    plans=("MlaPlan", "FlashMlaPlan"), rounding=NORM | ROPE | HANDOFF, sizes={"D": 512, "Dv": 64},
    inputs=(
        Tensor("latent", "N 1? D"), K_ROPE, weight("weight"), *rope(K_ROPE, optional=True),
        Tensor("cache", "blocks B 1? D+Dv", ("latent", *FP8, "u8"), "cache", written=True), SLOTS,
    ),
    options=options(
        "MlaOptions", EPS, NumberOrTensor("scale"), ROUNDING,
        Flag("pow2", True, appended=True, doc="Leaves FlashMLA's scales as they are."), PADDED,
    ),
))

INDEXER_CODES = ("e4m3", "e4m3fnuz")  # As `format` says.
INDEXER_CACHE = Tensor("cache", "blocks B D+4", ("u8",), "indexer_cache", written=True)
INDEXER_FORMAT = Bundle("format", "IndexerFormat", (
    Choice("format", FORMAT, "e4m3", among=INDEXER_CODES),
    Flag("pow2", True, doc="Leaves scales as they are, not raised to powers of two."),
    Flag("preshuffle"),
    PADDED,
))

add(Operator(
    name="indexer_rope_quantize_cache", family="deepseek", fusion="indexer",
    plans=("IndexerPlan",), rounding=ROPE | HANDOFF, sizes=HEAD,
    inputs=(
        Q, like(Q, "k", shape="N D"), Tensor("head_weights", "N Hq", ("q", *FLOATS)),
        weight("k_weight"), bias("k_bias"), *rope(Q), INDEXER_CACHE, SLOTS,
    ),
    options=options(
        "IndexerOptions", EPS, Number("weights_scale", samples=(0.011,), c_after="head_weights"),
        replace(INDEXER_FORMAT, name="cache_format"), Flag("hadamard"), ROUNDING,
    ),
    outputs=(
        output("q_codes", "N Hq D", INDEXER_CODES, holds="codes"),
        output("weights", "N Hq", ("f32",)),
    ),
))
add(Operator(
    name="write_indexer_cache", family="deepseek", fusion="caches", plans=("IndexerWritePlan",),
    sizes=HEAD,
    inputs=(Tensor("k", "N D"), INDEXER_CACHE, SLOTS),
    options=(INDEXER_FORMAT,),
))
add(Operator(
    name="gather_indexer_cache", family="deepseek", fusion="caches",
    plans=("IndexerGatherPlan",), sizes=HEAD,
    inputs=(replace(INDEXER_CACHE, written=False), SEQUENCES),
    options=(INDEXER_FORMAT.without("pow2", "padded"),),
    outputs=(output("codes", "N D", INDEXER_CODES, holds="codes"), output("scales", "N", ("f32",))),
))

# Sampling and log-probabilities. D is the vocabulary.

LOGITS = Tensor("logits", "N D")
TEMPERATURE = row_floats("temperature", 1.0, 0.7, 0.0, 1.5)
SOFT_CAP = row_floats("soft_cap", 0.0, 30.0, 2.0)
WORKSPACE = Tensor(
    "workspace", "_", ("u8",), "workspace", optional=True, written=True,
    doc="On a GPU: mortar_sampling_workspace_bytes().",
)
PENALTIES = Bundle("penalties", "Penalties", (
    Tensor("prompt_ids", "N prompt", INTEGERS, "token_ids", optional=True),
    Tensor("output_ids", "N output", INTEGERS, "token_ids", optional=True),
    Tensor("prompt_counts", "N D", ("i32",), "token_counts", optional=True),
    Tensor("output_counts", "N D", ("i32",), "token_counts", optional=True),
    row_floats("repetition_penalty", 1.0, 1.3, 0.8, member="repetition"),
    row_floats("frequency_penalty", 0.0, 0.4, -0.2, member="frequency"),
    row_floats("presence_penalty", 0.0, 0.6, -0.5, member="presence"),
))
SAMPLING_OPTIONS = options(
    "SamplingOptions", TEMPERATURE, row_integers("top_k", 0, 50, 1, 7, 1000),
    row_floats("top_p", 1.0, 0.9, 0.3), row_floats("min_p", 0.0, 0.05, 1.0),
    Tensor("mask", "N words", ("i32",), "token_mask", optional=True), SOFT_CAP,
    bias("bias", "N? D"), PENALTIES, WORKSPACE,
)
SOFTMAX_OPTIONS = options("SoftmaxOptions", TEMPERATURE, SOFT_CAP, WORKSPACE)
ALL_TOKENS = output("out", "N D")
VOCABULARY = {"D": 1000}

add(Operator(
    name="sample", family="sampling", fusion="sampling", plans=("SamplePlan",), sizes=VOCABULARY,
    inputs=(LOGITS, row_integers("seeds", None, 42, 0, -1), row_integers("positions", None, 7, 0)),
    options=SAMPLING_OPTIONS,
    outputs=(output("out", "N", ("i64",), holds="token_ids"),),
))
add(Operator(
    name="filter_logits", family="sampling", fusion="sampling", plans=("FilterPlan",),
    sizes=VOCABULARY,
    inputs=(LOGITS,),
    options=SAMPLING_OPTIONS,
    outputs=(ALL_TOKENS,),
))
add(Operator(
    name="logprobs", family="sampling", fusion="sampling", plans=("LogprobsPlan",),
    unit="probabilities", sizes=VOCABULARY,
    inputs=(LOGITS, Tensor("ids", "N", INTEGERS, "token_ids", optional=True)),
    options=SOFTMAX_OPTIONS,
    outputs=(Bundle("out", "LogprobsOutputs", (
        output("chosen", "N", ("f32",), optional=True, needs="ids"),
        output("ranks", "N", ("i64",), holds="token_counts", optional=True, needs="ids"),
        output("top_ids", "N top", ("i64",), holds="token_ids", optional=True),
        output("top_values", "N top", ("f32",), optional=True, follows="top_ids"),
        output("logsumexp", "N", ("f32",), optional=True),
    )),),
))
SOFTMAX = add(Operator(
    name="softmax", family="sampling", fusion="sampling", plans=("SoftmaxPlan",),
    unit="probabilities", sizes=VOCABULARY,
    inputs=(LOGITS,),
    options=SOFTMAX_OPTIONS,
    outputs=(ALL_TOKENS,),
))
add(replace(SOFTMAX, name="log_softmax"))

# Mixtures of experts. Each of N tokens has K choices, and they are sorted into R rows.

SCORING = Enum(
    "Scoring", ("softmax", "sigmoid", "sqrt_softplus"), c_prefix="MORTAR_SCORING_", first=1,
    doc="Zero is refused, because the wrong scoring fails silently.",
)
EXPERT_IDS = Tensor("ids", "N K", INTEGERS, "expert_ids")
SCALE = Number("scale", 1.0, samples=(2.5, -0.3))
EXPERTS = {"D": 64, "K": 4}  # D is the number of experts.

add(Operator(
    name="moe_route", family="moe", fusion="route", plans=("RoutePlan",), sizes=EXPERTS,
    inputs=(LOGITS, Choice("scoring", SCORING)),
    options=options(
        "RouteOptions", Flag("renormalize"), bias("bias"), Integer("groups", 1),
        Integer("top_groups", 1), SCALE, weight("expert_scales"),
        replace(EXPERT_IDS, optional=True),
    ),
    outputs=(
        output("weights", "N K", ("f32",)),
        output("expert_ids", "N K", ("i32",), holds="expert_ids"),
    ),
))
add(Operator(
    name="moe_sort", family="moe", fusion="sort", plans=("SortPlan",), sizes=EXPERTS,
    inputs=(EXPERT_IDS,),
    options=options(
        "SortOptions", Integer("block", 1, samples=(16, 3, 64)),
        indices("expert_map", "all_experts", optional=True),
    ),
    outputs=(Bundle("out", "SortedRoutes", (
        output("routes", "R", ("i32",), holds="routes", doc="See mortar_moe_sorted_length()."),
        output("places", "N K", ("i32",), holds="places"),
        output("offsets", "D+1", ("i32",), holds="offsets"),
        output("block_experts", "route_blocks", ("i32",), holds="expert_ids"),
    )),),
))

TOKENS = Tensor("x", "N D")
ROUTES = (indices("routes", "R"), Integer("top_k", samples=(4, 1, 7)))

add(Operator(
    name="moe_permute", family="moe", fusion="experts", plans=("PermutePlan",), sizes=ROW,
    inputs=(replace(TOKENS, types=(*FLOATS, *FP8, "e2m1x2", "e8m0", "i8", "u8", "i32")), *ROUTES),
    outputs=(output("out", "R D", ("x",)),),
))
add(Operator(
    name="moe_permute_quantize", family="moe", fusion="experts", plans=("PermuteQuantizePlan",),
    sizes=ROW,
    inputs=(TOKENS, *ROUTES),
    outputs=(quantized("out", replace(TOKENS, shape="R D")),),
))
add(Operator(
    name="moe_combine", family="moe", fusion="experts", plans=("CombinePlan",),
    sizes=ROW | {"K": 4},
    # Without places, y is [N, K, D].
    inputs=(Tensor("y", "R D"), Tensor("weights", "N K"), indices("places", "N K", optional=True)),
    options=options(
        "CombineOptions", SCALE, Tensor("shared", "N D", ("y",), optional=True),
        Tensor("shared_gate", "N 1?", optional=True, needs="shared"),
    ),
    outputs=(output("out", "N D", ("y",), may_alias=("shared",)),),
))

# The top-k of sparse attention. D is the number of candidates.

add(Operator(
    name="top_k_indices", family="moe", fusion="top_k", plans=("TopKPlan",),
    sizes={"D": 1000, "K": 64},
    inputs=(Tensor("scores", "N D"),),
    options=options(
        "TopKOptions", indices("starts", "N", optional=True), indices("ends", "N", optional=True),
        Tensor("block_table", "N row_blocks", INTEGERS, "window_blocks", optional=True),
        Integer("block_size", 0, needs="block_table"),
    ),
    outputs=(output("out", "N K", ("i32",), holds="candidates"),),
))

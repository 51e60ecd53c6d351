"""The arguments that several families in the table of operators (`_table.py`) share."""

from dataclasses import replace

from mortar._kinds import (
    FP8,
    Argument,
    Arguments,
    Bundle,
    Choice,
    Enum,
    Flag,
    Integer,
    Number,
    NumberOrTensor,
    RoundingFlags,
    Tensor,
    Triple,
    indices,
    like,
    output_like,
)

ROUNDING = RoundingFlags("rounding")
EPS = Number("eps", samples=(1e-6, 1e-5, 0.0, 0.5))
WEIGHT_OFFSET = Number("weight_offset", 0.0, samples=(1.0,))

FORMAT = Enum(
    "Format",
    ("e4m3", "e4m3fnuz", "e5m2", "int8", "mxfp8", "mxfp4", "nvfp4"),
    c_prefix="MORTAR_FORMAT_",
)
SCALE_LAYOUT = Enum(
    "ScaleLayout",
    ("plain", "column_major", "swizzled", "packed"),
    c_prefix="MORTAR_SCALES_",
    aliases={"column_major": "plain"},  # It differs only in the strides that Python allocates.
)
QUANT = Bundle(
    "quant",
    "Quant",
    (
        Choice("format", FORMAT),
        Integer("group", 0, doc="A count of elements, or a MORTAR_GROUP constant."),
        Flag("pow2"),
        Number("amax_floor", 1e-10, doc="0 means 1e-10. FLT_MIN has the effect of no floor."),
        Number("max_code", 0.0, nullable=True),
        Flag("ocp"),
        Choice("scale_layout", SCALE_LAYOUT, "plain"),
    ),
)


def quantized(name: str, values: Tensor, written: bool = True) -> Bundle:
    """The codes and scales of `values`. Their types and last axes depend on the format."""
    shape = values.shape.rpartition(" ")[0] + " _"
    fields = (
        QUANT,
        Tensor("codes", shape, (), "codes", written=written, returned=written),
        Tensor(
            "scales", shape, (), "scales", optional=True, written=written, returned=written,
            doc="Absent with MORTAR_GROUP_STATIC.",
        ),
        NumberOrTensor("scale", doc="With MORTAR_GROUP_STATIC and NVFP4 only."),
    )  # fmt: skip
    return Bundle(name, "MutableQuantized" if written else "Quantized", fields, over=values.name)


def residual(x: Tensor) -> Bundle:
    stream = like(x, "residual", member="in", optional=True)
    doc = "If absent, `in` is updated in place."
    out = output_like(stream, "residual_out", member="out", returned=False, doc=doc)
    return Bundle("residual", "Residual", (stream, out), constructed=True)


PAIRING = Enum(
    "Pairing",
    ("neox", "interleaved"),
    first=1,
    doc="Zero is refused, because the wrong pairing fails silently.",
)
SECTION_LAYOUT = Enum("SectionLayout", ("chunked", "interleaved"), c_prefix="MORTAR_SECTIONS_")


def rope(over: Tensor, tokens: str = "N", optional: bool = False) -> Arguments:
    """A rotation and its positions, which have a leading axis of 3 if it is multimodal."""
    fields: tuple[Argument, ...] = (
        Tensor("cos", "_ _", holds="tables", optional=True),
        Tensor("sin", "_ _", ("cos",), holds="tables", optional=True),
        Integer("dim"),
        Choice("pairing", PAIRING),
        Integer("offset", 0),
        Flag("inverse"),
        Triple("sections"),
        Choice("section_layout", SECTION_LAYOUT, "chunked"),
    )
    rotation = Bundle("rope", "Rope", fields, over=over.name, optional=optional)
    return rotation, replace(indices("positions", f"3? {tokens}", optional=True), needs="cos")


SLOTS = indices("slots", "N")
PADDED = Flag("padded", appended=True, doc="Allows fewer slots than tokens.")
KV_CACHE = Bundle(
    "cache",
    "KvCache",
    (
        Tensor("k_cache", "blocks B H D", ("k", *FP8), "cache", written=True, member="k"),
        Tensor("v_cache", "blocks B H Dv", ("v", *FP8), "cache", written=True, member="v"),
        NumberOrTensor("k_scale", "H"),
        NumberOrTensor("v_scale", "H"),
        PADDED,
    ),
)
SEQUENCES = Bundle(
    "sequences",
    "Sequences",
    (indices("block_table", "sequences _"), indices("cumulative_lengths", "sequences+1")),
)

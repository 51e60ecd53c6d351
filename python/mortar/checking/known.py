"""Small inputs for faults that other libraries have shipped.

`mortar check` puts them to a kernel, and mortar's tests assert its own results on them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from mortar import Quant, Rope
from mortar.calls.arguments import Arguments, pack, restride, swap_in_memory, untouched
from mortar.calls.draws import Draw
from mortar.checking.cases import FAR_POSITION, FAR_STRIDE, Case, Trial

_F32, _F16, _BF16 = torch.float32, torch.float16, torch.bfloat16


@dataclass(frozen=True)
class KnownFault:
    name: str
    operator: str
    dtype: torch.dtype
    build: Callable[[], Arguments]
    trial: Trial = Trial.VALUES

    def case(self) -> Case:
        return Case(self.name, self.build(), self.trial)


def _norm(x: torch.Tensor, **options: object) -> Arguments:
    return {"x": x, "weight": torch.ones(x.shape[-1], dtype=x.dtype), "eps": 1e-6, **options}


def _normal(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def _far_tokens() -> Arguments:
    return _norm(restride(_normal(_BF16, 2, 1, 5120), (FAR_STRIDE, 5120, 1)))


def _packed_q() -> Arguments:
    return _norm(restride(torch.full((3, 4, 128), 2, dtype=_BF16), (1024, 128, 1)))


def _odd_rows() -> Arguments:
    return _norm(_normal(_F16, 7, 769), out=untouched((7, 769), _F16))


def _residual() -> Arguments:
    residual = torch.tensor([[2**-8, 0]], dtype=_BF16)
    return _norm(torch.tensor([[1, 3]], dtype=_BF16), residual=residual)


def _f32_weights() -> Arguments:
    x = torch.full((1, 64), 2, dtype=_BF16)
    return _norm(x, weight=torch.full((64,), 0.1), weight_offset=1.0)


def _silu(gate: torch.Tensor, up: float) -> Arguments:
    return {"gate": gate, "up": torch.full_like(gate, up), "activation": "silu"}


def _halves() -> Arguments:
    arguments = _silu(torch.ones(2, 3420, dtype=_BF16), 2)
    gate, up = pack([arguments["gate"], arguments["up"]])
    return arguments | {"gate": gate, "up": up}


def _one_at_index_zero() -> Arguments:
    q, angles = torch.zeros(1, 1, 128), torch.ones(1, 32)
    q[0, 0, 0] = 1
    rope = Rope(angles.cos(), angles.sin(), 64, "neox")
    return {"q": q, "k": q.clone(), "rope": rope, "positions": torch.tensor([0])}


def _many_heads() -> Arguments:
    return Draw("qk_norm_rope", _BF16, N=256, Hq=32, H=8, rotated=(0, 1 / 2)).call()


def _past_the_table() -> Arguments:
    return Draw("apply_rope", _BF16, N=2, rows=8, positions=torch.tensor([7, 8])).call()


def _negative_slot() -> Arguments:
    rows = {name: torch.ones(2, 1, 8, dtype=_BF16) for name in ("k", "v")}
    caches = {f"{name}_cache": torch.full((2, 4, 1, 8), 7, dtype=_BF16) for name in rows}
    return rows | caches | {"slots": torch.tensor([0, -1])}


def _padded_batch() -> Arguments:
    arguments = Draw("qk_norm_rope_cache", _BF16, N=512).call()
    arguments["slots"][100], arguments["positions"][100] = -1, FAR_POSITION
    return arguments | {"slots": arguments["slots"][:509], "padded": True}


def _zero_group() -> Arguments:
    return {"x": (torch.arange(256) // 128).float()[None], "quant": Quant("e4m3", 128)}


def _static(quant: Quant, *values: float) -> Arguments:
    return {"x": torch.tensor([values], dtype=_F32), "quant": quant, "scale": 1.0}


def _ties(quant: Quant) -> Arguments:
    """Every value is a code of e4m3 and of int8, or midway between two."""
    return _static(quant, *(half / 2 for half in range(-64, 64)))


_E4M3, _FNUZ = Quant("e4m3", "static"), Quant("e4m3fnuz", "static")

# In order of the harm that they can do to a faulty kernel's process.
KNOWN_FAULTS = (
    KnownFault("packed QKV misread", "rms_norm", _BF16, _packed_q),
    KnownFault(
        "heads not adjacent",
        "rms_norm",
        _BF16,
        lambda: _norm(swap_in_memory(_normal(_BF16, 256, 32, 512), 0, 1)),
    ),
    KnownFault("a tail overwrites the next row", "rms_norm", _F16, _odd_rows, Trial.BATCHES),
    KnownFault("empty launch", "rms_norm", _BF16, lambda: _norm(torch.empty(0, 4096, dtype=_BF16))),
    KnownFault("f32 weights read as bf16", "rms_norm", _BF16, _f32_weights),
    KnownFault(
        "squares overflow f16",
        "rms_norm",
        _F16,
        lambda: _norm(torch.full((1, 1024), 10000, dtype=_F16)),
    ),
    KnownFault(
        "sum order follows the batch in f32",
        "rms_norm",
        _F32,
        lambda: _norm(_normal(_F32, 1024, 4096)),
        Trial.BATCHES,
    ),
    KnownFault(
        "sum order follows the batch in bf16",
        "rms_norm",
        _BF16,
        lambda: _norm(_normal(_BF16, 1024, 4096)),
        Trial.BATCHES,
    ),
    KnownFault("residual rounding unstated", "rms_norm", _BF16, _residual),
    KnownFault(
        "grid axis over 65,535", "rms_norm", _F32, lambda: _norm(torch.full((1, 65536, 1, 4), 2.0))
    ),
    KnownFault(
        "warp size assumed",
        "rms_norm",
        _BF16,
        lambda: _norm((torch.arange(5120) % 64).to(_BF16).repeat(2, 1)),
    ),
    KnownFault(
        "subnormals flushed",
        "rms_norm",
        _F32,
        lambda: _norm(torch.full((4096, 1024), 2.0**-130), eps=2.0**-20),
        Trial.ADVISORY,
    ),
    KnownFault("32-bit offsets", "rms_norm", _BF16, _far_tokens),
    KnownFault("misaligned half", "gated_activation", _BF16, _halves),
    KnownFault(
        "SiLU not narrowed",
        "gated_activation",
        _BF16,
        lambda: _silu(torch.tensor([[0.5]], dtype=_BF16), 3),
    ),
    KnownFault(
        "fast-math NaN",
        "gated_activation",
        _F32,
        lambda: _silu(torch.tensor([[-200.0, -100, 100, 200]]), 1),
    ),
    KnownFault("wrong pairing", "apply_rope", _F32, _one_at_index_zero),
    KnownFault("position past the table", "apply_rope", _BF16, _past_the_table, Trial.REFUSAL),
    KnownFault("shuffle in a divergent branch", "qk_norm_rope", _BF16, _many_heads, Trial.BATCHES),
    KnownFault("slot -1 wraps round", "write_kv_cache", _BF16, _negative_slot),
    KnownFault("padding read too far", "qk_norm_rope_cache", _BF16, _padded_batch),
    KnownFault("zero group gives 0/0", "quantize", _F32, _zero_group),
    KnownFault(
        "no saturation", "quantize", _F32, lambda: _static(_E4M3, 448, 464, 465, 1000, -1000)
    ),
    KnownFault("-0 is NaN in fnuz", "quantize", _F32, lambda: _static(_FNUZ, -1e-6, -0.0, 1)),
    KnownFault("-0 in e4m3", "quantize", _F32, lambda: _static(_E4M3, -1e-6, -0.0, 1)),
    KnownFault("ties in e4m3", "quantize", _F32, lambda: _ties(_E4M3)),
    KnownFault("ties in int8", "quantize", _F32, lambda: _ties(Quant("int8", "static"))),
)

"""Caches and scales of format version 1, as release 0.1.0 wrote them and read them back."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import mortar
from mortar import Quant

STORED = dict(np.load(Path(__file__).with_name("data") / "layouts-1.npz"))
SLOTS = np.array([1, 0])
SEQUENCE = np.array([[0]]), np.array([0, 2])
E4M3 = ml_dtypes.float8_e4m3fn


def assert_stored(name, array):
    assert array.tobytes() == STORED[name].tobytes()


def test_flash_mla_cache():
    assert_stored(
        "flash_values", mortar.gather_kv_cache(STORED["flash"], *SEQUENCE, dtype="float16")
    )
    cache = np.zeros_like(STORED["flash"])
    rows = STORED["latent"], STORED["k_rope"]
    mortar.mla_norm_rope_cache(*rows, None, None, None, cache, SLOTS, eps=0.0, pow2=False)
    assert_stored("flash", cache)


def test_fp8_cache():
    stored = STORED["fp8"].view(E4M3)
    values = mortar.gather_kv_cache(stored[0], *SEQUENCE, dtype="float16", scale=0.03)
    assert_stored("fp8_values", values)
    cache, k = np.zeros_like(stored), STORED["k"][:, None]
    mortar.write_kv_cache(k, k, *cache, SLOTS, k_scale=0.03, v_scale=0.5)
    assert_stored("fp8", cache)


def test_indexer_cache():
    codes, scales = mortar.gather_indexer_cache(STORED["indexer"], *SEQUENCE, preshuffle=True)
    assert_stored("indexer_codes", codes)
    assert_stored("indexer_scales", scales)
    cache = np.zeros_like(STORED["indexer"])
    mortar.write_indexer_cache(STORED["k"], cache, SLOTS, preshuffle=True)
    assert_stored("indexer", cache)


@pytest.mark.parametrize(
    ("name", "quant", "scale"),
    [
        ("mxfp4", Quant("mxfp4", scale_layout="swizzled"), None),
        ("nvfp4", Quant("nvfp4"), 0.01),
        ("packed", Quant("e4m3", 128, pow2=True, scale_layout="packed"), None),
    ],
)
def test_quantized_tensor(name, quant, scale):
    codes, scales = mortar.quantize(STORED["latent"], quant, scale=scale)
    assert_stored(f"{name}_codes", codes)
    assert_stored(f"{name}_scales", scales)
    stored = STORED[f"{name}_codes"].view(codes.dtype), STORED[f"{name}_scales"]
    assert_stored(f"{name}_values", mortar.dequantize(*stored, quant, dtype="float16", scale=scale))

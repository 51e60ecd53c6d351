import logging
import os

import pytest

# Spinning OpenMP threads slow down the tests that start other processes. Set before libgomp loads.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture
def empty_caches(tmp_path, monkeypatch):
    """PyTorch's caches stay on, as users have them, but start with nothing in them."""
    import torch

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    # A handler, such as pytest gives a logger that does not propagate, doubles the time to compile.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    torch.compiler.reset()

"""Bitwise comparison, conversion between PyTorch and NumPy, and fresh interpreters."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes  # noqa: F401  (registers bfloat16 and the FP8 types with NumPy)
import numpy as np
import torch

import mortar
from mortar.calls.arguments import bits as as_integers
from mortar.calls.arguments import dtype_name

# Inductor copies with a kernel of its own, or with one of these operators.
COPYING = r"cpp_fused|aten\.(copy|clone)"


def gaussian(*shape, dtype=torch.bfloat16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def norm(x, weight=None, **options):
    return mortar.rms_norm(x, weight, eps=1e-6, **options)


def bits(array):
    """The elements of a tensor or array as unsigned integers, sharing their memory on the CPU."""
    if isinstance(array, torch.Tensor):
        array = as_integers(array.detach()).cpu().numpy()
    return array.view(f"u{array.itemsize}")


def as_numpy(tensor):
    """The same memory as a NumPy array. Pairs of FP4 codes become bytes."""
    name = dtype_name(tensor.dtype)
    return bits(tensor).view("uint8" if name == "float4_e2m1fn_x2" else name)


def assert_same_bits(actual, expected):
    """Compares two arrays, or two sequences of arrays and Nones."""
    if isinstance(expected, tuple | list):
        for each, counterpart in zip(actual, expected, strict=True):
            assert_same_bits(each, counterpart)
    elif expected is None:
        assert actual is None
    else:
        np.testing.assert_array_equal(bits(actual), bits(expected), strict=True)


def start_python(*arguments, **environment):
    """Starts an interpreter that imports the same mortar as this one, and these helpers."""
    paths = [Path(mortar.__file__).parents[1], Path(__file__).parent]
    return subprocess.Popen(
        [sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths)), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Returns (status, stdout, stderr). A process that hangs is killed, and fails the test."""
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return process.returncode, out, err


def run_script(source, **environment):
    """Runs source that must succeed in a fresh interpreter, and returns what it printed."""
    status, out, err = finish(start_python("-c", textwrap.dedent(source), **environment))
    assert status == 0, err
    return out

"""Installs that download gigabytes, or that build everything once more."""

import importlib.metadata
import platform
import shutil

import pytest
from commands import CHECKOUT, run
from environment import Environment

OLDEST_TORCH = "2.10."


def test_the_same_wheel_runs_under_the_oldest_pytorch(wheel, tmp_path):
    assert not importlib.metadata.version("torch").startswith(OLDEST_TORCH)
    environment = Environment(tmp_path / "venv")
    environment.install(wheel, f"torch=={OLDEST_TORCH}*")
    torch_version, _ = environment.run_main_job()
    assert torch_version.startswith(OLDEST_TORCH)


@pytest.mark.parametrize("origin", ["sdist", "git"])
def test_pip_builds_and_installs(origin, sdist, tmp_path):
    """From git, that is the last commit, without any changes since."""
    environment = Environment(tmp_path / "venv", pip=True)
    requirement = sdist if origin == "sdist" else f"git+{CHECKOUT.as_uri()}"
    options = ["--no-cache-dir", "--config-settings=build-dir=build/wheel"]
    command = [environment.python, "-m", "pip", "install", *options, requirement]
    run(*command, cwd=tmp_path, CMAKE_ARGS="-DMORTAR_GPU=none")
    environment.borrow_torch()
    _, backend = environment.run_main_job()
    assert backend == "none"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Intel builds oneTBB for x86-64 only")
def test_pip_brings_onetbb_where_the_system_has_none(sdist, tmp_path):
    environment = Environment(tmp_path / "venv", pip=True)
    hidden = "-DCMAKE_IGNORE_PREFIX_PATH=/;/usr"
    options = f"-DMORTAR_GPU=none -DMORTAR_ISAS= -DMORTAR_HIGHWAY_INCLUDE_DIR=/usr/include {hidden}"
    run(environment.python, "-m", "pip", "install", "--no-cache-dir", sdist, CMAKE_ARGS=options)
    (library,) = environment.loaded_tbb()
    assert "Intel" in library.with_name("LICENSE.txt").read_text(encoding="utf-8")
    assert environment.foreign_libraries() == set()
    environment.borrow_torch()
    environment.run_main_job()


def test_with_nvcc_the_wheel_has_cuda_yet_needs_no_toolkit(build_wheel, tmp_path):
    if shutil.which("nvcc") is None:
        pytest.skip("building the CUDA wheel needs nvcc")
    environment = Environment(tmp_path / "venv")
    environment.install("--no-index", build_wheel("auto"))
    assert environment.foreign_libraries() == set()
    assert "cpu, cuda" in environment.run("mortar", "info")
    environment.borrow_torch()
    _, backend = environment.run_main_job()
    assert backend == "cuda"

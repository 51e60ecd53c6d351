import importlib.metadata
import zipfile

import pytest
from environment import Environment


@pytest.fixture
def installed(wheel, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.install("--no-index", wheel)
    return environment


def test_one_wheel_serves_every_python_and_holds_the_package_alone(wheel):
    assert "-cp311-abi3-" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].partition("-")[0] for name in names} == {"mortar", "mortar_ops"}
    assert {"mortar/py.typed", "mortar/_native.pyi"} <= set(names)


def test_links_no_highway_cuda_or_pytorch(installed):
    assert installed.foreign_libraries() == set()


def test_loads_its_own_onetbb_and_carries_the_licence(installed):
    folder = installed.site_packages.resolve() / "mortar/tbb"
    assert installed.loaded_tbb() == {folder / "libtbb.so.12"}
    assert "Apache" in (folder / "copyright").read_text(encoding="utf-8")


def test_works_with_nothing_else_installed(installed, wheel):
    facts = [" ".join(line.split()) for line in installed.run("mortar", "info").splitlines()]
    version = wheel.name.split("-")[1]
    assert {f"version {version}", "PyTorch not installed", "NumPy not installed"} <= set(facts)


def test_runs_the_main_job(installed):
    installed.borrow_torch()
    torch_version, _ = installed.run_main_job()
    assert torch_version.startswith(importlib.metadata.version("torch"))

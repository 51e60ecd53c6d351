"""Everything here is built from the sdist, so a file that it lacks fails the tests."""

import os
import shutil
import sys

import pytest
from commands import CHECKOUT, run

# Intel's oneTBB is a build requirement that the system's stands in for.
BUILD = [sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check"]


@pytest.fixture(scope="session", autouse=True)
def settings_for_ccache(tmp_path_factory):
    """Relative paths, and the compiler by the name that CMake finds: pip's builds say g++."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CCACHE_BASEDIR", str(tmp_path_factory.getbasetemp()))
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("builds")))
        patch.setenv("CXX", os.environ.get("CXX", "c++"))
        yield


@pytest.fixture(scope="session")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(*BUILD, "--sdist", "--outdir", folder, CHECKOUT)
    (archive,) = folder.iterdir()
    return archive


@pytest.fixture(scope="session")
def source(sdist, tmp_path_factory):
    """The unpacked sdist. Build in source/build/NAME: ccache then knows the checkout's objects."""
    folder = tmp_path_factory.mktemp("source")
    shutil.unpack_archive(sdist, folder)
    (root,) = folder.iterdir()
    return root


@pytest.fixture(scope="session")
def build_wheel(source, tmp_path_factory):
    def build(gpu):
        folder = tmp_path_factory.mktemp("wheel")
        options = [f"-Cbuild-dir=build/wheel-{gpu}", "--outdir", folder]
        run(*BUILD, "--wheel", *options, source, CMAKE_ARGS=f"-DMORTAR_GPU={gpu}")
        (wheel,) = folder.iterdir()
        return wheel

    return build


@pytest.fixture(scope="session")
def wheel(build_wheel):
    return build_wheel("none")

"""The documentation's C and C++ programs, built by each route that it describes."""

import json
import platform
import re
import shlex
import shutil
import tarfile

import pytest
from commands import CHECKOUT, libraries_needed_by, run

CONFIGURE = ["cmake", "-GNinja", "-DCMAKE_BUILD_TYPE=Release"]
PAGES = ["README.md", "docs/cpp.md"]
FENCES = {"C": "c", "CXX": "cpp"}
LANGUAGES = pytest.mark.parametrize("language", FENCES)


@pytest.fixture
def programs(language, tmp_path):
    """Each of the pages' programs in the language, as a file, and any output shown after it."""
    pages = "".join((CHECKOUT / page).read_text(encoding="utf-8") for page in PAGES)
    fence = FENCES[language]
    blocks = re.findall(rf"```{fence}\n([^`]*)```(?:\s+```text\n([^`]*)```)?", pages)
    assert len(blocks) == pages.count(f"```{fence}\n") > 0
    outputs = {}
    for index, (code, output) in enumerate(blocks):
        file = tmp_path / f"example{index}.{fence}"
        file.write_text(code, encoding="utf-8")
        outputs[file] = output
    return outputs


@pytest.fixture(scope="module", params=["shared", "static"])
def prefix(request, source, tmp_path_factory):
    """An installed mortar, in a folder named for its linkage, and moved since it was installed."""
    build = source / "build/release"
    shared = f"-DBUILD_SHARED_LIBS={request.param == 'shared'}"
    run(*CONFIGURE, "-S", source, "-B", build, "-DMORTAR_GPU=none", shared)
    run("cmake", "--build", build, "--target", "mortar")
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build, "--prefix", folder / "staging")
    return (folder / "staging").rename(folder / request.param)


def build_with_cmake(languages, programs, build, *options):
    project = shutil.copytree(CHECKOUT / "tests/consumers", next(iter(programs)).parent / "project")
    sources = f"-DSOURCES={';'.join(map(str, programs))}"
    run(*CONFIGURE, "-S", project, "-B", build, f"-DLANGUAGES={languages}", sources, *options)
    run("cmake", "--build", build)


def check(programs, build, linkage, **variables):
    for file, output in programs.items():
        assert run(build / file.stem, **variables) == output
        assert ("libmortar" in libraries_needed_by(build / file.stem)) == (linkage == "shared")


@LANGUAGES
def test_find_package(language, programs, prefix, tmp_path):
    build_with_cmake(language, programs, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    check(programs, tmp_path / "build", prefix.name)


@LANGUAGES
def test_pkg_config(language, programs, prefix, tmp_path):
    (description,) = prefix.glob("**/mortar.pc")
    static = ["--static"] if prefix.name == "static" else []
    query = ["pkg-config", "--cflags", "--libs", *static, "mortar"]
    flags = shlex.split(run(*query, PKG_CONFIG_PATH=description.parent))
    compiler = ["cc", "-std=c99"] if language == "C" else ["c++", "-std=c++20"]
    for file in programs:
        run(*compiler, "-Wall", "-Wpedantic", "-Werror", file, *flags, "-o", file.with_suffix(""))
    check(programs, tmp_path, prefix.name, LD_LIBRARY_PATH=description.parent.parent)


@pytest.mark.parametrize(("language", "linkage"), [("C", "static"), ("CXX", "shared")])
def test_add_subdirectory(linkage, programs, source):
    build = source / f"build/consumer-{linkage}"
    # Its kernels' paths are new to ccache, so it builds the scalar ones alone.
    options = [f"-DBUILD_SHARED_LIBS={linkage == 'shared'}", "-DMORTAR_GPU=none", "-DMORTAR_ISAS="]
    build_with_cmake("C;CXX", programs, build, f"-DMORTAR_SOURCE={source}", *options)
    check(programs, build, linkage)
    assert not (build / "mortar/tests").exists()


def configure_without_highway(source, build, *options, fails=False):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={build}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    options = ["-DMORTAR_GPU=none", *hidden, *options]
    return run(*CONFIGURE, "-S", source, "-B", build, *options, fails=fails)


def test_a_build_without_highway_stops_and_says_how_to_get_it(source, tmp_path):
    error = configure_without_highway(source, tmp_path, fails=True)
    assert "Highway" in error
    assert "libhwy-dev" in error


def test_highway_is_fetched_from_an_archive(source, tmp_path):
    archive, build = tmp_path / "highway.tar", tmp_path / "build"
    with tarfile.open(archive, "w") as tar:
        tar.add("/usr/include/hwy", "highway/hwy")
    fetch = ["-DMORTAR_FETCH_HIGHWAY=ON", f"-DMORTAR_HIGHWAY_ARCHIVE={archive}"]
    configure_without_highway(source, build, *fetch)
    units = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    isa = "avx2" if platform.machine() == "x86_64" else "neon"
    command = next(unit["command"] for unit in units if f"/units/{isa}/" in unit["file"])
    headers = run(*shlex.split(command), "-M", "-MF", "-", cwd=build).split()
    assert str(build / "_deps/highway-src/hwy/highway.h") in headers
    assert not [header for header in headers if header.startswith("/usr/include/hwy")]


def test_a_build_without_onetbb_stops_and_says_how_to_get_it(source, tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY"]
    assert "libtbb-dev" in run(*CONFIGURE, "-S", source, "-B", tmp_path, *hidden, fails=True)

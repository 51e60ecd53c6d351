"""A new virtual environment, outside the checkout."""

import shutil
import sys
import sysconfig
from pathlib import Path

from commands import CHECKOUT, UV, libraries_needed_by, run

# What any Linux with GCC's runtime has. Highway, oneTBB and CUDA are not among them.
SYSTEM_LIBRARIES = {"libc", "libm", "libdl", "librt", "libpthread", "libstdc++", "libgcc_s"}
SYSTEM_LIBRARIES |= {"libgomp", "ld-linux-x86-64", "ld-linux-aarch64"}


class Environment:
    def __init__(self, folder, *, pip=False):
        run(UV, "venv", "--python", sys.executable, *(["--seed"] if pip else []), folder)
        self.folder = folder
        self.python = folder / "bin/python"
        (self.site_packages,) = folder.glob("lib/*/site-packages")

    def install(self, *arguments):
        run(UV, "pip", "install", "--python", self.python, *arguments)

    def borrow_torch(self):
        """Shares the tests' own PyTorch, which would take gigabytes to install again."""
        (self.site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(self, program, *arguments):
        """With no compiler or toolkit on the path."""
        programs = self.folder / "bin"
        return run(programs / program, *arguments, cwd=self.folder, PATH=programs)

    def run_main_job(self):
        """Returns PyTorch's version and mortar's GPU back end."""
        script = shutil.copy(CHECKOUT / "tests/packages/main_job.py", self.folder)
        return self.run("python", script).split()

    def foreign_libraries(self):
        binaries = list(self.site_packages.glob("mortar/**/*.so*"))
        assert binaries
        bundled = {binary.name.partition(".so")[0] for binary in binaries}
        return set().union(*map(libraries_needed_by, binaries)) - SYSTEM_LIBRARIES - bundled

    def loaded_tbb(self):
        """The files of oneTBB that are in a process that has imported mortar."""
        script = "import mortar; print(open('/proc/self/maps').read())"
        return {Path(word) for word in self.run("python", "-c", script).split() if "libtbb" in word}

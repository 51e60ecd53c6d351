"""Plants each fault of mutants.toml in a copy of the library, and checks that a test notices.

Only the one translation unit that a fault needs is compiled again, with the commands of an
existing build. The library is linked anew from it, and that build's tests run against the result.
"""

import argparse
import os
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TEST_SECONDS = 600


class MutantError(Exception):
    """A mutant could not be tried, which is never counted as a kill."""


@dataclass(frozen=True)
class Mutant:
    fault: str
    file: str
    old: str
    new: str
    unit: str
    back_end: str
    tests: str

    def planted(self) -> str:
        """The text of the file with the fault in it."""
        path = ROOT / self.file
        text = path.read_text(encoding="utf-8") if path.is_file() else ""
        if (count := text.count(self.old)) != 1:
            raise MutantError(f"no longer applies: {self.file} has {count} of {self.old!r}")
        return text.replace(self.old, self.new)


class Build:
    """A Ninja build that holds the libraries and the test programs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def run(self, command: list[str]) -> str:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise MutantError(f"{shlex.join(command)}\n{done.stdout}{done.stderr}")
        return done.stdout

    def command_for(self, target: str, output: str) -> list[str]:
        """The one command for `target` whose output has `output` in its name."""
        found = []
        for line in self.run(["ninja", "-t", "commands", target]).splitlines():
            for part in line.split(" && "):
                words = shlex.split(part)
                if "-o" in words and output in words[words.index("-o") + 1]:
                    found.append(words)
        if len(found) != 1:
            raise MutantError(f"no longer applies: {len(found)} commands make {output!r}")
        return found[0]

    def link_mutant(self, mutant: Mutant, tree: Path) -> None:
        target = "mortar_sim" if mutant.back_end == "sim" else "mortar"
        for folder in ("src", "include", "tests/gpu_sim"):
            shutil.copytree(ROOT / folder, tree / folder)
        (tree / mutant.file).write_text(mutant.planted(), encoding="utf-8")

        units = "gpu" if mutant.back_end == "sim" else mutant.back_end
        unit = mutant.unit if "/" in mutant.unit else f"{units}/{mutant.unit}."
        compiler = self.command_for(target, unit)
        if Path(compiler[0]).name == "ccache":
            compiler.pop(0)
        original = compiler[compiler.index("-o") + 1]
        compiler = [
            word if str(self.folder) in word else word.replace(str(ROOT), str(tree))
            for word in compiler
        ]
        changed = str(tree / "mutant.o")
        compiler[compiler.index("-o") + 1] = changed
        compiler[compiler.index("-MF") + 1] = str(tree / "mutant.d")
        self.run([*compiler, "-O0", "-w"])

        linker = self.command_for(target, f"lib{target}.so")
        soname = next(word for word in linker if word.startswith("-Wl,-soname,")).split(",")[-1]
        linker[linker.index("-o") + 1] = str(tree / soname)
        linker.remove(original)
        # First, so that its copy of each inline function is the one kept.
        linker.insert(1, changed)
        self.run(linker)

    def tests_pass(self, mutant: Mutant) -> bool:
        simulated = mutant.back_end == "sim"
        suffix = "_sim" if simulated else ""
        programs = self.folder / "tests/cpp"
        if mutant.tests == "golden":
            command = [
                f"{programs}/mortar_golden{suffix}",
                f"{ROOT}/tests/cpp/golden_hashes.txt",
            ]
        else:
            command = [
                f"{programs}/mortar_tests{suffix}",
                "--gtest_fail_fast",
                f"--gtest_filter={mutant.tests}",
            ]
        with tempfile.TemporaryDirectory(prefix="mortar-mutant-") as tree:
            self.link_mutant(mutant, Path(tree))
            environment = os.environ | {"LD_LIBRARY_PATH": tree}
            if not simulated:
                environment["MORTAR_ISA"] = mutant.back_end
            try:
                done = subprocess.run(
                    command,
                    env=environment,
                    capture_output=True,
                    text=True,
                    timeout=TEST_SECONDS,
                    check=False,
                )
            except subprocess.TimeoutExpired as error:
                raise MutantError(f"the tests ran for over {TEST_SECONDS} s") from error
        if done.returncode > 1 or "the filter selects no test" in done.stdout:
            raise MutantError(f"the tests did not run:\n{done.stdout}{done.stderr}")
        return done.returncode == 0  # A signal, as from a guard page, is a failure too.


def judge(build: Build, mutant: Mutant) -> bool:
    """Prints what became of a mutant, and returns whether that is what should."""
    control = mutant.old == mutant.new
    try:
        passed = build.tests_pass(mutant)
    except MutantError as error:
        print(f"ERROR     {mutant.fault}: {error}", flush=True)
        return False
    verdicts = ("FAILED", "passed") if control else ("killed", "SURVIVED")
    print(f"{verdicts[passed]:9} {mutant.fault} ({mutant.back_end})", flush=True)
    return passed == control


def controls(mutants: list[Mutant]) -> list[Mutant]:
    """For each back end, a mutant that changes nothing, so that no kill is this script's doing."""
    found = []
    for back_end in sorted({mutant.back_end for mutant in mutants}):
        group = [mutant for mutant in mutants if mutant.back_end == back_end]
        filters = sorted({mutant.tests for mutant in group} - {"golden"})
        unchanged = replace(group[0], fault="no fault", new=group[0].old)
        if filters:
            found.append(replace(unchanged, tests=":".join(filters)))
        if any(mutant.tests == "golden" for mutant in group):
            found.append(replace(unchanged, tests="golden"))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a Ninja build with the tests built")
    parser.add_argument("--match", default="", help="only the faults with this in their name")
    parser.add_argument("--share", type=int, help="run this many, drawn at random")
    parser.add_argument("--seed", default="0", help="decides which ones --share draws")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    listed = tomllib.loads(Path(__file__).with_name("mutants.toml").read_text(encoding="utf-8"))
    mutants = [Mutant(**fields) for fields in listed["mutant"]]
    if not (arguments.build / "build.ninja").is_file():
        parser.error(f"{arguments.build} is not a Ninja build; run `make mutants`")
    build = Build(arguments.build)
    stale = 0
    for mutant in mutants:  # All of them, whatever the share, since this costs nothing.
        try:
            mutant.planted()
        except MutantError as error:
            print(f"ERROR     {mutant.fault}: {error}")
            stale += 1

    chosen = [mutant for mutant in mutants if arguments.match in mutant.fault]
    if arguments.share is not None:
        chosen = random.Random(arguments.seed).sample(chosen, min(arguments.share, len(chosen)))
    if not chosen:
        parser.error("no mutant is selected")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda mutant: judge(build, mutant), chosen + controls(chosen)))
    print(f"{sum(results[: len(chosen)])} of {len(chosen)} mutants killed; {len(mutants)} listed")
    return 0 if all(results) and stale == 0 else 1


if __name__ == "__main__":
    sys.exit(main())

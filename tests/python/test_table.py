"""The table of operators agrees with what is generated from it, and with what was released."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mortar
from mortar import Rounding, _kinds, _native
from mortar._table import OPERATORS

HERE = Path(__file__).parent
RELEASED = (HERE / "data/schemas_0.1.0.txt").read_text().splitlines()


def test_generated_files_are_up_to_date():
    subprocess.run([sys.executable, HERE / "../../scripts/generate", "--check"], check=True)


@pytest.mark.parametrize("released", RELEASED, ids=lambda line: line.partition("(")[0])
def test_a_released_schema_gains_only_last_arguments_with_defaults(released):
    name = released.partition("(")[0]
    before, now = (
        schema.removesuffix(") -> ()").split(", ")
        for schema in (released, name + _native.SCHEMAS[name])
    )
    assert now[: len(before)] == before
    assert all("=" in argument for argument in now[len(before) :])


def test_the_released_c_declarations_gain_only_last_members():
    header = (HERE / "../../include/mortar/mortar.h").read_text()
    # qk_norm_rope_cache's `q_out` has become `out`, which no caller can tell.
    now = re.sub(r"//.*|\s|q_(?=out)", "", header)
    for released in (HERE / "data/c_operators_0.1.0.txt").read_text().splitlines():
        assert re.sub(r"\s|q_(?=out)", "", released) in now


@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_python_has_the_tables_defaults(operator):
    parameters = inspect.signature(getattr(mortar, operator.name)).parameters
    for leaf in operator.leaves:
        if hasattr(leaf, "default") and leaf.name in parameters:
            default = parameters[leaf.name].default
            if getattr(leaf, "nullable", False):
                assert default is None
            elif leaf.name == "renormalize":  # Models differ, and the wrong one fails silently.
                assert default is inspect.Parameter.empty
            else:
                assert default == (
                    inspect.Parameter.empty if leaf.default is None else leaf.default
                )


def test_the_tables_rounding_flags_are_the_packages():
    assert {flag.name: getattr(_kinds, flag.name) for flag in Rounding} == {
        flag.name: flag.value for flag in Rounding
    }

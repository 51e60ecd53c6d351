"""The plain lists: of operators for the library, the build and the package, and of choices."""

from table import ENUMS, OPERATORS, from_template, kinds, lines


def operator_enum() -> str:
    viewed = kinds.Tensor | kinds.NumberOrTensor
    views = max(sum(isinstance(leaf, viewed) for leaf in each.leaves) for each in OPERATORS)
    written = max(sum(tensor.written for tensor in each.tensors) for each in OPERATORS)
    return f"""#pragma once

#include <cstdint>

namespace mortar {{

enum class Operator : uint8_t {{
{lines(f"{each.name}," for each in OPERATORS)}}};

inline constexpr const char* kOperatorNames[] = {{
{lines(f'"{each.name}",' for each in OPERATORS)}}};

/// The most views that an operator takes, and the most that one writes.
inline constexpr int kMostViews = {views};
inline constexpr int kMostWrittenViews = {written};

}}  // namespace mortar
"""


def units() -> str:
    plans: dict[tuple[str, str], dict[str, None]] = {}
    for each in OPERATORS:
        plans.setdefault((each.fusion, each.unit), {}).update(dict.fromkeys(each.plans))
    rows = lines(f'  "{fusion} {" ".join(names)}"' for (fusion, _), names in plans.items())
    return f"""\
# Each line is one translation unit for each back end: a header of src/kernels/fusions, then the
# plans that are instantiated from it.
set(MORTAR_UNITS
{rows}  CACHE INTERNAL "")
"""


def package() -> str:
    return from_template(
        "__init__.py",
        imports="\n".join(f"from mortar.ops.{op.family} import {op.name}" for op in OPERATORS),
        names="\n".join(f'    "{each.name}",' for each in OPERATORS),
    )


def choices() -> str:
    literals = lines(f"{enum.cpp} = Literal{list(enum.names)}" for enum in ENUMS.values())
    return f'"""The names that options accept."""\n\nfrom typing import Literal\n\n{literals}'


def files() -> dict[str, str]:
    return {
        "src/ops/operator.hpp": operator_enum(),
        "cmake/units.cmake": units(),
        "python/mortar/__init__.py": package(),
        "python/mortar/_choices.py": choices(),
    }

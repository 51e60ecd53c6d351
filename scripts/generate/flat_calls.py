"""Each operator's flat form: a function template that reads the arguments one by one."""

from typing import Any

from table import ENUMS, OPERATORS, cpp_type, kinds, lines, parameters


def read(argument: Any, owner: str = "") -> str:
    """The expression that reads `argument`, a member of the struct `owner` or a parameter."""
    name = f'"{argument.name}"'
    match argument:
        case kinds.Bundle():
            members = [
                ("" if argument.constructed else f".{each.in_struct} = ") + read(each, argument.cpp)
                for each in argument.fields
                if each.flat and not each.appended
            ]
            return "{" + ", ".join(members) + "}"
        case kinds.Tensor():
            verb = "optional_" * argument.optional + ("output" if argument.written else "input")
            return f"from.{verb}({name})"
        case kinds.NumberOrTensor():
            return f'number_or_tensor<{argument.cpp}>(from, {name}, "{argument.name}_value")'
        case kinds.Number(nullable=True):
            return f"from.optional_number({name}).value_or({owner}().{argument.in_struct})"
        case kinds.Choice():
            return f"from.choice({name}, k{argument.enum.cpp}Names)"
        case kinds.RoundingFlags():
            return f"static_cast<Rounding>(from.bit_set({name}))"
    verbs = {kinds.Number: "number", kinds.Integer: "integer", kinds.Flag: "flag"}
    return f"from.{(verbs | {kinds.Triple: 'optional_triple'})[type(argument)]}({name})"


def read_appended(bundle: Any, path: str) -> list[str]:
    """The statements that read the members that end the flat call."""
    statements = []
    for each in bundle.fields if isinstance(bundle, kinds.Bundle) else ():
        member = f"{path}.{each.in_struct}"
        if each.flat and each.appended:
            default = None if getattr(each, "nullable", False) else getattr(each, "default", None)
            given = f'from.gives("{each.name}", "{default!r}")'
            statements.append(f"if ({given}) {member} = {read(each, bundle.cpp)};")
        statements += read_appended(each, member)
    return statements


def binding(operator: Any) -> str:
    body, appended = [], []
    for each in operator.arguments:
        later = read_appended(each, each.name)
        body.append(f"{'' if later else 'const '}{cpp_type(each)} {each.name} = {read(each)};")
        appended += later
    views = [each for each in operator.inputs + operator.outputs if isinstance(each, kinds.Tensor)]
    largest = next((each for each in views if each.holds in ("values", "codes")), views[0]).name
    names = ", ".join(each.name for each in parameters(operator))
    work = f"[](auto&... all) {{ {operator.name}(all...); }}"
    return f"""template <class Source>
void call_{operator.name}(Source& from) {{
const auto work = {work};
{lines(body + appended)}from.run({largest}, work, {names});
}}
"""


def names_of(enum: Any) -> str:
    rows = lines(
        f'{{"{name}", {enum.cpp}::{enum.aliases.get(name, name)}}},' for name in enum.names
    )
    array = f"std::to_array<Named<{enum.cpp}>>({{\n{rows}}})"
    return f"inline constexpr auto k{enum.cpp}Names = {array};\n"


def files() -> dict[str, str]:
    entries = lines(f'{{"{each.name}", call_{each.name}<Source>}},' for each in OPERATORS)
    text = f"""\
// Each operator's flat form, as source.hpp describes. Braced lists are read left to right.
#pragma once

#include <array>

#include "flat/source.hpp"
#include "mortar/mortar.hpp"

namespace mortar::flat {{

{lines(map(names_of, ENUMS.values()))}
{lines(map(binding, OPERATORS))}
/// In the order of `Operator`.
template <class Source>
inline constexpr auto kBindings = std::to_array<Binding<Source>>({{
{entries}}});

}}  // namespace mortar::flat
"""
    return {"src/flat/operators.hpp": text}

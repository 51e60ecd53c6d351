"""What the C++ tests know of the table: its rows, the reference's declarations and the C calls."""

import math
from typing import Any

from c_interface import c_parameters, c_type, is_negated, is_required, zero_stands_for_default
from table import OPERATORS, cpp_type, is_struct, kinds, lines, parameters

FLAGS = ("optional", "written", "interleaves")
KINDS = {
    kinds.Tensor: "tensor",
    kinds.NumberOrTensor: "number_or_tensor",
    kinds.Number: "number",
    kinds.Integer: "integer",
    kinds.Flag: "flag",
    kinds.Choice: "choice",
    kinds.Triple: "triple",
    kinds.RoundingFlags: "rounding",
}


def listed(values: Any) -> str:
    return "{" + ", ".join(values) + "}"


def quoted(text: str) -> str:
    return f'"{text}"' if text else ""


def number(value: float) -> str:
    return "INFINITY" if value == math.inf else repr(float(value))


def enumerator(choice: Any, name: str) -> str:
    return f"{choice.enum.cpp}::{name}"


def values_of(option: Any) -> list[str]:
    """Those to test, with the ordinary one first."""
    match option:
        case kinds.Flag():
            return [str(each).lower() for each in (option.default, not option.default)]
        case kinds.Choice():
            names = [each for each in option.enum.names if each not in option.enum.aliases]
            ordered = sorted(option.among or names, key=lambda each: each != option.default)
            return [enumerator(option, each) for each in ordered]
        case kinds.NumberOrTensor():
            return [number(each) for each in (option.ordinary, *option.samples) if each is not None]
        case kinds.Number() | kinds.Integer():
            return [number(each) for each in (option.default, *option.samples) if each is not None]
    return []


def parameter(leaf: Any, operator: Any, bundles: dict[str, str]) -> str:
    needed, _, choice = leaf.needs.partition("=")
    fields = {
        "name": quoted(leaf.name),
        "kind": "Kind::" + KINDS[type(leaf)],
        "bundle": quoted(bundles.get(leaf.name, "")),
        "needs": quoted(needed),
        "needed_choice": choice
        and enumerator(next(each for each in operator.leaves if each.name == needed), choice),
        "values": listed(values_of(leaf)),
        "shape": quoted(getattr(leaf, "shape", "")),
    }
    if isinstance(leaf, kinds.NumberOrTensor):
        fields["types"] = listed(f"DType::{each}" for each in leaf.types)
    if isinstance(leaf, kinds.Tensor):
        tensors = [each.name for each in operator.tensors]
        fields |= {
            "holds": f"Content::{leaf.holds}",
            "like": quoted(next((each for each in leaf.types if each in tensors), "")),
            "types": listed(f"DType::{each}" for each in leaf.types if each not in tensors),
            "follows": quoted(leaf.follows),
            "may_alias": listed(map(quoted, leaf.may_alias)),
        }
        fields |= {each: "true" * getattr(leaf, each) for each in FLAGS}
    return listed(f".{key} = {text}" for key, text in fields.items() if text not in ("", "{}"))


def row(operator: Any) -> str:
    applied = [each for each in kinds.walk(operator.arguments) if getattr(each, "over", "")]
    names = {each.cpp: each.cpp.removeprefix("Mutable") for each in applied}
    bundles = {leaf.name: names[each.cpp] for each in applied for leaf in kinds.walk(each.fields)}
    fields = [
        quoted(operator.name),
        quoted(operator.family),
        listed([*(parameter(each, operator, bundles) for each in operator.leaves), ""]),
        listed(
            listed([quoted(names[each.cpp]), quoted(each.over), str(each.optional).lower()])
            for each in applied
        ),
        listed(listed([quoted(symbol), str(size)]) for symbol, size in operator.sizes.items()),
    ]
    return f"rows.push_back({listed(fields)});"


def rows() -> str:
    return f"""#include <cmath>

#include "support/signature.hpp"

namespace mortar::test {{

std::vector<Signature> make_signatures() {{
std::vector<Signature> rows;
{lines(map(row, OPERATORS))}return rows;
}}

}}  // namespace mortar::test
"""


def reference() -> str:
    def declaration(operator: Any) -> str:
        declared = [
            f"const {cpp_type(each)}& {each.name}"
            if is_struct(each)
            else f"{cpp_type(each)} {each.name}"
            for each in parameters(operator)
        ]
        return f"void {operator.name}({', '.join(declared)}, Expected& expected);"

    return f"""\
// Every operator again, from its formula, in f64. It shares no arithmetic with the library.
//
// Each function is an overload of mortar's, with an Expected where the Context would be, so one
// generic lambda can make both calls. It writes nothing, and assumes arguments that mortar accepts,
// except that it skips a token whose index is out of range, as a GPU does.
#pragma once

#include "mortar/mortar.hpp"
#include "reference/expected.hpp"

namespace mortar::reference {{

{lines(map(declaration, OPERATORS))}
}}  // namespace mortar::reference
"""


def c_value(argument: Any) -> str:
    name = quoted(argument.name)
    match argument:
        case kinds.Bundle():
            fields = sorted(argument.fields, key=lambda each: each.appended)
            return listed(
                f".{'no_' * is_negated(each)}{each.in_struct} = {c_value(each)}"
                for each in fields
                if each.flat and not is_required(each)
            )
        case kinds.Tensor():
            return f"c_view(call.find({name}))"
        case kinds.NumberOrTensor():
            return f"c_number_or_view<{c_type(argument)}>(call, {name})"
        case kinds.Triple():
            return listed(f"call.get<int64_t>(kSections[{axis}])" for axis in range(3))
        case kinds.RoundingFlags():
            return f"c_rounding(call.get<Rounding>({name}))"
    value = f"{'!' * is_negated(argument)}call.get<{c_type(argument)}>({name})"
    if zero_stands_for_default(argument):
        return f"zero_if_default<{c_type(argument)}>({value}, {number(argument.default)})"
    return value


def c_calls() -> str:
    def case(operator: Any) -> str:
        taken = c_parameters(operator)
        body = lines(f"const {c_type(each)} {each.name} = {c_value(each)};" for each in taken)
        passed = ", ".join("&" * is_struct(each) + each.name for each in taken)
        call = f"return mortar_{operator.name}({passed}, context);"
        return f"case Op::{operator.name}: {{\n{body}{call}\n}}"

    return f"""#include "through_c.hpp"

#include <cmath>

namespace mortar::test {{

mortar_status call_through_c(const Invocation& call, const mortar_context* context) {{
switch (call.recipe.op) {{
{lines(map(case, OPERATORS))}}}
return MORTAR_OTHER_ERROR;
}}

}}  // namespace mortar::test
"""


def files() -> dict[str, str]:
    return {
        "tests/cpp/support/signatures.cc": rows(),
        "tests/reference/reference.hpp": reference(),
        "tests/c/through_c.cc": c_calls(),
    }

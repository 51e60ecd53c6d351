"""The C interface: its declarations, and the functions that convert and forward to C++."""

import re
from collections.abc import Iterator
from typing import Any

from table import ENUMS, OPERATORS, cpp_type, from_template, is_struct, kinds, lines, parameters


def c_name(cpp: str) -> str:
    return "mortar" + re.sub("[A-Z]", r"_\g<0>", cpp.removeprefix("Mutable")).lower()


def c_type(argument: Any) -> str:
    cpp = cpp_type(argument)
    return c_name(cpp) if cpp[0].isupper() else cpp


def is_required(argument: Any) -> bool:
    """Zero is every field's default in C, so an option with none is an argument instead."""
    return isinstance(argument, kinds.Number) and argument.default is None


def required_in(argument: Any) -> list[Any]:
    return list(filter(is_required, argument.fields)) if isinstance(argument, kinds.Bundle) else []


def is_negated(field: Any) -> bool:
    return isinstance(field, kinds.Flag) and field.default


def zero_stands_for_default(field: Any) -> bool:
    return isinstance(field, kinds.Number | kinds.Integer) and bool(field.default)


def enumerators(enum: Any) -> dict[str, str]:
    return {enum.c_prefix + name.upper(): name for name in enum.names if name not in enum.aliases}


def declare_enum(enum: Any) -> str:
    first, *others = enumerators(enum)
    names = ", ".join([f"{first} = {enum.first}" if enum.first else first, *others])
    doc = f"/// {enum.doc}\n" if enum.doc else ""
    return f"{doc}typedef int32_t {c_name(enum.cpp)};\nenum {{ {names} }};\n"


def declare_field(field: Any) -> str:
    if isinstance(field, kinds.Triple):
        return f"int64_t {field.in_struct}[3];"
    doc = field.doc or (f"0 means {field.default:g}." if zero_stands_for_default(field) else "")
    remark = f"  ///< {doc}" if doc else ""
    return f"{c_type(field)} {'no_' * is_negated(field)}{field.in_struct};{remark}"


def declare_struct(bundle: Any) -> str:
    fields = sorted(bundle.fields, key=lambda each: each.appended)
    body = lines(declare_field(each) for each in fields if not is_required(each))
    return f"typedef struct {c_type(bundle)} {{\n{body}}} {c_type(bundle)};\n"


def c_parameters(operator: Any) -> list[Any]:
    ordered = list(parameters(operator))
    weights = [each for each in operator.tensors if each.holds in ("weights", "biases")]
    for number in reversed([each for options in operator.options for each in required_in(options)]):
        after = number.c_after or (weights or operator.inputs)[-1].name
        ordered.insert([each.name for each in ordered].index(after) + 1, number)
    return ordered


def signature(operator: Any) -> str:
    declared = [
        f"const {c_type(each)}* {each.name}" if is_struct(each) else f"{c_type(each)} {each.name}"
        for each in c_parameters(operator)
    ]
    listed = ", ".join([*declared, "const mortar_context* context"])
    return f"mortar_status mortar_{operator.name}({listed})"


def to_cpp(argument: Any, value: str) -> str:
    match argument:
        case kinds.Choice():
            return f"static_cast<mortar::{argument.enum.cpp}>({value})"
        case kinds.RoundingFlags():
            return f"to_rounding({value})"
        case kinds.Triple():
            return f"std::to_array({value})"
    extra = "".join(f", {each.name}" for each in required_in(argument))
    return f"to_cpp({value}{extra})" if is_struct(argument) else value


def convert_struct(bundle: Any) -> str:
    def value(field: Any) -> str:
        member = field.in_struct
        if is_required(field):
            return field.name
        if zero_stands_for_default(field):
            return f"unless_zero(from.{member}, {bundle.cpp}().{member})"
        return f"!from.no_{member}" if is_negated(field) else to_cpp(field, f"from.{member}")

    extra = "".join(f", float {each.name}" for each in required_in(bundle))
    members = ", ".join(f".{each.in_struct} = {value(each)}" for each in bundle.fields)
    head = f"{bundle.cpp} to_cpp(const {c_type(bundle)}& from{extra})"
    return f"static {head} {{ return {{{members}}}; }}\n"


def define(operator: Any) -> str:
    values = [
        to_cpp(each, f"or_zeroed({each.name})" if is_struct(each) else each.name)
        for each in parameters(operator)
    ]
    call = f"mortar::{operator.name}({', '.join(values)}, to_cpp(or_zeroed(context)));"
    return f"{signature(operator)} {{ return status_of([&] {{ {call} }}); }}\n"


def types_in(arguments: Any) -> Iterator[Any]:
    """The choices and bundles, each after those that it holds."""
    for each in arguments:
        if isinstance(each, kinds.Bundle):
            yield from types_in(each.fields)
        if isinstance(each, kinds.Bundle | kinds.Choice):
            yield each


def files() -> dict[str, str]:
    declarations, types, family = [], {}, None
    for operator in OPERATORS:
        if operator.family != family:
            family = operator.family
            declarations.append(f"// The operators of {family}.hpp\n")
        for each in types_in(operator.arguments):
            if c_type(each) not in types:
                types[c_type(each)] = each
                is_choice = isinstance(each, kinds.Choice)
                declarations.append(declare_enum(each.enum) if is_choice else declare_struct(each))
        declarations.append(signature(operator) + ";\n")

    checks = [
        f"static_assert(same({constant}, {enum.cpp}::{name}));"
        for enum in ENUMS.values()
        for constant, name in enumerators(enum).items()
    ]
    structs = [each for each in types.values() if isinstance(each, kinds.Bundle)]
    source = f"""\
// The C operators. Each converts its arguments and calls the C++ operator of its name.
#include "c/convert.hpp"
#include "c/status.hpp"

namespace mortar::c {{

{lines(checks)}
{lines(convert_struct(each) for each in structs if not each.constructed)}
}}  // namespace mortar::c

using mortar::c::or_zeroed;
using mortar::c::status_of;
using mortar::c::to_cpp;

{lines(map(define, OPERATORS))}"""
    header = from_template("mortar.h", operators=lines(declarations))
    return {"include/mortar/mortar.h": header, "src/c/operators.cc": source}

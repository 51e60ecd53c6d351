"""Finds the source of a running function, and proves that it is that function's."""

import ast
import copy
import functools
import hashlib
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType


class Unrecognised(Exception):
    """mortar cannot vouch for some code. The message is the reason that the report gives."""


def definition_of(function: FunctionType) -> ast.FunctionDef:
    """A copy of the definition that compiles to the code which `function` runs."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not text:
        raise Unrecognised(f"the source of {code.co_name} is not installed")
    definition = _definitions(text).get(code)
    if definition is None:
        raise Unrecognised(f"the source file of {code.co_name} has changed since it was imported")
    return copy.deepcopy(definition)


def digest(name: str, definition: ast.FunctionDef) -> str:
    """Identifies what the function called `name` does, whatever its comments and annotations."""
    parameters = [node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
    body = definition.body[ast.get_docstring(definition) is not None :]
    parts = [name, *parameters, *map(ast.unparse, [*definition.args.defaults, *body])]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


@functools.lru_cache(maxsize=8)
def _definitions(text: str) -> dict[CodeType, ast.FunctionDef]:
    """Each function of a file, by its code. Code objects compare by content."""
    try:
        tree = ast.parse(text)
        # The whole file is compiled, because its imports affect a function's bytecode.
        module = compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    by_start = {
        (node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno): node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    }
    starts = {code: (code.co_name, code.co_firstlineno) for code in _nested(module)}
    return {code: by_start[start] for code, start in starts.items() if start in by_start}


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)

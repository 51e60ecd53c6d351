"""Applies rules to a function's installed source, giving a new function beside the old one."""

import ast
import copy
import functools
import inspect
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType

from mortar.patching.rules import Rule
from mortar.patching.source import definition_of

Bindings = dict[str, ast.expr]


def rewrite(
    function: FunctionType, rules: Sequence[Rule], operators: object
) -> tuple[FunctionType, list[str]]:
    """Returns `function` with `rules` applied, and the operators of those that matched.

    The new function has the old one's decorators, globals, file and line numbers, and sees
    `operators` as `mortar`. Without a match, `function` itself is returned.
    """
    inner = inspect.unwrap(function)
    if inner.__code__.co_freevars:
        return function, []
    definition = definition_of(inner)
    matched = [rule.operator for rule in rules if _Rewriter(rule).apply(definition)]
    if not matched:
        return function, []
    code = _compile(definition, inner.__code__.co_filename)
    rewritten = _decorated_like(function, _clone(inner, code, [CellType(operators)]))
    return (function, []) if rewritten is None else (rewritten, matched)


def _is_placeholder(node: object) -> bool:
    return isinstance(node, ast.Name) and node.id.isupper()


def _matches(pattern: object, node: object, bindings: Bindings) -> bool:
    if isinstance(pattern, ast.Name) and _is_placeholder(pattern) and isinstance(node, ast.expr):
        bound = bindings.setdefault(pattern.id, node)
        return bound is node or ast.unparse(bound) == ast.unparse(node)
    if type(pattern) is not type(node):
        return False
    if isinstance(pattern, ast.AST):
        fields = ast.iter_fields(pattern)
        return all(_matches(part, getattr(node, name), bindings) for name, part in fields)
    if isinstance(pattern, list) and isinstance(node, list):
        pairs = zip(pattern, node, strict=False)
        return len(pattern) == len(node) and all(_matches(*pair, bindings) for pair in pairs)
    return pattern == node


class _Substitution(ast.NodeTransformer):
    def __init__(self, bindings: Bindings) -> None:
        self.bindings = bindings

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not _is_placeholder(node):
            return node
        value = copy.deepcopy(self.bindings[node.id])
        if isinstance(value, ast.Name):
            value.ctx = node.ctx  # A variable may be matched where it is set, and then read.
        return value


class _Rewriter(ast.NodeTransformer):
    def __init__(self, rule: Rule) -> None:
        self.pattern = ast.parse(rule.pattern).body
        self.replacement = rule.replacement
        self.matched = False

    def apply(self, definition: ast.FunctionDef) -> bool:
        self.visit(definition)
        return self.matched

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(self.pattern[0], ast.Expr):
            if isinstance(node, ast.FunctionDef):
                self._replace_statements(node.body)
        elif isinstance(node, ast.expr):
            bindings: Bindings = {}
            if _matches(self.pattern[0].value, node, bindings):
                return next(ast.iter_child_nodes(self._fill(bindings, node)[0]))
        return node

    def _replace_statements(self, body: list[ast.stmt]) -> None:
        for start, first in enumerate(body):
            run = slice(start, start + len(self.pattern))
            bindings: Bindings = {}
            if _matches(self.pattern, body[run], bindings):
                body[run] = self._fill(bindings, first)
                return

    def _fill(self, bindings: Bindings, place: ast.AST) -> list[ast.stmt]:
        self.matched = True
        template = ast.parse(self.replacement)
        for node in ast.walk(template):
            ast.copy_location(node, place)
        _Substitution(bindings).visit(template)
        return template.body


def _compile(definition: ast.FunctionDef, filename: str) -> CodeType:
    """Compiles, without running anything, `definition` with `mortar` as its one free variable."""
    module = ast.parse("def scope(mortar): pass")
    scope = module.body[0]
    assert isinstance(scope, ast.FunctionDef)
    scope.body = [definition]
    code = compile(module, filename, "exec", dont_inherit=True)
    for name in (scope.name, definition.name):
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return code


def _clone(function: FunctionType, code: CodeType, cells: Sequence[CellType]) -> FunctionType:
    clone = FunctionType(code, function.__globals__, None, function.__defaults__, tuple(cells))
    clone.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(clone, function)
    del clone.__dict__["__wrapped__"]
    return clone


def _decorated_like(function: FunctionType, core: FunctionType) -> FunctionType | None:
    """`function`'s wrappers round a new `core`; None if one holds its function out of reach."""
    wrapped = getattr(function, "__wrapped__", None)
    if wrapped is None:
        return core
    inner = _decorated_like(wrapped, core)
    cells = getattr(function, "__closure__", None) or ()
    if inner is None or CellType(wrapped) not in cells:
        return None
    swapped = [CellType(inner) if cell == CellType(wrapped) else cell for cell in cells]
    wrapper = _clone(function, function.__code__, swapped)
    wrapper.__dict__["__wrapped__"] = inner
    return wrapper

"""Resolving the names in one rule. Nothing here runs an expression."""

from __future__ import annotations

import ast
import inspect
import keyword
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from codegen.diagnostics import Reporter, suggestion
from codegen.helpers import BUILTINS, CONSTANTS, MODULES, Helper, attributes
from codegen.model import Text
from codegen.schemas import Schema

UNFINISHED = "TODO"
_RESERVED = {*MODULES, *BUILTINS, "rt", "rules", "kernels", "ops", "op", "result", "grad"}
_FORBIDDEN = (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)


def python_name(name: str) -> str:
    """An argument's or let's name in generated code, where it must shadow nothing."""
    return f"{name}_" if name in _RESERVED or keyword.iskeyword(name) else name


@dataclass(frozen=True)
class Scope:
    """What one entry's rules can name."""

    schema: Schema
    lets: frozenset[str]
    sizes: frozenset[str]
    helpers: Mapping[str, Helper]
    # The overloads of each op, by names such as "aten::add".
    packets: Mapping[str, Mapping[str, Schema]]

    @property
    def arguments(self) -> list[str]:
        return [each.name for each in self.schema.arguments]

    @property
    def tensors(self) -> list[str]:
        return [each.name for each in self.schema.arguments if each.base == "Tensor"]


@dataclass
class Expression:
    tree: ast.expr
    lets: set[str] = field(default_factory=set)
    arguments: set[str] = field(default_factory=set)
    implicit: set[str] = field(default_factory=set)
    # The overloads that it may call, by full name.
    ops: set[str] = field(default_factory=set)
    # Whether it computes with tensors' values, rather than only their shapes.
    reads_data: bool = False
    # The helper that the whole expression is a call of.
    helper: Helper | None = None

    @property
    def code(self) -> str:
        return ast.unparse(self.tree)


def parse(text: Text, report: Reporter) -> ast.expr | None:
    if not text.value:
        report.error(text.location, "the expression is empty")
        return None
    # In brackets, an expression may run over several lines.
    try:
        tree = ast.parse(f"(\n{text.value}\n)", mode="eval").body
    except (SyntaxError, ValueError) as error:
        report.error(text.location, f"not a Python expression: {getattr(error, 'msg', error)}")
        return None
    for node in ast.walk(tree):
        if isinstance(node, _FORBIDDEN):
            report.error(text.location, "a rule is a plain expression; name values with `let`")
            return None
    return tree


def resolve(
    text: Text,
    scope: Scope,
    report: Reporter,
    *,
    implicit: Iterable[str] = (),
    ops_first: bool = False,
    tree: ast.expr | None = None,
) -> Expression:
    """The rule as generated code will spell it. A fault is reported, and gives a stand-in."""
    tree = tree or parse(text, report)
    if tree is None:
        return Expression(ast.Constant(None))
    resolver = _Resolver(text, scope, report, frozenset(implicit), ops_first)
    resolver.found.tree = resolver.visit(tree)
    if isinstance(tree, ast.Call):
        resolver.found.helper = resolver.callees.get(id(tree))
    return resolver.found


def _code(text: str) -> ast.expr:
    return ast.Name(text, ast.Load())


class _Resolver(ast.NodeTransformer):
    def __init__(
        self, text: Text, scope: Scope, report: Reporter, implicit: frozenset[str], ops_first: bool
    ) -> None:
        self.text, self.scope, self.report = text, scope, report
        self.implicit, self.ops_first = implicit, ops_first
        self.found = Expression(ast.Constant(None))
        self.locals: list[str] = []
        self.callees: dict[int, Helper] = {}
        # Names that stand where only a tensor's shape or presence matters.
        self.shape_only: set[int] = set()

    def error(self, word: str, message: str) -> None:
        self.report.error(self.text.location.at_word(word), message)

    def value(self, name: str) -> ast.expr | None:
        """A name that the entry itself gives a meaning to."""
        scope = self.scope
        if name in self.locals:
            return _code(python_name(name))
        # In a derivative, `grad` and `result` keep their meaning even beside such an argument.
        if name in self.implicit and ("grad" in self.implicit or name not in scope.arguments):
            self.found.implicit.add(name)
            return _code(name)
        if name in scope.arguments:
            self.found.arguments.add(name)
        elif name in scope.lets:
            self.found.lets.add(name)
        elif name not in scope.sizes:
            return None
        return _code(python_name(name))

    def packet(self, name: str) -> str | None:
        """The op that a bare name means: one in the entry's own namespace, else ATen's."""
        names = [f"{self.scope.schema.namespace}::{name}", f"aten::{name}"]
        found = next((each for each in names if each in self.scope.packets), None)
        others = (each for each in self.scope.packets if each.endswith(f"::{name}"))
        return found or next(others, None)

    def op_code(self, packet: str, overload: str | None, call: ast.Call | None) -> ast.expr:
        overloads, base = self.scope.packets[packet], packet.partition("::")[2]
        code = f"ops.{base}" if packet.startswith("aten::") else f"ops[{packet!r}]"
        candidates = list(overloads.values())
        if overload is not None:
            code, key = f"{code}.{overload}", "" if overload == "default" else overload
            if key not in overloads:
                hint = suggestion(overload, [each or "default" for each in overloads])
                self.error(overload, f"`{base}` has no overload `{overload}` in the manifest{hint}")
                return _code(code)
            candidates = [overloads[key]]
        if call is not None:
            faults = {each.name: _misfit(_op_signature(each), call) for each in candidates}
            if all(faults.values()):
                self.error(
                    base, f"wrong arguments for {candidates[0].text}: {faults[candidates[0].name]}"
                )
            candidates = [each for each in candidates if not faults[each.name]]
        self.found.reads_data = True
        # Which of several overloads a call means depends on types, which only run time knows.
        if len(candidates) == 1:
            self.found.ops.add(candidates[0].name)
        return _code(code)

    def function(self, name: str, call: ast.Call | None) -> ast.expr | None:
        packet, helper = self.packet(name), self.scope.helpers.get(name)
        if packet and (self.ops_first or not (helper or name in BUILTINS)):
            return self.op_code(packet, None, call)
        if helper is None:
            return _code(name) if name in BUILTINS else None
        self.found.reads_data |= helper.module != "rules"
        if call is not None:
            self.callees[id(call)] = helper
            given = any(each.arg == "result" for each in call.keywords)
            if helper.takes_result and not given and "result" in self.implicit:
                call.keywords.append(ast.keyword("result", _code("result")))
                self.found.implicit.add("result")
            if helper.signature and (fault := _misfit(helper.signature, call)):
                shown = str(helper.signature).replace("Ellipsis", "...")
                self.error(name, f"wrong arguments for `{name}{shown}`: {fault}")
        return _code(helper.code)

    def unknown(self, name: str) -> ast.expr:
        if name == UNFINISHED:
            self.error(name, "the entry is unfinished: write the rule in place of TODO")
        elif name in ("result", "grad"):
            self.error(name, f"`{name}` has no meaning in this field")
        else:
            scope = self.scope
            own = [*scope.arguments, *scope.lets, *scope.sizes, *self.implicit, "tensors"]
            ops = [packet.partition("::")[2] for packet in scope.packets]
            known = [*own, *scope.helpers, *ops, *MODULES, *CONSTANTS, *BUILTINS]
            self.error(name, f"unknown name `{name}`{suggestion(name, known)}")
        return _code(name)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name = node.id
        if (found := self.value(name)) is not None:
            is_tensor = name in self.scope.tensors and name not in self.locals
            self.found.reads_data |= is_tensor and id(node) not in self.shape_only
            return found
        if name == "tensors":
            return self.visit(ast.Tuple([ast.Starred(node, ast.Load())], ast.Load()))
        if name in CONSTANTS:
            return _code(CONSTANTS[name])
        if name in MODULES:
            return node
        return self.function(name, None) or self.unknown(name)

    def visit_Attribute(self, node: ast.Attribute, call: ast.Call | None = None) -> ast.expr:
        owner = node.value
        if node.attr in ("shape", "ndim", "size", "dtype"):
            self.shape_only.add(id(owner))
        if isinstance(owner, ast.Name):
            name = owner.id
            packet = self.packet(name)
            names_overload = packet and (
                node.attr == "default" or node.attr in self.scope.packets[packet]
            )
            is_value = not (call and names_overload) and self.value(name) is not None
            if not is_value and name in MODULES:
                known = attributes(name)
                if known is not None and node.attr not in known:
                    self.error(
                        node.attr, f"`{name}` has no `{node.attr}`{suggestion(node.attr, known)}"
                    )
                self.found.reads_data |= name != "math" and node.attr not in CONSTANTS
                return node
            if not is_value and packet:
                return self.op_code(packet, node.attr, call)
            if not is_value and any(each.module == name for each in self.scope.helpers.values()):
                return self.function(node.attr, call) or self.unknown(node.attr)
        node.value = self.visit(owner)
        return node

    def spread(self, args: Sequence[ast.expr]) -> list[ast.expr]:
        """Positional arguments, with ``*tensors`` written out."""
        result: list[ast.expr] = []
        for arg in args:
            is_all = isinstance(arg, ast.Starred) and ast.unparse(arg.value) == "tensors"
            if is_all and self.value("tensors") is None:
                self.found.arguments.update(self.scope.tensors)
                result += [_Resolved(python_name(name), ast.Load()) for name in self.scope.tensors]
            else:
                result.append(arg)
        return result

    def visit__Resolved(self, node: ast.Name) -> ast.expr:
        return _code(node.id)

    def visit_Tuple(self, node: ast.Tuple) -> ast.AST:
        node.elts = self.spread(node.elts)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        node.args = self.spread(node.args)
        written, callee = list(node.keywords), node.func
        if isinstance(callee, ast.Name):
            found = None if callee.id in self.locals else self.function(callee.id, node)
            node.func = found or self.value(callee.id) or self.unknown(callee.id)
            helper = self.callees.get(id(node))
            if (helper and helper.module == "rules") or callee.id in ("len", "isinstance"):
                self.shape_only.update(map(id, [*node.args, *(each.value for each in written)]))
        elif isinstance(callee, ast.Attribute):
            node.func = self.visit_Attribute(callee, node)
        else:
            node.func = self.visit(callee)
        node.args = [self.visit(arg) for arg in node.args]
        for each in written:
            each.value = self.visit(each.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if isinstance(node.ops[0], ast.Is | ast.IsNot):
            self.shape_only.add(id(node.left))
        return self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        parameters = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        names = [each.arg for each in parameters]
        for each in parameters:
            each.arg = python_name(each.arg)
        return self.with_locals(node, names)

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, _COMPREHENSIONS):
            return super().visit(node)
        targets = (each for loop in node.generators for each in ast.walk(loop.target))
        return self.with_locals(node, [each.id for each in targets if isinstance(each, ast.Name)])

    def with_locals(self, node: ast.AST, names: list[str]) -> ast.AST:
        outer, self.locals = self.locals, self.locals + names
        self.generic_visit(node)
        self.locals = outer
        return node


class _Resolved(ast.Name):
    """A name that is already spelled as in generated code."""


def _op_signature(schema: Schema) -> inspect.Signature:
    kind = inspect.Parameter
    parameters = [
        kind(
            f"{each.name}_" if keyword.iskeyword(each.name) else each.name,
            kind.KEYWORD_ONLY if each.keyword_only else kind.POSITIONAL_OR_KEYWORD,
            default=... if each.has_default else kind.empty,
        )
        for each in schema.arguments
    ]
    # A schema may put a required argument after an optional one, which Python forbids.
    return inspect.Signature(parameters, __validate_parameters__=False)


def _misfit(signature: inspect.Signature, call: ast.Call) -> str | None:
    """Why the call's arguments do not fit, if they do not."""
    keywords = {each.arg: None for each in call.keywords if each.arg}
    positional = [None for arg in call.args if not isinstance(arg, ast.Starred)]
    is_open = len(positional) < len(call.args) or len(keywords) < len(call.keywords)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    if not takes_any and (
        unknown := [name for name in keywords if name not in signature.parameters]
    ):
        return f"it has no argument `{unknown[0]}`{suggestion(unknown[0], signature.parameters)}"
    try:
        (signature.bind_partial if is_open else signature.bind)(*positional, **keywords)
    except TypeError as error:
        return str(error)
    return None

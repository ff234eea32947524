"""A factor's Python expression: the names that it uses, and its value on a table."""

import ast
import builtins
import re
from collections.abc import Mapping
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvxreg.data.formula.frames import Table
from cvxreg.data.formula.functions import FUNCTIONS
from cvxreg.data.formula.parse import QUOTED, Code, explained
from cvxreg.errors import InputError

BUILT_IN = vars(builtins) | FUNCTIONS


class Name(NamedTuple):
    """A name in an expression. One that is called is never a column, so a column may be named like a function."""

    text: str
    called: bool


class _Renamer(ast.NodeTransformer):
    """Gives each outside name an identifier, and sends each call through `_call` with its number."""

    def __init__(self, quoted: dict[str, str], local: set[str]) -> None:
        self.quoted, self.local, self.calls = quoted, local, 0
        self.names: dict[Name, str] = {}

    def _renamed(self, text: str, called: bool) -> ast.Name:
        return ast.Name(self.names.setdefault(Name(text, called), f"_name{len(self.names)}"), ast.Load())

    def visit_Name(self, node: ast.Name, called: bool = False) -> ast.Name:
        return node if node.id in self.local else self._renamed(self.quoted.get(node.id, node.id), called)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = self.visit(node.left), self.visit(node.right)
        if isinstance(node.op, ast.Add | ast.Sub):
            left = ast.Call(ast.Name("_counted", ast.Load()), [left], [])
        return ast.BinOp(left, node.op, right)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return self._renamed(name, False)
        function = self.visit_Name(node.func, True) if isinstance(node.func, ast.Name) else self.visit(node.func)
        arguments, keywords = ([self.visit(each) for each in part] for part in (node.args, node.keywords))
        self.calls += 1
        return ast.Call(ast.Name("_call", ast.Load()), [ast.Constant(self.calls), function, *arguments], keywords)


@lru_cache(1024)
def _compiled(source: str) -> tuple[CodeType, dict[Name, str]]:
    quoted: dict[str, str] = {}

    def unquoted(found: re.Match[str]) -> str:
        if not found[0].startswith("`"):
            return found[0]
        quoted[identifier := f"_quoted{len(quoted)}"] = found[0][1:-1]
        return f" {identifier} "

    tree = ast.parse(re.sub(QUOTED, unquoted, source).strip(), mode="eval")
    local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    local |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    renamer = _Renamer(quoted, local)
    return compile(ast.fix_missing_locations(renamer.visit(tree)), "<formula>", "eval"), renamer.names


def is_name(code: Code) -> bool:
    """Whether the factor is a bare name."""
    return code.source == f"`{code.label}`"


def names_in(code: Code) -> list[Name]:
    """The columns, variables and functions that the factor uses."""
    if is_name(code):
        return [Name(code.label, False)]
    with explained(code.label):
        return list(_compiled(code.source)[1])


def evaluate(code: Code, table: Table, constants: Mapping[Name, Any], state: dict[int, Any]) -> Any:
    """The factor's value. Functions that learn from the rows read `state`, and write to it what it lacks."""
    if is_name(code) and code.label in table.values:
        return table.values[code.label]
    compiled, names = _compiled(code.source)
    scope: dict[str, Any] = {"_call": partial(_call, code, state), "_counted": _counted}
    for name, identifier in names.items():
        if not name.called and (column := table.values.get(name.text)) is not None:
            scope[identifier] = pd.Series(column, dtype=column.dtype, name=name.text)
        else:
            scope[identifier] = constants[name] if name in constants else BUILT_IN[name.text]
    with explained(code.label):
        return eval(compiled, scope)


def _counted(value: Any) -> Any:
    """Booleans as numbers, so that they add up as in Python and R. NumPy would take their sum for "or"."""
    return value.astype(float) if getattr(value, "dtype", None) == np.dtype(bool) else value


def _call(code: Code, state: dict[int, Any], number: int, function: Any, /, *arguments: Any, **options: Any) -> Any:
    if not getattr(function, "__is_stateful_transform__", False):
        return function(*arguments, **options)
    # One bad value would spoil the knots or the mean, and then no longer show its row.
    if arguments and (values := np.asarray(arguments[0])).dtype.kind == "f":
        require_finite(values, f"The argument of {code.label}")
    return function(*arguments, _state=state.setdefault(number, {}), **options)


def require_finite(values: Any, what: str) -> None:
    """Raise if the values hold NaN or infinity, naming the first."""
    if not (finite := np.isfinite(values)).all():
        place = tuple(np.argwhere(~finite)[0])
        raise InputError(f"{what} is {values[place]} at row {place[0]}. Drop that row, or change the formula.")

"""Write the API reference from the docstrings: `python docs/make_api.py`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import cvxreg

PAGE = Path(__file__).with_name("api.md")
MODULES = ("conventions", "datasets", "plot")
SOLVER_FACING = (cvxreg.Loss, cvxreg.Penalty, cvxreg.Constraint, Exception)
"""Their docstrings say what a subclass may define, so their methods are not listed."""


def signature(function: Any) -> str:
    """The parameters and their defaults, without types."""
    found = inspect.signature(function)
    kept = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return re.sub(r"<object object at \w+>", "...", str(inspect.Signature(kept)))


def fields(cls: type) -> Iterator[tuple[str, str]]:
    """A class's annotated attributes, each with the string that follows it."""
    body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign):
            yield node.target.id, following.value.value if isinstance(following, ast.Expr) else ""


def members(cls: type) -> Iterator[str]:
    """A list item for each public attribute and method."""
    found: dict[str, tuple[str, str]] = {}
    for base in reversed([each for each in cls.__mro__ if each.__module__.startswith("cvxreg")]):
        found |= {name: (name, text) for name, text in fields(base)}
        for name, value in vars(base).items():
            if isinstance(value, property | cached_property):
                found[name] = name, value.__doc__ or ""
            elif inspect.isfunction(value) and value.__doc__:
                found[name] = name + signature(value), value.__doc__
    for name, (shown, text) in found.items():
        if not name.startswith("_"):
            yield f"- `{shown}`" + (f": {' '.join(text.split())}" if text else "")


def entry(name: str, value: Any) -> str:
    """One function's or class's section."""
    result = inspect.isclass(value) and (issubclass(value, Exception | tuple) or hasattr(value, "summary"))
    parts = [f"### `{name}{'' if result else signature(value)}`", inspect.getdoc(value)]
    if inspect.isclass(value) and not issubclass(value, SOLVER_FACING):
        parts.append("\n".join(members(value)))
    return "\n\n".join(filter(None, parts))


def reference() -> str:
    """The whole page."""
    sections: dict[str, list[str]] = {}
    for name in dir(cvxreg):
        if name not in MODULES:
            value = getattr(cvxreg, name)
            sections.setdefault(value.__module__.replace(".parts.", ".").split(".")[1], []).append(entry(name, value))
    for name in MODULES:
        module = getattr(cvxreg, name)
        for member, value in inspect.getmembers(module, inspect.isfunction):
            if not member.startswith("_") and value.__module__.startswith(module.__name__):
                sections.setdefault(name, []).append(entry(f"{name}.{member}", value))
    head = "# API reference\n\nGenerated from the docstrings by `python docs/make_api.py`. Names are under `cvxreg`."
    body = (f"## {title.capitalize()}\n\n" + "\n\n".join(entries) for title, entries in sorted(sections.items()))
    return "\n\n".join([head, *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

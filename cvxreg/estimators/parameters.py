"""Nested parameters of immutable parts: `penalty__terms__1__strength` stands for `penalty.terms[1].strength`."""

import inspect
from collections.abc import Iterator
from typing import Any

from cvxreg.errors import InputError
from cvxreg.parts.base import Part
from cvxreg.parts.specification import Specification
from cvxreg.support.arguments import brief


def _children(value: Any) -> dict[str, Any]:
    """A part's arguments, if it keeps each under its own name; the parts in a tuple; or the entries of a dict."""
    if isinstance(value, Specification):
        return value.arguments
    if isinstance(value, Part):
        names = inspect.signature(type(value)).parameters
        return {name: getattr(value, name) for name in names} if all(hasattr(value, name) for name in names) else {}
    if isinstance(value, tuple | list) and all(isinstance(each, Part) for each in value):
        return {str(place): each for place, each in enumerate(value)}
    if isinstance(value, dict) and all(isinstance(key, str) and "__" not in key for key in value):
        return dict(value)
    return {}


def _rebuild(value: Any, children: dict[str, Any]) -> Any:
    """An object like `value` made from other children, by its constructor, which checks them."""
    if not isinstance(value, Part):
        return children if isinstance(value, dict) else tuple(children.values())
    call = inspect.BoundArguments(inspect.signature(type(value)), children)  # type: ignore[arg-type]
    return type(value)(*call.args, **call.kwargs)


def nested(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """The name and value of everything below `value`."""
    for name, child in _children(value).items():
        yield f"{prefix}__{name}", child
        yield from nested(child, f"{prefix}__{name}")


def changed(value: Any, prefix: str, changes: dict[str, Any]) -> Any:
    """`value`, whose name is `prefix`, rebuilt with those changes that concern it. Outer ones are made first."""
    value = changes.get(prefix, value)
    below = [key for key in changes if key.startswith(f"{prefix}__")]
    if not below:
        return value
    children = _children(value)
    for key in below:
        if key.removeprefix(f"{prefix}__").partition("__")[0] not in children:
            known = ", ".join(name for name, _ in nested(value, prefix)) or "none"
            hint = " Write a term as 1.0 * term to give it a strength." * key.endswith("__strength")
            raise InputError(f"Invalid parameter {key!r}. {prefix} is {brief(value)}, which has: {known}.{hint}")
    return _rebuild(value, {name: changed(child, f"{prefix}__{name}", changes) for name, child in children.items()})

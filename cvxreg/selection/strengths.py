"""The points of a grid of arguments, each of which makes a model."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from inspect import signature
from itertools import product
from typing import Any

import numpy as np

from cvxreg.errors import InputError
from cvxreg.support.arguments import brief


def axes_of(grid: Any) -> dict[str, tuple[Any, ...]]:
    """The values of each argument."""
    if not isinstance(grid, Mapping) or not grid or not all(isinstance(name, str) for name in grid):
        raise InputError(f'grid is {brief(grid)}, but must name each argument\'s values, as in {{"a": [1, 2]}}.')
    axes = {}
    for name, values in grid.items():
        listed = values if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]
        axes[name] = tuple(each.item() if isinstance(each, np.generic) else each for each in listed)
        if not axes[name]:
            raise InputError(f"grid has no values for {name!r}. Give at least one.")
    return axes


def models_on(make: Callable[..., Any], axes: Mapping[str, tuple[Any, ...]]) -> dict[Hashable, Any]:
    """`make(**point)` for each point, by its label. The last argument varies fastest."""
    if not callable(make):
        raise InputError(f"With grid, the first argument is a function that makes a model, not {brief(make)}.")
    try:
        signature(make).bind(**axes)
    except TypeError as error:
        raise InputError(f"The names in grid do not fit the arguments of {brief(make)}: {error}.") from None
    texts = [[f"{name}={text}" for text in value_labels(values)] for name, values in axes.items()]
    points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return {", ".join(parts): make(**point) for parts, point in zip(product(*texts), points, strict=True)}


def value_labels(values: tuple[Any, ...]) -> list[str]:
    """The shortest texts that tell the values apart. Those that print alike are numbered."""
    for digits in range(3, 18):
        texts = [f"{v:.{digits}g}" if isinstance(v, float) else v if isinstance(v, str) else brief(v) for v in values]
        if len(set(texts)) == len(texts):
            return texts
    texts = list(map(brief, values))
    return [f"{text} #{place + 1}" if texts.count(text) > 1 else text for place, text in enumerate(texts)]

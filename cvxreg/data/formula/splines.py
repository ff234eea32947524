"""A formula's spline and polynomial bases. `bs` and `ns` have the columns of R's functions of those names."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS, stateful_transform
from scipy.interpolate import BSpline

from cvxreg.data.hull import Curve
from cvxreg.support.arrays import Array

EXTRAPOLATIONS = ("extend", "clip", "zero", "raise", "na")


class Knots(NamedTuple):
    """What a spline learns from the rows."""

    low: float
    high: float
    inner: Array
    """Those strictly between the two ends."""
    asked: int
    """How many inner knots were asked for. Each that is not among `inner` leaves a column of zeros."""

    def splines(self, degree: int) -> BSpline:
        """All B-splines on these knots."""
        knots = np.r_[[self.low] * (degree + 1), self.inner, [self.high] * (degree + 1)]
        return BSpline.construct_fast(knots, np.eye(len(knots) - degree - 1), degree)


def _knots(x: Array, df: int | None, least: int, given: Any, ends: Any, degree: int) -> Knots:
    """The knots of a spline that has `least` columns without inner ones."""
    if df is not None and given is not None:
        raise ValueError("give df or knots, not both")
    if df is not None and (df < least or df % 1):
        raise ValueError(f"df must be a whole number of at least {least}")
    low, high = (float(found if end is None else end) for end, found in zip(ends, (x.min(), x.max()), strict=True))
    if low > high or not len(x := x[(x >= low) & (x <= high)]):
        raise ValueError("no value lies between the bounds")
    if df is None:
        inner = np.sort(np.ravel([] if given is None else given).astype(float))
    else:
        levels = np.linspace(0, 1, int(df) - least + 2)[1:-1]
        inner = np.quantile(x, levels)
        # Ties may put a quantile on an end, or too many in one place, which would leave some B-splines empty.
        if np.isin(inner, (low, high)).any() or (inner[degree + 1 :] == inner[: -degree - 1]).any():
            inner = np.quantile(np.unique(np.r_[low, x, high]), levels)
    return Knots(low, high, inner[(inner > low) & (inner < high)], len(inner))


class Basis(dict[Any, Array]):
    """Columns by name, as formulaic holds them, with the curve that they follow."""

    curve: Curve


def _basis(function: Callable[[Array], Array], x: Array, breaks: Any, degree: int, first: int, spans: bool) -> Any:
    """The function's columns at x, numbered from `first`. They are polynomials between the breaks."""
    columns = Basis(enumerate(function(x).T, first))
    columns.curve = Curve(function, np.unique(np.clip(np.r_[-np.inf, breaks, np.inf], x.min(), x.max())), degree)
    return FactorValues(columns, spans_intercept=spans, drop_field=first)


def _padded(knots: Knots, function: Callable[[Array], Array], least: int, x: Array) -> Array:
    matrix = np.zeros((len(x), least + knots.asked))
    if knots.low < knots.high:
        matrix[:, : least + len(knots.inner)] = function(x)
    return matrix


def _b_splines(knots: Knots, degree: int, first: int, extrapolation: str, x: Array) -> Array:
    inside = x.clip(knots.low, knots.high)
    matrix = knots.splines(degree)(x if extrapolation == "extend" else inside)[:, first:]
    return matrix * (x == inside)[:, None] if extrapolation == "zero" else matrix


def _natural_splines(knots: Knots, first: int, x: Array) -> Array:
    splines, inside = knots.splines(3), x.clip(knots.low, knots.high)
    continued = splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)
    bends = splines([knots.low, knots.high], nu=2)[:, first:]
    return continued[:, first:] @ np.linalg.qr(bends.T, "complete")[0][:, 2:]


@stateful_transform
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    *,
    intercept: bool = False,
    boundary_knots: Any = None,
    _state: Any = None,
) -> Any:
    """B-splines, whose outer pieces continue past the ends. It takes formulaic's arguments, and R's."""
    x, first = np.asarray(x, float), 0 if include_intercept or intercept else 1
    if extrapolation not in EXTRAPOLATIONS:
        raise ValueError(f"extrapolation must be one of {', '.join(EXTRAPOLATIONS)}")
    if not _state:
        ends = (lower_bound, upper_bound) if boundary_knots is None else boundary_knots
        _state["knots"] = _knots(x, df, degree + 1 - first, knots, ends, degree)
    own = _state["knots"]
    if extrapolation in ("raise", "na") and len(beyond := np.flatnonzero((x < own.low) | (x > own.high))):
        raise ValueError(f"{x[beyond[0]]:g} at row {beyond[0]} lies outside the bounds")
    function = partial(_padded, own, partial(_b_splines, own, degree, first, extrapolation), degree + 1 - first)
    return _basis(function, x, np.r_[own.low, own.inner, own.high], degree, first, not first)


@stateful_transform
def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = (None, None),
    _state: Any = None,
) -> Any:
    """Natural cubic splines, which are straight lines past the ends."""
    x, first = np.asarray(x, float), 0 if intercept else 1
    if not _state:
        _state["knots"] = _knots(x, df, 2 - first, knots, boundary_knots, 3)
    own = _state["knots"]
    function = partial(_padded, own, partial(_natural_splines, own, first), 2 - first)
    return _basis(function, x, np.r_[own.low, own.inner, own.high], 3, 1, not first)


def _formulaics(name: str, arguments: Any, options: Any, state: Any, x: Array) -> Array:
    """The columns of one of formulaic's bases."""
    found = TRANSFORMS[name](x, *arguments, _state=state, **options)
    return np.column_stack(list(found.values())) if isinstance(found, dict) else np.asarray(found)


def _cardinal(name: str) -> Any:
    """formulaic's `cr` or `cc`. Its columns sum to 1, so like a factor's they lose the first beside an intercept."""

    @stateful_transform
    def spline(x: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        x, function = np.asarray(x, float), partial(_formulaics, name, arguments, options, _state)
        if not _state:
            function(x)
        spans = _state["constraints"] is None and options.get("extrapolation") != "zero"
        return _basis(function, x, _state["knots"], 3, 1, spans)

    return spline


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, _state: Any = None) -> Any:
    """Orthogonal polynomials. Beyond the number of distinct values they would be rounding errors, scaled up."""
    if not (raw or _state) and degree >= (distinct := len(np.unique(x))):
        raise ValueError(f"the degree must be less than the number of distinct values, {distinct}")
    function = partial(_formulaics, "poly", (degree, raw), {}, _state)
    return _basis(function, np.asarray(x, float), [], degree, 0 if raw else 1, False)


BASES = {"bs": bs, "ns": ns, "poly": poly} | {name: _cardinal(name) for name in ("cr", "cs", "cc")}

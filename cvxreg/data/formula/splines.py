"""A formula's spline and polynomial bases. `bs` and `ns` have the columns of R's functions of those names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS, stateful_transform
from scipy.interpolate import BSpline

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


def _columns(basis: Callable[[], Array], knots: Knots, n: int, fields: range, spans: bool) -> Any:
    matrix = np.zeros((n, len(fields)))
    if knots.low < knots.high:
        matrix[:, : len(fields) - knots.asked + len(knots.inner)] = basis()
    return FactorValues(dict(zip(fields, matrix.T, strict=True)), spans_intercept=spans, drop_field=fields[0])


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
    inside = x.clip(own.low, own.high)
    if extrapolation in ("raise", "na") and len(beyond := np.flatnonzero(x != inside)):
        raise ValueError(f"{x[beyond[0]]:g} at row {beyond[0]} lies outside the bounds")

    def basis() -> Array:
        matrix = own.splines(degree)(x if extrapolation == "extend" else inside)[:, first:]
        return matrix * (x == inside)[:, None] if extrapolation == "zero" else matrix

    return _columns(basis, own, len(x), range(first, own.asked + degree + 1), not first)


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

    def basis() -> Array:
        splines, inside = own.splines(3), x.clip(own.low, own.high)
        continued = splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)
        bends = splines([own.low, own.high], nu=2)[:, first:]
        return continued[:, first:] @ np.linalg.qr(bends.T, "complete")[0][:, 2:]

    return _columns(basis, own, len(x), range(1, own.asked + 3 - first), not first)


def _cardinal(name: str) -> Any:
    """formulaic's `cr` or `cc`. Its columns sum to 1, so like a factor's they lose the first beside an intercept."""

    @stateful_transform
    def spline(x: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        columns = TRANSFORMS[name](np.asarray(x, float), *arguments, _state=_state, **options)
        spans = _state["constraints"] is None and options.get("extrapolation") != "zero"
        return FactorValues(columns, spans_intercept=spans, drop_field=1)

    return spline


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, _state: Any = None) -> Any:
    """Orthogonal polynomials. Beyond the number of distinct values they would be rounding errors, scaled up."""
    if not (raw or _state) and degree >= (distinct := len(np.unique(x))):
        raise ValueError(f"the degree must be less than the number of distinct values, {distinct}")
    return TRANSFORMS["poly"](x, degree, raw, _state=_state)


BASES = {"bs": bs, "ns": ns, "poly": poly} | {name: _cardinal(name) for name in ("cr", "cs", "cc")}

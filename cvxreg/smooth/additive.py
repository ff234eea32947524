"""Linear columns plus smooth terms, as an ordinary `Model` on columns that are learned from the data."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.dataset import Dataset, prepare, resolve_for, table_and_response
from cvxreg.data.design import Dense, Design, Sparse
from cvxreg.data.hull import Hull
from cvxreg.data.moments import measure
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.parts.base import Part
from cvxreg.parts.constraints import LinearConstraint
from cvxreg.parts.declare import Declaration
from cvxreg.parts.losses import Loss
from cvxreg.parts.penalties import Penalty
from cvxreg.parts.penalties.algebra import add_up
from cvxreg.parts.restrict import Within, restricted
from cvxreg.parts.seen import Data
from cvxreg.results import Fit, Path
from cvxreg.smooth.terms import Smooth, loss_scale, sample_size
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

SMOOTHING_RANGE = 1e-8
"""A smooth term's flexibility grows like a small power of 1 / lambda, so its paths run far."""


@dataclass(frozen=True)
class Encoder:
    """Turns raw data into the linear columns, followed by each smooth term's centred basis."""

    raw: Columns
    linear: Array
    smooth: tuple[tuple[Array, Callable[[Array], Array], Array, Callable[[], Array]], ...]
    """For each term: its raw columns, its basis functions, their training means and their hull."""

    def __call__(self, X: Any) -> Any:
        design = inputs.as_design(X if self.raw.encode is None else self.raw.encode(X), self.raw)[0]
        inputs.require_finite(design, self.raw)
        return self.apply(design).matrix

    def hulls(self) -> list[Hull]:
        """Those of a formula's splines among the linear columns, and one for each smooth term."""
        linear = {place: own for own, place in enumerate(self.linear.tolist())}
        found = [
            Hull(np.array([linear[place] for place in places[kept]]), points[:, kept])
            for places, points in self.raw.hulls()
            if (kept := np.isin(places, self.linear)).any()
        ]
        start = len(linear)
        for _, _, mean, hull in self.smooth:
            found.append(Hull(start + np.arange(len(mean)), hull() - mean))
            start += len(mean)
        return found

    def apply(self, X: Design) -> Design:
        """The columns for validated rows. Sparse linear columns stay sparse."""
        parts = [expand(X.columns(places).dense()) - mean for places, expand, mean, _ in self.smooth]
        linear = X.columns(self.linear).matrix
        if sp.issparse(linear) and len(self.linear):
            return Sparse(sp.hstack([linear, *map(sp.csc_array, parts)], format="csc"))
        return Dense(np.hstack([linear, *parts] if len(self.linear) else parts))


@dataclass(frozen=True, eq=False, repr=False)
class Additive(Part):
    """minimize loss(y, b0 + X b + f_1 + f_2 + ... + offset) + lam * (penalty(b) + the terms' own penalties).

    `terms` is a `Spline` or `Kernel`, or a list of them; each has mean 0 over the training rows. `linear` lists the
    columns of X b, by default all that no term uses. `penalty`, `constraints` and `standardize` act on those columns
    only, and count positions among them. Results are an ordinary `Fit` or `Path`, with the linear coefficients first,
    and predict from raw data.

    X may be a formula over the columns of `data`, which then gives the linear terms, factors included. A smooth term
    names a column or an expression, whether or not the formula has it.
    """

    loss: Loss
    terms: Any
    _: KW_ONLY
    linear: Any = None
    penalty: Penalty | None = None
    lam: float = 1.0
    constraints: Any = ()
    intercept: bool = True
    standardize: bool | str = False

    def __post_init__(self) -> None:
        terms = tuple(self.terms) if isinstance(self.terms, list | tuple) else (self.terms,)
        if not terms or not all(isinstance(term, Smooth) for term in terms):
            raise InputError(f"terms is {brief(self.terms)}, but must be a Spline or Kernel, or a list of them.")
        self._set(terms=terms, constraints=self._linear_model().constraints)

    def _linear_model(self) -> Model:
        options = {name: getattr(self, name) for name in ("lam", "constraints", "intercept", "standardize")}
        return Model(self.loss, self.penalty, **options)

    @property
    def inner(self) -> tuple[Part, ...]:
        return self._linear_model().inner

    @property
    def smoothed(self) -> tuple[str, ...]:
        """The names that the smooth terms use."""
        return tuple(each for term in self.terms for each in np.ravel(term.columns).tolist() if isinstance(each, str))

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        return dataclasses.replace(self, **changes)

    def __reduce__(self) -> tuple[Any, ...]:
        # The linear part travels as a `Model`, which pickles even if it holds lambdas.
        return _restore, (type(self), self._linear_model(), self.terms, self.linear)

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None, **options: Any
    ) -> Fit:
        """Learn the bases and solve. Takes the options of `Model.fit`."""
        model, rows = self.expand(X, y, sample_weight=sample_weight, offset=offset, data=data)
        return model.fit(rows, **options)

    def path(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None, **options: Any
    ) -> Path:
        """Learn the bases once and solve along a path. Takes the options of `Model.path`."""
        model, rows = self.expand(X, y, sample_weight=sample_weight, offset=offset, data=data)
        if options.get("min_ratio") is None:
            squared = any(term.is_quadratic for term in self.terms)
            options["min_ratio"] = SMOOTHING_RANGE if squared else SMOOTHING_RANGE**0.5
        return model.path(rows, **options)

    def to_cvxpy(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
    ) -> Declaration:
        """The model on its learned columns, as a plain `cvxpy.Problem`."""
        model, rows = self.expand(X, y, sample_weight=sample_weight, offset=offset, data=data)
        return model.to_cvxpy(rows)

    def components(self, fit: Fit, X: Any) -> dict[str, Array]:
        """Each linear column's and smooth term's share of a fit's linear predictor at the rows of X."""
        columns = fit.context.columns
        if not isinstance(columns.encode, Encoder):
            raise InputError("fit must come from an Additive model.")
        design = columns.encode(X)
        return {term: design[:, places] @ fit.coef[places] for term, places in columns.by_term().items()}

    def expand(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, data: Any = None
    ) -> tuple[Model, Dataset]:
        """The plain `Model` that this one is on these rows, and the data to fit it to."""
        if X is None:
            raise InputError("Additive takes X as an array, a data frame or a formula, and its terms name the columns.")
        table = table_and_response(X, y, data)[0] if self.sees_data else None
        data = prepare(self.loss, *resolve_for(self, self._used(X), y, sample_weight, offset, data), table)
        block, raw = data.rows.collect("a smooth term"), data.columns
        inputs.require_finite(block.X, raw)
        seen = block.weighted_only()
        weight = seen.weight_or_ones
        places = [raw.locate(term.columns, repr(term)) for term in self.terms]
        linear = self._linear_places(raw, np.concatenate(places))
        labels = [f"x{place}" for place in range(raw.count)] if raw.names is None else raw.names
        names = [labels[place] for place in linear]
        owners = [str((raw.terms or labels)[place]) for place in linear]
        scale = loss_scale(self.loss.seeing(Data(seen)), seen)
        constant = measure(seen, gram=False).constant
        smooth, penalties, shapes = [], [], []
        for term, own in zip(self.terms, places, strict=True):
            if constant[own].any():
                raise InputError(f"{term!r} uses {raw.label(own[constant[own]][0])}, which is constant. Leave it out.")
            values = seen.X.columns(own).dense()
            basis = term.learn(values, weight)
            expanded = basis.expand(values)
            smooth.append((own, basis.expand, np.average(expanded, 0, weight), basis.hull))
            where = slice(len(names), len(names) + expanded.shape[1])
            owner = f"{type(term).__name__.lower()}({', '.join(str(labels[place]) for place in own)})"
            owner += "'" * sum(each.rstrip("'") == owner for each in set(owners))
            names += [f"{owner}[{place}]" for place in range(expanded.shape[1])]
            owners += [owner] * expanded.shape[1]
            if basis.penalty is not None:
                covariance = np.atleast_2d(np.cov(expanded.T, aweights=weight, ddof=0))
                n = sample_size(values, seen.y, weight)
                strength = basis.rule(covariance, n, scale) if term.strength is None else term.strength
                penalty = basis.penalty
                if self.standardize:
                    deviation = np.sqrt(covariance.diagonal())
                    penalty = penalty.of(sp.diags_array(1 / np.where(deviation > 0, deviation, 1.0)))
                penalties.append(strength * penalty.on(where))
            if term.shapes and len(rows := term.shape_rows(basis)):
                shapes.append(Within(LinearConstraint(rows, 0), where))
        encoder = Encoder(raw, linear, tuple(smooth))
        columns = Columns(len(names), tuple(names), tuple(owners), encoder, raw.offset, raw)
        model = restricted(
            self._linear_model().replace(intercept=self.intercept and data.intercept), slice(0, len(linear))
        )
        model = model.replace(penalty=add_up([model.penalty, *penalties]), constraints=[*model.constraints, *shapes])
        rows = dataclasses.replace(block, X=encoder.apply(block.X))
        return model, dataclasses.replace(data, rows=rows, columns=columns, moments=None)

    def _used(self, X: Any) -> Any:
        """A frame without the columns that the model leaves out, which may then hold anything."""
        if self.linear is None or isinstance(X, Dataset) or not hasattr(X, "columns"):
            return X
        wanted = [each for part in (self.linear, *(t.columns for t in self.terms)) for each in np.ravel(part).tolist()]
        if not all(isinstance(each, str) and each in X.columns for each in wanted):
            return X
        return X[[name for name in X.columns if name in wanted]]

    def _linear_places(self, raw: Columns, taken: Array) -> Array:
        if self.linear is None:
            return np.setdiff1d(np.arange(raw.count), taken)
        return raw.locate(self.linear, "linear") if np.size(self.linear) else np.zeros(0, int)


def _restore(cls: type[Additive], model: Model, terms: Any, linear: Any) -> Additive:
    arguments = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    return cls(terms=terms, linear=linear, **arguments)

"""The two steps of double selection: a lasso that tunes itself, and the unpenalized fit on what it selects."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from cvxreg.cones.compile import in_cvxpy
from cvxreg.data.columns import Columns
from cvxreg.data.dataset import Dataset
from cvxreg.data.moments import measure
from cvxreg.data.rows import Block
from cvxreg.data.validated import thinned
from cvxreg.errors import InputError, UnboundedError
from cvxreg.inference.span import span_of
from cvxreg.model import Model
from cvxreg.parts.losses import Loss, SquaredLoss
from cvxreg.parts.penalties import L1
from cvxreg.results import Fit
from cvxreg.results.inference import small_sample_factor
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import TINY

MARGIN = 0.85
"""Lambda over the largest score that idle columns are likely to have, which admits about one of them in a thousand.

In simulations the usual 1.1 missed moderate confounders, and 0.7 chose controls for fitting the noise.
"""
MOST_ROUNDS = 15
RELAXED = 0.01
"""The share of lambda that a refit keeps, so that it has a minimum even where the selected columns separate y."""
EXPLAINED = 1e-7
"""Residuals below this share of their first size are an exact fit."""
LEAST_ROOM = 1e-3
"""A row with less than this of 1 - leverage has a coefficient of its own, and a residual of 0."""


@dataclass(frozen=True)
class Study:
    """Rows of positive weight, whose `index` holds their clusters if they have any."""

    rows: Block
    intercept: bool
    counted: bool

    @classmethod
    def of(cls, rows: Block, intercept: bool, counted: bool) -> "Study":
        """With columns that lie far from 0 moved there, which changes only the intercept."""
        moments = measure(rows, gram=False)
        origin = (moments.mean * moments.far * intercept)[: rows.X.p]
        return cls(replace(rows, X=rows.X.shifted(origin)) if origin.any() else rows, intercept, counted)

    @property
    def n(self) -> float:
        """The number of observations."""
        return self.rows.total_weight if self.counted else self.rows.X.n

    @property
    def clusters(self) -> int | None:
        """The number of clusters."""
        return None if self.rows.index is None else int(self.rows.index.max()) + 1

    def _by_unit(self, values: Array) -> sp.csr_array:
        """The matrix that takes a column of X to the independent units' shares of the sum of `values` times it."""
        n, index = self.rows.X.n, self.rows.index
        values = values / np.sqrt(self.rows.weight_or_ones) if self.counted and index is None else values
        return sp.csr_array((values, (np.arange(n) if index is None else index, np.arange(n))))

    def _fit(self, model: Model, rows: Block, columns: Array) -> tuple[Fit, Array]:
        """The fit on some columns, and its linear predictor."""
        rows = replace(rows, X=rows.X.columns(columns), index=None)
        data = Dataset(rows, Columns(len(columns)), (), thinned(rows.y), rows.offset is not None, wants_errors=False)
        fit = model.replace(intercept=self.intercept).fit(data)
        return fit, rows.linear_predictor(fit.coef, fit.intercept)

    def _noise(self, rows: Block, first: Array, second: Array) -> Array:
        """The standard deviation of each column's score in the mean loss, were that column idle."""
        X, curvature = rows.X, rows.weigh(second)
        mean = self.intercept * X.correlate(curvature[None])[0] / (curvature.sum() or 1.0)
        by_unit = self._by_unit(rows.weigh(first))
        totals, constant = by_unit @ X.matrix, by_unit.sum(1)
        squares = (totals * totals).sum(0) - 2 * mean * (constant @ totals) + mean**2 * (constant @ constant)
        return np.sqrt(squares.clip(0)) / rows.total_weight

    def select(self, loss: Loss, rows: Block, candidates: Array, kept: Array) -> tuple[Array, Array]:
        """A mask of the candidate columns that are kept or selected, and the linear predictor of their refit.

        Each column's lambda is a high quantile of its score under noise (Belloni, Chen, Chernozhukov and Hansen,
        2012), which is measured at the last refit. The first round has only the kept columns' residuals, which
        overstate the noise, so it halves lambda.
        """
        derivatives, places = loss.slopes, np.flatnonzero(candidates)
        quantile = -MARGIN * ndtri(0.05 / np.log(max(self.clusters or self.n, 3)) / max(len(places), 1))
        chosen, lams, sizes, seen = kept & candidates, np.zeros(rows.X.p), [], set()
        for turn in range(MOST_ROUNDS):
            eta = self._refit(loss, rows, np.flatnonzero(chosen), RELAXED * lams * (not loss.is_squares))
            first, second = derivatives(eta, rows.y)
            sizes.append(np.abs(first).max())
            if (turn > 1 and chosen.tobytes() in seen) or not len(places) or sizes[-1] <= EXPLAINED * sizes[0]:
                break
            seen.add(chosen.tobytes())
            # Residuals shrink with each column, and by about three degrees of freedom with one chosen for its fit.
            used = min((chosen.sum() + 2 * (chosen & ~kept).sum()) / self.n, 0.75)
            lams = quantile * self._noise(rows, first, second) / np.sqrt(1 - used) * ~kept / (2 if turn == 0 else 1)
            chosen = kept & candidates
            chosen[places] |= self._fit(Model(loss, L1(lams[places])), rows, places)[0].coef != 0
        return chosen, eta

    def _refit(self, loss: Loss, rows: Block, columns: Array, lams: Array) -> Array:
        if len(columns):
            return self._fit(Model(loss, L1(lams[columns]) if lams[columns].any() else None), rows, columns)[1]
        # A column of zeros stands for none.
        return self._fit(Model(loss), replace(rows, X=type(rows.X)(0 * rows.X.columns([0]).matrix)), np.arange(1))[1]

    def explaining(self, target: int, second: Array, kept: Array) -> Array:
        """The controls that predict a column, with rows weighted by the curvature `second` or not.

        The theory needs the former. But very unequal curvatures, as of counts, leave few rows to detect a control.
        """
        values, others = self.rows.X.columns([target]).dense()[:, 0], np.arange(len(kept)) != target
        weights = [self.rows.weight, *[self.rows.weigh(second)] * bool(np.ptp(second))]
        samples = (replace(self.rows, y=values, weight=weight, offset=None) for weight in weights)
        return np.logical_or.reduce([self.select(SquaredLoss(), rows, others, kept)[0] for rows in samples])

    def _separated(self, loss: Loss, columns: Array) -> Array:
        """The rows whose loss falls for ever along a direction in which none rises. One linear program finds all."""
        X, margins = self.rows.X.columns(columns).dense(), loss.on(self.rows.y).margins(1.0)
        if margins is None:
            return np.zeros(len(X), bool)
        X = np.c_[X / (np.abs(X).max(0) + TINY), np.full(len(X), float(self.intercept))]
        with in_cvxpy():
            each = margins(direction := X @ cp.Variable(X.shape[1]))
            counted = cp.Variable(each.shape, bounds=[0, 1])
            cp.Problem(cp.Maximize(cp.sum(counted)), [counted <= each]).solve(cp.HIGHS)
        return np.abs(direction.value) > 0.5

    def estimate(self, loss: Loss, target: int, controls: Array) -> tuple[float, Array, int]:
        """A column's coefficient beside these controls, each unit's share of its error, and the fit's rank.

        The shares are all 0 if the controls explain the column. Rows that the columns separate are fitted exactly in
        the limit, and tell nothing about any finite coefficient, so they are left out.
        """
        rows, columns = self.rows, np.r_[target, np.setdiff1d(np.flatnonzero(controls), target)]
        if len(columns) + self.intercept >= self.n:
            raise InputError(
                f"{len(columns) - 1} controls are selected or unpenalized, too many for {self.n:g} observations. "
                "Give a model whose penalty can remove them, such as lasso()."
            )
        separated = None
        try:
            fit, eta = self._fit(Model(loss), rows, columns)
        except UnboundedError:
            if (separated := self._separated(loss, columns)).all():
                raise UnboundedError(
                    f"The column and its {len(columns) - 1} controls separate y completely, so its effect has no "
                    "finite estimate. Drop the columns that give y away, or use more rows."
                ) from None
            rows = replace(rows, weight=rows.weight_or_ones * ~separated)
            fit, eta = self._fit(Model(loss), rows, columns)
            eta = np.where(separated, eta[~separated][0], eta)  # theirs mean nothing, and could overflow
        first, second = loss.slopes(eta, rows.y)
        fitted = replace(rows, X=rows.X.columns(columns), weight=rows.weigh(second), offset=None)
        span = span_of(fitted, measure(fitted, gram=True), len(columns), self.intercept)
        if not span.identified[int(self.intercept)]:
            return fit.coef[0] if separated is None else np.nan, np.zeros(self.clusters or rows.X.n), span.rank
        inverse = span.regress(np.eye(span.rank))
        pull = span.predict(fitted, inverse @ span.combinations[int(self.intercept)][:, None])[:, 0]
        if self.clusters:
            first = first * np.sqrt(small_sample_factor(self.n, span.rank, self.clusters))
        else:
            # The fit pulls each residual toward 0, by its leverage. Dividing that out gives HC3.
            own = np.concatenate([(Z * (Z @ inverse)).sum(1) for _, Z in span.slices(fitted)])
            first = first / (1 - own * (second if self.counted else rows.weigh(second))).clip(LEAST_ROOM)
        return fit.coef[0], self._by_unit(rows.weigh(first)) @ pull, span.rank

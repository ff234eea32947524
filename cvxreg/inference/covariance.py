"""The sandwich H^-1 M H^-1 of an unpenalized fit, with H its Hessian and M the sum of its scores' outer products."""

from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxreg.data.counts import by_outcome
from cvxreg.data.dataset import Dataset
from cvxreg.data.folds import positions
from cvxreg.data.moments import Moments, measure
from cvxreg.data.rows import Block, Rows
from cvxreg.inference.density import quantile_scores
from cvxreg.inference.scores import RiskSetScores, Scores, Slice, row_scores, with_predictor
from cvxreg.inference.span import Span, gram, scaled_rows, span_of
from cvxreg.results import Fit
from cvxreg.results.inference import Sandwich, Unavailable, sample_notes, sandwich_method, small_sample_factor
from cvxreg.solve.losses import as_compared
from cvxreg.support.arrays import Array

NULL_CURVATURE = 1e-13
"""On well-conditioned columns, a curvature below this share of the largest is rounding."""
NO_SCORE = 1e-12
"""Scores whose variance over the curvature is below this share of the largest are rounding."""
FEW_BEYOND = 5


def matrix_entries(fit: Fit, clustered: bool) -> int:
    """How many numbers the largest matrix of a fit's sandwich has."""
    q, width = len(fit.parameters), fit.coef[0].size
    return q * q * width ** (1 if fit.model.loss.quantile_levels and not clustered else 2)


@dataclass(frozen=True, eq=False)
class Sums:
    """All that a sandwich takes from the rows. Calling it does the algebra."""

    fit: Fit
    span: Span
    hessians: Array
    meat: Array
    """M; or for independent rows of a quantile fit, M over tau (1 - tau), which all levels share."""
    unit: float
    """What the scores in `meat` were divided by."""
    n: float
    clusters: int | None
    least_squares: Array | None

    def __call__(self) -> Sandwich:
        fit, span, n, rank = self.fit, self.span, self.n, self.span.rank
        width, levels = fit.coef[0].size, fit.model.loss.quantile_levels
        inverses, flat = zip(*map(_inverse, self.hessians), strict=True)
        root, coupling, notes = _root(self.meat), np.ones((width, width)), []
        if levels and not self.clusters:
            tau, method = levels(), "kernel sandwich"
            coupling, roots = np.minimum.outer(tau, tau) - np.outer(tau, tau), [root] * width
        else:
            method = sandwich_method(self.clusters)
            roots = np.split(root * np.sqrt(small_sample_factor(n, rank, self.clusters)), len(inverses))
        solved = [inverse @ each for inverse, each in zip(inverses, roots, strict=True)]
        if any(_lacks_scores(*each) for each in zip(roots, solved, flat, strict=True)):
            notes.append(
                f"Coefficients that rest on one {'cluster' if self.clusters else 'row'} have errors that are too small."
            )
        factors = self.unit * np.concatenate(solved)
        factors = span.combinations @ factors.reshape(width, rank, -1)
        null = span.combinations @ scipy.linalg.block_diag(*flat).reshape(width, rank, -1)
        largest = np.abs(null * span.size[:, None]).max((0, 1))
        if fit.model.loss.shift_invariant:
            factors, null = factors - factors.mean(0), null - null.mean(0)
            notes.append("The classes' coefficients are identified by summing to 0.")
        if levels and n * np.minimum(levels(), 1 - levels()).min() < FEW_BEYOND * rank:
            notes.append(f"Fewer than {FEW_BEYOND} rows per coefficient lie beyond a level, so its errors are rough.")
        identified = (span.identified & ~span.moved_by(null, largest)).T.reshape(fit.parameters.shape)
        return Sandwich(
            estimate=fit.normalized_parameters,
            labels=fit.described(),
            identified=identified,
            method=method,
            n=n,
            clusters=self.clusters,
            df=self.clusters - 1 if self.clusters else n - rank,
            testable=True,
            notes=(*notes, *sample_notes(n, fit.context.n_rows, self.clusters)),
            factors=span.in_user_units(factors),
            between=coupling,
            least_squares=self.least_squares,
        )


def measure_sums(
    fit: Fit, data: Dataset, moments: Moments | None, counted: bool, clusters: Array | None = None
) -> Sums:
    """Pass over the rows that the fit was made on. `clusters` numbers each row's cluster from 0."""
    loss, context, p = fit.model.loss, fit.context, len(fit.coef)
    n, count = context.total_weight if counted else context.n_rows, None if clusters is None else clusters.max() + 1
    rows = data.rows if clusters is None else data.rows.transform(partial(_in_clusters, clusters))
    rows = rows.transform(by_outcome) if counted and data.proportions else rows
    rows = rows.transform(methodcaller("weighted_only"))
    if loss.compares_rows:
        block = rows.collect("")
        rows, moments = as_compared(loss.on(block.y), block)
    moments = moments or measure(rows, gram=True)
    span = span_of(rows, moments, p, bool(fit.model.intercept))
    if not 0 < span.rank < n:
        raise Unavailable(f"{span.rank} coefficients need more observations than that" if span.rank else "X is 0")
    line = _least_squares(rows, span) if loss.quantile_levels and data.outputs else None
    rows = rows.transform(partial(with_predictor, fit.coef, fit.intercept))
    equation: Scores
    if loss.quantile_levels:
        size = np.hypot(moments.mean[:p], moments.deviation[:p]) @ np.abs(fit.coef) + np.abs(fit.intercept)
        equation, rows = quantile_scores(loss.quantile_levels(), rows, span, n, size)
    else:
        equation = row_scores(loss, data.sample, rows, n)
    shared = bool(loss.quantile_levels) and count is None
    # A score of least squares is a product of x and y, whose square could overflow.
    unit = float(moments.deviation[p:].max() or 1) if loss.is_squares else 1.0
    hessians, meat = rows.total(partial(_block_sums, equation, span, counted, count, shared, unit))
    if not (np.isfinite(hessians).all() and np.isfinite(meat).all()):
        raise Unavailable("the loss has no finite derivatives at this fit. Use cvxreg.bootstrap")
    return Sums(fit, span, hessians, meat if count is None else meat.T @ meat, unit, n, count and int(count), line)


def _least_squares(rows: Rows, span: Span) -> Array:
    coefs = span.combinations @ span.regress(rows.total(partial(_pull, span))[0])
    return np.where(span.identified, span.in_user_units(coefs).mean(1), np.nan)


def _pull(span: Span, block: Block) -> tuple[Array]:
    return (span.correlate(block, block.weigh(block.offset_removed().y).reshape(block.X.n, -1).T),)


def _in_clusters(clusters: Array, block: Block) -> Block:
    """The block with each row's cluster as its index, which follows it through every later selection."""
    return replace(block, index=clusters[positions(block)])


def _block_sums(
    equation: Scores, span: Span, counted: bool, clusters: int | None, shared: bool, unit: float, block: Block
) -> tuple[Array, Array]:
    """The Hessians; and M, or with clusters each one's total score. Scores are in multiples of `unit`."""
    assert block.offset is not None
    weights, size = block.weight_or_ones, span.rank * (1 if shared else block.offset[0].size)
    hessians, meat = np.zeros(()), np.zeros((clusters or size, size))
    known = shared and (counted or block.weight is None) and block.index is None
    for some, Z in span.slices(block, whole=isinstance(equation, RiskSetScores)):
        rows = Slice(Z, block.y[some], block.offset[some], weights[some])
        hessians = hessians + equation.hessians(rows)
        # Independent copies of a row each add its score's square. Any other weight scales the score itself.
        times = (np.sqrt(rows.weight) if counted and not clusters else rows.weight) / unit
        if clusters and block.index is not None:
            present, places = np.unique(block.index[some], return_inverse=True)
            members = sp.csr_array((np.ones(len(places)), (places, np.arange(len(places)))))
            totals = members @ equation.scores(rows, times)
            meat[present] += totals.toarray() if sp.issparse(totals) else totals
        elif not known:
            meat += gram(scaled_rows(Z, times) if shared else equation.scores(rows, times), None)
    return hessians, span.products / unit**2 if known else meat


def _lacks_scores(root: Array, solved: Array, flat: Array) -> bool:
    """Whether every score is 0 in a direction that has curvature, as for a dummy of one row or cluster."""
    values = np.linalg.eigvalsh(root.T @ solved)
    return bool((values > NO_SCORE * values[-1]).sum() < len(root) - flat.shape[1] and values[-1] > 0)


def _scaled_eigen(matrix: Array) -> tuple[Array, Array, Array]:
    unit = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))[:, None]
    return *np.linalg.eigh(matrix / unit / unit.T), unit


def _root(meat: Array) -> Array:
    values, vectors, unit = _scaled_eigen(meat)
    return unit * vectors * np.sqrt(values.clip(0))


def _inverse(hessian: Array) -> tuple[Array, Array]:
    """A generalized inverse, and the directions in which the loss is flat."""
    values, vectors, unit = _scaled_eigen(hessian)
    curved, vectors = values > NULL_CURVATURE * values[-1], vectors / unit
    return vectors[:, curved] / values[curved] @ vectors[:, curved].T, vectors[:, ~curved]

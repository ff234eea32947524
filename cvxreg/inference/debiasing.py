"""Intervals that stay valid after selection: Belloni, Chernozhukov and Hansen's (2014) double selection.

One lasso selects the controls that predict y, and another those that predict the column of interest, also with each row
weighted by the loss's curvature (Belloni, Chernozhukov and Wei, 2016). A control that both miss is weak in both
equations, so leaving it out costs only the product of two small effects. The estimate is the unpenalized fit on the
union, and its error a sandwich.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.counts import are_counts, by_outcome
from cvxreg.data.dataset import Dataset, prepare
from cvxreg.errors import InputError
from cvxreg.forms.loss import SMOOTH
from cvxreg.inference.clusters import cluster_index
from cvxreg.inference.controls import Study
from cvxreg.model import Model
from cvxreg.parts.losses import SquaredLoss
from cvxreg.results.inference import Inference, Sandwich, sample_notes, sandwich_method
from cvxreg.results.labels import Labels, response_facts
from cvxreg.selection.sample import aligned_groups
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array


def debias(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    columns: Any,
    groups: Any = None,
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    data: Any = None,
) -> Inference:
    """Estimates and intervals for `columns`, with the other columns as controls to select among, even if p > n.

    `model` gives the loss, which must be smooth, and the intercept. Columns that its penalty leaves free are always
    kept. Its lambda is not used: each lasso gets the one that just keeps noise out. `groups` labels clusters.
    """
    if not isinstance(model, Model) or model.constraints:
        raise InputError(f"model must be a Model without constraints, such as lasso(), not {brief(model)}.")
    counted, groups = are_counts(frequency_weights), aligned_groups(groups, X, y, data)
    dataset = prepare(model.loss, X, y, sample_weight, offset, data, model.intercept)
    loss = SquaredLoss() if model.loss.is_squares else model.loss.plain()
    if loss.compares_rows:
        raise InputError(f"debias needs a loss that is a sum over independent rows, which {loss!r} is not.")
    if dataset.outputs or dataset.is_signal or loss.quantile_levels or loss.on(dataset.sample).kind != SMOOTH:
        raise InputError(
            f"debias needs X and a smooth loss with one output, such as squared, logistic or Poisson, not {loss!r}."
        )
    known, p = dataset.columns, dataset.columns.count
    targets = list(dict.fromkeys(known.locate(columns, "columns").tolist()))
    rows = replace(dataset.rows.collect("debias"), index=cluster_index(groups, dataset))
    inputs.require_finite(rows.X, known)
    n_rows = int(np.count_nonzero(rows.weight_or_ones))
    rows = (by_outcome(rows) if counted and dataset.proportions else rows).weighted_only()
    study, kept = Study.of(rows, bool(model.intercept and dataset.intercept), counted), _unpenalized(model, dataset)

    for_y, eta = study.select(loss, study.rows, np.ones(p, bool), kept)
    curvature, terms = loss.slopes(eta, rows.y)[1], np.array(known.terms or range(p))
    # A factor's other levels stay in, so that its base level is still the base.
    controls = [for_y | study.explaining(j, curvature, kept | (terms == terms[j])) for j in targets]
    found = [study.estimate(loss, j, each) for j, each in zip(targets, controls, strict=True)]
    estimates, shares, ranks = map(np.array, zip(*found, strict=True))

    keys = known.names or range(p)
    chosen = {
        keys[j]: [keys[k] for k in np.flatnonzero(each) if k != j] for j, each in zip(targets, controls, strict=True)
    }
    counts = list(map(len, chosen.values()))
    selected = f"{' to '.join(map(str, np.unique([min(counts), max(counts)])))} of {p - 1}, by double selection"
    facts = [*response_facts(loss, dataset.classes, n_rows), ("controls", selected)]
    names = [known.names[j] if known.names else f"x{j}" for j in targets]
    return Sandwich(
        controls=chosen,
        estimate=estimates,
        labels=Labels(names, False, None, facts, known.terms is not None),
        identified=np.count_nonzero(shares, axis=1) > 0,
        method=sandwich_method(study.clusters) if study.clusters else "robust (HC3)",
        n=study.n,
        clusters=study.clusters,
        df=study.clusters - 1 if study.clusters else study.n - ranks.max(),
        testable=True,
        notes=tuple(sample_notes(study.n, n_rows, study.clusters)),
        factors=np.transpose(np.linalg.qr(shares.T, mode="r"))[None],
        between=np.ones((1, 1)),
    )


def _unpenalized(model: Model, data: Dataset) -> Array:
    """A mask of the columns that a penalty which selects can never remove."""
    if model.terms[0] is None or not np.isfinite(top := model.lambda_max(data)):
        return np.zeros(data.columns.count, bool)
    return model.replace(lam=2 * top).fit(replace(data, wants_errors=False)).coef != 0

"""Robust and clustered standard errors for an unpenalized fit."""

from typing import Any

from cvxreg.data.counts import are_counts
from cvxreg.errors import InputError
from cvxreg.inference.clusters import cluster_index
from cvxreg.inference.covariance import matrix_entries, measure_sums
from cvxreg.inference.observed import rows_of
from cvxreg.results import Fit
from cvxreg.results.inference import Inference, Unavailable
from cvxreg.selection.sample import aligned_groups
from cvxreg.support.arguments import brief
from cvxreg.support.memory import require_memory


def sandwich(
    fit: Fit,
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    data: Any = None,
) -> Inference:
    """The sandwich errors of an unpenalized, unconstrained fit, given the data that it was fitted to.

    Without `groups` they are those of `fit.inference`. With it, rows that share a label may be dependent (Liang and
    Zeger, 1986). With a formula, `groups` may name a column.
    """
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be a Fit, not {brief(fit)}. Fit the model first.")
    if not fit.is_free:
        raise InputError(
            "A sandwich is valid only without a penalty, a constraint or selection. Use cvxreg.debias for intervals "
            "that hold after selection, or cvxreg.bootstrap for the fit's variability."
        )
    counted, groups = are_counts(frequency_weights), aligned_groups(groups, X, y, data)
    dataset = rows_of(fit, X, y, sample_weight, offset, data)
    clusters = cluster_index(groups, dataset)
    totals = 0 if clusters is None else (int(clusters.max()) + 1) * fit.parameters.size
    require_memory(
        64.0 * matrix_entries(fit, clusters is not None) + 16.0 * totals,
        "The covariance matrix",
        "Use fewer columns or clusters.",
    )
    try:
        return measure_sums(fit, dataset, None, counted, clusters)()
    except Unavailable as reason:
        raise InputError(f"No standard errors: {reason}.") from None

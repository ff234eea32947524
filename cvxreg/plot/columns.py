"""How a fit's columns are shown: in which groups, and on what scale."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from cvxreg.parts.penalties.groups import resolve_groups
from cvxreg.plot.wording import term_name
from cvxreg.results import Fit
from cvxreg.support.arrays import Array

OTHER_UNITS = 3.0
"""Columns whose standard deviations differ by more than this factor are taken to be in different units."""


def groups_of(fit: Fit, groups: Any) -> dict[Hashable, Array]:
    """The given groups; or those of the first penalty that has any; or a formula's terms, if some span several."""
    found = _own_groups(fit) if groups is None else resolve_groups(groups, fit.context.columns)
    terms = set(fit.context.columns.terms or ())
    named = {term_name(str(label)) if label in terms else label: members for label, members in found.items()}
    return named if len(named) == len(found) else found


def _own_groups(fit: Fit) -> dict[Hashable, Array]:
    columns = fit.context.columns
    for penalty in (fit.model.penalty, *(budget.penalty for budget in fit.model.budgets)):
        if penalty is not None and (found := penalty.bind(columns).column_groups()):
            return found
    terms = columns.by_term()
    return terms if len(terms) < columns.count else {}


def deviations(fit: Fit) -> Array:
    """What standardizes each coefficient. A signal's are all in the units of y already."""
    found = fit.context.column_deviation
    return np.ones(len(fit.coef)) if found is None else found


def units_differ(fit: Fit) -> bool:
    """Whether coefficients must be standardized before their sizes can be compared."""
    varying = deviations(fit)[deviations(fit) > 0]
    return bool(varying.max(initial=0) > OTHER_UNITS * varying.min(initial=np.inf))

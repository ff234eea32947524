"""What lies inside a fit's penalties: their own variables, the parts of a `Split`, and singular values."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cvxreg.errors import InputError
from cvxreg.forms.atoms import Nuclear
from cvxreg.parts.penalties import Penalty
from cvxreg.parts.specification import GROUPS
from cvxreg.parts.variables import declaring, minimisers, names_in
from cvxreg.support.arrays import Array, by_row, read_only
from cvxreg.support.tolerances import CONE_TOL, SAME

if TYPE_CHECKING:
    from cvxreg.results.fit import Fit


def _bound(fit: "Fit") -> list[Any]:
    return [part.bind(fit.context.columns) for part in fit.model.parts_on_coefficients]


def _units(fit: "Fit") -> Array:
    """What multiplies the coefficients before a penalty sees them."""
    if fit.model.standardize == GROUPS:
        raise InputError('Under standardize="groups" a fit does not keep the basis of its parts. Use standardize=True.')
    return np.ones(1) if fit.context.deviation is None else by_row(fit.context.deviation, fit.coef)


def variables_of(fit: "Fit") -> dict[str, Array]:
    """Those that the solver did not report are found from the coefficients."""
    found, taken = dict(fit.solved or {}), set()
    for part in (each for each in _bound(fit) if not each.sees_data):
        names = names_in(declaring(part), fit.coef.shape)
        for name in names:
            if name in taken:
                raise InputError(f"Two of the model's variables are named {name!r}. Give each its own name.")
            taken.add(name)
        if not found.keys() >= set(names):
            at = fit.coef * _units(fit) if isinstance(part, Penalty) else fit.coef
            found |= minimisers(declaring(part), fit.coef.shape)(at)
    return {name: read_only(np.array(value))[()] for name, value in found.items()}


def parts_of(fit: "Fit") -> dict[str, Array]:
    """In the coefficients' shape and units, unless they are parts of D @ b. A cone solver's rounding becomes 0."""
    parts = {}
    for penalty in (each for each in _bound(fit) if isinstance(each, Penalty)):
        for name, columns in penalty.part_columns().items():
            parts[name] = fit.variables[name]
            if columns is not None:
                whole, units = np.zeros(fit.coef.shape), _units(fit)
                whole[columns] = parts[name] * (np.abs(parts[name]) > SAME * np.abs(fit.coef * units).max())
                parts[name] = read_only(whole / np.where(units > 0, units, 1.0))
    return parts


def singular_values_of(fit: "Fit") -> Array | None:
    """Those of the first matrix under a nuclear norm. What the solvers cannot tell from 0 is 0."""
    if fit.coef.ndim < 2 or fit.model.standardize == GROUPS:
        return None
    theta = (fit.coef * _units(fit)).ravel()
    for form in (each.form(fit.coef.shape) for each in _bound(fit) if isinstance(each, Penalty) and not each.sees_data):
        for atom, argument, _, _ in form.others:
            if isinstance(atom, Nuclear) and len(atom.sizes) == 1:
                z = np.append(theta, np.full(form.width - form.size, np.nan))
                for name, _, start in form.names:
                    z[form.size + start :][: fit.variables[name].size] = fit.variables[name].ravel()
                if np.isnan(matrix := argument(z).reshape(-1, atom.columns)).any():
                    return None
                values = np.linalg.svd(matrix, compute_uv=False)
                return read_only(values * (values > 10 * CONE_TOL * max(values[0], np.abs(theta).max())))
    return None

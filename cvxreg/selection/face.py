"""The directions in which a fit can move without leaving its kinks and active constraints, and the curvature there."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from cvxreg.errors import InputError
from cvxreg.parts.penalties import Budget
from cvxreg.parts.penalties.structure import Structure
from cvxreg.results import Fit
from cvxreg.selection.pattern import Sizes, merge_ties, reaches, structure_of, units_of
from cvxreg.support.arrays import Array, Matrix

UNKNOWN = "The degrees of freedom are not known for {}. Choose lambda with cross_validate instead."


@dataclass(frozen=True)
class Face:
    """The directions `basis @ u` with `rows @ u` = 0, in the flattened coefficients as the penalty sees them."""

    basis: Matrix
    rows: Matrix
    curvature: Matrix
    """The Hessian of the penalties, and of the budgets times their multipliers."""
    exact: bool
    """False if the fit's zeros and ties are not exact, so that the directions are in doubt."""


def face_of(fit: Fit) -> Face:
    """The face of a fit, or an `InputError` if a part of its model does not state enough to find it."""
    model, shape = fit.model, fit.coef.shape
    units = units_of(fit.context, shape)
    theta, size = fit.coef.ravel() * units, fit.coef.size
    zero, rows, curvature, smooth = np.zeros(size, bool), [sp.csr_array((0, size))], sp.csr_array((size, size)), True
    terms = [(term, strength, False) for term, strength in zip(model.terms, (fit.lam, 1.0), strict=True)]
    terms += [(each.penalty, strength, True) for each, strength in zip(model.budgets, fit.multipliers, strict=True)]
    for term, strength, binds in terms:
        if term is None or strength == 0:
            continue
        form = structure_of(term, fit.context, shape, UNKNOWN)
        sizes = Sizes.of(form, theta)
        held, ties = sizes.held(form)
        gradient, hessian = _derivatives(form, sizes, theta)
        zero, smooth = zero | held, smooth and form.is_quadratic
        rows += [ties, sp.csr_array(gradient[None])] if binds else [ties]
        if np.isfinite(strength):
            curvature = curvature + strength * hessian
        else:
            rows.append(hessian)
    for constraint in (each.bind(fit.context.columns) for each in model.constraints if not isinstance(each, Budget)):
        if constraint.box is not None:
            zero |= (fit.coef.ravel() == np.array(constraint.box(shape))).any(0)
        elif constraint.linear is not None:
            A, lower, upper = constraint.linear(shape)
            A = sp.csr_array(A @ sp.diags_array(1 / units))
            rows.append(A[reaches(A, theta, lower) | reaches(A, theta, upper) | (lower == upper)])
        else:
            raise InputError(UNKNOWN.format(repr(constraint)))
    basis, rest = merge_ties(zero, sp.vstack(rows))
    return Face(basis, rest, curvature, fit.polished or (smooth and model.loss.kinks is None))


def _derivatives(form: Structure, sizes: Sizes, theta: Array) -> tuple[Array, Matrix]:
    """The gradient and Hessian of the terms that are not at a kink."""
    hessian = 2 * form.quadratic_matrix()
    gradient = form.l1 * np.sign(theta) + hessian @ theta
    if form.rows is not None:
        gradient += form.rows.T @ (np.sign(form.rows @ theta) * (sizes.rows > 0))
    if len(groups := form.groups):
        norms = np.where(sizes.groups > 0, sizes.groups, np.inf)
        bend = np.bincount(groups.members, groups.spread(groups.weights / norms), form.size)
        along = theta[groups.members] * groups.spread(np.sqrt(groups.weights / norms) / norms)
        radial = sp.csr_array(
            (along, (groups.spread(np.arange(len(groups))), groups.members)), (len(groups), form.size)
        )
        radial.eliminate_zeros()
        gradient, hessian = gradient + bend * theta, hessian + sp.diags_array(bend) - radial.T @ radial
    return gradient, hessian

"""A rough count of a fit's degrees of freedom, at the cost of a few products with X."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from cvxreg.forms.atoms.given import Given
from cvxreg.forms.face import Face
from cvxreg.forms.loss import SMOOTH
from cvxreg.solve.curvature import Curvature
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Solution
from cvxreg.solve.run import points_at
from cvxreg.support.arrays import Array

DRAWN_ROWS, MOST_DRAWS, MOST_STEPS = 100, 4, 30
"""Random signs for 100 rows in all give the trace to about a fifth."""
DIGITS = 7
"""Where the face is not known, coefficients that agree to this many digits of the largest count as tied."""


def flexibility(problem: Problem, lam: float, found: Solution) -> float:
    """For each output: the dimension of the fit's face, less what the penalty's curvature takes from that."""
    form, width = problem.regularizer.form, problem.objective.predictor.width
    z = found.coefs if form.is_anchored and form.width == form.size else found.variables
    if form.unread or z is None or z.shape[1] != form.width or any(isinstance(t.atom, Given) for t in form.others):
        sizes = np.abs(found.coefs[0])
        return np.count_nonzero(np.unique((sizes / (sizes.max() or 1.0)).round(DIGITS))) / width
    strengths = points_at(problem, np.array([lam])).strengths(found.multipliers)[0]
    least = 0.0 if form.is_separable else float(problem.resolution(z).min())
    face = Face.of(form, z[0], strengths, least=least)
    count, held = (
        len(face.free) if face.basis is None else face.basis.shape[1],
        0 if face.rows is None else face.rows.shape[0],
    )
    if count and problem.objective.block is not None and (face.bend.diagonal.any() or face.bend.parts):
        return (_trace(problem, found, face) * (1 - held / count)) / width
    return (count - held) / width


def _trace(problem: Problem, found: Solution, face: Face) -> float:
    """Hutchinson's estimate of the trace of H (H + P)^-1. Conjugate gradients approach each term from below."""
    objective, block = problem.objective, problem.objective.rows.collect("")
    predictor, n = objective.predictor, block.X.n
    if objective.kind == SMOOTH and not objective.loss.compares_rows:
        second = objective.expand(found.coefs[0], found.intercepts[0], 0.0)[1].second
        second = second.diagonal if second.ndim == 3 else second
    else:
        second = block.weight_or_ones * (objective.slope / objective.spread / objective.total_weight)
    curvature, entries, bend = (
        Curvature(predictor, block.X, second),
        face.form.places[face.free],
        face.bend.on(face.free),
    )
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (min(DRAWN_ROWS // n + 1, MOST_DRAWS), predictor.width, n))
    pulls, sums = predictor.backward(block.X, (signs * np.sqrt(second.T)).reshape(-1, n))
    if predictor.centred:
        pulls -= sums @ curvature.corner_inverse @ curvature.cross.T
    pulls, basis = face.form.lift(pulls)[:, face.free], face.basis
    diagonal = problem.natural[face.free] + bend.diagonal + sum((A * A).T @ w for A, w in bend.products())

    if basis is not None:
        pulls, diagonal = pulls @ basis, diagonal @ abs(basis)
    unit = diagonal**-0.5

    def times(v: Array) -> Array:
        v = unit * v if basis is None else basis @ (unit * v)
        product = curvature.dot_on(entries, v) + bend.dot(v)
        return unit * (product if basis is None else product @ basis)

    matrix = LinearOperator((len(unit),) * 2, times, dtype=float)
    return float(np.mean([pull @ cg(matrix, pull, rtol=0.05, maxiter=MOST_STEPS)[0] for pull in pulls * unit]))

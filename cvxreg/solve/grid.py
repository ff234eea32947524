"""Find lambda_max, the least lambda at which the fit stops changing, and lay grids from it."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cvxreg.errors import SolverError
from cvxreg.forms.atoms import Norm, Nuclear, Ordered, Table
from cvxreg.forms.form import FIXED, MOVING
from cvxreg.forms.loss import PIECEWISE_LINEAR, SMOOTH
from cvxreg.forms.optimality import dual_norms, threshold
from cvxreg.parts.constraints import Bounds
from cvxreg.parts.penalties import L1
from cvxreg.solve.engines.base import OVERWHELMING
from cvxreg.solve.engines.descent import CoordinateDescent
from cvxreg.solve.objective import Squares
from cvxreg.solve.outer.signal import signal_lambda_max
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Solution
from cvxreg.solve.run import points_at, solve_points
from cvxreg.solve.setup import set_up
from cvxreg.support.arrays import Array, quotient
from cvxreg.support.tolerances import DEFAULT_TOL, POLISHED

STRIDE = 8.0
NEARLY_NULL, FULL_GAIN = 1e-2, 0.1
JUST_ABOVE = 1 + 1e-9
"""At lambda_max itself the null fit can tie with others, so a grid starts just above it."""
JUST_BELOW = 1e-6


class Top(NamedTuple):
    """Where a grid over lambda starts."""

    lam: float
    exact: bool
    """False if no lambda_max exists, as for ridge. Then `lam` leaves the fit within 1% of its limit."""


class Probe(NamedTuple):
    """The fit at one lambda."""

    lam: float
    found: Solution
    spent: float
    rest: float
    """The objective without the moving penalty."""


def reading(problem: Problem) -> Problem:
    """The problem with its parts read. A grid is the same whichever solver will follow it."""
    return problem if problem.regularizer.reads else set_up(problem.model, problem.data, many=True)


def probe(problem: Problem, lam: float, tol: float = DEFAULT_TOL) -> Probe:
    """Solve at one lambda."""
    ((found, _),) = solve_points(problem, points_at(problem, np.array([lam])), "auto", tol)
    return Probe(lam, found, found.values[0, MOVING], found.losses[0] + found.values[0, FIXED])


def top_of_grid(problem: Problem) -> Top:
    """lambda_max from the null fit's gradient where the form is separable, and otherwise by search."""
    problem = reading(problem)
    if problem.data.is_signal and (lam := signal_lambda_max(problem)) is not None:
        return Top(lam * JUST_ABOVE, True)
    if problem.objective.kind == SMOOTH and (lam := from_gradient(problem)) is not None:
        return Top(lam * (1 + 1e-13 if isinstance(problem.objective, Squares) else JUST_ABOVE), True)
    if problem.objective.kind == SMOOTH and _is_homogeneous(problem) and (lam := _dual_norm(problem)) is not None:
        return Top(lam, True)
    if problem.objective.kind != SMOOTH and (lam := _from_subgradient(problem)) is not None:
        return Top(lam, True)
    return _search(problem)


def from_gradient(problem: Problem) -> float | None:
    """lambda_max of a smooth loss, if the null fit's gradient gives it."""
    objective, form = problem.objective, problem.regularizer.form
    if form.unread or not form.is_separable or problem.regularizer.budget_count or form.is_quadratic:
        return None
    if form.is_gauge or problem.regularizer.vanishes:
        z, gradient = np.zeros(form.width), _null_gradient(problem)
    elif CoordinateDescent.refusal(problem):
        return None
    else:
        try:
            found = probe(problem, OVERWHELMING, DEFAULT_TOL / 100).found
        except SolverError:  # a limit that is only approached, away from 0, has no digits left to balance such a force
            return None
        z, gradient = found.variables[0], objective.evaluate(found.coefs, found.intercepts).gradients[0]
        if (
            found.variables.shape[1] != form.width
            or ((z != 0) & (np.abs(z * problem.scale) < 1e-50 * objective.spread)).any()
        ):
            return None  # a ridge only ever approaches 0
    return threshold(form, z, form.lift(gradient), DEFAULT_TOL * objective.slope * problem.scale)


def _from_subgradient(problem: Problem) -> float | None:
    """lambda_max of a gauge under a loss with kinks, if the null fit's subgradient gives it.

    That is the dual of holding the coefficients at 0. Where it is not unique it may give too much, which one fit shows.
    """
    regularizer, form = problem.regularizer, problem.regularizer.form
    if not form.is_gauge or regularizer.constraints:
        return None
    with suppress(SolverError):
        held = probe(problem.with_model(problem.model.replace(penalty=None, constraints=[Bounds(0.0, 0.0)])), 0.0)
        gradient = -np.ravel(held.found.constraint_duals[0][0]) / (
            1.0 if regularizer.units is None else regularizer.units
        )
        norms = dual_norms(form, form.lift(gradient)[None])
        if norms is not None and norms[0] > 0 and held.found.residuals[0] <= POLISHED:
            below = probe(problem, norms[0] * (1 - JUST_BELOW))
            if below.spent * below.lam > POLISHED * problem.objective.unit:
                return float(norms[0]) * (1 + JUST_BELOW / 10)
    return None


def _is_homogeneous(problem: Problem) -> bool:
    """Whether lambda scales a positively homogeneous penalty that is never negative, within a cone at most."""
    form = problem.regularizer.form
    if form.unread or form.constants.any() or problem.regularizer.budget_count or not form.terms:
        return False
    for atom, argument, role, source in form.terms:
        if isinstance(atom, Table):
            rises = (atom.slopes[:, 0] <= 0).all() and (atom.slopes[:, -1] >= 0).all()
            fits = rises and atom.is_conic and not atom.terms[::2].any()
        else:
            fits = isinstance(atom, Norm | Nuclear) or (isinstance(atom, Ordered) and atom.is_coercive)
        scaled = role == MOVING or (source is not None and problem.regularizer.vanishes)
        if not (scaled and fits) or argument.offset.any():
            return False
    return True


def _dual_norm(problem: Problem) -> float | None:
    """The most that the loss falls from the null fit, to first order, for each unit of such a penalty.

    Every fit gives a lower bound, and the fit at that bound a far better one (Dinkelbach). None if no fit is null.
    """
    objective, form = problem.objective, problem.regularizer.form
    if problem.regularizer.vanishes:
        null, gradient = np.zeros(objective.size), _null_gradient(problem)
        slope = form.lift(gradient)
        steps = -slope * (np.abs(slope) >= np.abs(slope).max() * np.array([[1.0], [0.7], [0.0]]))
        lam = float(quotient(-steps @ slope, form.values(steps)[:, MOVING]).max())
    else:
        lams = first_guess(problem) * STRIDE ** np.arange(2.0, 13.0, 2.0)
        if (top := next((fit for lam in lams if not (fit := probe(problem, lam)).spent), None)) is None:
            return None
        null, lam = top.found.coefs[0], top.lam / STRIDE
        gradient = objective.evaluate(top.found.coefs, top.found.intercepts).gradients[0]
    if not np.abs(gradient / objective.scale).max() > DEFAULT_TOL * objective.slope or not lam > 0:
        return None
    bound = 0.0
    for _ in range(40):
        fit = probe(problem, lam * JUST_ABOVE if bound else 0.9 * lam)
        better = float(gradient @ (null - fit.found.coefs[0]) / fit.spent) if fit.spent > 0 else 0.0
        if bound and better <= bound * JUST_ABOVE:
            return lam * JUST_ABOVE
        bound = max(bound, better)
        lam = bound or lam / STRIDE
    return None


def _null_gradient(problem: Problem) -> Array:
    """The gradient at zero coefficients, with the best intercepts."""
    objective = problem.objective
    if isinstance(objective, Squares) and objective.is_quadratic:
        return objective.initial_gradient
    found = probe(
        problem.with_model(problem.model.replace(penalty=L1(), constraints=())), OVERWHELMING, DEFAULT_TOL / 100
    ).found
    return objective.evaluate(found.coefs, found.intercepts).gradients[0]


def first_guess(problem: Problem) -> float:
    """The loss that a typical step gains for each unit of penalty that it costs."""
    objective = problem.objective
    signs = np.random.default_rng(0).choice([-1.0, 1.0], objective.size)
    step = signs * objective.spread / objective.scale.max()
    rise = 0.0
    with suppress(SolverError), np.errstate(all="ignore"):  # a user's penalty may not be defined there
        rise = float(problem.regularizer.values(np.array([step, -step, 0 * step]))[:, MOVING] @ [0.5, 0.5, -1])
    size = rise if 0 < rise < np.inf else np.abs(step).sum()
    return float(objective.unit * objective.size / size)


def _distance(problem: Problem, one: Probe, other: Probe) -> float:
    """How far apart two fits are, judged by the loss, since the coefficients need not be unique. Noise counts as 0."""
    distance = abs(one.rest - other.rest) / problem.objective.unit
    return distance if distance > 10 * max(one.found.residuals[0], other.found.residuals[0], 1e-13) else 0.0


def _moving_stride(problem: Problem) -> tuple[Probe, Probe] | None:
    """Two lambdas a stride apart whose fits differ. A tight constraint can hold the fit still on either side."""
    first = probe(problem, first_guess(problem))
    top, bottom = first, first
    for count in range(30):
        if count < 8:
            below, top = top, probe(problem, top.lam * STRIDE)
            if _distance(problem, below, top):
                return below, top
        above, bottom = bottom, probe(problem, bottom.lam / STRIDE)
        if _distance(problem, bottom, above):
            return bottom, above
    return None


def _search(problem: Problem) -> Top:
    """Stride to where the fit stops moving. If it only ever slows down, there is no lambda_max."""
    start = _moving_stride(problem)
    if start is None:
        return Top(0.0, True)
    low, high = start
    moves = [_distance(problem, low, high)]
    passed = [low]
    for _ in range(40):
        if (
            moves[-1] > 100 and len(moves) > 2 and moves[-1] > moves[-2] > moves[-3]
        ):  # a barrier such as -log(b) drives the fit away for ever
            return Top(passed[-1].lam, False)
        try:
            above = probe(problem, high.lam * STRIDE)
        except SolverError:
            if moves[-1] > NEARLY_NULL:
                raise
            break
        moves.append(_distance(problem, high, above))
        if not moves[-1]:
            return Top(_just_above(problem, _close_in(problem, passed[-1], high), high), True)
        passed.append(high)
        high = above
        if len(moves) > 2 and moves[-1] < 1e-3 * NEARLY_NULL and moves[-1] < moves[-2] < moves[-3]:
            break
    # "Nearly null" is a share of the gain on offer, which weak signal or a tight constraint makes small.
    while (gain := _distance(problem, passed[0], high)) < FULL_GAIN and len(passed) < 60:
        passed.insert(0, probe(problem, passed[0].lam / STRIDE))
        if _distance(problem, passed[0], passed[1]) <= 0.1 * gain:
            break
    little = NEARLY_NULL * min(gain / FULL_GAIN, 1.0)
    near = next((each for each in passed if _distance(problem, each, high) < little), passed[-1])
    return Top(near.lam, False)


def _just_above(problem: Problem, estimate: float, null: Probe) -> float:
    """The estimate is from below, so raise it until the fit has the null fit's zeros."""
    zeros = null.found.coefs == 0
    if problem.objective.kind != PIECEWISE_LINEAR and zeros.any():
        for lam in estimate * (1 + np.array([1e-9, 1e-7, 1e-6, 1e-5])):
            if not probe(problem, lam).found.coefs[zeros].any():
                return float(lam)
    return estimate * JUST_ABOVE


def _close_in(problem: Problem, below: Probe, null: Probe) -> float:
    """Narrow the bracket on lambda_max from below.

    The lambda at which a fit ties with the null fit never exceeds lambda_max, and for a linear program it reaches
    it in a few steps (Dinkelbach). For a smooth loss the penalty's value falls to its limit almost linearly, so a
    secant through two fits aims at lambda_max, and the next fit is taken just short of that.
    """
    earlier, upper, aimed = None, null.lam, np.nan
    noise = (below.spent - null.spent) * max(1e-11, 10 * null.found.residuals[0])
    for _ in range(60):
        excess = below.spent - null.spent
        if not excess > 0:
            return upper
        tie = float(np.clip((null.rest - below.rest) / excess, below.lam, upper))
        if earlier is not None and earlier.spent > below.spent and problem.objective.kind != PIECEWISE_LINEAR:
            aim = below.lam + excess * (below.lam - earlier.lam) / (earlier.spent - below.spent)
            if abs(aim - aimed) <= 1e-8 * aim or aim - below.lam <= 1e-6 * aim:
                return min(aim, upper)
            aimed, target = aim, below.lam + 0.97 * (aim - below.lam) if aim < upper else (tie + upper) / 2
            target = max(target, min(tie, aim - 0.03 * (aim - below.lam)))
        else:
            target = tie * (1 + 1e-7)
        trial = probe(problem, target)
        if trial.spent - null.spent > noise:
            earlier, below = below, trial
        elif target <= tie * (1 + 2e-7):
            return target
        else:
            upper, aimed = target, np.nan
    return upper


def lambda_grid(problem: Problem, count: int, ratio: float | None) -> Array:
    """`count` values, evenly spaced in the logarithm, from the top down to `ratio` of it, or to the usual share."""
    top = top_of_grid(problem)
    if ratio is None:
        tall = problem.moments.count >= problem.data.columns.count
        ratio = (1e-3 if tall else 1e-2) ** (1 if top.exact else 2)
    return (top.lam or 1.0) * ratio ** np.linspace(0, 1, count)

"""Judge a fit's coefficients against the exact minimiser, and against how far rounding X and y moves that."""

from decimal import Decimal

import numpy as np

import cvxreg as cr
from tests.hunt.exact import Exact
from tests.hunt.verdict import REFUSED, RIGHT, UNDETERMINED, WRONG, Verdict

ACCURACY = 1e-6
"""The promise: of the largest coefficient, and of the objective."""
FEASIBLE = 1e-7
ROUNDING = 32 * np.finfo(float).eps
"""A backward stable method solves a problem whose data have relative errors of about this size."""
NEGLIGIBLE = 1e-7
"""Where all coefficients are below this share of their typical size, errors are measured against it instead."""


def ask(case, t):
    """cvxreg's fit, in the case's form. The budget t is what the exact answer spends, so that it stays the answer."""
    if case.form == "path":
        return case.model.path(case.X, case.y, lams=case.model.lam * np.geomspace(1e3, 1, 8), **case.data)[-1]
    return (case.model if t is None else case.model.as_constrained(t)).fit(case.X, case.y, **case.data)


def rounding_errors(draw):
    """Draws come in opposite pairs, so that a minimiser which rounding can tip either way is seen on both sides."""
    rng = np.random.default_rng([1, draw // 2])
    return lambda count: (-1) ** draw * ROUNDING * rng.normal(size=count)


def judge(case, ask=ask):
    problem, p, t = case.exact(), case.p, None
    best = problem.solve(case.start)
    spending = Exact(case.penalty, case.sizes, 1.0)
    if case.form == "budget" and (spent := float(spending.value(best))) > 1e-4:
        t = spent
    try:
        fit = ask(case, t)
    except cr.CvxregError as error:
        return Verdict(REFUSED, f"{type(error).__name__}: {error}")
    found = np.r_[fit.coef, [fit.intercept] * case.model.intercept]
    if not np.isfinite(found).all():
        return Verdict(WRONG, f"it is not finite, by {fit.route}")
    x = problem.completed(found)
    if (broken := float(problem.violation(x))) > FEASIBLE:
        return Verdict(WRONG, f"it breaks a constraint by {broken:.1e}, by {fit.route}")

    least, attained, spent = problem.value(best), problem.value(x), spending.value(x)
    reported = Decimal(fit.objective) + (0 if t is None else Decimal(case.model.lam) * spent)
    largest = max(np.abs(best[:p].astype(float) - case.level).max(), NEGLIGIBLE * case.sizes[:p].min())
    size = max(abs(float(least)), 1e-18 * case.scale)

    def distance(other):
        return float(np.abs(other[:p] - best[:p]).max()) / largest

    errors = {
        "coefficients": distance(x),
        "objective": float(attained - least) / size,
        "reported objective": abs(float(reported - attained)) / size,
        "budget": 0.0 if t is None else float(spent) / t - 1,
    }
    if max(errors.values()) <= ACCURACY:
        return Verdict(RIGHT)

    excused, rng = dict.fromkeys(errors, 0.0), np.random.default_rng(0)
    for draw, last in enumerate([False] * 4 + [True]):
        # Of several minimisers the reference gives the nearest to a centre: some at random, and last the answer.
        centre = x if last else best.astype(float) + np.maximum(case.sizes, largest) * rng.normal(size=len(best))
        nearby = case.exact(rounding_errors(draw))
        moved, misread = nearby.solve(case.start, centre), abs(float(nearby.value(x) - attained)) / size
        # The answer itself must be rounded too, which alone can cost more than a very small objective.
        rounded = (moved if last else best).astype(float) * (1 + ROUNDING * rng.normal(size=len(best)))
        rise = max(abs(float(problem.value(each) - least)) for each in (moved, rounded)) / size
        overspent = 0.0 if t is None else abs(float(spending.value(rounded)) / t - 1)
        for name, value in zip(errors, (distance(moved), rise, rise + misread, overspent), strict=True):
            excused[name] = max(excused[name], value)
        if not (faults := [name for name in errors if errors[name] > ACCURACY + 3 * excused[name]]):
            return Verdict(UNDETERMINED)
    said = "; ".join(f"{name} off by {errors[name]:.1e} (rounding explains {excused[name]:.0e})" for name in faults)
    return Verdict(WRONG, f"{said}, by {fit.route}")

"""cvxreg, through its public calls and at its defaults."""

import timeit
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

import cvxreg as cr
from benchmarks import expressions
from benchmarks.datasets import STUDIES
from benchmarks.expressions import differences, spelled
from benchmarks.objective import lam_max
from benchmarks.problem import HUBER_DELTA, L1_RATIO, TWEEDIE_POWER, Problem, Solution
from benchmarks.solvers.common import choice
from benchmarks.worker import Clock

LOSSES: dict[str, Callable[[float], Any]] = {
    "squared": lambda _: cr.SquaredLoss(),
    "logistic": lambda _: cr.LogisticLoss(),
    "multinomial": lambda _: cr.MultinomialLoss(),
    "quantile": lambda tau: cr.QuantileLoss(tau),
    "poisson": lambda _: cr.PoissonLoss(),
    "gamma": lambda _: cr.GammaLoss(),
    "tweedie": lambda _: cr.TweedieLoss(TWEEDIE_POWER),
    "cox": lambda _: cr.CoxLoss(),
    "huber": lambda _: cr.HuberLoss(HUBER_DELTA),
    "expectile": lambda tau: cr.ExpectileLoss(tau),
    "hinge": lambda _: cr.HingeLoss(),
    "sqrt": lambda _: cr.SqrtLoss(),
}
PENALTIES: dict[str, Callable[[Problem], Any]] = {
    "l1": lambda s: cr.L1(),
    "ridge": lambda s: cr.L2Squared(),
    "elastic-net": lambda s: cr.L1() + 0.5 * cr.L2Squared(),
    "norm": lambda s: cr.L2(),
    "linf": lambda s: cr.LInf(),
    "quadratic": lambda s: cr.Quadratic(differences(s.X.shape[1]).T @ differences(s.X.shape[1])),
    "group": lambda s: cr.GroupL2(_groups(s)),
    "sparse-group": lambda s: L1_RATIO * cr.L1() + (1 - L1_RATIO) * cr.GroupL2(_groups(s)),
    "latent": lambda s: cr.LatentGroupL2(_groups(s)),
    "rows": lambda s: cr.RowL2(),
    "nuclear": lambda s: cr.Nuclear(),
    "slope": lambda s: cr.SortedL1(s.slope_weights),
    "tv": lambda s: cr.TotalVariation(),
    "fused": lambda s: cr.L1() + 0.5 * cr.TotalVariation(),
}


def solve(problem: Problem, clock: Clock, **spellings: str) -> Solution:
    X, y, lams = problem.X, problem.y, problem.lams
    if X is None:
        penalty = _penalty(problem, **spellings)
        with clock:
            fit = cr.denoise(y, penalty, lam=float(lams[0]))
        return Solution([0.0], [fit.coef], note=f"route {fit.route}")
    model = _model(problem, **spellings)
    if problem.n_folds:
        return _cross_validate(model, problem, clock)
    if len(lams) == 1:
        return _fit(model, problem, clock)
    with clock:
        path = model.path(X, y, lams=lams)
    return Solution(path.intercepts, path.coefs, note=f"route {path[-1].route}")


def by_formula(problem: Problem, clock: Clock) -> Solution:
    """Cross-validation from a frame, which builds and standardizes the columns that the peers are given."""
    study, model = STUDIES[problem.study], _model(problem).replace(standardize=True)
    formula, given = study.formula, {"data": study.frame, "offset": study.offset, "lams": problem.lams}
    with clock:
        result = cr.cross_validate(model, formula, cv=problem.folds, **given)
    return Solution(result.path.intercepts, result.path.coefs * study.X.std(0), note=choice(problem, result.lam_min)[1])


def respelled(problem: Problem, clock: Clock, spelling: str) -> Solution:
    """A built-in penalty as an expression. The time that CVXPY takes to build that, once, is excused."""
    b, build = cp.Variable(problem.coef_shape), expressions.PENALTIES[problem.penalty][spelling]
    solution = solve(problem, clock, spelling=spelling)
    seconds = min(timeit.repeat(lambda: build(b, problem), number=1, repeat=2))
    return replace(solution, excused=seconds, note=f"{solution.note}, {seconds * 1e3:.3g} ms to build the expression")


def lambda_max(problem: Problem, clock: Clock, spelling: str) -> Solution:
    """Scored on a fit that is not timed. The value itself must be CVXPY's to four digits."""
    model = _model(problem, spelling)
    with clock:
        value = model.lambda_max(problem.X, problem.y)
    np.testing.assert_allclose(value, lam_max(problem), rtol=1e-4)
    fit = model.fit(problem.X, problem.y)
    return Solution([fit.intercept], [fit.coef])


def verify(problem: Problem, clock: Clock) -> Solution:
    model = _model(problem)
    with clock:
        report = cr.verify_equivalence(model, problem.X, problem.y)
    assert report.holds, report
    return Solution([report.constrained.intercept], [report.constrained.coef])


def constrained(problem: Problem, clock: Clock) -> Solution:
    """The constrained form, at the budget which has the same solution as the problem's strength."""
    budget = _model(problem).fit(problem.X, problem.y).penalty_value
    return _fit({"l1": cr.lasso, "ridge": cr.ridge}[problem.penalty](t=budget), problem, clock)


def _fit(model: Any, problem: Problem, clock: Clock) -> Solution:
    with clock:
        fit = model.fit(problem.X, problem.y)
    return Solution([fit.intercept], [fit.coef], note=f"route {fit.route}")


def _cross_validate(model: Any, problem: Problem, clock: Clock) -> Solution:
    """Scored on the refit, and at the other strengths on a path that is not timed."""
    from sklearn.model_selection import PredefinedSplit

    with clock:
        result = cr.cross_validate(model, problem.X, problem.y, cv=PredefinedSplit(problem.folds), lams=problem.lams)
    path = model.path(problem.X, problem.y, lams=problem.lams)
    intercepts, coefs = np.array(path.intercepts), np.array(path.coefs)
    index, note = choice(problem, result.lam_min)
    intercepts[index], coefs[index] = result.fit.intercept, result.fit.coef
    return Solution(intercepts, coefs, note=note)


def _model(problem: Problem, spelling: str = "", loss_spelling: str = "") -> Any:
    """Each part is the built-in, unless it is given a spelling."""
    loss = LOSSES[problem.loss](problem.tau)
    if loss_spelling:
        rows = expressions.LOSSES[problem.loss][loss_spelling]
        loss = cr.CustomLoss(lambda eta, y: rows(eta, y, problem.tau))
    if problem.penalty == "none":
        return cr.Model(loss)
    return cr.Model(loss, _penalty(problem, spelling), lam=float(problem.lams[0]))


def _penalty(problem: Problem, spelling: str = "") -> Any:
    if not spelling:
        return PENALTIES[problem.penalty](problem)
    expression = spelled(expressions.PENALTIES[problem.penalty], spelling)
    return cr.CustomPenalty(lambda b: expression(b, problem))


def _groups(problem: Problem) -> list[list[int]]:
    return [group.tolist() for group in problem.groups]

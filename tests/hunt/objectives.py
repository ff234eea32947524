"""Seeded problems of every part in awkward units and shapes, judged by the declaration's objective in clean units."""

from dataclasses import dataclass
from itertools import product

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import cvxreg as cr
from tests.hunt.verdict import REFUSED, RIGHT, WRONG, Verdict
from tests.support import LOSSES, ReferenceFailed, correlated, hold, response, rising, solve_declaration, solve_tightly

DEGREES = {"squared": 2, "huber": 2, "expectile": 2, "sqrt": 1, "quantile": 1, "quantiles": 1}
"""How the loss grows with the units of y, for the losses that have any."""


def envelope(b):
    """Has variables of its own."""
    roof = cp.Variable(b.shape)
    return cp.sum(roof) + cp.max(roof), [roof >= b, roof >= -0.5 * b]


def shifted(unit):
    """Is not least at 0, so that a small budget can be infeasible."""
    return cr.CustomPenalty(lambda b: cp.sum(cp.abs(b - 0.2 * unit)) / unit)


def draw_term(rng, p):
    """A function from the coefficients' unit to a penalty whose value does not depend on that unit."""
    labels = rng.integers(0, max(p // 3, 1), p)
    chain = [list(range(start, min(start + 4, p))) for start in range(0, max(p - 1, 1), 3)]
    weights = rng.choice([0.0, 0.5, 1.0, 3.0], p, p=[0.1 if p < 30 else 0.01, 0.3, 0.3, 0.3 if p < 30 else 0.39])
    some = rng.permutation(p)[: max(p // 2, 1)]
    degree_one = [
        cr.L1(),
        cr.L1(),
        cr.L1(),
        cr.L1(weights),
        cr.L2(),
        cr.LInf(),
        cr.GroupL2(labels),
        cr.GroupL2(labels, "sqrt_size"),
        cr.GroupL2(chain),
        cr.LatentGroupL2(chain),
        cr.RowL2(),
        cr.TotalVariation(),
        cr.TotalVariation(order=2),
        cr.L1().on(some),
        cr.CustomPenalty(rising),
        cr.CustomPenalty(envelope),
        cr.CustomPenalty(lambda b: cp.sum(cp.abs(b))),
        *([cr.SortedL1(), cr.Nuclear()] if p < 15 else []),
    ]
    degree_two = [cr.L2Squared(), cr.L2Squared(weights), cr.CustomPenalty(cp.sum_squares)]
    others = [
        lambda unit: cr.CustomPenalty(lambda b: cp.sum(cp.huber(b, 0.3 * unit)) / unit**2),
        shifted,
    ]
    makers = [lambda unit, a=a: a / unit for a in degree_one] + [lambda unit, a=a: a / unit**2 for a in degree_two]
    return (makers + others)[rng.integers(len(makers) + len(others))]


def draw_data(rng, loss, seed):
    n, p = [(40, 5), (80, 10), (15, 25), (400, 8), (30, 300), (3000, 9), (8, 2)][
        rng.choice(7, p=[0.3, 0.25, 0.2, 0.08, 0.06, 0.03, 0.08])
    ]
    X = correlated(n, p, seed, rho=rng.choice([0.0, 0.6, 0.99]))
    if rng.random() < 0.2:
        X = np.round(X) + (np.arange(n) % 2)[:, None] * (np.round(X).std(0) == 0)
    y = response(loss, X, seed)
    if loss.classifies:
        y[:3] = np.arange(3) % (3 if isinstance(loss, cr.MultinomialLoss) else 2)
        if rng.random() < 0.2 and y.max() == 1:  # nearly separated
            y[3:] = X[3:, 0] + 0.05 * rng.standard_normal(n - 3) > np.median(X[:, 0])
    elif rng.random() < 0.2:
        y = np.round(y)
    if rng.random() < 0.15:
        X[:, -1] = X[:, 0]
    if p > 3 and rng.random() < 0.15:
        X[:, 3] = 14.62
    data = {}
    if rng.random() < 0.3:
        data["sample_weight"] = np.concatenate([np.ones(3), rng.integers(0, 4, n - 3)])
    if rng.random() < 0.15:
        data["offset"] = 0.3 * rng.standard_normal(n)
    return X, y, data


@dataclass
class Case:
    """One problem as the user gives it, and its twin in clean units. Coefficients are `unit` times the twin's."""

    model: cr.Model
    X: object
    y: np.ndarray
    data: dict
    twin: cr.Model
    twin_data: tuple
    unit: np.ndarray
    y_unit: float
    loss_unit: float
    sizes: np.ndarray
    """How small the twin's penalty makes each coefficient."""
    form: str
    share: float
    """A budget's multiple of what the penalized fit spends."""
    description: str


def draw(seed):
    rng = np.random.default_rng(seed)
    name = rng.choice([*LOSSES, "squared", "squared", "squared", "logistic"])
    loss = LOSSES[name]
    X, y, data = draw_data(rng, loss, seed)
    p = X.shape[1]
    options = {"intercept": bool(rng.random() < 0.85), "standardize": bool(rng.random() < 0.2)}
    style = rng.choice(["clean", "global", "mixed"], p=[0.3, 0.45, 0.25])
    x_unit, y_unit = 10.0 ** rng.integers(-8, 9, 2) if style != "clean" else (1.0, 1.0)
    y_unit = y_unit if name in DEGREES else 1.0
    mixed = 10.0 ** rng.integers(-8, 9, p) if style == "mixed" else np.ones(p)
    if not options["standardize"]:  # the twin's penalty then spans these units, and Clarabel fails on 16 decades
        mixed = mixed**0.375
    x_unit = 1.0 if style == "mixed" else x_unit
    loss_unit, unit = y_unit ** DEGREES.get(name, 0), y_unit / x_unit
    seen = y_unit if options["standardize"] else unit
    stretch = sp.diags_array(1 / mixed)

    terms = [(draw_term(rng, p), rng.choice([1.0, 0.3])) for _ in range(rng.choice([1, 1, 2, 3]))]
    penalty, twin_penalty = (sum(c * make(u) for make, c in terms) for u in (seen, 1.0))
    if style == "mixed" and not options["standardize"]:
        twin_penalty = twin_penalty.of(stretch)
    constraints, twin_constraints = [], []
    if rng.random() < 0.15:
        lower, upper = rng.choice([-np.inf, -0.3, 0.0], p), rng.choice([np.inf, 0.4], p)
        constraints.append(cr.Bounds(lower * unit / mixed, upper * unit / mixed))
        twin_constraints.append(cr.Bounds(lower, upper))
    elif rng.random() < 0.1:
        total = rng.choice([0.0, 1.0])
        constraints.append(cr.LinearConstraint(mixed, total * unit, total * unit))
        twin_constraints.append(cr.LinearConstraint(np.ones(p), total, total))

    lam = rng.choice([1e-3, 0.02, 0.1, 0.5, 30.0])
    user_loss = cr.HuberLoss(loss.delta * y_unit) if name == "huber" else loss
    model = cr.Model(user_loss, penalty, lam=lam * loss_unit, constraints=constraints, **options)
    twin = cr.Model(loss, twin_penalty, lam=lam, constraints=twin_constraints, **options)
    user_X = X * x_unit * mixed
    user_X = sp.csr_array(user_X) if rng.random() < 0.15 else user_X
    user_data = {key: value * (y_unit if key == "offset" else 1) for key, value in data.items()}
    user_y = y * y_unit if name in DEGREES else y
    form = rng.choice(["penalty", "budget", "knot"], p=[0.6, 0.3, 0.1])
    share = rng.choice([1.0, 1.3] if constraints or any(make is shifted for make, _ in terms) else [0.5, 1, 3])
    words = f"{form}, {model!r}, {X.shape[0]} x {p}, {style} units"
    units = unit / mixed, y_unit, loss_unit, np.ones(p) if options["standardize"] else np.minimum(mixed, 1)
    return Case(model, user_X, user_y, user_data, twin, (X, y, data), *units, form, share, words)


def twin_values(case, coef, intercept):
    """The twin's loss and penalty at the given coefficients, and by how much they break its constraints."""
    X, y, data = case.twin_data
    plain = case.twin.replace(penalty=None, standardize=False).to_cvxpy(X, y, **data)
    hold(plain.problem, [(plain.coef, coef)] + [(plain.intercept, intercept)] * case.twin.intercept)
    broken = max((np.max(each.violation()) for each in plain.problem.constraints), default=0.0)
    declared = case.twin.replace(constraints=()).as_constrained(0.0).to_cvxpy(X, y, **data)
    spending = declared.budget_constraints[0].args[0]
    made = {v.id for v in spending.variables()} - {declared.coef.id}
    own = [each for each in declared.problem.constraints[1:] if made & {v.id for v in each.variables()}]
    hold(cp.Problem(cp.Minimize(spending), own), [(declared.coef, coef)])
    return plain.problem.objective.value, spending.value, broken


def judge(case):
    X, y, data = case.twin_data
    model, twin, fit = case.model, case.twin, None
    try:
        if case.form == "knot" and 0 < (top := model.lambda_max(case.X, case.y, **case.data)) < np.inf:
            model, twin = model.replace(lam=top), twin.replace(lam=top / case.loss_unit)
        fit = model.fit(case.X, case.y, **case.data)
        if case.form == "budget" and fit.penalty_value > 1e-6:
            model, twin = (each.as_constrained(fit.penalty_value * case.share) for each in (model, twin))
            fit = model.fit(case.X, case.y, **case.data)
    except cr.UnboundedError:
        return _judge_unbounded(twin, X, y, data)
    except cr.CvxregError as error:
        return Verdict(REFUSED, f"{type(error).__name__}: {error}")
    coef = fit.coef / case.unit.reshape(-1, *[1] * (fit.coef.ndim - 1))
    loss, spent, broken = twin_values(case, coef, np.asarray(fit.intercept) / case.y_unit)
    ours = loss + (twin.lam * spent if twin.penalty else 0)
    slack = 1e-7 * abs(ours) + 1e-9
    if not abs(fit.objective / case.loss_unit - ours) <= slack:
        return Verdict(WRONG, f"it reports the objective {fit.objective / case.loss_unit} but attains {ours}")
    if twin.budgets and spent > twin.budgets[0].t * (1 + 1e-7):
        return Verdict(WRONG, f"it spends {spent} of {twin.budgets[0].t}")
    if broken > 1e-7:
        return Verdict(WRONG, f"it breaks a constraint by {broken:.1e}")
    # Mixed units leave the twin's penalty badly scaled, so the reference may need other units to come as low.
    failure = None
    for sizes, scale in product((np.ones_like(case.sizes), case.sizes), (1.0, max(abs(ours), 1e-9))):
        try:
            best = _reference(case, twin, sizes, scale)
        except ReferenceFailed as error:
            failure = error
            continue
        if ours > best + slack:
            return Verdict(WRONG, f"its objective is {ours} against {best}, by {fit.route}")
        if best <= ours + 10 * slack:
            return Verdict(RIGHT)
        failure = ReferenceFailed(f"its objective is {best}, and the fit's is {ours}")
    raise failure


def _reference(case, twin, sizes, scale):
    """The objective at Clarabel's solution of the declaration, with coefficients and objective in these units."""
    X, y, data = case.twin_data
    declared = twin.to_cvxpy(X, y, **data)
    coef = cp.multiply(sizes.reshape(-1, *[1] * (declared.coef.ndim - 1)), cp.Variable(declared.coef.shape))
    objective, *constraints = (
        each.tree_copy({id(declared.coef): coef})
        for each in (declared.problem.objective, *declared.problem.constraints)
    )
    solve_tightly(cp.Problem(objective * (1 / scale), constraints))
    loss, spent, broken = twin_values(case, coef.value, declared.intercept.value)
    overspent = max(spent - twin.budgets[0].t, 0) if twin.budgets else 0.0
    if broken > 1e-7 or (twin.budgets and overspent > 1e-5 * twin.budgets[0].t):
        raise ReferenceFailed("its solution is infeasible")
    # A little overspending is charged at the multiplier.
    return loss + (overspent * scale * np.sum(constraints[0].dual_value) if twin.budgets else twin.lam * spent)


def _judge_unbounded(twin, X, y, data):
    """With no minimiser, a solver in a wide ball drifts far out, or drives the loss to 0."""
    declared = solve_declaration(twin.replace(constraints=[*twin.constraints, cr.L2() <= 1e3]), X, y, **data)
    size, vanishes = np.abs(declared.coef.value).max(), abs(declared.problem.value) < 1e-8
    if size > 4 or vanishes:
        return Verdict(RIGHT)
    return Verdict(WRONG, f"it is called unbounded, but the declaration's solution has size {size}")

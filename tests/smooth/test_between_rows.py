"""`NonCrossing` holds between the rows of smooth terms, at no more cost than its declaration allows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cvxreg as cr
from cvxreg import Kernel, Spline


def table(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(0, 1, (n, 3)), columns=list("abc")).assign(g=rng.choice(list("uv"), n), one=3.0)
    frame.loc[:1, ["a", "b", "c"]] = [[0.0] * 3, [1.0] * 3]
    noise = (0.02 + (frame.a > 0.3)) * 0.4 * rng.normal(size=n)
    return frame.assign(when=1.7e9 + 1e7 * frame.a, y=np.sin(12 * frame.a) * (frame.a > 0.3) + frame.b**2 + noise)


FRAME, NEW = table(50, 3), table(5000, 4)
LEVELS, ORDERED = cr.QuantileLoss([0.5, 0.3, 0.7]), [cr.NonCrossing()]


def additive(*terms, **options):
    return cr.Additive(LEVELS, terms, **{"constraints": ORDERED, "lam": 0.01} | options)


def least_gap(result):
    return np.diff(result.predict(NEW)[..., [1, 0, 2]]).min()


@pytest.mark.parametrize(
    ("model", "terms"),
    [
        (additive(Spline("a")), "1"),
        (additive(Spline("when")), "c"),
        (additive(Spline("a", knots=6), Spline("b", knots=4), intercept=False), "g"),
        (additive(Spline("a", knots=9, penalty="tv"), Spline("b", knots=5, penalty="tv", degree=0)), "1"),
        (additive(Kernel("a", bandwidth=0.05, centres=25)), "1"),
        (additive(Kernel("a", kernel="laplace", centres=12), Spline("b", knots=3, shape="increasing")), "1"),
        (additive(Kernel(["a", "b"], centres=15)), "1"),
        (additive(Spline("b", knots=3)), "bs(a, df=4) * c"),
        (cr.Model(LEVELS, constraints=ORDERED), "bs(a, df=12)"),
        (cr.Model(LEVELS, constraints=ORDERED), "ns(a, 4) * g + poly(b, 2)"),
        (cr.Model(LEVELS, constraints=ORDERED), "cr(a, 3) * bs(np.exp(b), df=3, degree=1)"),
    ],
)
def test_levels_are_in_order_between_the_rows(model, terms):
    formula = f"y ~ {terms}"
    fit, at_rows = (model.replace(constraints=[cr.NonCrossing(at)]).fit(formula, data=FRAME) for at in (None, FRAME))
    assert least_gap(at_rows) < -1e-5 and least_gap(pickle.loads(pickle.dumps(fit))) > -1e-9
    assert fit.coef.shape == at_rows.coef.shape and fit.feature_names == at_rows.feature_names
    assert fit.objective == pytest.approx(model.to_cvxpy(formula, data=FRAME).problem.solve("CLARABEL"), rel=1e-5)


def test_the_order_costs_what_a_fine_grid_does():
    model, grid = additive(Spline("a", knots=8)), {"a": np.linspace(0, 1, 2000)}
    on_grid = model.replace(constraints=[cr.NonCrossing(grid)]).fit("y ~ 1", data=FRAME)
    assert model.fit("y ~ 1", data=FRAME).objective == pytest.approx(on_grid.objective, rel=1e-4)


@pytest.mark.parametrize("intercept", [True, False])
def test_other_parts_keep_their_meaning(intercept):
    far = FRAME[:2].assign(c=[-1, 2])
    constraints = [cr.Bounds(upper={"c": -0.1}), *ORDERED, cr.L1() <= 0.4, cr.NonCrossing(far)]
    model = cr.Model(LEVELS, cr.GroupL2(), lam=0.002, constraints=constraints, standardize=True, intercept=intercept)
    options = {"data": FRAME, "sample_weight": np.arange(50) % 4, "offset": "b"}
    fit, declared = (each("y ~ bs(a, df=4) + c + one", **options) for each in (model.fit, model.to_cvxpy))
    assert fit.objective == pytest.approx(declared.problem.solve("CLARABEL"), rel=1e-6)
    assert fit.multipliers == pytest.approx([declared.budget_constraints[0].dual_value], abs=1e-5)
    assert repr(fit.model) == repr(model) and [len(dual) for dual in fit.duals[::2]] == [6, 2]


def test_paths_and_folds_keep_the_order():
    model = additive(Spline("a", knots=4), Spline("b", knots=2))
    search = cr.cross_validate(model, "y ~ 1", data=FRAME, cv=2, lams=[1, 0.01])
    assert least_gap(search.path) > -1e-9
    assert search.path[1].objective == pytest.approx(model.fit("y ~ 1", data=FRAME).objective, rel=1e-7)
    assert_allclose(cr.bootstrap(search.fit, "y ~ 1", data=FRAME, n_resamples=2).estimate, search.fit.parameters)


@pytest.mark.parametrize("count", [5, 8])
def test_a_kernel_of_many_columns_keeps_the_order(count):
    X, new = np.split(np.random.default_rng(0).random((1050, count)), [50])
    fit = additive(Kernel(range(count), centres=10)).fit(X, FRAME.y)
    assert np.diff(fit.predict(new.clip(X.min(0), X.max(0)))[:, [1, 0, 2]]).min() > -1e-9

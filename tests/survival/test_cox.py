"""Cox's model against statsmodels and against the partial likelihood's definition."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import cvxreg as cr
from tests.survival.support import LAYOUTS, by_definition, survival_data

TIES = ["efron", "breslow"]
COX, BY_SITE = cr.CoxLoss(), cr.CoxLoss(strata="site")


def phreg(X, y, site=None, ties="efron", offset=None):
    entry = y[:, 0] if y.shape[1] == 3 else None
    return PHReg(y[:, -2], X, y[:, -1], entry, site, offset, ties)


@pytest.mark.parametrize("ties", TIES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_matches_statsmodels(layout, ties):
    X, y, site = survival_data(**layout)
    offset = np.sin(np.arange(len(y)))
    fit = cr.Model(cr.CoxLoss(ties, "site")).fit(X, y, offset=offset, data={"site": site})
    other = phreg(X, y, site, ties, offset).fit()
    assert_allclose(fit.coef, other.params, rtol=1e-7)
    assert_allclose(fit.loss_value, -other.llf / len(y), rtol=1e-12)
    assert fit.route == "Newton > closed form"
    assert (fit.intercept, fit.model.intercept, fit.rank) == (0, False, 4)
    assert_allclose(fit.predict(X, offset), np.exp(X @ fit.coef + offset))


@pytest.mark.parametrize("ties", TIES)
@pytest.mark.parametrize("layout", LAYOUTS[1::3])
def test_weighted_fits_and_the_declaration_match_the_definition(layout, ties):
    X, y, site = survival_data(40, **layout)
    weight, b = np.random.default_rng(1).uniform(0.2, 3, len(y)), cp.Variable(4)
    problem = cp.Problem(cp.Minimize(by_definition(X @ b, y, site, weight, ties) + 0.05 * cp.norm1(b)))
    problem.solve(cp.CLARABEL)
    model, given = cr.lasso(0.05, loss=cr.CoxLoss(ties, "site")), {"sample_weight": weight, "data": {"site": site}}
    fit, declared = model.fit(X, y, **given), model.to_cvxpy(X, y, **given)
    assert fit.route == "Newton > active set"
    assert_allclose([fit.objective, declared.problem.solve(cp.CLARABEL)], problem.value, rtol=1e-6)
    assert_allclose([b.value, declared.coef.value], [fit.coef] * 2, atol=5e-4)
    for solver in ("conic", "CLARABEL", "cd"):
        assert_allclose(model.fit(X, y, solver=solver, **given).coef, fit.coef, atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        cr.ridge(0.1),
        cr.elastic_net(0.05, standardize=True),
        cr.group_lasso([[0, 1], [2, 3], [4, 5]], 0.1),
        cr.fused_lasso(0.02, 0.05),
        cr.lasso(t=0.8),
        cr.lasso(0.02, constraints=cr.Bounds(lower=0)),
        cr.Model(COX, cr.SortedL1(np.linspace(1, 0.2, 6)), lam=0.05),
        cr.Model(COX, cr.CustomPenalty(cp.log_sum_exp), lam=0.1),
    ],
    ids=repr,
)
def test_any_penalty(model):
    X, y, _ = survival_data(50, 6, tied=True)
    model = model.replace(loss=COX)
    fit, declared = model.fit(X, y), model.to_cvxpy(X, y)
    assert_allclose(fit.objective, declared.problem.solve(cp.CLARABEL), rtol=1e-6)
    assert_allclose(fit.coef, declared.coef.value, atol=5e-4)
    assert fit.route.startswith("Newton")
    assert "failed" not in fit.route


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
def test_a_wide_path_meets_the_conditions_of_statsmodels_score(wrap):
    X, y, _ = survival_data(60, 400, tied=True)
    X *= np.random.default_rng(0).random(X.shape) < 0.5
    path, other = cr.lasso(loss=COX).path(wrap(X), y, n_lams=20), phreg(X, y)
    assert set(path.routes) == {"working set > Newton > active set"}
    assert_allclose(path.lams[0], np.abs(other.score(np.zeros(400))).max() / 60, rtol=1e-7)
    for fit in (path[5], path[19]):
        pull = other.score(fit.coef) / 60 / fit.lam
        assert np.abs(pull).max() < 1 + 1e-6
        assert_allclose(pull[fit.coef != 0], np.sign(fit.coef[fit.coef != 0]), atol=1e-6)


def test_breslow_weights_count_rows():
    X, y, _ = survival_data(tied=True)
    counts, model = np.arange(len(y)) % 4, cr.lasso(loss=cr.CoxLoss("breslow"))
    weighted, repeated = model.path(X, y, sample_weight=counts), model.path(X.repeat(counts, 0), y.repeat(counts, 0))
    assert_allclose(weighted.coefs, repeated.coefs, atol=1e-6)
    assert_allclose(weighted.objectives, repeated.objectives)


def test_cutting_rows_at_event_times_changes_nothing():
    X, y, _ = survival_data(tied=True)
    long = y[:, 0] > 0.4
    cut = np.vstack([np.column_stack([0.4 * long, y]), np.tile([0, 0.4, 0], (long.sum(), 1))])
    model = cr.Model(COX)
    assert_allclose(model.fit(np.vstack([X, X[long]]), cut).coef, model.fit(X, y).coef, rtol=1e-7)


def test_a_huge_hazard_that_has_left_the_risk_set_costs_no_digits():
    X, y, site = survival_data(40, delayed=True)
    offset = 2000 * y[:, 0] / y[:, 0].max()
    fit = cr.ridge(0.1, loss=COX).fit(X, y, offset=offset)
    assert_allclose(fit.loss_value, by_definition(cp.Constant(X @ fit.coef + offset), y, site).value, rtol=1e-12)


def test_units_origins_and_idle_columns():
    X, y, site = survival_data(strata=3)
    model, data, units = cr.Model(BY_SITE), {"site": site}, np.array([1e-8, 1, 1e8, 1])
    plain = model.fit(X, y, data=data)
    moved = np.column_stack([X * units + [0, 1e6, 0, 0], np.full(len(y), 14.62), 0.1 + site / 3])
    fit = model.fit(moved, y * [1e9, 1], data=data)
    assert_allclose(fit.coef[:4] * units, plain.coef, rtol=1e-6)
    assert not fit.coef[4:].any()
    assert_allclose(fit.inference.standard_errors[:4] * units, plain.inference.standard_errors, rtol=1e-6)
    assert np.isnan(fit.inference.standard_errors[4:]).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("solver", ["auto", "conic"])
def test_a_monotone_likelihood_is_unbounded(layout, solver):
    X, y, site = survival_data(40, **layout)
    X, data = np.column_stack([X, (y[:, -1] == 0) & (X[:, 3] > 2)]), {"site": site}
    with pytest.raises(cr.UnboundedError, match="monotone"):
        cr.Model(BY_SITE).fit(X, y, data=data, solver=solver)
    with pytest.raises(cr.UnboundedError, match="monotone"):
        cr.Model(BY_SITE, cr.L1().on([0, 1]), lam=0.1).fit(X, y, data=data, solver=solver)
    assert cr.ridge(1e-4, loss=BY_SITE).fit(X, y, data=data, solver=solver).coef[-1] < 0


def test_every_way_to_give_the_response_and_the_strata():
    X, y, site = survival_data(tied=True, strata=3)
    frame = pd.DataFrame(X, range(100, 180), list("abcd")).assign(d=np.where(X[:, 3] > 2, "high", "low"))
    frame = frame.assign(site=np.array(list("xyz"))[site], time=y[:, 0], died=y[:, 1] == 1)
    X[:, 3] = frame.d == "low"
    model, expected = cr.Model(BY_SITE), phreg(X, y, site).fit().params
    records = np.rec.fromarrays([y[:, 1] == 1, y[:, 0]])
    fits = [
        model.fit("Surv(time, died) ~ .", data=frame),
        model.fit("Surv(time, died + 1) ~ a + b + c + d", frame),
        model.fit(X, frame[["site", "time", "died"]]),
        model.fit(frame[["a", "b", "site", "c"]].assign(d=X[:, 3]), y.tolist()),
        model.fit(X, records, data=frame),
    ]
    assert_allclose([fit.coef for fit in fits], [expected] * 5, rtol=1e-7)
    assert_allclose(fits[0].predict(frame), fits[3].predict(frame.assign(d=X[:, 3])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y[:, 0], "1 column, but"),
        (lambda y: y[:, ::-1], "last column"),
        (lambda y: y + [0, 1], "status == 2"),
        (lambda y: y * [1, 0], "no event"),
        (lambda y: y[:, [0, 0, 1]], "never at risk"),
    ],
)
def test_a_bad_response_is_refused(change, message):
    X, y, _ = survival_data()
    with pytest.raises(cr.InputError, match=message):
        cr.Model(COX).fit(X, change(y))


def test_bad_options_are_refused():
    X, y, site = survival_data()
    with pytest.raises(cr.InputError, match="breslow"):
        cr.CoxLoss("exact")
    with pytest.raises(cr.InputError, match="must name one column"):
        cr.CoxLoss(strata=site)
    with pytest.raises(cr.InputError, match="not a column"):
        cr.Model(BY_SITE).fit(X, y)
    with pytest.raises(cr.InputError, match="missing value"):
        cr.Model(BY_SITE).fit(X, y, data={"site": [None, *site[1:]]})


@pytest.mark.parametrize("ties", TIES)
@pytest.mark.parametrize("layout", LAYOUTS[::4])
def test_the_sandwich_is_the_infinitesimal_jackknife(layout, ties):
    """A cluster's influence is the derivative of the fit in its weight, which under Efron's rule holds between ties."""
    X, y, site = survival_data(60, 3, **layout)
    groups = np.unique(y[:, -2], return_inverse=True)[1] % 6
    model, data = cr.Model(cr.CoxLoss(ties, "site")), {"site": site}
    weight = 1.0 + groups % 2
    fit = model.fit(X, y, sample_weight=weight, data=data)
    refit = lambda by: model.fit(X, y, sample_weight=weight * (1 + by), data=data, tol=1e-12).coef
    moves = np.array([refit(1e-4 * (groups == g)) - refit(-1e-4 * (groups == g)) for g in range(6)]) / 2e-4
    found = cr.sandwich(fit, X, y, groups, sample_weight=weight, data=data)
    assert_allclose(found.standard_errors**2, (moves**2).sum(0) * 6 / 5 * 59 / 57, rtol=1e-5)
    alone = cr.sandwich(fit, X, y, np.arange(60), sample_weight=weight, data=data)
    assert_allclose(fit.inference.standard_errors, alone.standard_errors)


def test_the_translation_to_glmnet_and_back():
    X, y, _ = survival_data(tied=True)
    model = cr.conventions.from_glmnet(0.1, y, alpha=0.5, family="cox")
    assert_allclose(
        model.fit(X, y).coef, cr.elastic_net(0.1, loss=cr.CoxLoss("breslow"), standardize=True).fit(X, y).coef
    )
    expected = {"family": "cox", "lambda": 0.1, "alpha": 0.5, "standardize": True, "cox.ties": "breslow"}
    assert cr.conventions.to_glmnet(model, y) == pytest.approx(expected)

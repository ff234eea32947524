"""Gamma, Tweedie and negative binomial losses, against statsmodels, SciPy and scikit-learn."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from sklearn import linear_model

import cvxreg as cr
from cvxreg import conventions
from tests.support import correlated

N = 150
X, OFFSET, COUNTS = correlated(N, 4), np.sin(np.arange(N)), 1 + np.arange(N) % 3
MEAN = np.exp(1 + OFFSET + X @ [0.5, -0.4, 0, 0])
rng = np.random.default_rng(0)
FAMILIES = {
    "gamma": (cr.GammaLoss(), sm.families.Gamma(sm.families.links.Log()), 500 * rng.gamma(2, MEAN / 2)),
    "tweedie": (cr.TweedieLoss(1.4), sm.families.Tweedie(var_power=1.4), rng.gamma(rng.poisson(MEAN / 2), 2)),
    "negative binomial": (
        cr.NegativeBinomialLoss(2.5),
        sm.families.NegativeBinomial(alpha=0.4),
        rng.poisson(rng.gamma(2.5, MEAN / 2.5)),
    ),
}
each_family = pytest.mark.parametrize(("loss", "family", "y"), FAMILIES.values(), ids=FAMILIES)


@each_family
def test_fits_errors_and_criteria_match_statsmodels(loss, family, y):
    given = {"sample_weight": COUNTS, "frequency_weights": True, "offset": OFFSET}
    fit, rows = cr.Model(loss).fit(X, y, **given), np.arange(N).repeat(COUNTS)
    peer = sm.GLM(y[rows], sm.add_constant(X[rows]), family, offset=OFFSET[rows])
    theirs = peer.fit(tol=1e-13)
    assert_allclose(fit.parameters, theirs.params, atol=1e-6)
    assert_allclose(fit.predict(X, OFFSET)[rows], theirs.fittedvalues, rtol=1e-5)
    robust = peer.fit(theirs.params, method="newton", cov_type="HC0").bse * np.sqrt(len(rows) / (len(rows) - 5))
    assert_allclose(fit.inference.standard_errors, robust, rtol=1e-5)
    found = cr.information_criteria(fit, X, y, **given)
    assert_allclose([found.aic[0], found.bic[0]], [theirs.aic, theirs.bic_llf], rtol=1e-6)


@each_family
def test_folds_are_scored_by_deviance_and_a_path_finds_the_columns(loss, family, y):
    folds, model = [(np.arange(100), np.arange(100, N))], cr.lasso(0.02, loss=loss)
    result = cr.cross_validate(model, X, y, cv=folds, lams=[0.02], offset=OFFSET, scoring="deviance")
    mean = model.fit(X[:100], y[:100], offset=OFFSET[:100]).predict(X[100:], OFFSET[100:])
    assert result.scores[0, 0] == pytest.approx(family.deviance(y[100:], mean) / 50, rel=1e-6)
    path = model.path(X, y, offset=OFFSET, n_lams=10, min_ratio=0.02)
    best = cr.information_criteria(path, X, y, offset=OFFSET).best("bic")
    assert not path.coefs[0].any() and best.coef[0] > 0.2 and best.coef[1] < -0.1


@pytest.mark.parametrize("power", [1.02, 1.5, 1.95])
@pytest.mark.parametrize("dispersion", [0.002, 1, 30])
def test_the_tweedie_density_is_a_poisson_sum_of_gammas(power, dispersion):
    loss, y, mean = cr.TweedieLoss(power), np.array([0, 0.01, 2.5, 40]), 3.0
    rate, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    terms = np.arange(1, 40_000)[:, None]
    sums = stats.gamma.logpdf(y[1:], terms * shape, scale=mean / (rate * shape))
    expected = np.r_[-rate, logsumexp(stats.poisson.logpmf(terms, rate) + sums, axis=0)]
    found = loss.value(np.full(4, np.log(mean)), y) / dispersion + loss.log_normalizer(y, dispersion)
    assert_allclose(-found, expected, rtol=1e-8)


def test_the_ends_of_the_families_are_other_losses():
    counts, amounts = FAMILIES["negative binomial"][2], FAMILIES["gamma"][2]
    for loss, same, y in [
        (cr.TweedieLoss(1), cr.PoissonLoss(), counts),
        (cr.NegativeBinomialLoss(1e8), cr.PoissonLoss(), counts),
        (cr.TweedieLoss(2), cr.GammaLoss(), amounts),
    ]:
        ours, theirs = (cr.cross_validate(cr.lasso(loss=each), X, y, cv=2, lams=[0.05]) for each in (loss, same))
        assert_allclose(ours.fit.parameters, theirs.fit.parameters, atol=1e-5)
        assert_allclose(ours.scores, theirs.scores, rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_unit_of_an_amount_moves_only_the_intercept(unit):
    for loss, _, y in (FAMILIES["gamma"], FAMILIES["tweedie"]):
        plain, scaled = (cr.lasso(0.03 * each ** (2 - loss.power), loss=loss).fit(X, each * y) for each in (1, unit))
        assert_allclose(scaled.parameters - plain.parameters, [np.log(unit), 0, 0, 0, 0], atol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [linear_model.GammaRegressor(), linear_model.TweedieRegressor(power=1.3), linear_model.TweedieRegressor()],
    ids=repr,
)
def test_scikit_learn_translates_both_ways(estimator):
    y = FAMILIES["gamma"][2] / 500
    estimator.set_params(alpha=0.3, solver="newton-cholesky", tol=1e-12).fit(X, y, COUNTS)
    model = conventions.from_sklearn(estimator, y, sample_weight=COUNTS)
    assert_allclose(model.fit(X, y, sample_weight=COUNTS).coef, estimator.coef_, atol=1e-6)
    back = conventions.to_sklearn(model, y, sample_weight=COUNTS).set_params(tol=1e-10)
    assert_allclose(back.fit(X, y, COUNTS).coef_, estimator.coef_, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("Gamma(link = 'log')", "gamma"),
        ("tweedie(1.4, 0)", "tweedie"),
        ("MASS::negative.binomial(2.5)", "negative binomial"),
    ],
)
def test_glmnet_translates_both_ways(family, name):
    loss, _, y = FAMILIES[name]
    model = conventions.from_glmnet(0.1, alpha=0.5, family=family)
    assert_allclose(model.fit(X, y).coef, cr.elastic_net(0.1, l1_ratio=0.5, loss=loss, standardize=True).fit(X, y).coef)
    arguments = conventions.to_glmnet(model, y)
    assert repr(conventions.from_glmnet(arguments.pop("lambda"), **arguments)) == repr(model)


def test_bad_input():
    y = FAMILIES["tweedie"][2]
    for message, call in [
        ("between 1 and 2", lambda: cr.TweedieLoss(3)),
        ("finite number", lambda: cr.TweedieLoss(np.nan)),
        ("must be positive", lambda: cr.NegativeBinomialLoss(0)),
        (f"y is 0 at row {y.argmin()}.*TweedieLoss", lambda: cr.Model(cr.GammaLoss()).fit(X, y)),
        ("negative at row", lambda: cr.Model(cr.NegativeBinomialLoss(1)).fit(X, y - 1)),
        ('Gamma.link="log"', lambda: conventions.from_glmnet(0.1, family="Gamma()")),
        ("not convex", lambda: conventions.from_sklearn(linear_model.TweedieRegressor(link="log"), y)),
        ("no estimator", lambda: conventions.to_sklearn(cr.ridge(loss=cr.NegativeBinomialLoss(1)), y)),
    ]:
        with pytest.raises(cr.InputError, match=message):
            call()
    for name in ("tweedie", "negative binomial"):
        with pytest.raises(cr.UnboundedError):
            cr.Model(FAMILIES[name][0]).fit(np.c_[X, y == 0], y)

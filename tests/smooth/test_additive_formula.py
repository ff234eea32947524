"""`Additive` from a formula is `Additive` on the columns that the formula gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cvxreg as cr

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": rng.uniform(1, 7, 90), "g": rng.choice(list("abc"), 90), "t": rng.uniform(1, 2, 90)})
FRAME["y"] = rng.poisson(FRAME.t * np.exp(np.sin(FRAME.x) + (FRAME.g == "b")))
CODED = pd.get_dummies(FRAME[["x", "g"]], drop_first=True)
FORMULA, OFFSET = "y ~ g + offset(log(t))", np.log(FRAME.t)
MODEL = cr.Additive(cr.PoissonLoss(), cr.Spline("x", knots=4))


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x + g + offset(log(t))", "y ~ . - t + offset(log(t))"])
def test_factors_are_the_linear_part(formula):
    fit, want = MODEL.fit(formula, data=FRAME), MODEL.fit(CODED, FRAME.y, offset=OFFSET)
    assert_allclose(fit.parameters, want.parameters, atol=1e-8)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(FRAME[:4]), want.predict(CODED[:4], OFFSET[:4]), rtol=1e-8)
    assert list(MODEL.components(fit, FRAME)) == ["g", "spline(x)"]


def test_a_smooth_term_may_name_an_expression_and_the_intercept_may_go():
    model = cr.Additive(cr.SquaredLoss(), cr.Spline("np.log(x)", knots=3))
    fit, logged = model.fit("y ~ g - 1", data=FRAME), CODED.assign(x=np.log(FRAME.x))
    assert fit.intercept == 0 and fit.feature_names[:3] == ("g[a]", "g[b]", "g[c]")
    assert_allclose(
        fit.predict(FRAME), model.replace(terms=cr.Spline("x", knots=3)).fit(logged, FRAME.y).predict(logged)
    )
    assert cr.degrees_of_freedom(model.replace(intercept=False).fit("y ~ g", FRAME), "y ~ g", FRAME) == pytest.approx(
        cr.degrees_of_freedom(fit, "y ~ g - 1", data=FRAME)
    )
    assert model.fit("y ~ 1", data=FRAME).feature_names[0] == "spline(np.log(x))[0]"


def test_a_factor_is_one_group():
    got = MODEL.replace(penalty=cr.GroupL2(), lam=0.1).fit("y ~ g", data=FRAME)
    assert_allclose(got.coef, MODEL.replace(penalty=cr.GroupL2([[0, 1]]), lam=0.1).fit(CODED, FRAME.y).coef, atol=1e-7)


def test_resampling_and_criteria_take_the_formula():
    fit, path = MODEL.fit(FORMULA, data=FRAME), MODEL.path(FORMULA, data=FRAME, lams=[1, 0.1])
    coded = {"X": CODED, "y": FRAME.y, "offset": OFFSET}
    got = cr.cross_validate(MODEL, FORMULA, data=FRAME, cv=3, lams=[1, 0.1])
    assert_allclose(got.scores, cr.cross_validate(MODEL, **coded, cv=3, lams=[1, 0.1]).scores, rtol=1e-7)
    assert_allclose(got.fit.predict(FRAME), MODEL.replace(lam=got.fit.lam).fit(FORMULA, data=FRAME).predict(FRAME))
    want = cr.bootstrap(MODEL, **coded, n_resamples=3).replicates
    for each in (MODEL, fit):
        assert_allclose(cr.bootstrap(each, FORMULA, data=FRAME, n_resamples=3).replicates, want, atol=1e-6)
    assert_allclose(cr.bootstrap(fit, FRAME, FRAME.y, n_resamples=3).replicates, want, atol=1e-6)
    freedom = cr.degrees_of_freedom(MODEL.path(**coded, lams=[1, 0.1]), **coded)
    assert_allclose(cr.degrees_of_freedom(path, FORMULA, data=FRAME), freedom, rtol=1e-6)


def test_a_prediction_interval_takes_the_formula():
    model = MODEL.replace(loss=cr.QuantileLoss([0.2, 0.8]), lam=1.0)
    got, want = cr.prediction_interval(model, "y ~ g", data=FRAME), cr.prediction_interval(model, CODED, FRAME.y)
    assert_allclose(got.predict(FRAME), want.predict(CODED), atol=1e-6)

"""`compare_models` over a grid of arguments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import GridSearchCV, KFold

import cvxreg as cr
from tests.support import make_data


def test_a_grid_over_lambda_matches_grid_search():
    X, y = make_data()
    lams, ratios = np.geomspace(1, 0.01, 3), [0.2, 0.9]
    ours = cr.compare_models(cr.elastic_net, X, y, grid={"lam": lams, "l1_ratio": ratios}, cv=KFold(3), scoring="mse")
    search = GridSearchCV(
        ElasticNet(tol=1e-12), {"alpha": lams, "l1_ratio": ratios}, scoring="neg_mean_squared_error", cv=KFold(3)
    )
    theirs, frame = search.fit(X, y), ours.to_frame()
    assert_allclose(frame["mean"], -theirs.cv_results_["mean_test_score"], rtol=1e-7)
    assert_allclose(frame[["lam", "l1_ratio"]], [list(each.values()) for each in theirs.cv_results_["params"]])
    assert list(ours.best_params.values()) == list(theirs.best_params_.values())
    assert_allclose(ours.fit.coef, theirs.best_estimator_.coef_, atol=1e-7)
    assert "lam=0.1, l1_ratio=0.9" in ours.summary()


def test_lambda_is_tuned_at_each_point_and_labels_stay_distinct():
    X, y = make_data()
    grid, options = {"l1_ratio": [0.5, 0.50001, 1]}, {"cv": 3, "n_lams": 10}
    found = cr.compare_models(cr.elastic_net, X, y, grid=grid, **options)
    assert list(found.results) == ["l1_ratio=0.5", "l1_ratio=0.50001", "l1_ratio=1"]
    assert found.to_frame().lam_min[2] == pytest.approx(cr.cross_validate(cr.lasso(), X, y, **options).lam_min)
    assert list(cr.compare_models({"a": cr.ols()}, X, y, cv=3).to_frame().model) == ["a"]


@pytest.mark.parametrize(
    ("models", "grid", "message"),
    [
        (cr.lasso(), {"lam": [1]}, "a function that makes a model"),
        (lambda a: cr.lasso(a), {"b": [1]}, "do not fit the arguments"),
        (cr.lasso, {"lam": []}, "no values"),
        (cr.lasso, [1, 2], "must name each argument"),
        (cr.lasso, None, "a function with grid"),
    ],
)
def test_bad_grids(models, grid, message):
    with pytest.raises(cr.InputError, match=message):
        cr.compare_models(models, *make_data(), grid=grid)

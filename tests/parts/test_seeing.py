"""Parts that read the rows being fitted, against problems written by hand."""

import pickle

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.model_selection import KFold

import cvxreg as cr
from tests.support import assert_matches_declaration, make_data, solve_tightly

X, Y = make_data()
N, P = X.shape
SIDE = (X[:, 0] + np.random.default_rng(1).standard_normal(N) > 0).astype(float)
FOLDS = list(KFold(3).split(X))


def correlations(b, data):
    return cp.norm_inf(data.X.T @ data.residual) / len(data.y)


def fair(b, data):
    """The mean prediction is the same on both sides."""
    side = data["side"] - np.average(data["side"], weights=data.weights)
    return [(data.weights * side) @ data.prediction == 0]


def spread(b, data):
    """The standard deviation of the predictions."""
    return cp.norm((data.X - data.X.mean(0)) @ b) / len(data.y) ** 0.5


FAIR = cr.lasso(0.05, constraints=[cr.CustomConstraint(fair)])
DANTZIG = cr.Model(
    None,
    cr.L1(),
    constraints=[cr.CustomConstraint(lambda b, data: [correlations(b, data) <= 0.1, cp.sum(data.residual) == 0])],
)
SPREAD = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(spread), lam=0.1)
SHRUNK = cr.Model(
    cr.HuberLoss(), cr.L1() + cr.CustomPenalty(lambda b, data: cp.mean(cp.abs(data.prediction - 1))), lam=0.1
)
WEIGHED = cr.lasso(0.05, loss=cr.CustomLoss(lambda eta, y, data: cp.multiply(1 + data["side"], cp.huber(y - eta))))
MODELS = {"fair": FAIR, "dantzig": DANTZIG, "spread": SPREAD, "shrunk": SHRUNK, "weighed": WEIGHED}
DATA = {"side": SIDE}


def by_hand(name):
    b, b0 = cp.Variable(P), cp.Variable()
    eta, centred = X @ b + b0, X - X.mean(0)
    squares, l1 = cp.sum_squares(Y - eta) / (2 * N), cp.norm1(b)
    objective, constraints = {
        "fair": (squares + 0.05 * l1, [cp.mean(eta[SIDE == 1]) == cp.mean(eta[SIDE == 0])]),
        "dantzig": (l1, [cp.abs(centred.T @ (Y - eta)) <= 0.1 * N, cp.sum(eta) == Y.sum()]),
        "spread": (squares + 0.1 * cp.norm(np.linalg.cholesky(centred.T @ centred / N).T @ b), []),
        "shrunk": (cp.mean(cp.huber(Y - eta, 1.345)) / 2 + 0.1 * (l1 + cp.mean(cp.abs(eta - 1))), []),
        "weighed": ((1 + SIDE) @ cp.huber(Y - eta) / N + 0.05 * l1, []),
    }[name]
    solve_tightly(cp.Problem(cp.Minimize(objective), constraints))
    return [b0.value, *b.value]


@pytest.mark.parametrize("solver", ["auto", "conic"])
@pytest.mark.parametrize("name", MODELS)
def test_a_fit_is_the_problem_written_by_hand(name, solver):
    fit = MODELS[name].fit(X, Y, data=DATA, solver=solver)
    np.testing.assert_allclose(fit.parameters, by_hand(name), atol=2e-5)
    assert fit.model is MODELS[name]
    assert "failed" not in fit.route
    assert len(pickle.dumps(fit)) < 6000  # it holds no rows


@pytest.mark.parametrize(("standardize", "intercept"), [(False, True), (True, True), (True, False)])
@pytest.mark.parametrize("name", MODELS)
def test_weights_offsets_and_units_agree_with_the_declaration(name, standardize, intercept):
    given = {"sample_weight": np.arange(N) % 3, "offset": np.sin(np.arange(N)), "data": DATA}
    model, scaled = MODELS[name].replace(standardize=standardize, intercept=intercept), X * [1, 5, 0.2, 1, 1, 2]
    assert_matches_declaration(model.fit(scaled, Y, **given), scaled, Y, **given)


def test_x_is_in_the_units_of_b():
    penalty = cr.CustomPenalty(lambda b, data: cp.sum_squares(data.X @ b)).on([0, 2])
    fit = cr.Model(cr.SquaredLoss(), penalty, lam=0.01, standardize=True).fit(3 * X, Y)
    assert fit.penalty_value == pytest.approx(np.sum((3 * X[:, [0, 2]] @ fit.coef[[0, 2]]) ** 2))


@pytest.mark.parametrize("name", MODELS)
def test_each_fold_gets_its_own_rows(name):
    model = MODELS[name]
    cv = cr.cross_validate(model, X, Y, cv=FOLDS, lams=[0.2, 0.05], data=DATA, scoring="mse")
    paths = [model.path(X[a], Y[a], lams=[0.2, 0.05], data={"side": SIDE[a]}) for a, _ in FOLDS]
    errors = [((path.predict(X[b]) - Y[b]) ** 2).mean(1) for path, (_, b) in zip(paths, FOLDS, strict=True)]
    np.testing.assert_allclose(cv.mean, np.mean(errors, 0), rtol=1e-6)


def test_a_loss_scores_with_the_held_out_rows_of_data():
    cv = cr.cross_validate(WEIGHED, X, Y, cv=FOLDS, lams=[0.05], data=pd.DataFrame(DATA))
    fits = [WEIGHED.fit(X[a], Y[a], data={"side": SIDE[a]}) for a, _ in FOLDS]
    scores = [(1 + SIDE[b]) @ cp.huber(Y[b] - fit.predict(X[b])).value for fit, (_, b) in zip(fits, FOLDS, strict=True)]
    assert cv.mean[0] == pytest.approx(sum(scores) / N)


@pytest.mark.parametrize("formula", ["y ~ a + b + c + d + e + f", "y ~ a + scale(b) + c + d + e + f"])
def test_formulas_sparse_matrices_and_estimators_give_the_same_scores(formula):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(y=Y, side=SIDE)
    model, options = FAIR.replace(standardize=True), {"cv": FOLDS, "lams": [0.2, 0.05]}
    expected = cr.cross_validate(model, X, Y, data=DATA, **options).mean
    np.testing.assert_allclose(cr.cross_validate(model, formula, data=frame, **options).mean, expected, rtol=1e-6)
    np.testing.assert_allclose(cr.Regressor(model, **options).fit(sp.csr_array(X), Y, data=frame).cv_.mean, expected)


def test_an_additive_model_passes_the_columns_on():
    weighed = cr.CustomLoss(lambda eta, y, data: cp.multiply(data["twice"], cp.square(y - eta)))
    own, plain = (cr.Additive(loss, cr.Spline(0, strength=1.0)) for loss in (weighed, 4 * cr.SquaredLoss()))
    options = {"cv": FOLDS, "lams": [0.1], "data": {"twice": np.full(N, 2.0)}}
    np.testing.assert_allclose(*(cr.cross_validate(each, X, Y, **options).mean for each in (own, plain)), rtol=1e-6)


def test_each_resample_gets_its_own_rows():
    seen = []

    def recording(b, data):
        seen.append((data.X[:, 0], data.y, data["row"]))
        return [cp.sum(data.residual[:5]) == 0]

    model = cr.lasso(0.05, constraints=[cr.CustomConstraint(recording)])
    cr.bootstrap(model, X, Y, n_resamples=2, data={"row": np.arange(N)})
    column, y, rows = seen[-1]
    assert len(np.unique(rows)) < len(rows) == N
    np.testing.assert_array_equal([column, y], [X[rows, 0], Y[rows]])


@pytest.mark.parametrize("name", ["fair", "spread", "shrunk", "weighed"])
def test_paths_and_the_equivalence_check(name):
    path = MODELS[name].path(X, Y, n_lams=4, data=DATA)
    assert_matches_declaration(path[2], X, Y, data=DATA)
    assert cr.verify_equivalence(MODELS[name], X, Y, data=DATA).holds


def test_the_dantzig_selector_moves_along_its_budget():
    centred = cr.CustomConstraint(lambda b, data: [cp.sum(data.residual) == 0])
    model = cr.Model(None, cr.L1(), constraints=[cr.CustomPenalty(correlations) <= 1, centred])
    path = model.path(X, Y, ts=[5, 0.1])
    np.testing.assert_allclose(path[1].parameters, by_hand("dantzig"), atol=1e-7)
    assert path.n_nonzero[0] == 0


CLOSURES = [
    cr.lasso(0.1, constraints=[cr.CustomConstraint(lambda b: [cp.norm_inf(X.T @ (Y - X @ b)) <= 30])]),
    cr.Model(cr.SquaredLoss(), cr.L1() + cr.CustomPenalty(lambda b: cp.norm((X - X.mean(0)) / X.std(0) @ b))),
    cr.lasso(0.1, constraints=[cr.CustomConstraint(lambda b: [cp.abs(X.T @ Y - (X.T @ X) @ b) <= 300])]),
    cr.lasso(0.1, constraints=[cr.CustomConstraint(lambda b, data: [SIDE @ data.prediction <= 300])]),
    cr.lasso(0.1, loss=cr.CustomLoss(lambda eta, y: cp.norm(Y - eta))),
]


@pytest.mark.parametrize("study", [cr.cross_validate, cr.bootstrap, cr.stability_selection])
@pytest.mark.parametrize("place", range(len(CLOSURES)))
def test_a_part_that_holds_the_rows_is_fitted_but_not_resampled(place, study):
    assert_matches_declaration(CLOSURES[place].fit(X, Y), X, Y)
    with pytest.raises(cr.InputError, match="a parameter named data"):
        study(CLOSURES[place], X, Y)


def test_a_matrix_that_is_as_long_as_x_by_chance_is_resampled():
    D = np.random.default_rng(5).standard_normal((N, P))
    own, built_in = cr.CustomPenalty(lambda b: cp.sum_squares(D @ b)), cr.L2Squared().of(D)
    scores = [cr.cross_validate(cr.Model(cr.SquaredLoss(), each), X, Y, lams=[0.01]).mean for each in (own, built_in)]
    np.testing.assert_allclose(*scores)


def test_a_given_parameter_named_data_stays_a_parameter():
    given = cr.CustomPenalty(lambda b, data: data * cp.norm1(b), data=2)
    default = cr.CustomPenalty(lambda b, data=3: data * cp.norm1(b))
    assert (given([1, -1]), default([1, -1])) == (4, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FAIR.fit(X, Y), "has no data="),
        (lambda: FAIR.fit(X, Y, data={"other": SIDE}), "not among the data's columns"),
        (lambda: FAIR.fit(X, Y, data={"side": SIDE[1:]}), "has 60 rows"),
        (lambda: FAIR.fit(X, Y, data=SIDE), "data frame or a dict"),
        (lambda: SPREAD.penalty(np.ones(P)), "only within a fit"),
        (lambda: cr.bootstrap(SPREAD, X, Y, method="exponential"), "pairs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(cr.InputError, match=message):
        call()


def test_streamed_rows_are_refused():
    with pytest.raises(cr.InputError, match="reads `data`"):
        SPREAD.fit(da.from_array(X, chunks=(20, -1)), Y)

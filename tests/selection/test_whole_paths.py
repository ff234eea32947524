"""Refits, leave-one-out and degrees of freedom on a whole path at once, against the same fit by fit."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.metrics import get_scorer

import cvxreg as cr
from cvxreg.selection import freedom, one_step
from cvxreg.selection.reweighting import Concave
from cvxreg.selection.supports import Supports
from cvxreg.selection.tilted import Tilted

MODELS = {
    "lasso": cr.lasso(standardize=True),
    "elastic net": cr.elastic_net(l1_ratio=0.7, intercept=False),
    "bounded": cr.Model(cr.SquaredLoss(), cr.L1(), constraints=[cr.Bounds(-0.4, 0.6)], standardize=True),
    "own": cr.Model(cr.SquaredLoss(), cr.CustomPenalty(lambda b: cp.sum(cp.pos(b) + 2 * cp.neg(b)))),
    "logistic": cr.Model(cr.LogisticLoss(), cr.L1(), standardize=True),
}


def data(name):
    rng = np.random.default_rng(3)
    X = (rng.standard_normal((150, 8)) + 1.5 * rng.standard_normal((150, 1)) + 1) * np.linspace(0.5, 2, 8)
    X[:, 7] = X[:, :2].sum(1) + 0.3 * X[:, 7]  # it enters early, and leaves again
    y = X[:, :3] @ [1.0, 0.8, -0.7] + rng.logistic(size=150)
    given = {"sample_weight": rng.uniform(0.5, 2, 150), "offset": rng.normal(0, 0.1, 150)}
    return X, 1.0 * (y > 1) if name == "logistic" else y, given


def refuse(*_):
    raise AssertionError("A point was taken alone.")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("concave", [cr.scad, cr.mcp])
def test_reweighting_all_points_at_once(name, concave, monkeypatch):
    X, y, given = data(name)
    with monkeypatch.context() as patch:
        patch.setattr(Concave, "_alone", refuse)
        path = concave(MODELS[name]).path(X, y, n_lams=12, **given)
    monkeypatch.setattr(Tilted, "of", lambda *_: None)
    alone = concave(MODELS[name]).path(X, y, n_lams=12, **given)
    for field in ("coefs", "intercepts", "objectives", "penalty_values"):
        np.testing.assert_allclose(getattr(path, field), getattr(alone, field), atol=1e-6)
    np.testing.assert_allclose(path[6].model.fit(X, y, **given).coef, path[6].coef, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_leverages_and_freedom_of_all_points_at_once(name, monkeypatch):
    X, y, given = data(name)
    path = MODELS[name].path(X, y, n_lams=25, **given)

    def both():
        scores = cr.leave_one_out(MODELS[name], X, y, lams=path.lams, **given).scores
        return np.vstack([scores, cr.degrees_of_freedom(path, X, y, **given)])

    with monkeypatch.context() as patch:
        patch.setattr(one_step, "_fit_by_fit", refuse)
        patch.setattr(freedom, "moves_of", refuse)
        at_once = both()
    monkeypatch.setattr(Supports, "of", lambda *_: None)
    np.testing.assert_allclose(at_once, both(), rtol=1e-8, atol=1e-10)


def test_a_relaxed_path_repeats_a_fit_only_on_the_same_support():
    X, y, _ = data("lasso")
    first, relaxed = (each.path(X, y, n_lams=40) for each in (cr.lasso(), cr.relax(cr.lasso())))
    for start, fit in zip(first.coefs != 0, relaxed, strict=True):
        wanted = np.linalg.lstsq(np.column_stack([np.ones(150), X[:, start]]), y)[0]
        np.testing.assert_allclose([fit.intercept, *fit.coef[start]], wanted, atol=1e-8)
        assert not fit.coef[~start].any()


def test_areas_under_the_curve_are_scikit_learns_with_ties_and_weights():
    X, y, given = data("logistic")
    model, options = MODELS["logistic"], {"cv": 3, "n_lams": 6, "sample_weight": given["sample_weight"]}
    own, peer = (cr.cross_validate(model, X.round(), y, scoring=s, **options) for s in ("auc", get_scorer("roc_auc")))
    np.testing.assert_allclose(own.scores, peer.scores, rtol=1e-12)

"""A part that is read has degrees of freedom, criteria and refits, however it is spelled."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import cvxreg as cr
from tests.selection.test_criteria import divergence
from tests.support import GROUPS, LOSSES, OVERLAPPING, PENALTIES, assert_matches_declaration, make_data

SQUARES, PRIOR = cr.SquaredLoss(), np.array([1.0, -1, 0.5, 0, 0.1, 0])


def custom(function, lam=0.15, **options):
    return cr.Model(SQUARES, cr.CustomPenalty(function), lam=lam, **options)


def lava(b):
    dense = cp.Variable(b.shape)
    return cp.norm1(b - dense) + 2 * cp.sum_squares(dense)


def summed(b):
    return cp.norm1(b) + cp.sum(cp.exp(b))


MODELS = {
    "berhu": custom(lambda b: cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - 0.3))),
    "prior": custom(lambda b: cp.norm1(b - PRIOR), standardize=True),
    "shifted ridge": custom(lambda b: cp.sum_squares(b - PRIOR)),
    "exclusive": custom(lambda b: cp.norm1(b[:3]) ** 2 + cp.norm1(b[3:]) ** 2),
    "cooperative": custom(lambda b: sum(cp.norm2(cp.pos(s * b[g])) for g in GROUPS for s in (1, -1))),
    "largest": custom(lambda b: cp.sum_largest(cp.abs(b), 3), 0.4, standardize=True),
    "smooth": custom(summed),
    "smooth differences": custom(lambda b: cp.sum(cp.huber(cp.diff(b), 0.4))),
    "lava": custom(lava),
    "budget": cr.Model(SQUARES, constraints=[cr.CustomPenalty(summed) <= 8]),
    "ball": cr.Model(SQUARES, constraints=[cr.CustomConstraint(lambda b: [cp.norm2(b) <= 1])]),
    "monotone": cr.ridge(0.05, constraints=[cr.CustomConstraint(lambda b: [cp.diff(b[1:]) >= 0, cp.sum(b) == 1])]),
    "tube loss": cr.ridge(0.05, loss=LOSSES["custom"]),
    "log cosh": cr.elastic_net(0.05, loss=LOSSES["custom smooth"]),
    "kinked and curved": cr.ridge(0.1, loss=cr.CustomLoss(lambda p, y: cp.abs(y - p) + cp.square(y - p))),
}
UNREAD = custom(lambda b: cp.norm1(b) + cp.log_sum_exp(b))


@pytest.mark.parametrize("name", MODELS)
def test_degrees_of_freedom_are_the_divergence(name):
    X, y = make_data(n=14, seed=1)
    model = MODELS[name]
    assert cr.degrees_of_freedom(model.fit(X, y), X, y) == pytest.approx(divergence(model, X, y), abs=2e-3)


def test_a_matrix_of_low_rank_needs_y():
    X, y = make_data(n=10, p=4)
    model, Y = cr.Model(SQUARES, cr.Nuclear(), lam=0.5), np.column_stack([y, np.cos(y) + X[:, 3], X[:, 1] - y])
    fit = model.fit(X, Y)
    assert np.linalg.matrix_rank(fit.coef) < 3
    assert cr.degrees_of_freedom(fit, X, Y) == pytest.approx(divergence(model, X, Y), abs=2e-3)
    with pytest.raises(cr.InputError, match="depend on y"):
        cr.degrees_of_freedom(fit, X)
    with pytest.raises(cr.InputError, match="not a linear space"):
        cr.relax(model).fit(X, Y)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
def test_a_trend_has_a_degree_for_each_knot_at_any_level(solver):
    t = np.linspace(0, 1, 200)
    y = np.sin(8 * t) + 0.3 * np.random.default_rng(0).normal(size=200)
    model = cr.signal_model(cr.TotalVariation(2), 20)
    knots = np.count_nonzero(np.abs(np.diff(model.fit(None, y).coef, 2)) > 1e-9)
    for level in (0, 5e6) if solver == "auto" else (0,):
        assert cr.degrees_of_freedom(model.fit(None, y + level, solver=solver), None, y + level) == knots + 2


@pytest.mark.parametrize("refit", [cr.relax, cr.adaptive, cr.scad, cr.mcp])
@pytest.mark.parametrize(
    ("function", "built_in"),
    [
        (lambda b: cp.sum(cp.pos(b) + cp.neg(b)) + cp.sum_squares(b), cr.L1() + cr.L2Squared()),
        (cp.tv, cr.TotalVariation()),
        (lambda b: sum(cp.norm2(b[g]) for g in GROUPS), cr.GroupL2(GROUPS)),
    ],
)
def test_spelling_changes_no_refit(refit, function, built_in):
    X, y = make_data()
    own, theirs = (refit(model).fit(X, y) for model in (custom(function), cr.Model(SQUARES, built_in, lam=0.15)))
    assert_allclose(own.coef, theirs.coef, atol=1e-7)
    assert_matches_declaration(own, X, y)


@pytest.mark.parametrize(
    "name", ["berhu", "prior", "cooperative", "hinge", "huber", "limited", "largest", "with others"]
)
def test_a_reweighted_penalty_declares_what_it_solves(name):
    model = MODELS | {
        "hinge": custom(lambda b: cp.sum(cp.pos(b - 0.2) + 2 * cp.neg(b + 0.1)) + 1),
        "huber": custom(lambda b: cp.norm1(b) + cp.sum(cp.huber(b - 0.1, 0.5))),
        "limited": custom(lambda b: (cp.norm1(b), [b >= -0.5])),
        "largest": custom(lambda b: cp.norm_inf(b[:3]) + cp.norm_inf(b[3:])),
        "with others": cr.Model(SQUARES, cr.L1() + cr.CustomPenalty(lambda b: cp.sum(cp.exp(b))), lam=0.15),
    }
    X, y = make_data()
    assert_matches_declaration(cr.adaptive(model[name]).fit(X, y), X, y)
    unchanged = cr.mcp(model[name], gamma=1e7).fit(X, y)
    assert unchanged.objective == pytest.approx(model[name].fit(X, y).objective, rel=1e-5)


def test_a_kink_away_from_zero_acts_as_an_offset():
    X, y = make_data()
    for refit in (cr.relax, cr.adaptive, cr.scad):
        found = refit(custom(lambda b: cp.norm1(b - PRIOR))).fit(X, y).coef
        assert_allclose(found, PRIOR + refit(cr.lasso(0.15)).fit(X, y - X @ PRIOR).coef, atol=1e-7)


def test_relaxing_keeps_latent_groups_and_clusters():
    X, y = make_data()
    model = cr.Model(SQUARES, cr.LatentGroupL2(OVERLAPPING), lam=0.5)
    kept = model.fit(X, y).coef != 0
    assert not kept.all()
    assert_allclose(cr.relax(model).fit(X, y).coef[kept], LinearRegression().fit(X[:, kept], y).coef_, atol=1e-7)
    model = cr.Model(SQUARES, PENALTIES["linf"], lam=1.0)
    first = model.fit(X, y).coef
    top = np.abs(first) == np.abs(first).max()
    runs = np.column_stack([np.sign(first) * top, np.eye(6)[:, ~top]])
    assert top.sum() > 1
    assert_allclose(cr.relax(model).fit(X, y).coef, runs @ LinearRegression().fit(X @ runs, y).coef_, atol=1e-7)


def test_criteria_of_a_custom_penalty_are_those_of_the_built_in():
    X, y = make_data()
    own, theirs = (cr.information_criteria(m.path(X, y, n_lams=8), X, y) for m in (custom(cp.norm1), cr.lasso()))
    assert_allclose(own.bic, theirs.bic)


def test_what_cannot_be_read_is_refused_by_name():
    X, y = make_data()
    for call in (
        lambda: cr.degrees_of_freedom(UNREAD.fit(X, y), X, y),
        lambda: cr.relax(UNREAD).fit(X, y),
        lambda: cr.scad(UNREAD).fit(X, y),
    ):
        with pytest.raises(cr.InputError, match=r"cannot read log_sum_exp\(b"):
            call()
    with pytest.raises(cr.InputError, match="penalty of their own"):
        cr.scad(custom(summed)).fit(X, y)

"""Every spelling of a function gives one form and one route, and every built-in's form is that of its expression."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import cvxreg as cr
from cvxreg.data.columns import Columns
from cvxreg.forms.atoms import Table
from cvxreg.forms.loss import Unread
from cvxreg.forms.read import read
from tests.support import LOSSES, PENALTIES, assert_matches_declaration, make_data

P, C = 6, 0.5
EYE, D, GROUPS = np.eye(P), np.diff(np.eye(P), axis=0), [[0, 1, 2], [3, 4, 5]]
SLOPE = np.array([3, 2, 2, 1, 0.5, 0.25])


def by_entry(each):
    return [
        lambda b: cp.sum(each(b)),
        lambda b: sum(each(b[j]) for j in range(P)),
        lambda b: np.ones(P) @ each(EYE @ b),
    ]


def by_group(each):
    return [
        lambda b: cp.sum(each(cp.reshape(b, (2, 3), order="C"), axis=1)),
        lambda b: cp.sum(each(cp.reshape(b, (3, 2), order="F"), axis=0)),
        lambda b: each(b[:3]) + each(b[3:]),
        lambda b: cp.sum(cp.hstack([each(b[group]) for group in GROUPS])),
        lambda b: sum(each(EYE[group] @ b) for group in GROUPS),
        lambda b: sum(each(sp.diags_array(EYE[group].sum(0)) @ b) for group in GROUPS),
        lambda b: sum(each(cp.multiply(EYE[group].sum(0), b)) for group in GROUPS),
        lambda b: sum(each(b[group]) / 2 for group in GROUPS * 2) + 0 * each(b[1:]),
    ]


def norm(v, axis=None):
    return cp.norm(v, 2, axis=axis)


SPELLINGS = {
    "l1": [
        cr.L1(),
        cp.norm1,
        lambda b: cp.norm1(-4 * b) / 4,
        lambda b: cp.sum(cp.pos(b)) + cp.sum(cp.neg(b)),
        lambda b: 2 * cp.sum(cp.pos(b)) - cp.sum(b),
        *by_entry(cp.abs),
        *by_entry(lambda v: cp.pos(v) + cp.neg(v)),
        *by_entry(lambda v: cp.maximum(v, -v)),
        *by_entry(lambda v: -cp.minimum(v, -v)),
    ],
    "ridge": [cr.L2Squared(), lambda b: cp.norm(b) ** 2, lambda b: cp.quad_form(b, EYE), *by_entry(cp.square)],
    "differences": [
        cr.TotalVariation(),
        cp.tv,
        lambda b: cp.norm1(D @ b),
        lambda b: cp.sum(cp.abs(b @ sp.csc_array(-D.T))),
        lambda b: cp.sum(cp.pos(cp.diff(b)) + cp.neg(cp.diff(b))),
        lambda b: sum(cp.abs(b[j] - b[j - 1]) for j in range(1, P)),
        lambda b: cp.sum(cp.maximum(b[1:], b[:-1]) - cp.minimum(b[1:], b[:-1])),
    ],
    "berhu": [
        *by_entry(lambda v: cp.abs(v) + cp.square(cp.pos(cp.abs(v) - C)) / (2 * C)),
        *by_entry(lambda v: cp.abs(v) + cp.square(cp.pos(v - C) + cp.neg(v + C)) / (2 * C)),
        lambda b: cp.norm1(b) + cp.sum_squares(cp.maximum(b - C, -b - C, 0)) / (2 * C),
    ],
    "dead zone": [
        *by_entry(lambda v: cp.pos(cp.abs(v) - C)),
        *by_entry(lambda v: cp.maximum(v - C, 0, -v - C)),
        *by_entry(lambda v: cp.maximum(cp.abs(v), C) - C),
        lambda b: (cp.norm1(b - C) + cp.norm1(b + C)) / 2 - P * C,
    ],
    "huber": [*by_entry(lambda v: cp.huber(v, C)), *by_entry(lambda v: 4 * cp.huber(cp.abs(v) / 2, C / 2))],
    "groups": [cr.GroupL2(GROUPS), *by_group(norm), *by_group(lambda v, axis=None: norm(cp.abs(-2 * v), axis) / 2)],
    "cooperative": by_group(lambda v, axis=None: norm(cp.pos(v), axis) + norm(cp.neg(v), axis)),
    "exclusive": [
        *by_group(lambda v, axis=None: cp.square(cp.norm1(v, axis=axis))),
        *by_group(lambda v, axis=None: cp.sum(cp.abs(2 * v), axis=axis) ** 2 / 4),
        *by_group(lambda v, axis=None: cp.sum(cp.pos(v) + cp.neg(v), axis=axis) ** 2),
    ],
    "l1/linf": [*by_group(cp.norm_inf), *by_group(lambda v, axis=None: cp.max(cp.abs(v), axis=axis))],
    "linf": [
        cr.LInf(),
        lambda b: cp.maximum(*(cp.abs(b[j]) for j in range(P))),
        lambda b: cp.sum_largest(cp.abs(b), 1),
    ],
    "slope": [
        cr.SortedL1(SLOPE),
        lambda b: sum(step * cp.sum_largest(cp.abs(b), k) for k, step in enumerate(-np.diff(SLOPE, append=0), 1)),
    ],
}


def outline(form):
    """The terms' atoms and rows, in any order."""
    return [
        (
            type(t.atom),
            t.is_entrywise,
            sorted(map(tuple, t.map.matrix.toarray())),
            isinstance(t.atom, Table) and t.atom.pieces,
        )
        for t in form.terms
    ]


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_does_not_matter(name):
    first, *others = (each if isinstance(each, cr.Penalty) else cr.CustomPenalty(each) for each in SPELLINGS[name])
    (X, y), points = make_data(), np.random.default_rng(0).standard_normal((5, P))
    form, fit = first.bind(Columns(P)).form((P,)), cr.Model(cr.SquaredLoss(), first, lam=0.2).fit(X, y)
    assert_matches_declaration(fit, X, y)
    assert "cone" not in fit.route
    for place, penalty in enumerate(others):
        own, same = penalty.form((P,)), fit.model.replace(penalty=penalty).fit(X, y)
        assert (place, outline(own), same.route) == (place, outline(form), fit.route)
        np.testing.assert_allclose(own.values(points), form.values(points), rtol=1e-13, atol=1e-15)
        np.testing.assert_allclose(same.coef, fit.coef, atol=1e-8)
        assert same.certificate.kind == fit.certificate.kind


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("shape", [(P,), (P, 2)])
def test_a_built_in_penalty_has_the_form_of_its_expression(name, shape):
    penalty, b = PENALTIES[name].bind(Columns(P)), cp.Variable(shape)
    form, compared = penalty.form(shape), read(b, *penalty.declare(b))
    assert form.unread == compared.unread == ()
    points = np.random.default_rng(0).standard_normal((3, form.width))
    np.testing.assert_allclose(form.values(points), compared.values(points), rtol=1e-12)


@pytest.mark.parametrize(
    "loss", [*LOSSES.values(), cr.GammaLoss(), cr.TweedieLoss(1.5), cr.NegativeBinomialLoss(2)], ids=repr
)
def test_a_built_in_loss_has_the_values_and_derivatives_of_its_expression(loss):
    y = make_data(loss)[1]
    y = loss.encode(y, np.unique(y)) if loss.classifies else loss.encode(np.abs(y), None)
    rows = loss.on(y)
    eta, direction = np.random.default_rng(0).standard_normal((2, *rows.shape))
    assert not isinstance(rows, Unread)
    np.testing.assert_allclose(rows.values(eta), loss.expr(cp.Constant(eta), y).value, rtol=1e-12, atol=1e-14)
    if rows.kind == "smooth":
        (_, first, second), step = rows.jet(eta), 1e-6 * direction
        rise = rows.values(eta + step) - rows.values(eta - step)
        np.testing.assert_allclose(rise / 2, (first * step).reshape(len(y), -1).sum(1), atol=1e-11)
        bend = second.times(step) if second.ndim == 3 else second * step
        np.testing.assert_allclose(rows.jet(eta + step)[1] - first, bend, atol=1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda b: -cp.log(b + 0.2)[0],
        lambda b: -EYE[0] @ cp.log(b + 0.2),
        lambda b: cp.sum(np.zeros((2, P)) @ cp.power(b + 0.2, 1.5)),
        lambda b: cp.sum(EYE[:1] @ cp.inv_pos(b + 0.2)),
    ],
)
def test_an_atom_keeps_its_domain_where_its_value_is_dropped(function):
    fit = cr.Model(cr.SquaredLoss(), cr.CustomPenalty(function), lam=0.1).fit(*make_data())
    assert fit.coef.min() == -0.2
    assert "cone" not in fit.route


def test_rows_that_differ_only_far_below_their_largest_entry_stay_apart():
    b, A = cp.Variable(3), np.array([[1, 1e-20, 0], [1, 0, 1e-20]])
    form = read(b, cp.norm1(A @ b), compare=False)
    assert form.values(np.array([[0, 1e20, -3e20]])).sum() == pytest.approx(4)


def test_a_kink_of_a_difference_need_not_be_a_tie():
    X, y = make_data()
    penalty = cr.CustomPenalty(lambda b: cp.sum(cp.pos(cp.abs(cp.diff(b)) - 0.3)))
    fit = cr.Model(cr.SquaredLoss(), penalty, lam=1.0).fit(X, y)
    assert_matches_declaration(fit, X, y, coef=1e-6)
    assert "cone" not in fit.route

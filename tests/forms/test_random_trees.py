"""What is read from a random expression has CVXPY's value, solution and duals."""

import cvxpy as cp
import numpy as np
import pytest

import cvxreg as cr
from cvxreg.cones.tree import operands_first
from cvxreg.forms.loss import Unread
from cvxreg.forms.read import read
from cvxreg.forms.reading.value import Piece
from cvxreg.forms.reading.walk import HANDLERS
from tests.forms.trees import Trees
from tests.support import make_data, solve_declaration

X, Y = make_data(n=30)
TWO = np.column_stack([Y, Y[::-1]])
RIDGE = cr.Fixed(0.1 * cr.L2Squared())
VALUES, SOLUTIONS = 300, 24


def check_value(seed):
    """Returns the classes of the tree's nodes."""
    b = cp.Variable((6, 2) if seed % 4 == 0 else 6)
    expression, constraints = cr.CustomPenalty(Trees(seed).penalty).declare(b)
    assert read(b, expression, constraints).unread == ()
    form, nodes = read(b, expression, constraints, compare=False), operands_first([expression, *constraints], set())
    variables = [b, *(node for node in nodes if isinstance(node, cp.Variable) and node is not b)]
    limits = [*constraints, *expression.domain, *(limit for each in variables for limit in each.domain)]
    for size in (0.01, 0.1, 0.3, 1.0):
        z = size * np.random.default_rng(seed).standard_normal(form.width)
        for variable, part in zip(variables, np.split(z, np.cumsum([v.size for v in variables])), strict=False):
            variable.save_value(part.reshape(variable.shape))
        with np.errstate(all="ignore"):
            feasible = all(np.max(each.violation()) <= 0 for each in limits)
            found = form.constants[0] + sum(Piece(term.atom, term.map).values(z).sum() for term in form.terms)
            if feasible:
                assert found == pytest.approx(expression.value, rel=1e-10, abs=1e-12)
            else:
                assert not np.isfinite(found)
    return {base.__name__ for node in nodes for base in type(node).__mro__}


def test_values_and_domains():
    assert set(HANDLERS) - set().union(*map(check_value, range(VALUES))) == set()


def check_solution(model, y):
    fit, declared = model.fit(X, y), solve_declaration(model, X, y)
    assert fit.objective == pytest.approx(declared.problem.value, rel=1e-6, abs=1e-8)
    np.testing.assert_allclose(fit.coef, declared.coef.value, atol=3e-4)
    return fit, declared


@pytest.mark.parametrize("seed", range(SOLUTIONS))
def test_penalties(seed):
    penalty = cr.CustomPenalty(lambda b: Trees(seed).penalty(b))
    model = cr.Model(cr.SquaredLoss(), penalty + RIDGE, lam=0.1, standardize=seed % 3 == 0)
    assert "cone" not in check_solution(model, TWO if seed % 4 == 0 else Y)[0].route


@pytest.mark.parametrize("seed", range(SOLUTIONS))
def test_constraints_and_their_duals(seed):
    """Duals need not be unique, so they are judged by the Lagrangian, which must have the same minimiser."""
    limits = cr.CustomConstraint(lambda b: [Trees(seed).constraint(b), Trees(seed + 1).constraint(b)])
    y, model = TWO if seed % 4 == 0 else Y, cr.lasso(0.05, standardize=seed % 3 == 0)
    fit, _ = check_solution(model.replace(constraints=[limits]), y)
    assert "cone" not in fit.route
    free = model.to_cvxpy(X, y)
    priced = free.problem.objective.expr
    for constraint, dual in zip(limits.declare(free.coef), fit.duals[0], strict=True):
        assert np.shape(dual) == constraint.shape
        priced += cp.sum(cp.multiply(dual, -constraint.expr if isinstance(constraint, cp.NonNeg) else constraint.expr))
    assert cp.Problem(cp.Minimize(priced)).solve(solver="CLARABEL") == pytest.approx(fit.objective, rel=1e-6)


class Random(cr.Loss):
    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def expr(self, prediction, y):
        return Trees(self.seed).loss(prediction, y)

    def encode(self, y, classes):
        return y


@pytest.mark.parametrize("seed", range(SOLUTIONS))
def test_losses(seed):
    y, loss = np.eye(3)[np.arange(30) % 3] if seed % 5 == 0 else Y, Random(seed)
    rows, eta = loss.on(y, compare=False), np.random.default_rng(seed).standard_normal(y.shape)
    assert not isinstance(loss.on(y), Unread)
    prediction = cp.Variable(y.shape, value=eta + 0.5)
    np.testing.assert_allclose(rows.shifted(0.5).values(eta), loss.expr(prediction, y).value, rtol=1e-10, atol=1e-12)
    check_solution(cr.Model(loss, cr.L1() + RIDGE, lam=0.05), y)

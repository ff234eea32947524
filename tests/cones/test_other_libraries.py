"""What the solvers and CVXPY really do: their duals, their output, their warnings and their pivots."""

import sys
import threading
import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import cvxreg as cr
from cvxreg.cones import backends
from cvxreg.cones.compile import compile_function
from cvxreg.cones.saddle import factored

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 6))
Y = X @ [2, -1, 1, 0.5, -2, 0.3] + RNG.normal(size=80)


def grid(b):
    return cp.reshape(b, (2, 3), order="F")


CONES = {
    "second-order": lambda b: cp.SOC(cp.Constant(1.0), b),
    "second-order by column": lambda b: cp.SOC(np.array([1, 0.5, 0.7]), grid(b), axis=0),
    "second-order by row": lambda b: cp.SOC(np.array([1, 0.5]), grid(b), axis=1),
    "rotated": lambda b: cp.RSOC(b[0], b[1] + 1, b[2:]),
    "exponential": lambda b: cp.ExpCone(b[[0, 2]], np.ones(2), b[[3, 5]]),
    "power": lambda b: cp.PowCone3D(b[[0, 2]], b[[3, 5]], b[[1, 4]], 0.3),
    "power of several": lambda b: cp.PowConeND(b[[0, 2, 3]], b[4], np.array([0.2, 0.3, 0.5])),
    "semidefinite": lambda b: cp.bmat([[b[0], b[4]], [b[4], b[1]]]) >> 0,
    "matrix inequality": lambda b: grid(b) <= 0.4,
    "matrix equality": lambda b: grid(b)[:, :2] == 0.1,
    "scalar": lambda b: cp.norm1(b) <= 1,
}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", CONES)
def test_duals_are_cvxpys_in_shape_and_value(name):
    if name == "rotated":
        pytest.importorskip("cvxpy", minversion="1.10", reason="cp.RSOC is new in 1.10")
    model = cr.ols(constraints=[cr.CustomConstraint(lambda b: [CONES[name](b)])])
    problem = model.to_cvxpy(X, Y).problem
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    got, want = model.fit(X, Y).duals[0][0], problem.constraints[0].dual_value
    assert isinstance(got, list) == isinstance(want, list)
    for ours, theirs in zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]:
        assert np.shape(ours) == np.shape(theirs)
        assert_allclose(ours, theirs, atol=1e-4)


def test_scs_prints_nothing_and_other_threads_keep_their_output(capsys, monkeypatch):
    import scs

    def solve_beside_another_thread(*arguments, real=scs.solve, **options):
        other = threading.Thread(target=print, args=["kept"])
        other.start(), other.join()
        return real(*arguments, **options | {"verbose": True})

    monkeypatch.setattr(scs, "solve", solve_beside_another_thread)
    before = sys.stdout
    cr.lasso(0.1).fit(X, Y, solver="SCS")
    assert set(capsys.readouterr().out.split()) == {"kept"} and sys.stdout is before


@pytest.mark.parametrize("solver", sorted({"CLARABEL", "ECOS", "HIGHS", "OSQP", "SCS"} & {*cp.installed_solvers()}))
def test_a_named_solver_is_silent_even_when_it_gives_up(solver, capfd, monkeypatch):
    limit = {"CLARABEL": "max_iter", "OSQP": "max_iter", "HIGHS": "qp_iteration_limit"}.get(solver, "max_iters")
    monkeypatch.setattr(backends, "_options", lambda *_: {limit: 1})
    program = compile_function(lambda b: (cp.sum_squares(X @ b - Y) + 50 * cp.norm1(b), []), (6,)).program
    with warnings.catch_warnings(action="error"):
        backends.run_cvxpy(program, 1e-12, solver)
    assert capfd.readouterr() == ("", "")


def test_compiling_keeps_a_filter_that_is_set_meanwhile_and_gives_no_advice():
    def declare(b):
        warnings.filterwarnings("ignore", "set meanwhile")
        return cp.sum(cp.power(cp.abs(b), 1.2345)), []

    with warnings.catch_warnings(action="error"):
        before = list(warnings.filters)
        compile_function(declare, (3,))
        assert warnings.filters[0][1].pattern == "set meanwhile" and warnings.filters[1:] == before


def test_a_zero_pivot_raises_when_a_factor_is_updated():
    factor = factored(sp.csc_array([[2.0, 1], [0, 2]]))[0]
    with pytest.raises(RuntimeError, match="zero pivot"):
        factored(sp.csc_array([[1.0, 1], [0, 1]]), factor)
    assert_allclose(factored(sp.csc_array([[3.0, 1], [0, 1]]), factor)[0].solve(np.array([4.0, 2])), [1, 1])

"""Hand a cone program to a solver. Statuses are hints only: the caller checks every answer."""

import signal
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from threading import Event
from typing import Any

import clarabel
import cvxpy as cp
import highspy
import numpy as np
import scs

from cvxreg.cones.compile import in_cvxpy
from cvxreg.cones.program import EXP, NONNEG, POWER, PSD, SOC, ZERO, Cones, Program, square_root
from cvxreg.cones.quiet import without_printing
from cvxreg.support.arrays import Array, Matrix
from cvxreg.support.interrupts import interruptible

INFEASIBLE, UNBOUNDED, ENDED = "infeasible", "unbounded", "ended"
DENSE_ENOUGH_FOR_FAER = 40_000
MOST_SIMPLEX_ROWS = 8000
LARGE_SEMIDEFINITE = 200
"""From this many rows in a semidefinite cone, an interior-point step costs as much as a hundred of SCS."""
CAUGHT_CTRL_C: dict[str, Callable[[Any], bool]] = {
    cp.ECOS: lambda result: result["info"]["exitFlag"] == -4,
    cp.OSQP: lambda result: result.info.status == "interrupted",
    cp.SCS: lambda result: result["info"]["status_val"] == -5,
}
"""These solvers take the signal for themselves while they run, and only report it in their status."""


@dataclass(frozen=True)
class Attempt:
    """What a solver returned."""

    status: str
    x: Array
    y: Array
    basis: Any = None
    """That of the simplex method, if it reached an optimal vertex."""


def run_clarabel(program: Program, accuracy: float) -> Attempt:
    """Call Clarabel directly, which saves compiling the program a second time."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = accuracy
    settings.chordal_decomposition_enable = False
    settings.iterative_refinement_enable = accuracy < 1e-9
    settings.direct_solve_method = "faer" if _fills_in(program) else "qdldl"
    P = program.P.where(program.P.row <= program.P.col).csc(program.n, program.n)
    A = program.A.csc(program.m, program.n)

    def solve(unwanted: Event) -> Any:
        solver = clarabel.DefaultSolver(P, program.q, A, program.b, _clarabel_cones(program.cones), settings)
        solver.set_termination_callback(lambda _: unwanted.is_set())
        return solver.solve()

    result = interruptible(solve, program.entries)
    name = str(result.status)
    status = INFEASIBLE if "PrimalInfeasible" in name else UNBOUNDED if "DualInfeasible" in name else ENDED
    return Attempt(status, np.array(result.x), np.array(result.z))


def _fills_in(program: Program) -> bool:
    """faer's supernodes pay where the coefficients' block of the factor is large and dense, and not on wide data."""
    d, A = program.shared, program.A
    if d * d < DENSE_ENOUGH_FOR_FAER:
        return False
    per_row = np.bincount(A.row[A.col < d], minlength=1)
    tall = np.count_nonzero(per_row > 3) > d and per_row @ per_row > d * d / 8
    return bool(tall) or len(program.P.val) > d * d / 2


def _clarabel_cones(cones: Cones) -> list[Any]:
    continues = np.zeros(len(cones.kind), bool)
    continues[1:] = (cones.kind[1:] == cones.kind[:-1]) & (cones.kind[1:] <= NONNEG)
    edges = [*np.flatnonzero(cones.head & ~continues).tolist(), len(cones.kind)]
    sized = {ZERO: clarabel.ZeroConeT, NONNEG: clarabel.NonnegativeConeT, SOC: clarabel.SecondOrderConeT}
    result = []
    for start, stop in zip(edges, edges[1:], strict=False):
        kind, size = cones.kind[start], stop - start
        if kind in sized:
            result.append(sized[kind](size))
        elif kind == PSD:
            result.append(clarabel.PSDTriangleConeT(matrix_side(size)))
        elif kind == EXP:
            result.append(clarabel.ExponentialConeT())
        elif size == 3:
            result.append(clarabel.PowerConeT(cones.power[start]))
        else:
            result.append(clarabel.GenPowerConeT(cones.power[start : stop - 1].tolist(), 1))
    return result


def suits_simplex(program: Program) -> bool:
    """Whether it is a linear program small enough that a first vertex costs no more than a few interior solves."""
    return not len(program.P.val) and 0 < program.m <= MOST_SIMPLEX_ROWS and program.cones.kind.max() <= NONNEG


def run_simplex(program: Program, basis: Any) -> Attempt:
    """Call HiGHS directly, from a neighbouring program's basis if there is one. Along a path it takes few pivots."""
    n, m, highs = program.n, program.m, highspy.Highs()
    highs.silent()
    for name in ("primal_feasibility_tolerance", "dual_feasibility_tolerance"):
        highs.setOptionValue(name, 1e-10)
    highs.setOptionValue("simplex_iteration_limit", 2 * (n + m))
    highs.setOptionValue("small_matrix_value", 1e-12)
    A, free, lower = program.A.csc(m, n), np.full(n, np.inf), np.where(program.cones.kind == ZERO, program.b, -np.inf)
    entries = A.indptr.astype(np.int32), A.indices.astype(np.int32), A.data
    highs.passModel(n, m, A.nnz, 1, 1, 0.0, program.q, -free, free, lower, program.b, *entries, np.zeros(n, np.int32))
    if basis is not None:
        highs.setBasis(basis)
    interruptible(lambda _: highs.run(), program.entries)
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return Attempt(ENDED, np.full(n, np.nan), np.zeros(m))
    solution = highs.getSolution()
    return Attempt(ENDED, np.array(solution.col_value), -np.array(solution.row_dual), highs.getBasis())


def suits_scs(program: Program) -> bool:
    """Whether it has a large semidefinite cone, and none that `run_scs` lacks."""
    kinds, sizes = program.cones.kind[program.cones.starts], program.cones.sizes
    return bool((sizes[kinds == PSD] >= LARGE_SEMIDEFINITE).any() and POWER not in kinds)


def run_scs(program: Program, accuracy: float) -> Attempt:
    """Call SCS directly. It takes the cones by kind, and a semidefinite one's triangle row by row."""
    cones, order = program.cones, np.arange(program.m)
    kinds, sizes = cones.kind[cones.starts], cones.sizes
    for start, size in zip(cones.starts[kinds == PSD], sizes[kinds == PSD], strict=True):
        order[start : start + size] = start + triangle_layout(size)[0][np.triu_indices(matrix_side(size))]
    order = np.concatenate([order[cones.kind == kind] for kind in (ZERO, NONNEG, SOC, PSD, EXP)])
    counts: dict[str, Any] = {
        key: int((kinds == kind).sum()) for key, kind in (("z", ZERO), ("l", NONNEG), ("ep", EXP))
    }
    counts |= {"q": sizes[kinds == SOC].tolist(), "s": [matrix_side(size) for size in sizes[kinds == PSD]]}
    P = program.P.where(program.P.row <= program.P.col).csc(program.n, program.n)
    A = program.A._replace(row=np.argsort(order)[program.A.row]).csc(program.m, program.n)

    def solve(_: Event) -> Any:
        with without_printing():
            data = {"P": P, "A": A, "b": program.b[order], "c": program.q}
            return scs.solve(data, counts, verbose=False, **_options(cp.SCS, accuracy))

    result = interruptible(solve, program.entries)
    if CAUGHT_CTRL_C[cp.SCS](result):
        signal.raise_signal(signal.SIGINT)
    status = next((each for each in (INFEASIBLE, UNBOUNDED) if result["info"]["status"] == each), ENDED)
    return Attempt(status, result["x"], result["y"][np.argsort(order)])


def matrix_side(rows: int) -> int:
    """The side of the symmetric matrix whose triangle has that many entries."""
    return int(np.sqrt(2 * rows))


def triangle_layout(rows: int) -> tuple[Array, Array]:
    """For each entry of a symmetric matrix, its row in a semidefinite cone and the factor on that row."""
    i, j = np.indices((matrix_side(rows),) * 2)
    high, low = np.maximum(i, j), np.minimum(i, j)
    return high * (high + 1) // 2 + low, np.where(i == j, 1.0, np.sqrt(0.5))


def _options(solver: str, accuracy: float) -> dict[str, Any]:
    known: dict[str, dict[str, Any]] = {
        cp.CLARABEL: {"tol_gap_abs": accuracy, "tol_gap_rel": accuracy, "tol_feas": accuracy},
        cp.ECOS: {"abstol": accuracy, "reltol": accuracy, "feastol": accuracy, "max_iters": 200},
        cp.OSQP: {"eps_abs": accuracy, "eps_rel": accuracy, "max_iter": 50_000, "polishing": False},
        cp.SCS: {"eps_abs": accuracy, "eps_rel": accuracy, "max_iters": 5_000},
        cp.HIGHS: {"qp_iteration_limit": 10_000},
    }
    return known.get(solver, {})


def run_cvxpy(program: Program, accuracy: float, solver: str) -> Attempt:
    """Send the program through CVXPY to the named solver."""
    x, y = np.full(program.n, np.nan), np.zeros(program.m)
    options = _options(solver, accuracy)

    def solve(_: Event) -> Any:
        with without_printing() if solver == cp.SCS else nullcontext():
            return chain.solve_via_data(problem, data, solver_opts=options)

    # `problem.solve` would warn of inaccuracy that the caller measures anyway, and would hide a Ctrl-C.
    with in_cvxpy():
        problem, variable, readers = _declare(program)
        try:
            data, chain, inverse = problem.get_problem_data(solver, solver_opts=options)
            result = interruptible(solve, program.entries)
            if solver in CAUGHT_CTRL_C and CAUGHT_CTRL_C[solver](result):
                signal.raise_signal(signal.SIGINT)
            problem.unpack(chain.invert(result, inverse))
        except (cp.SolverError, ValueError):  # the second is CVXPY's answer to a solver that failed
            return Attempt(ENDED, x, y)
    if variable.value is None:
        return Attempt(next((s for s in (INFEASIBLE, UNBOUNDED) if s in problem.status), ENDED), x, y)
    for rows, constraint in readers:
        y[rows] = constraint.dual_value
    return Attempt(ENDED, variable.value, y)


@cache
def installed_solvers() -> tuple[str, ...]:
    """CVXPY's installed solvers."""
    return tuple(cp.installed_solvers())


def accepts(solver: str, program: Program) -> bool:
    """Whether CVXPY can put this program into a form that the solver takes."""
    with in_cvxpy():
        try:
            _declare(program)[0].get_problem_data(solver)
        except (cp.SolverError, ValueError):
            return False
    return True


def _declare(program: Program) -> tuple[cp.Problem, cp.Variable, list[tuple[Array, cp.Constraint]]]:
    """The program in CVXPY, and the constraint that gives each row's dual."""
    x, cones = cp.Variable(program.n), program.cones
    A: Matrix = program.A.csc(program.m, program.n).tocsr()
    constraints, readers = [], []
    for kind in np.unique(cones.kind):
        rows = np.flatnonzero(cones.kind == kind)
        if kind == NONNEG:
            link = A[rows] @ x <= program.b[rows]
        elif kind == ZERO:
            link = A[rows] @ x == program.b[rows]
        else:
            slack = cp.Variable(len(rows))
            link = A[rows] @ x + slack == program.b[rows]
            constraints += _membership(slack, cones.where(rows))
        constraints.append(link)
        readers.append((rows, link))
    objective = program.q @ x
    if len(program.P.val):
        root, rank = square_root(program.P)
        objective += cp.sum_squares(root.csc(rank, program.n) @ x) / 2
    return cp.Problem(cp.Minimize(objective), constraints), x, readers


def _membership(slack: cp.Variable, cones: Cones) -> list[cp.Constraint]:
    """Constraints that put `slack` in cones of one kind."""
    kind, result = cones.kind[0], []
    for size in np.unique(cones.sizes):
        starts = cones.starts[cones.sizes == size]
        index = starts + np.arange(size)[:, None]
        if kind == SOC:
            result.append(cp.SOC(slack[starts], slack[index[1:]], axis=0) if size > 1 else slack[starts] >= 0)
        elif kind == EXP:
            result.append(cp.ExpCone(*(slack[rows] for rows in index)))
        elif kind == POWER and size == 3:
            result.append(cp.PowCone3D(*(slack[rows] for rows in index), cones.power[starts]))
        elif kind == POWER:
            result.append(cp.PowConeND(slack[index[:-1]], slack[index[-1]], cones.power[index[:-1]], axis=0))
        else:
            place, factor = triangle_layout(size)
            result += [cp.multiply(factor, slack[start + place]) >> 0 for start in starts]
    return result

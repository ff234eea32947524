"""Choose the routes for a piecewise-linear loss."""

from collections.abc import Iterator

from cvxreg.errors import InputError
from cvxreg.solve.inner.base import Incapable
from cvxreg.solve.kinked.inner import Cone, InteriorPoint
from cvxreg.solve.kinked.levels import Levels, separate
from cvxreg.solve.kinked.method import Piecewise
from cvxreg.solve.objective import Objective
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Found, Points
from cvxreg.solve.regularizer import Regularizer
from cvxreg.solve.working_set import WorkingSet

ALWAYS_DENSE, MOST_DENSE = 300, 4000
FEW_COLUMNS = 100


class Renewed(WorkingSet):
    """Picks its columns afresh at each point, since those left over would cost an interior-point method dearly."""

    def follow(self, points: Points) -> Iterator[Found]:
        for place in range(len(points)):
            yield from WorkingSet(self.method, self.most).follow(points.one(place))


def kinked_routes(
    problem: Problem, points: Points, solver: str, tol: float
) -> Iterator[Piecewise | WorkingSet | Levels]:
    """The routes in order of preference."""
    objective, regularizer = problem.objective, problem.regularizer
    if solver not in ("auto", "interior_point", "conic"):
        raise InputError(
            f'solver="{solver}" needs a loss with derivatives, and {objective.loss!r} has kinks. '
            'Use solver="interior_point" or "auto".'
        )
    if objective.loss.outer is not None:
        if solver == "interior_point":
            raise InputError(f'solver="{solver}" needs a loss that is a sum over rows. Use solver="auto".')
    elif (apart := separate(objective, regularizer)) is not None:
        yield from map(Levels, zip(*(_routes(problem, *each, solver, tol) for each in apart), strict=False))
    else:
        yield from _routes(problem, objective, regularizer, solver, tol)


def _routes(
    problem: Problem, objective: Objective, regularizer: Regularizer, solver: str, tol: float
) -> Iterator[Piecewise | WorkingSet]:
    """The routes for all the problem's outputs, or for one."""
    if solver != "conic":
        try:
            interior = InteriorPoint(regularizer, tol)
        except Incapable as error:
            if solver != "auto":
                raise InputError(f'solver="{solver}" needs {error}. Use solver="auto".') from None
        else:
            if interior.auxiliary <= ALWAYS_DENSE:
                yield from _working_set(objective, interior, tol)
            if solver != "auto" or _beats_cones(objective, interior):
                yield Piecewise(objective, interior, tol, problem)
    if solver != "interior_point":
        yield from _working_set(objective, Cone(regularizer, tol), tol)
        yield Piecewise(objective, Cone(regularizer, tol), tol, problem)


def _working_set(objective: Objective, inner: Cone, tol: float) -> Iterator[WorkingSet]:
    """A working set, where there are many columns and a reason to expect zeros."""
    block, regularizer = objective.block, inner.regularizer
    if block is None or block.X.p <= FEW_COLUMNS or block.X.stored <= block.X.n == block.X.p:
        return
    n, p = block.X.n, block.X.p
    if (inner.cheap or p > n) and _may_be_sparse(regularizer) and not any(c.order for c in regularizer.constraints):
        most = min(p if inner.cheap else p // 2, 3 * n + 100, MOST_DENSE // objective.predictor.width)
        yield (Renewed if inner.cheap and 2 * p > n else WorkingSet)(Piecewise(objective, inner, tol), most)


def _beats_cones(objective: Objective, inner: InteriorPoint) -> bool:
    """Whether the normal equations are small, or dense for any solver, or as sparse as those of a signal."""
    block, size = objective.block, objective.size + inner.auxiliary
    if block is None or size <= ALWAYS_DENSE:
        return size <= MOST_DENSE
    X = block.X
    if X.stored <= X.n:
        return not inner.auxiliary and all(each.box or each.order for each in inner.regularizer.constraints)
    if not inner.auxiliary and X.is_full and all(form.is_quadratic for form in inner.forms.values()):
        return size <= MOST_DENSE
    return size <= min(MOST_DENSE, 3 * X.n * objective.predictor.width) and 20 * X.stored**2 > X.n * X.p**2


def _may_be_sparse(regularizer: Regularizer) -> bool:
    forms = regularizer.structures
    return forms is None or any(len(form.groups) + len(form.latent) or form.l1_matrix().nnz for form in forms)

"""Choose the routes for a piecewise-linear loss."""

from collections.abc import Iterator, Sequence

from cvxreg.errors import InputError
from cvxreg.solve.inner.base import Incapable
from cvxreg.solve.kinked.inner import Cone, InteriorPoint
from cvxreg.solve.kinked.levels import Levels, separate
from cvxreg.solve.kinked.method import Piecewise
from cvxreg.solve.kinked.ordering import Ordering, orderings_of
from cvxreg.solve.objective import Objective
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Points
from cvxreg.solve.regularizer import Regularizer
from cvxreg.solve.working_set import WorkingSet

ALWAYS_DENSE, MOST_DENSE = 300, 4000
FEW_COLUMNS = 100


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
        yield from map(Levels, zip(*(_routes(*each, solver, tol) for each in apart), strict=False))
    else:
        yield from _routes(objective, regularizer, solver, tol, orderings_of(problem))


def _routes(
    objective: Objective,
    regularizer: Regularizer,
    solver: str,
    tol: float,
    orderings: Sequence[Ordering] = (),
) -> Iterator[Piecewise | WorkingSet]:
    block, size = objective.block, objective.size
    n, p = (0, 0) if block is None else (block.X.n, block.X.p)
    # With few entries in a row, as for a signal, the normal equations are sparse and the cone solver exploits that.
    dense = size <= ALWAYS_DENSE or (size <= MOST_DENSE and (block is None or 20 * block.X.stored**2 > n * p * p))
    selects = p > FEW_COLUMNS and not orderings and any(regularizer.terms) and block.X.stored > n
    for name, kind in (("interior_point", InteriorPoint), ("conic", Cone)):
        if solver not in ("auto", name):
            continue
        try:
            inner = kind(regularizer, tol)
        except Incapable as error:
            if solver == name:
                raise InputError(f'solver="{solver}" needs {error}. Use solver="auto".') from None
            continue
        if selects and _may_be_sparse(regularizer) and (inner.cheap or p > n):
            most = min(p if inner.cheap else p // 2, 3 * n + 100, MOST_DENSE // objective.predictor.width)
            yield WorkingSet(Piecewise(objective, inner, tol), most)
        if dense or kind is Cone or solver == name:
            yield Piecewise(objective, inner, tol, orderings)


def _may_be_sparse(regularizer: Regularizer) -> bool:
    forms = regularizer.structures
    return forms is None or any(len(form.groups) + len(form.latent) or form.l1_matrix().nnz for form in forms)

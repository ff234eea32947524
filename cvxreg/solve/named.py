"""The values of the parts' named variables, as far as a fit cannot find them later without the rows."""

import numpy as np

from cvxreg.parts.seeing import SeeingConstraint, SeeingPenalty
from cvxreg.parts.variables import declaring, minimisers, names_in
from cvxreg.solve.problem import Problem
from cvxreg.solve.records import Solution, objects
from cvxreg.support.arrays import Array


def named_in(problem: Problem, lams: Array, solution: Solution) -> Array | None:
    """Those in the solver's variables, from the first of `lams` on. They are best only where no strength is 0."""
    form, z = problem.regularizer.form, solution.variables
    if not form.names:
        return solution.named
    known = z.shape[1] == form.width and np.array_equal(form.coefs(z), solution.coefs)
    best = (lams[: len(z)] > 0) & solution.multipliers.all(1)
    earlier = [{}] * len(z) if solution.named is None else solution.named
    each = zip(earlier, z, best, strict=True)
    return objects([own | form.named(point) if known and fixed else own for own, point, fixed in each])


def named_along(problem: Problem, solution: Solution, coefs: Array, intercepts: Array) -> list[dict[str, Array]] | None:
    """The same with those of the loss, and of the parts that read `data`. `coefs` are in the user's units."""
    regularizer, loss, pending = problem.regularizer, problem.objective.loss, []
    for part in (*regularizer.terms, *regularizer.constraints):
        if isinstance(part, SeeingPenalty | SeeingConstraint):
            at = coefs if isinstance(part, SeeingConstraint) else solution.coefs
            pending.append((declaring(part), regularizer.shape, at))
    if (sample := problem.objective.sample) is not None and sample.is_whole:
        block = problem.rows.collect("")
        etas = np.array([block.linear_predictor(*each) for each in zip(coefs, intercepts, strict=True)])
        pending.append((lambda eta: (loss.declare(eta, block.y, block.weight_or_ones), []), etas.shape[1:], etas))
    if solution.named is None and not pending:
        return None
    moved = problem.objective.ignores_shifts  # the intercept was then chosen afterwards
    found = [{} for _ in coefs] if solution.named is None or moved else list(map(dict, solution.named))
    for declare, shape, arguments in pending:
        names = set(names_in(declare, shape))
        if missing := [place for place, each in enumerate(found) if not each.keys() >= names]:
            solve = minimisers(declare, shape)
            for place in missing:
                found[place] |= solve(arguments[place])
    return found

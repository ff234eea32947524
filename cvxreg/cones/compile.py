"""Turn CVXPY expressions of a coefficient variable into a cone program."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.lin_ops.lin_utils import ID_COUNTER
from cvxpy.reductions import Solution
from cvxpy.reductions.solvers.utilities import extract_dual_value, get_dual_values

from cvxreg.cones.program import EMPTY, EXP, NONNEG, POWER, PSD, SOC, ZERO, Cones, Entries, Program
from cvxreg.cones.quiet import without_advice
from cvxreg.cones.size import require_compilable
from cvxreg.cones.tree import is_named, operands_first
from cvxreg.errors import InputError
from cvxreg.support.arrays import Array, Shape

Declared: TypeAlias = tuple[cp.Expression, list[cp.Constraint]]
"""An expression, and the constraints on the variables that it made for itself."""

_LOCK = threading.RLock()
"""CVXPY keeps its id counter and its DPP mode in globals."""


@contextmanager
def in_cvxpy() -> Iterator[None]:
    """Build or compile a CVXPY problem: one thread at a time, and without CVXPY's advice."""
    try:
        with _LOCK, without_advice():
            yield
    except RecursionError:
        raise InputError(
            "An expression is nested too deeply for CVXPY. Collect a loop's terms in a list, and combine them in one "
            "call, such as cp.max(cp.hstack(terms))."
        ) from None


def with_unique_ids(build: Callable[[], cp.Problem]) -> cp.Problem:
    """Build a problem in which no two leaves share an id.

    A Parameter that a function carried over from another process keeps its old id. CVXPY would
    silently identify it with a fresh leaf of that id, so the counter is moved past it and the problem rebuilt.
    """
    with in_cvxpy():
        first = ID_COUNTER.count
        problem = build()
        ids = [node.id for node in operands_first([problem], set()) if isinstance(node, cp.Variable | cp.Parameter)]
        if max(ids, default=0) < ID_COUNTER.count and len(set(ids)) == len(ids):
            return problem
        ID_COUNTER.count = max(ID_COUNTER.count, first, *ids) + 1
        return build()


@dataclass(frozen=True)
class Compiled:
    """A cone program, with the way back to the duals of the CVXPY constraints that it came from."""

    program: Program
    constraints: list[cp.Constraint]
    evaluate: Callable[[Array], float] | None
    chain: Any
    inverse: list[Any]
    order: Array
    """The place of each of the program's variables among CVXPY's."""
    names: dict[int, str]

    def _inverted(self, x: Array, y: Array) -> Solution:
        last = self.inverse[-1]
        rows = get_dual_values(y, extract_dual_value, last["eq_constr"] + last["other_constr"])
        solution = Solution(cp.OPTIMAL, 0.0, {last["var_id"]: x[np.argsort(self.order)]}, rows, {})
        for reduction, inverse in reversed(list(zip(self.chain.reductions[:-1], self.inverse[:-1], strict=True))):
            solution = reduction.invert(solution, inverse)
        return solution

    def named(self, x: Array) -> dict[str, Array]:
        """The values of the variables that have names."""
        values = self._inverted(x, np.zeros(self.program.m)).primal_vars
        return {
            name: values[key].toarray() if sp.issparse(values[key]) else values[key] for key, name in self.names.items()
        }

    def duals(self, y: Array) -> list[Any]:
        """Each declared constraint's dual value, in CVXPY's convention."""
        solution = self._inverted(np.zeros(self.program.n), y)
        with _LOCK:  # the constraints hold the values in between
            for constraint in self.constraints:
                if constraint.id in solution.dual_vars:  # a cone splits its flat dual into a piece for each argument
                    constraint.save_dual_value(solution.dual_vars[constraint.id])
            return [constraint.dual_value for constraint in self.constraints]


def numeric(expression: cp.Expression, b: cp.Variable) -> Callable[[Array], float] | None:
    """An expression's value as a function of b, unless it has other variables."""

    def evaluate(coef: Array) -> float:
        b.save_value(coef)
        return float(np.sum(expression.value))

    return evaluate if all(variable is b for variable in expression.variables()) else None


def compile_function(declare: Callable[[cp.Expression], Declared], shape: Shape) -> Compiled:
    """Compile `declare(b)`. The program's shared variables are b in row-major order."""
    made: list[cp.Variable] = []

    def build() -> cp.Problem:
        made.append(cp.Variable(shape))
        expression, constraints = declare(made[-1])
        require_compilable([expression, *constraints], and_solvable=True)
        problem = cp.Problem(cp.Minimize(expression), constraints)
        if any(variable is made[-1] for variable in problem.variables()):
            return problem
        return cp.Problem(cp.Minimize(expression + 0 * cp.sum(made[-1])), constraints)

    with in_cvxpy():
        problem = with_unique_ids(build)
        data, chain, inverse = problem.get_problem_data(cp.CLARABEL, ignore_dpp=True)
    size, n = made[-1].size, len(data["c"])
    first = data["param_prob"].var_id_to_col[made[-1].id]
    coefficients = first + np.arange(size).reshape(shape, order="F").ravel()
    order = np.concatenate([coefficients, np.arange(first), np.arange(first + size, n)])
    P = Entries.of(data["P"]) if "P" in data else EMPTY
    cones = _cones(data["dims"])
    program = Program(size, data["c"], P, Entries.of(data["A"]), data["b"], cones, float(inverse[-1]["offset"]))
    evaluate = numeric(problem.objective.expr, made[-1])
    names = {each.id: each.name() for each in problem.variables() if is_named(each)}
    return Compiled(
        program.select(order, np.ones(program.m, bool), size),
        problem.constraints,
        evaluate,
        chain,
        inverse,
        order,
        names,
    )


def _cones(dims: Any) -> Cones:
    """CVXPY's rows, which come in this order for Clarabel."""
    powers = [[alpha, 1 - alpha] for alpha in dims.p3d] + [list(alphas) for alphas in dims.pnd]
    sizes = {
        ZERO: np.ones(dims.zero, int),
        NONNEG: np.ones(dims.nonneg, int),
        SOC: np.array(dims.soc, int),
        PSD: np.array([side * (side + 1) // 2 for side in dims.psd], int),
        EXP: np.full(dims.exp, 3),
        POWER: np.array([len(alphas) + 1 for alphas in powers], int),
    }
    kind = np.repeat(list(sizes), [each.sum() for each in sizes.values()])
    every = np.concatenate(list(sizes.values()))
    head, power = np.zeros(len(kind), bool), np.zeros(len(kind))
    head[np.cumsum(every) - every] = True
    power[kind == POWER] = [alpha for alphas in powers for alpha in (*alphas, 0.0)]
    return Cones(kind, head, power)

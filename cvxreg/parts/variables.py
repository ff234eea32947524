"""The variables that a part makes: its least value over them, and the values of those that it names."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from cvxreg.cones.checked import minimize_auxiliary
from cvxreg.cones.compile import Declared, compile_function, in_cvxpy, numeric
from cvxreg.cones.tree import is_named, operands_first
from cvxreg.errors import SolverError
from cvxreg.support.arrays import Array, Shape

Declare = Callable[[cp.Expression], Declared]


def declaring(part: Any) -> Declare:
    """A bound penalty or constraint as a function with constraints."""

    def declare(b: cp.Expression) -> Declared:
        declared = part.declare(b)
        return (cp.Constant(0.0), declared) if isinstance(declared, list) else declared

    return declare


def evaluator(declare: Declare, shape: Shape, *, strict: bool = False) -> Callable[[Array], float]:
    """A function's least value over its own variables. If `strict`, it is infinite outside its constraints."""
    b = cp.Variable(shape)
    expression, constraints = declare(b)
    if not (strict and constraints) and (evaluate := numeric(expression, b)) is not None:
        return evaluate
    program = compile_function(declare, shape).program

    def least(at: Array) -> float:
        try:
            return program.value(minimize_auxiliary(program, at.ravel()))
        except SolverError:
            if strict:
                return np.inf
            raise

    return least


def names_in(declare: Declare, shape: Shape) -> list[str]:
    """The names that a function gives its own variables."""
    with in_cvxpy():
        expression, constraints = declare(cp.Variable(shape))
    nodes = operands_first([expression, *constraints], set())
    return [node.name() for node in nodes if isinstance(node, cp.Variable) and is_named(node)]


def minimisers(declare: Declare, shape: Shape) -> Callable[[Array], dict[str, Array]]:
    """For an argument, values of the named variables that attain the function's value there."""

    def with_objective(b: cp.Expression) -> Declared:
        expression, constraints = declare(b)
        if expression.is_constant():  # of all that meet the constraints, the shortest
            own = {id(each): each for constraint in constraints for each in constraint.variables()}
            expression = sum(cp.sum_squares(each) for each in own.values())
        return expression, constraints

    compiled = compile_function(with_objective, shape)
    return lambda at: compiled.named(minimize_auxiliary(compiled.program, at.ravel()))

"""What a reader needs to repeat a check: the data's size, and the solvers with their versions."""

import platform
from functools import cache
from importlib.metadata import distributions, version

import cvxreg
from cvxreg.results import Fit
from cvxreg.solve.engines.conic import Conic

PACKAGES = {"HIGHS": "highspy", "GUROBI": "gurobipy", "SCIP": "pyscipopt", "COPT": "coptpy"}
"""Where CVXPY's name for a solver is that of no package."""


def data_size(fit: Fit) -> str:
    """The rows, columns and outputs of a fit's data."""
    outputs = [f"{count:,} outputs" for count in fit.coef.shape[1:]]
    return ", ".join([f"{fit.context.n_rows:,} rows", f"{len(fit.coef):,} columns", *outputs])


def solved_by(fit: Fit) -> str:
    """The program that solved a fit, with its version and the route."""
    last = fit.route.partition(" (after")[0].split(" > ")[-1].removeprefix(f"{Conic.name} by ")
    name = "CLARABEL" if last == Conic.name else last
    return f"{_solver(name) if name.isupper() else f'cvxreg {cvxreg.__version__}'} ({fit.route})"


@cache
def _solver(name: str) -> str:
    found = next(iter(distributions(name=PACKAGES.get(name, name.lower()))), None)
    return name if found is None else f"{name} {found.version}"


@cache
def software() -> str:
    """The versions of what states the problems."""
    return f"cvxreg {cvxreg.__version__}, CVXPY {version('cvxpy')}, Python {platform.python_version()}"

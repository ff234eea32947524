"""`verify_equivalence`: from its arguments to the forms and the points at which they are compared."""

from typing import Any

import numpy as np

from cvxreg.data.dataset import prepare
from cvxreg.equivalence.compare import compare
from cvxreg.equivalence.forms import Forms
from cvxreg.equivalence.report import EquivalencePath
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.solve.plan import READING_SOLVERS
from cvxreg.support.arguments import brief, number, numbers
from cvxreg.support.arrays import Array


def verify_equivalence(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    lam: float | None = None,
    t: float | None = None,
    eps: float | None = None,
    budget: int | None = None,
    lams: Any = None,
    ts: Any = None,
    epss: Any = None,
    path: bool = False,
    all_forms: bool = False,
    n_lams: int = 30,
    min_ratio: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    data: Any = None,
    solver: str = "conic",
    tol: float = 1e-8,
) -> Any:
    """Check that a model's forms have the same solutions: at a strength lam, a budget t, and a budget eps on the loss.

    They minimise `loss + lam * penalty`, the loss subject to `penalty <= t`, and the penalty subject to `loss <= eps`.
    The model may be in any of them, and the other values are found. Those that are given too, as `lam=`, `t=` or
    `eps=`, are tested as claims. `budget` says which of the model's budgets is meant. Returns an `Equivalence`.

    With `lams`, `ts` or `epss`, or with `path=True` for the grid of `Model.path`, returns an `EquivalencePath`.
    As in `Model.path`, the `ts` of a model with a budget on its loss are values of that budget.

    The constrained form is always solved as a constrained cone program, by the CVXPY solver named in `solver` if
    there is one, and the multiplier is that constraint's dual. So is the third, if eps is given or with `all_forms`.
    """
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model such as lasso(0.1), not a {type(model).__name__}.")
    if solver in READING_SOLVERS and solver != "auto":
        raise InputError(
            f'solver="{solver}" does not solve the constrained form as a cone program, so it cannot verify the '
            'equivalence. Use "conic", or a CVXPY solver such as "CLARABEL".'
        )
    single, several = {"lam": lam, "t": t, "eps": eps}, {"lam": lams, "t": ts, "eps": epss}
    if model.loss_budget is not None and epss is None:
        several |= {"t": None, "eps": ts}
    many = path or any(each is not None for each in several.values())
    if many and any(each is not None for each in single.values()):
        raise InputError("lam, t and eps test one pair or triple. Along a path, give lams, ts or epss in their place.")
    own, index = model.moving_form(None, ts if model.budgets else None, budget)
    name = "lam" if index is None else "eps" if index == own.loss_budget else "t"
    if name != "eps" and not own.minimises_loss and (index is None or own.loss_budget is not None):
        raise InputError(
            f"{model!r} has no loss in its objective to weigh the penalty against. Give it a budget such as "
            "loss <= eps, and leave budget= out."
        )
    penalized = own if index is None else own.as_penalized(1.0, index)
    pair = (penalized, own, index or 0) if name == "t" else (penalized, penalized.as_constrained(0.0), 0)
    dataset = prepare(model.loss, X, y, sample_weight, offset, data, model.intercept)
    forms = Forms(*pair, dataset, "conic" if solver == "auto" else solver, tol)
    if not many:
        if single[name] is None:
            single[name] = own.lam if index is None else own.budgets[index].t
        least = {"lam": 0.0, "t": -np.inf, "eps": -np.inf}
        several = {key: None if at is None else [number(at, key, least=least[key])] for key, at in single.items()}
    elif all(each is None for each in several.values()):
        grid = own.path(dataset, budget=index, n_lams=n_lams, min_ratio=min_ratio)
        several[name] = grid.lams if index is None else grid.ts
    lams, ts, epss = values = [_values(each, f"{key}s") for key, each in several.items()]
    if len(counts := {len(each) for each in values if each is not None}) > 1:
        raise InputError(
            f"The lists have {min(counts)} and {max(counts)} values. Given together, they are tested in pairs."
        )
    reports = compare(forms, lams, ts, epss, all_forms)
    return EquivalencePath(tuple(reports)) if many else reports[0]


def _values(given: Any, name: str) -> Array | None:
    if given is None:
        return None
    values = np.atleast_1d(numbers(given, name))
    if values.ndim != 1 or not len(values):
        raise InputError(f"{name} must be a list of at least one number, not {brief(given)}.")
    return values

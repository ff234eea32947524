"""`verify_equivalence`: solve both forms and compare them."""

from typing import Any

import numpy as np

from cvxreg.data.dataset import prepare
from cvxreg.equivalence.forms import TOLERANCE, Forms, Matches
from cvxreg.equivalence.report import Equivalence, EquivalencePath
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.results import Fit
from cvxreg.support.arguments import brief, number, numbers
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import TINY

SAME_OBJECTIVE = 1e-7
TIED = 1e-9
SHORTCUTS = ("closed_form", "active_set", "cd", "proximal", "interior_point")


def verify_equivalence(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    lam: float | None = None,
    t: float | None = None,
    budget: int | None = None,
    lams: Any = None,
    ts: Any = None,
    path: bool = False,
    n_lams: int = 30,
    min_ratio: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    data: Any = None,
    solver: str = "conic",
    tol: float = 1e-8,
) -> Any:
    """Check that `loss + lam * penalty` and `loss` subject to `penalty <= t` have the same solutions.

    The model may be in either form, and the other form's value is found. If that value is given too, as `t=` or
    `lam=`, the claimed pair is tested. `budget` says which of the model's budgets is meant. Returns an `Equivalence`.

    With `lams`, `ts` or both, or with `path=True` for the grid of `Model.path`, returns an `EquivalencePath`.

    The constrained form is always solved as a constrained cone program, by the CVXPY solver named in `solver` if
    there is one, and the multiplier is that constraint's dual.
    """
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model such as lasso(0.1), not a {type(model).__name__}.")
    if solver in SHORTCUTS:
        raise InputError(
            f'solver="{solver}" does not solve the constrained form as a cone program, so it cannot verify the '
            'equivalence. Use "conic", or a CVXPY solver such as "CLARABEL".'
        )
    many = path or lams is not None or ts is not None
    if many and (lam is not None or t is not None):
        raise InputError("lam and t test one pair. Along a path, give lams, ts or both in their place.")
    own, index = model.moving_form(None, ts if model.budgets else None, budget)
    pair = (own, own.as_constrained(0.0)) if index is None else (own.as_penalized(1.0, index), own)
    dataset = prepare(model.loss, X, y, sample_weight, offset, data, model.intercept)
    forms = Forms(*pair, index or 0, dataset, "conic" if solver == "auto" else solver, tol)
    if not many:
        lam = own.lam if lam is None and index is None else lam
        t = own.budgets[index].t if t is None and index is not None else t
        lams = None if lam is None else [number(lam, "lam", least=0)]
        ts = None if t is None else [number(t, "t")]
    elif lams is None and ts is None:
        grid = own.path(dataset, budget=index, n_lams=n_lams, min_ratio=min_ratio)
        lams, ts = (grid.lams, None) if index is None else (None, grid.ts)
    reports = _compare(forms, _values(lams, "lams"), _values(ts, "ts"))
    return EquivalencePath(tuple(reports)) if many else reports[0]


def _values(given: Any, name: str) -> Array | None:
    if given is None:
        return None
    values = np.atleast_1d(numbers(given, name))
    if values.ndim != 1 or not len(values):
        raise InputError(f"{name} must be a list of at least one number, not {brief(given)}.")
    return values


def _compare(forms: Forms, lams: Array | None, ts: Array | None) -> list[Equivalence]:
    """One report for each lambda, each t, or each pair of them."""
    if lams is not None and ts is not None and len(lams) != len(ts):
        raise InputError(f"lams has {len(lams)} values and ts has {len(ts)}. Given together, they are tested in pairs.")
    given = "t" if lams is None else "lam" if ts is None else "both"
    penalized = [] if lams is None else list(forms.at_lams(lams))
    if ts is None:
        ts = np.array([forms.end[1] if forms.is_tightest(f.penalty_value) else f.penalty_value for f in penalized])
    constrained = list(forms.at_ts(ts))
    multipliers = np.array([_multiplier(forms, t, fit) for t, fit in zip(ts, constrained, strict=True)])
    lams = multipliers if lams is None else lams
    finite = np.isfinite(lams)
    if not penalized and finite.any():
        penalized = list(forms.at_lams(lams[finite]))
    others = zip(penalized, forms.ts_matching(lams[finite], penalized) if penalized else (), strict=True)
    return [
        _judge(forms, given, t, multiplier, fit, matches, *(next(others) if exists else (None, None)))
        for t, multiplier, fit, matches, exists in zip(
            ts.tolist(),
            multipliers.tolist(),
            constrained,
            forms.lams_matching(ts, multipliers, constrained),
            finite,
            strict=True,
        )
    ]


def _is_slack(forms: Forms, t: float, fit: Fit) -> bool:
    return not forms.is_tightest(t) and bool(t - fit.budget_values[forms.budget] > TOLERANCE * forms.size_of(t))


def _multiplier(forms: Forms, t: float, fit: Fit) -> float:
    """The constraint's dual. At the tightest budget every large enough number is one, and this is the least."""
    dual = float(fit.multipliers[forms.budget])
    if forms.is_tightest(t) and forms.end[0] < np.inf:
        return min(dual, forms.end[0])
    negligible = dual * forms.size_of(t) <= SAME_OBJECTIVE * forms.null_loss
    return 0.0 if _is_slack(forms, t, fit) and negligible else dual


def _judge(
    forms: Forms,
    given: str,
    t: float,
    multiplier: float,
    constrained: Fit,
    lams: Matches,
    penalized: Fit | None,
    ts: Matches | None,
) -> Equivalence:
    """The pair holds if the constrained solution attains the penalized minimum, and each value matches the other.

    Objectives alone would not do: near a minimum they differ only by the square of a mismatch.
    """
    common: dict[str, Any] = {
        **{"given": given, "t": t, "multiplier": multiplier, "lam_interval": lams.interval},
        **{"slack": _is_slack(forms, t, constrained), "penalized": penalized, "constrained": constrained},
    }
    if penalized is None or ts is None:
        return Equivalence(holds=False, lam=np.inf, **common)
    lam, size = penalized.lam, forms.size_of(t)
    cost, rest = lam * penalized.penalty_value, constrained.objective
    unit = max(abs(rest), abs(penalized.objective - cost), abs(cost), 1e-2 * forms.null_loss, TINY)
    overspent = float(constrained.budget_values[forms.budget]) - penalized.penalty_value
    # Beyond lambda_max both penalties are at their least, and a large lambda would only magnify their rounding.
    excess = abs(rest - (penalized.objective - cost) + min(lam, forms.end[0]) * overspent) / unit
    largest = max(np.abs(penalized.coef).max(), np.abs(constrained.coef).max(), TINY)
    # The solver cannot tell a multiplier from 0 once its whole term is lost in the objective's rounding.
    lam_size = lam + 1e-4 * unit / size if size else lam
    # At a tiny breakpoint a nudge of lambda is too slight to move the solver off its vertex, but the tie itself shows.
    if given == "t" and excess <= TIED and not ts.admits(t, size):
        tied = min(t, ts.interval[0]), max(t, ts.interval[1])
        ts = Matches(tied, tied)
    return Equivalence(
        holds=bool(
            excess <= SAME_OBJECTIVE + TOLERANCE * min(lam, forms.end[0]) * abs(overspent) / unit
            and lams.admits(lam, lam_size * (1 if constrained.polished else 100))
            and ts.admits(t, size)
        ),
        lam=lam,
        t_interval=ts.interval,
        objective_difference=excess,
        loss_difference=abs(rest - (penalized.objective - cost)) / unit,
        budget_difference=abs(penalized.penalty_value - t) / (size or 1.0),
        multiplier_difference=1 - min(lam, multiplier) / max(lam, multiplier) if lam != multiplier else 0.0,
        coef_difference=float(np.abs(penalized.coef - constrained.coef).max() / largest),
        **common,
    )

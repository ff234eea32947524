"""Solve the forms at some points, and judge whether each pair or triple of values matches."""

from dataclasses import replace
from typing import Any

import numpy as np

from cvxreg.equivalence.forms import TOLERANCE, Forms, Matches
from cvxreg.equivalence.report import Equivalence
from cvxreg.results import Fit
from cvxreg.support.arrays import Array
from cvxreg.support.tolerances import TINY

SAME_OBJECTIVE = 1e-7
TIED = 1e-9


def compare(
    forms: Forms, lams: Array | None, ts: Array | None, epss: Array | None, all_forms: bool
) -> list[Equivalence]:
    """One report for each point. Whichever of lambda, t and eps are given are tested, and the others are found."""
    third = [] if epss is None else list(forms.at_epss(epss))
    if lams is None and ts is None:
        ts = np.array([_budget(forms, fit.objective) if fit.multipliers[0] else forms.end[1] for fit in third])
        at_end = np.array([np.isinf(fit.multipliers[0]) for fit in third])
        reports = [replace(each, given="eps") for each in _pairs(forms, None, ts, at_end)]
    else:
        reports = _pairs(forms, lams, ts, np.zeros(1, bool))
    if third:
        return [replace(_with_third(forms, *each), eps_given=True) for each in zip(reports, third, strict=True)]
    # At lambda = 0 the budget on the loss would leave a cone solver no interior.
    wanted = [each for each in reports if all_forms and each.holds and each.lam > 0]
    found = iter(forms.at_epss(np.array([each.eps for each in wanted])) if wanted else ())
    return [_with_third(forms, each, next(found)) if each in wanted else each for each in reports]


def _budget(forms: Forms, spent: float) -> float:
    return forms.end[1] if forms.is_tightest(spent) else spent


def _pairs(forms: Forms, lams: Array | None, ts: Array | None, unpenalized: Array) -> list[Equivalence]:
    """The reports on the penalized and constrained forms. Some budgets may be known to leave the fit `unpenalized`."""
    given = "t" if lams is None else "lam" if ts is None else "both"
    penalized = [] if lams is None else list(forms.at_lams(lams))
    if ts is None:
        ts = np.array([_budget(forms, fit.penalty_value) for fit in penalized])
    constrained = list(forms.at_ts(ts))
    multipliers = np.array([_multiplier(forms, t, fit) for t, fit in zip(ts, constrained, strict=True)])
    lams = np.where(unpenalized, 0.0, multipliers) if lams is None else lams
    finite = np.isfinite(lams)
    if not penalized and finite.any():
        penalized = list(forms.at_lams(lams[finite]))
    settled = finite & (lams > 0) & forms.is_one_to_one
    spent = np.array([fit.penalty_value for fit in penalized])
    settled[finite] &= np.isclose(spent, ts[finite], TOLERANCE / 2, 0) & np.isclose(
        multipliers[finite], lams[finite], TOLERANCE / 2, 0
    )
    others = zip(
        penalized, forms.ts_matching(lams[finite], penalized, settled[finite]) if penalized else (), strict=True
    )
    return [
        _judge(forms, given, t, multiplier, fit, matches, *(next(others) if exists else (None, None)))
        for t, multiplier, fit, matches, exists in zip(
            ts.tolist(),
            multipliers.tolist(),
            constrained,
            forms.lams_matching(ts, multipliers, constrained, settled),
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
        **{"eps": constrained.loss_value, "tol": forms.tol},
    }
    if penalized is None or ts is None:
        return Equivalence(holds=False, lam=np.inf, **common)
    lam, size = penalized.lam, forms.size_of(t)
    cost, rest = lam * penalized.penalty_value, constrained.objective
    unit = _unit(forms, penalized, constrained)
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
    # The dual of a solution that is not polished has fewer digits.
    doubt = 1 if constrained.polished else 100
    tolerances = {
        "objective_difference": SAME_OBJECTIVE + TOLERANCE * min(lam, forms.end[0]) * abs(overspent) / unit,
        "budget_difference": TOLERANCE,
        "multiplier_difference": TOLERANCE * doubt,
    }
    return Equivalence(
        holds=bool(
            excess <= tolerances["objective_difference"] and lams.admits(lam, lam_size * doubt) and ts.admits(t, size)
        ),
        lam=lam,
        t_interval=ts.interval,
        tolerances=tolerances,
        objective_difference=excess,
        loss_difference=abs(rest - (penalized.objective - cost)) / unit,
        budget_difference=ts.distance(t, size),
        multiplier_difference=lams.distance(lam, lam_size * doubt) * doubt,
        coef_difference=float(np.abs(penalized.coef - constrained.coef).max() / largest),
        **common,
    )


def _unit(forms: Forms, penalized: Fit, constrained: Fit) -> float:
    """What a difference in an objective is relative to."""
    cost = penalized.lam * penalized.penalty_value
    return max(abs(constrained.objective), abs(penalized.objective - cost), abs(cost), 1e-2 * forms.null_loss, TINY)


def _with_third(forms: Forms, report: Equivalence, third: Fit) -> Equivalence:
    """The triple holds if the third solution attains the penalized minimum too, and eps is a loss that the pair has."""
    eps, fit = third.model.budgets[0].t, report.penalized
    report = replace(report, eps=eps, loss_constrained=third)
    if fit is None:
        return report
    lam, unit = min(report.lam, forms.end[0]), _unit(forms, fit, report.constrained)
    # Along an interval of t the penalized objective is constant, so the loss falls as the penalty rises.
    ts = report.t_interval if report.given == "lam" and lam else (report.t, report.t)
    high, low = (report.constrained.loss_value + lam * (report.t - t) for t in ts)
    outside = max(low - eps, 0.0 if forms.is_tightest(ts[0]) else eps - high, 0.0)
    overspent = third.objective - fit.penalty_value
    found = {
        "eps_difference": outside / (abs(eps) + SAME_OBJECTIVE / TOLERANCE * unit),
        "third_objective_difference": abs(third.loss_value - fit.loss_value + lam * overspent) / unit,
    }
    # An error in eps moves the third solution along the curve, by which the objective changes no more than eps does.
    allowed = {
        "eps_difference": TOLERANCE,
        "third_objective_difference": SAME_OBJECTIVE
        + (TOLERANCE * lam * abs(overspent) + min(outside, TOLERANCE * abs(eps))) / unit,
    }
    if third.multipliers[0] == 0:  # a slack budget leaves the loss free, and only the penalty is at its least
        found["third_objective_difference"] = lam * abs(overspent) / unit
    holds = report.holds and all(found[name] <= allowed[name] for name in found)
    return replace(report, holds=holds, tolerances=report.tolerances | allowed, **found)  # type: ignore[arg-type]

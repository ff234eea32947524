"""What `verify_equivalence` returns, and how it is put into words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf, isnan, nan
from typing import Any

import numpy as np

from cvxreg.equivalence.provenance import data_size, software, solved_by
from cvxreg.results import Fit
from cvxreg.results.table import MAX_ROWS, Displayed, Table, cell
from cvxreg.support.arrays import Array

SAME_COEFFICIENTS = 1e-3
DIFFERENCES = {
    "objective_difference": "penalized objective of the constrained fit",
    "budget_difference": "t from the penalties at lambda",
    "multiplier_difference": "lambda from the multipliers at t",
    "third_objective_difference": "penalized objective of the loss-constrained fit",
    "eps_difference": "eps from the losses at lambda and t",
    "loss_difference": "loss",
    "coef_difference": "coefficients",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equivalence(Displayed):
    """The penalized form at `lam`, the constrained one at `t` and the loss-constrained one at `eps`.

    All differences are relative.
    """

    holds: bool
    """Whether the pair matches: the constrained solution solves the penalized form, and `lam` is a multiplier."""
    given: str
    """What the user supplied: "lam", "t", "both", or "eps" alone."""
    eps_given: bool = False
    lam: float
    t: float
    eps: float
    """The budget on the loss: as given, or else the loss of the constrained fit."""
    multiplier: float
    """The dual of the constraint. At the tightest budget it is the least one, or infinity if there is none."""
    slack: bool
    """Whether the constrained solution leaves part of the budget unspent."""
    penalized: Fit | None
    """None if no finite lambda matches `t`."""
    constrained: Fit
    loss_constrained: Fit | None = None
    """The fit under `loss <= eps`, if that form was solved."""
    tol: float
    """The tolerance of each fit."""
    tolerances: dict[str, float] = field(default_factory=dict)
    """For each difference that decides the verdict, the most that it may be."""
    lam_interval: tuple[float, float]
    """The least and the greatest lambda that match `t`."""
    t_interval: tuple[float, float] = (nan, nan)
    """The least and the greatest t that match `lam`."""
    objective_difference: float = nan
    """Between the two solutions, in the penalized objective."""
    loss_difference: float = nan
    """Between the two solutions, in the constrained objective: the loss and any `Fixed` terms."""
    budget_difference: float = nan
    """Between `t` and `t_interval`."""
    multiplier_difference: float = nan
    """Between `lam` and `lam_interval`."""
    third_objective_difference: float = nan
    """As `objective_difference`, for the loss-constrained solution."""
    eps_difference: float = nan
    """Between `eps` and the losses that go with `lam` and `t`."""
    coef_difference: float = nan
    """The largest difference in a coefficient, over the largest coefficient."""

    def __bool__(self) -> bool:
        return self.holds

    def _findings(self) -> Iterator[tuple[str, str]]:
        """What is notable about this pair: a label and a sentence for each."""
        lam, t = f"lambda = {cell(self.lam)}", f"t = {cell(self.t)}"
        (low, high), (least, most) = self.lam_interval, self.t_interval
        if self.slack:
            yield "slack", f"The budget {t} is slack: its multiplier is 0, and the fit is the unpenalized one."
        if low == inf:
            yield "no lambda", f"No finite lambda matches {t}: the penalized fit reaches it only in the limit."
        elif high == inf:
            smallest = f"the smallest is lambda_max = {cell(low)}"
            yield "lambda_max", f"The budget {t} is the tightest, and matches an interval of lambda: {smallest}."
        elif low < high:
            yield "interval of lambda", f"{t} matches every lambda in the interval [{cell(low)}, {cell(high)}]."
        if most == inf:
            yield "unpenalized", f"{lam} matches every t from {cell(least)} up."
        elif least < most:
            yield (
                "interval of t",
                f"{lam} is a breakpoint, and matches every t in the interval [{cell(least)}, {cell(most)}].",
            )
        # At the tightest budget all coefficients may be rounding errors, which differ freely.
        if self.holds and self.coef_difference > SAME_COEFFICIENTS and (high < inf or self.constrained.polished):
            yield "not unique", "The solution is not unique: the two fits differ, yet both solve the penalized form."
        if (third := self.loss_constrained) is not None and third.multipliers[0] == 0:
            yield "slack eps", f"The budget eps = {cell(self.eps)} is slack: the least penalty meets it."
        if self.eps_difference > self.tolerances.get("eps_difference", inf) and third is not None:
            own, spent = cell(self.constrained.loss_value), cell(third.objective)
            yield "mismatch", f"{t} gives eps = {own}, and eps = {cell(self.eps)} gives t = {spent}."
        elif not self.holds and self.penalized is not None:
            spent = cell(self.penalized.penalty_value)
            yield "mismatch", f"{lam} gives t = {spent}, and {t} gives lambda = {cell(self.multiplier)}."

    @property
    def notes(self) -> list[str]:
        """In words: a slack budget, an interval, a solution that is not unique, or why the pair fails."""
        return [sentence for _, sentence in self._findings()]

    def summary(self) -> Table:
        """The verdict, the data, the solvers, and each measured difference beside what it may be."""
        spender = "loss-constrained" if self.given == "eps" else "penalized"
        found = {
            "lambda": "the multiplier",
            "t": f"the penalty of the {spender} fit",
            "eps": "the constrained fit's loss",
        }
        given = {"lambda": self.given in ("lam", "both"), "t": self.given in ("t", "both"), "eps": self.eps_given}
        facts: list[tuple[str, Any]] = [("model", _model(self)), ("data", data_size(self.constrained))]
        for name, value in zip(found, (self.lam, self.t, self.eps), strict=True):
            facts.append((name, f"{cell(value)} ({'given' if given[name] else found[name]})"))
        facts.append(("multiplier of t", self.multiplier))
        if self.loss_constrained is not None:
            facts.append(("multiplier of eps", f"{cell(float(self.loss_constrained.multipliers[0]))} (1 / lambda)"))
        facts += [(name, f"{solved_by(fit)}; {fit.certificate}") for name, fit in _fits(self).items()]
        rows = [
            [label, f"{value:.1e}", f"{self.tolerances[name]:.1e}" if name in self.tolerances else "not tested"]
            for name, label in DIFFERENCES.items()
            if not isnan(value := getattr(self, name))
        ]
        header = ["difference", "relative", "allowed"]
        return Table(_title(self.holds, [self]), [*facts, *_settings(self)], header, rows, self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class EquivalencePath(Displayed):
    """The curve of matching lambda, t and eps, verified at each point. `curve[i]` is an `Equivalence`."""

    reports: tuple[Equivalence, ...]

    def _column(self, name: str) -> Array:
        return np.array([getattr(report, name) for report in self])

    @property
    def holds(self) -> bool:
        """Whether the equivalence holds at every point."""
        return all(self.reports)

    @property
    def lams(self) -> Array:
        """Lambda at each point."""
        return self._column("lam")

    @property
    def ts(self) -> Array:
        """The budget at each point."""
        return self._column("t")

    @property
    def epss(self) -> Array:
        """The budget on the loss at each point."""
        return self._column("eps")

    @property
    def multipliers(self) -> Array:
        """The constraint's dual at each point."""
        return self._column("multiplier")

    def __bool__(self) -> bool:
        return self.holds

    def __len__(self) -> int:
        return len(self.reports)

    def __iter__(self) -> Iterator[Equivalence]:
        return iter(self.reports)

    def __getitem__(self, index: int) -> Equivalence:
        return self.reports[index]

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row per point: the pair, the verdict, the intervals and the differences."""
        import pandas as pd

        columns = {name: self._column(name) for name in ("lam", "t", "multiplier", "holds", "slack", "eps")}
        for name in ("lam", "t"):
            columns[f"{name}_low"], columns[f"{name}_high"] = self._column(f"{name}_interval").T
        return pd.DataFrame(columns | {name: self._column(name) for name in DIFFERENCES})

    def summary(self) -> Table:
        """One line per point."""
        rows = [
            [place, each.lam, each.t, each.eps, each.multiplier, f"{each.objective_difference:.1e}"]
            + ["yes" if each else "NO", ", ".join(label for label, _ in each._findings())]
            for place, each in enumerate(self)
        ]
        solvers: dict[str, dict[str, None]] = {}
        for name, fit in (item for each in self for item in _fits(each).items()):
            solvers.setdefault(f"{name}s", {})[solved_by(fit)] = None
        facts = [("model", _model(self[0])), ("data", data_size(self[0].constrained))]
        facts += [("holds at", f"{sum(map(bool, self))} of {len(self)} points")]
        facts += [*((name, "; ".join(routes)) for name, routes in solvers.items()), *_settings(self[0])]
        for name, label in DIFFERENCES.items():
            if tested := [(getattr(each, name), each.tolerances[name]) for each in self if name in each.tolerances]:
                worst, allowed = max(tested, key=lambda pair: pair[0] / pair[1])
                facts.append(("worst difference", f"{worst:.1e} of {allowed:.1e} allowed: {label}"))
        header = ["", "lambda", "t", "eps", "multiplier", "objective difference", "holds", ""]
        return Table(_title(self.holds, self.reports), facts, header, rows, max_rows=None)

    def _shown(self) -> Table:
        return replace(self.summary(), max_rows=MAX_ROWS)


def _title(holds: bool, reports: Sequence[Equivalence]) -> str:
    three = any(each.loss_constrained for each in reports)
    forms = "penalized, constrained and loss-constrained" if three else "penalized and constrained"
    return f"The equivalence of the {forms} forms {'holds' if holds else 'does not hold'}"


def _fits(report: Equivalence) -> dict[str, Fit]:
    fits = {
        "penalized": report.penalized,
        "constrained": report.constrained,
        "loss-constrained": report.loss_constrained,
    }
    return {f"{name} fit": fit for name, fit in fits.items() if fit is not None}


def _settings(report: Equivalence) -> list[tuple[str, str]]:
    return [("tolerance of each fit", f"{report.tol:g}"), ("software", software())]


def _model(report: Equivalence) -> str:
    own = {"t": report.constrained, "eps": report.loss_constrained}.get(report.given, report.penalized)
    return repr((own or report.constrained).model)

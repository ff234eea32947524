"""What `verify_equivalence` returns, and how it is put into words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf, nan
from typing import Any

import numpy as np

from cvxreg.results import Fit
from cvxreg.results.table import MAX_ROWS, Displayed, Table, cell
from cvxreg.support.arrays import Array

SAME_COEFFICIENTS = 1e-3
DIFFERENCES = {
    "objective_difference": "penalized objective",
    "loss_difference": "loss",
    "budget_difference": "penalty and t",
    "multiplier_difference": "multiplier and lambda",
    "coef_difference": "coefficients",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equivalence(Displayed):
    """The penalized form at `lam` beside the constrained form at `t`. All differences are relative."""

    holds: bool
    """Whether the pair matches: the constrained solution solves the penalized form, and `lam` is a multiplier."""
    given: str
    """What the user supplied: "lam", "t" or "both"."""
    lam: float
    t: float
    multiplier: float
    """The dual of the constraint. At the tightest budget it is the least one, or infinity if there is none."""
    slack: bool
    """Whether the constrained solution leaves part of the budget unspent."""
    penalized: Fit | None
    """None if no finite lambda matches `t`."""
    constrained: Fit
    lam_interval: tuple[float, float]
    """The least and the greatest lambda that match `t`."""
    t_interval: tuple[float, float] = (nan, nan)
    """The least and the greatest t that match `lam`."""
    objective_difference: float = nan
    """Between the two solutions, in the penalized objective."""
    loss_difference: float = nan
    """Between the two solutions, in the constrained objective: the loss and any `Fixed` terms."""
    budget_difference: float = nan
    """Between `t` and the penalty of the penalized solution."""
    multiplier_difference: float = nan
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
        if not self.holds and self.penalized is not None:
            spent = cell(self.penalized.penalty_value)
            yield "mismatch", f"{lam} gives t = {spent}, and {t} gives lambda = {cell(self.multiplier)}."

    @property
    def notes(self) -> list[str]:
        """In words: a slack budget, an interval, a solution that is not unique, or why the pair fails."""
        return [sentence for _, sentence in self._findings()]

    def summary(self) -> Table:
        """The verdict, the two fits' routes, the measured differences and the notes."""
        facts: list[tuple[str, Any]] = [
            ("model", _model(self)),
            ("lambda", f"{cell(self.lam)} ({'the multiplier' if self.given == 't' else 'given'})"),
            ("t", f"{cell(self.t)} ({'the penalty of the penalized fit' if self.given == 'lam' else 'given'})"),
            ("multiplier", self.multiplier),
        ]
        fits = {"penalized fit": self.penalized, "constrained fit": self.constrained}
        facts += [(name, f"{fit.route}; {fit.certificate}") for name, fit in fits.items() if fit is not None]
        rows = [[label, f"{getattr(self, name):.1e}"] for name, label in DIFFERENCES.items() if self.penalized]
        return Table(_title(self.holds), facts, ["difference in", "relative"], rows, self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class EquivalencePath(Displayed):
    """The curve of matching lambda and t, verified at each point. `curve[i]` is an `Equivalence`."""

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

        columns = {name: self._column(name) for name in ("lam", "t", "multiplier", "holds", "slack")}
        for name in ("lam", "t"):
            columns[f"{name}_low"], columns[f"{name}_high"] = self._column(f"{name}_interval").T
        return pd.DataFrame(columns | {name: self._column(name) for name in DIFFERENCES})

    def summary(self) -> Table:
        """One line per point."""
        rows = [
            [place, each.lam, each.t, each.multiplier, f"{each.objective_difference:.1e}", "yes" if each else "NO"]
            + [", ".join(label for label, _ in each._findings())]
            for place, each in enumerate(self)
        ]
        facts = [("model", _model(self[0])), ("holds at", f"{sum(map(bool, self))} of {len(self)} points")]
        header = ["", "lambda", "t", "multiplier", "objective difference", "holds", ""]
        return Table(_title(self.holds), facts, header, rows, max_rows=None)

    def _shown(self) -> Table:
        return replace(self.summary(), max_rows=MAX_ROWS)


def _title(holds: bool) -> str:
    return f"The equivalence of the penalized and constrained forms {'holds' if holds else 'does not hold'}"


def _model(report: Equivalence) -> str:
    return repr((report.penalized if report.penalized and report.given != "t" else report.constrained).model)

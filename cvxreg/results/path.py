"""A model fitted at many values of lambda or of a budget."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cvxreg.parts.specification import Specification
from cvxreg.results.fit import GAP, RESIDUAL, Certificate, Context, Fit
from cvxreg.results.prediction import linear_predictor, on_response_scale
from cvxreg.results.table import Displayed, Table
from cvxreg.support.arrays import Array, ReadOnlyArrays


@dataclass(frozen=True, eq=False, repr=False)
class Path(ReadOnlyArrays, Displayed):
    """Checked solutions, one row of each array per point. `path[i]` is a `Fit`."""

    model: Specification
    context: Context
    budget: int | None
    """Which budget moves along the path, or None if lambda does."""
    strengths: Array
    """The model's `lam` at each point."""
    budgets: Array
    """Each budget's t at each point."""
    coefs: Array
    intercepts: Array
    objectives: Array
    loss_values: Array
    penalty_values: Array
    budget_values: Array
    multipliers: Array
    duals: Sequence[tuple[Any, ...]]
    residuals: Array
    gaps: Array
    """Relative duality gaps, and NaN where the parts give none."""
    routes: Sequence[str]
    polished: Array
    rank: int | None
    refit: Any = None
    """What chose `model`: see `Fit.refit`."""
    solved: Sequence[dict[str, Array]] | None = None
    """For each point, those of `Fit.variables` that were found with it."""

    @property
    def moves_loss(self) -> bool:
        """Whether a budget on the loss moves."""
        return self.budget is not None and self.budget == self.model.loss_budget

    @property
    def moves_misfit(self) -> bool:
        """Whether a larger t regularizes more: it bounds the loss, or in a model without one, what fits the data."""
        model = self.model
        return self.moves_loss or (self.budget is not None and model.loss_budget is None and not model.minimises_loss)

    @property
    def lams(self) -> Array:
        """Lambda at each point. Over a budget it is the multiplier, or over the loss's, one over that."""
        if self.moves_loss:
            with np.errstate(divide="ignore"):
                return 1 / self.multipliers[:, self.budget]
        return self.strengths if self.budget is None else self.multipliers[:, self.budget]

    @property
    def ts(self) -> Array:
        """The budget t at each point. On a path over lambda, this is the penalty's value."""
        return self.penalty_values if self.budget is None else self.budgets[:, self.budget]

    @property
    def n_nonzero(self) -> Array:
        """The number of nonzero coefficients at each point."""
        return np.count_nonzero(self.coefs.reshape(len(self), -1), axis=1)

    @cached_property
    def singular_values(self) -> Array | None:
        """`Fit.singular_values`, with a row for each point."""
        return None if self[0].singular_values is None else np.array([fit.singular_values for fit in self])

    @property
    def feature_names(self) -> tuple[Hashable, ...] | None:
        """The column names, if X had them."""
        return self.context.columns.names

    @property
    def classes(self) -> Array | None:
        """The class labels, for a classification loss: in a categorical's order, or else sorted."""
        return self.context.classes

    def __len__(self) -> int:
        return len(self.coefs)

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Fit:
        model, lam = self.model, float(self.strengths[index])
        model = model if lam == model.lam else model.replace(lam=lam)
        model = model if self.budget is None else model.with_budgets(self.budgets[index])
        gap, intercept = float(self.gaps[index]), self.intercepts[index]
        return Fit(
            model,
            self.coefs[index].copy() if len(self) > 1 else self.coefs[index],
            intercept if intercept.ndim else float(intercept),
            float(self.objectives[index]),
            float(self.loss_values[index]),
            float(self.penalty_values[index]),
            self.budget_values[index],
            self.multipliers[index],
            self.duals[index],
            Certificate(GAP, gap) if gap == gap else Certificate(RESIDUAL, float(self.residuals[index])),
            self.routes[index],
            bool(self.polished[index]),
            self.rank if lam == 0 or self.model.penalty is None else None,
            self.context,
            refit=self.refit and self.refit.replace(lam=lam),
            solved=None if self.solved is None or self.refit else self.solved[index],
        )

    def linear_predictor(self, X: Any, *, offset: Any = None) -> Any:
        """b0 + X b + offset, with one row per point."""
        return linear_predictor(self.context.columns, self.coefs, self.intercepts, X, offset, self.context.has_offset)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """Predictions on the scale of y, with one row per point: (points, n) or (points, n, K)."""
        return on_response_scale(self.model.loss.mean, self.linear_predictor(X, offset=offset))

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row per point: lambda, t, nonzeros, objective, intercept and coefficients."""
        import pandas as pd

        names, outputs = self[0].labels()
        names = ["(intercept)", *names]
        if self.coefs.ndim == 3:
            names = [f"{name}[{output}]" for name in names for output in outputs]
        facts = pd.DataFrame(
            {"lam": self.lams, "t": self.ts, "n_nonzero": self.n_nonzero, "objective": self.objectives}
        )
        values = np.concatenate([self.intercepts[:, None], self.coefs], axis=1).reshape(len(self), -1)
        # A column of X that shares a name with one of the first four keeps its data under a longer name.
        coefs = pd.DataFrame(values, columns=[f"{name} (coef)" if name in facts else name for name in names])
        return pd.concat([facts, coefs], axis=1)

    def summary(self) -> Table:
        """One line per point."""
        columns = (self.lams, self.ts, self.n_nonzero, self.objectives)
        rows = list(zip(range(len(self)), *(column.tolist() for column in columns), strict=True))
        facts = [
            ("points", f"{len(self)}, over {'lambda' if self.budget is None else 'the budget t'}"),
            ("route", "; ".join(dict.fromkeys(self.routes))),
            ("largest optimality residual", f"{self.residuals.max():.1e}"),
        ]
        return Table(f"Path of {self.model!r}", facts, ["", "lambda", "t", "nonzero", "objective"], rows, max_rows=10)

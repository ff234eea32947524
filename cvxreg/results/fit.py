"""One fitted model."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxreg.data.columns import Columns
from cvxreg.errors import InputError
from cvxreg.parts.specification import Specification
from cvxreg.results import inside
from cvxreg.results.changes import change_points
from cvxreg.results.inference import Inference, Unavailable
from cvxreg.results.labels import INTERCEPT, Labels, modelled_class, response_facts
from cvxreg.results.paper import Estimates, single_table
from cvxreg.results.prediction import linear_predictor, on_response_scale
from cvxreg.results.table import MAX_ROWS, Displayed, Table, cell
from cvxreg.results.wording import without_arguments
from cvxreg.support.arrays import Array, ReadOnlyArrays, by_row, read_only

GAP, RESIDUAL = "duality gap", "optimality residual"


class Certificate(NamedTuple):
    """The evidence that a fit is optimal. Neither kind depends on the units of X or y.

    A "duality gap" bounds the objective's excess over the optimum, as a fraction of the objective. An "optimality
    residual" is the largest relative violation of the optimality conditions: an estimate, not a bound.
    """

    kind: str
    value: float

    def __str__(self) -> str:
        return f"{self.kind} {self.value:.1e}"


@dataclass(frozen=True)
class Context:
    """What fits remember about their data. It holds no rows."""

    columns: Columns
    classes: Array | None
    n_rows: int
    total_weight: float
    has_offset: bool
    deviation: Array | None
    """What `standardize` multiplied each coefficient by."""
    column_deviation: Array | None
    """Each column's standard deviation, whether or not the model standardizes. None for a signal."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ReadOnlyArrays, Displayed):
    """A checked solution of a model. It is immutable, and pickles for passing between processes of one version."""

    model: Specification
    coef: Array
    """Shape (p,) or (p, K), in the original units."""
    intercept: Any
    """A float, or shape (K,)."""
    objective: float
    loss_value: float
    penalty_value: float
    """The value of the penalty that `lam` scales, without `lam`, and on the standardized scale if that is used."""
    budget_values: Array
    """The value of each budget's penalty."""
    multipliers: Array
    """One per budget, each >= 0: the lambda at which the penalized form has this solution."""
    duals: tuple[Any, ...]
    """One entry per other constraint. Each constraint's class gives its signs."""
    certificate: Certificate
    route: str
    """The reductions and the solver that ran."""
    polished: bool
    """Whether zeros and ties were made exact and passed the check."""
    design_rank: int | None
    """Without a penalty, the rank of X together with the intercept's column."""
    context: Context
    pending: Callable[[], Inference] | None = None
    """What computes `inference`."""
    notes: tuple[str, ...] = ()
    refit: Any = None
    """The result of `relax`, `adaptive`, `scad` or `mcp` that chose `model`, if one did. A bootstrap repeats it."""
    solved: dict[str, Array] | None = None
    """Those of `variables` that were found with the fit."""

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The value of each CVXPY variable that a part made with a `name`, in the units that the part sees."""
        return inside.variables_of(self)

    @cached_property
    def parts(self) -> dict[str, Array]:
        """The named parts of a `Split`, which add up to `coef`."""
        return inside.parts_of(self)

    @cached_property
    def singular_values(self) -> Array | None:
        """Those of the matrix that a nuclear norm acts on: `coef` as the penalty sees it, or a part. Else None."""
        return inside.singular_values_of(self)

    @property
    def rank(self) -> int | None:
        """Under a nuclear norm, the number of nonzero `singular_values`. Without a penalty, `design_rank`."""
        if self.design_rank is not None or self.singular_values is None:
            return self.design_rank
        return int(np.count_nonzero(self.singular_values))

    @property
    def feature_names(self) -> tuple[Hashable, ...] | None:
        """The column names, if X had them."""
        return self.context.columns.names

    @property
    def classes(self) -> Array | None:
        """The class labels, for a classification loss: in a categorical's order, or else sorted."""
        return self.context.classes

    @property
    def lam(self) -> float:
        """The model's lambda."""
        return self.model.lam

    @property
    def parameters(self) -> Array:
        """The intercept, if the model has one, followed by `coef`."""
        return np.concatenate([[self.intercept], self.coef]) if self.model.intercept else self.coef

    @property
    def normalized_parameters(self) -> Array:
        """`parameters`; but where only differences between classes are determined, those that sum to 0."""
        values = self.parameters
        return values - values.mean(1, keepdims=True) if self.model.loss.shift_invariant and self.is_free else values

    @property
    def inference(self) -> Inference | None:
        """Robust standard errors, intervals and tests of an unpenalized fit. If it is None, `summary()` says why."""
        return self._errors[0]

    @property
    def least_squares(self) -> Array | None:
        """For a quantile fit at several levels that has `inference`, the `parameters` of least squares on its rows."""
        return getattr(self.inference, "least_squares", None)

    @cached_property
    def _errors(self) -> tuple[Inference | None, list[str]]:
        try:
            return self.pending and self.pending(), []
        except Unavailable as reason:
            return None, [f"No standard errors: {reason}."]

    @property
    def is_free(self) -> bool:
        """Whether the loss alone determined the fit, with no penalty, constraint or selection at work."""
        moving, fixed = self.model.terms
        idle = moving is None or (self.lam == 0 and moving.nonnegative)
        return idle and fixed is None and not self.model.constraints and self.refit is None

    @cached_property
    def latent(self) -> Array | None:
        """The v_g of `LatentGroupL2`, one row per group, which sum to `coef`. None without such a term."""
        deviation = self.context.deviation
        scale = np.ones(1) if deviation is None else by_row(deviation, self.coef)
        terms = [self.model.penalty, *(budget.penalty for budget in self.model.budgets)]
        bound = [term.bind(self.context.columns) for term in terms if term is not None]
        parts = [part for term in bound for part in term.latent_parts(self.coef * scale)]
        return read_only(np.array(parts) / np.where(scale > 0, scale, 1.0)) if parts else None

    @property
    def change_points(self) -> Any:
        """Where a penalty on differences has left the fit a jump or a bend: positions, or a pandas signal's labels.

        Order 1 gives the first point of each new level, order 2 each corner, and a graph the pairs that differ.
        """
        context, deviation = self.context, self.context.deviation
        places = change_points(
            self.model, context.columns, self.coef * (1 if deviation is None else by_row(deviation, self.coef))
        )
        if (index := context.columns.index) is None:
            return places
        return index[places] if places.ndim == 1 else np.asarray(index)[places]

    def linear_predictor(self, X: Any, *, offset: Any = None) -> Any:
        """b0 + X b + offset. A data frame is matched to the fitted columns by name."""
        context = self.context
        return linear_predictor(
            context.columns, self.coef[None], np.array([self.intercept]), X, offset, context.has_offset
        )[0]

    def predict(self, X: Any, offset: Any = None) -> Any:
        """Predictions on the scale of y: a mean, a quantile, the second class's probability, or (n, K) of them."""
        return on_response_scale(self.model.loss.mean, self.linear_predictor(X, offset=offset))

    def labels(self) -> tuple[list[Any], list[Any]]:
        """Names for the rows and the columns of `coef`."""
        names = self.feature_names if self.context.columns.index is None else list(self.context.columns.index)
        rows = list(names or (f"x{place}" for place in range(len(self.coef))))
        if self.coef.ndim == 1:
            return rows, ["coef"]
        if self.classes is None and len(responses := self.context.columns.responses or ()) == self.coef.shape[1]:
            return rows, list(responses)
        outputs = self.classes if self.classes is not None else self.model.loss.output_names(self.coef.shape[1])
        return rows, np.asarray(outputs).tolist()

    def described(self) -> Labels:
        """The names of `parameters`, and what a reader of a table must know about the model."""
        (names, outputs), model, intercept = self.labels(), self.model, bool(self.model.intercept)
        facts = response_facts(model.loss, self.classes, self.context.n_rows)
        if (chosen := self.refit.model if self.refit else model).penalty is not None and not self.is_free:
            penalty = without_arguments(repr(chosen.penalty))
            facts += [
                ("penalty", f"{self.refit.name}({penalty})" if self.refit else penalty),
                ("λ", f"{chosen.lam:.3g}"),
            ]
        if chosen.constraints:
            facts.append(("constraints", ", ".join(without_arguments(repr(each)) for each in chosen.constraints)))
        terms, from_formula = [INTERCEPT] * intercept + names, self.context.columns.terms is not None
        return Labels(terms, intercept, outputs if self.coef.ndim == 2 else None, facts, from_formula)

    def _own(self, inference: Inference | None) -> Inference | None:
        """The argument `inference`, which defaults to the fit's own."""
        if inference is None:
            return self.inference
        if not isinstance(inference, Inference) or not np.array_equal(inference.estimate, self.normalized_parameters):
            raise InputError("inference does not belong to this fit. Pass the result of its sandwich or bootstrap.")
        return inference

    def to_frame(self, inference: Inference | None = None, *, level: float = 0.95) -> Any:
        """A pandas DataFrame with a row for the intercept and each coefficient, by output and term if there are K.

        It has the column coef and, with `inference` or the fit's own, std_error, lower, upper and p_value.
        """
        own = self._own(inference)
        return self.described().frame({"coef": self.parameters}) if own is None else own.to_frame(level=level)

    def _estimates(self, inference: Inference | None = None, level: float = 0.95) -> Estimates:
        own = self._own(inference)
        return (
            Estimates(self.described(), {"coef": self.parameters}, ()) if own is None else own._estimates(level=level)
        )

    def to_latex(self, inference: Inference | None = None, *, digits: int = 3, level: float = 0.95) -> str:
        """The coefficients and their errors as a LaTeX table for a paper, with `digits` decimals and no packages."""
        return single_table(self._estimates(inference, level), digits, level).to_latex()

    def to_html(self, inference: Inference | None = None, *, digits: int = 3, level: float = 0.95) -> str:
        """The table of `to_latex` as HTML."""
        return single_table(self._estimates(inference, level), digits, level).to_html()

    def to_pandas(self) -> Any:
        """The coefficients by name, or on the index of a pandas signal: a Series, or for K outputs a DataFrame."""
        import pandas as pd

        rows, outputs = self.labels()
        rows = rows if self.context.columns.index is None else self.context.columns.index
        return (
            pd.Series(self.coef, rows, name="coef") if self.coef.ndim == 1 else pd.DataFrame(self.coef, rows, outputs)
        )

    def summary(self, inference: Inference | None = None, *, level: float = 0.95) -> Table:
        """The model, the evidence and every nonzero coefficient, as a table.

        An unpenalized, unconstrained fit adds robust standard errors, confidence intervals at `level`, p-values and,
        for several quantiles, the test of equal slopes. `inference` shows those of `sandwich` or `bootstrap` instead.
        A penalized or constrained fit never shows p-values.
        """
        table, inference = self._coefficients(), self._own(inference)
        if inference is None:
            return replace(table, notes=[*table.notes, *self.notes, *self._errors[1]])
        shown = inference.summary(level=level)
        facts, notes = [*table.facts, ("standard errors", inference.method)], list(shown.notes)
        if inference.testable and self.coef[0].size > 1 and self.model.loss.quantile_levels:
            try:
                facts.append(("equal slopes (Wald)", str(inference.equal_slopes())))
            except InputError as reason:
                notes.append(str(reason))
        return replace(shown, title=table.title, facts=facts, notes=notes)

    def _coefficients(self) -> Table:
        names, outputs = self.labels()
        grid = self.coef.reshape(len(self.coef), -1)
        shown = np.flatnonzero(grid.any(1) | (len(grid) <= MAX_ROWS))
        rows = [[INTERCEPT, *np.atleast_1d(self.intercept).tolist()]] if self.model.intercept else []
        rows += [[str(names[place]), *grid[place].tolist()] for place in shown]
        most = len(grid) + self.model.intercept if self.design_rank is not None else min(grid.shape)
        facts = [
            *modelled_class(self.model.loss, self.classes),
            ("rows", self.context.n_rows),
            ("nonzero", f"{np.count_nonzero(self.coef)} of {self.coef.size}"),
            *([("rank", f"{self.rank} of {most}")] if self.rank is not None else []),
            ("objective", self.objective),
            *([("multipliers", ", ".join(map(cell, self.multipliers)))] if len(self.multipliers) else []),
            ("route", self.route),
            ("certificate", str(self.certificate)),
        ]
        hidden = len(grid) - len(shown)
        notes = [f"{hidden} columns with coefficient 0 are not shown."] if hidden else []
        return Table(repr(self.model), facts, ["", *map(str, outputs)], rows, notes, max_rows=None)

    def _shown(self) -> Table:
        return replace(self.summary(), max_rows=MAX_ROWS)

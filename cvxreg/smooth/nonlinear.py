"""Nonlinear regression: a user's f(X, b), with any loss and optional smooth terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxreg.data import inputs
from cvxreg.data.columns import Columns
from cvxreg.data.counts import are_counts
from cvxreg.data.dataset import prepare
from cvxreg.data.design import Dense
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.parts.losses import Loss, QuantileLoss, SquaredLoss
from cvxreg.parts.penalties import Penalty
from cvxreg.parts.penalties.algebra import add_up
from cvxreg.parts.restrict import restricted
from cvxreg.results import Fit
from cvxreg.results.inference import Inference
from cvxreg.results.table import Displayed, Table
from cvxreg.smooth.additive import Additive
from cvxreg.smooth.curves import Curve, sizes
from cvxreg.smooth.trust_region import Search
from cvxreg.support.arguments import number, numbers, whole_number
from cvxreg.support.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class NonlinearFit(Displayed):
    """A local optimum: no small step improves it, but another start may find a better one."""

    curve: Curve
    linearized: Fit
    """The last step's model at the solution. Its first coefficients are b, and the rest belong to smooth terms."""
    count: int
    steps: int
    local_optimum: bool = True

    @property
    def coef(self) -> Array:
        """The parameters b."""
        return self.linearized.coef[: self.count]

    @property
    def intercept(self) -> float:
        """The constant that is added to f, or 0."""
        return self.linearized.intercept

    @property
    def objective(self) -> float:
        """The loss plus any penalties."""
        return self.linearized.objective

    @property
    def inference(self) -> Inference | None:
        """Sandwich standard errors from the Jacobian, for an unpenalized and unconstrained fit."""
        return self.linearized.inference

    def smooth(self, X: Any) -> Array | float:
        """The sum of the smooth terms at the rows of X."""
        encode = self.linearized.context.columns.encode
        return 0.0 if encode is None else encode(X) @ self.linearized.coef[self.count :]

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Predictions on the scale of y."""
        if self.linearized.context.has_offset and offset is None:
            raise InputError("The model was fitted with an offset, so predict needs one. Pass offset=0 for none.")
        inputs.require_aligned(X=X, offset=offset)
        eta = self.curve.finite(self.curve.table(X), self.coef) + self.smooth(X) + self.intercept
        return self.linearized.model.loss.mean(eta if offset is None else eta + inputs.as_offset(offset, len(eta)))

    def summary(self, *, level: float = 0.95) -> Table:
        """The parameters, with standard errors where they apply."""
        table = self.linearized.summary(level=level)
        facts = [fact for fact in table.facts if fact[0] in ("rows", "objective", "standard errors")]
        note = "This is a local optimum. Another start may give a lower objective."
        title = f"Nonlinear fit of {self.curve!r} with {self.linearized.model.loss!r}"
        return replace(table, title=title, facts=[*facts, ("steps", self.steps)], notes=[*table.notes, note])


def fit_nonlinear(
    f: Any,
    X: Any,
    y: Any,
    start: Any,
    *,
    tau: float | None = None,
    loss: Loss | None = None,
    jacobian: Any = None,
    smooth: Any = None,
    intercept: bool | None = None,
    penalty: Penalty | None = None,
    lam: float = 1.0,
    constraints: Any = (),
    sample_weight: Any = None,
    frequency_weights: bool = False,
    offset: Any = None,
    tol: float = 1e-10,
    max_steps: int = 200,
) -> NonlinearFit:
    """Minimise loss(y, f(X, b)) + lam * penalty(b) from `start`, or raise `SolverError`.

    `f(X, b)` gives one prediction per row from a NumPy vector b. `start` is a list, or a dict that also names the
    parameters. The loss is the check loss at `tau`, by default 0.5, unless `loss` is given. `jacobian(X, b)`, of shape
    (n, len(b)), replaces finite differences. `smooth` adds `Spline` or `Kernel` terms of X's columns, and with them an
    intercept; pass `intercept=False` if f has a constant of its own. `penalty` and `constraints` act on b. The search
    ends when a step promises less than `tol` of the objective.
    """
    if tau is not None and loss is not None:
        raise InputError("Give tau or loss, not both: tau selects the check loss.")
    loss = QuantileLoss(0.5 if tau is None else tau) if loss is None else loss
    intercept = smooth is not None if intercept is None else intercept
    model = Model(loss, penalty, lam=lam, constraints=constraints, intercept=intercept)
    shiftable = penalty is None and not model.constraints
    named = isinstance(start, Mapping)
    b = np.atleast_1d(numbers(list(start.values()) if named else start, "start"))
    if b.ndim != 1 or not len(b):
        raise InputError(f"start has shape {b.shape}, but must be a list of at least one number.")
    names = tuple(start) if named else tuple(f"b{place}" for place in range(len(b)))
    inputs.require_aligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
    curve = Curve(f, jacobian, tuple(X.columns) if hasattr(X, "columns") else None)
    X = curve.table(X)
    b = _feasible(b, names, model) if model.constraints else b
    first = curve.finite(X, b, ", or choose another start")
    if smooth is None:
        data = prepare(loss, first, y, sample_weight, offset)
        basis, columns = np.zeros((len(first), 0)), Columns(len(b), names)
    else:
        terms, data = Additive(loss, smooth, linear=[]).expand(X, y, sample_weight=sample_weight, offset=offset)
        basis = data.rows.collect("").X.dense()
        columns = Columns(len(b) + basis.shape[1], names + (data.columns.names or ()), encode=data.columns.encode)
        own, terms = restricted(model, slice(0, len(b))), restricted(terms, slice(len(b), columns.count))
        model = own.replace(
            penalty=add_up([own.penalty, terms.penalty]), constraints=own.constraints + terms.constraints
        )
    if data.outputs:
        raise InputError("fit_nonlinear fits one output. Give one level tau, and one value of y per row.")
    block = replace(data.rows.collect(""), X=Dense(basis))
    search = Search(model, replace(data, columns=columns), block, curve, X, b, shiftable, are_counts(frequency_weights))
    fit, steps = search.run(number(tol, "tol", least=1e-14), whole_number(max_steps, "max_steps", 1))
    return NonlinearFit(curve, fit, len(b), steps)


def _feasible(b: Array, names: tuple[Any, ...], model: Model) -> Array:
    """The point nearest to b, relative to each entry's size, that meets the constraints."""
    inverse = 1 / sizes(b)
    data = replace(prepare(SquaredLoss(), np.diag(inverse), b * inverse), columns=Columns(len(b), names))
    return Model(SquaredLoss(), constraints=model.constraints, intercept=False).fit(data).coef

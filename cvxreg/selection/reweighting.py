"""Adaptive weights, and the SCAD and MCP penalties as sequences of weighted convex fits."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from cvxreg.data.dataset import Dataset
from cvxreg.errors import InputError, SolverError, UnboundedError
from cvxreg.model import Model
from cvxreg.parts.orthonormal import Orthonormal
from cvxreg.parts.penalties import Fixed, L2Squared, Penalty
from cvxreg.parts.penalties.algebra import add_up
from cvxreg.recipes import lasso
from cvxreg.results import Fit, Path
from cvxreg.selection.holding import holding
from cvxreg.selection.kinks import Kinked
from cvxreg.selection.placement import Placement, units_of
from cvxreg.selection.refit import PointwiseRefit, Refit, Solver
from cvxreg.selection.tilted import Tilted, Weighted
from cvxreg.selection.validation import cross_validate
from cvxreg.solve.records import objects
from cvxreg.solve.setup import set_up
from cvxreg.support.arguments import number, numbers
from cvxreg.support.arrays import Array, quotient
from cvxreg.support.threads import threads_for

MOST_STEPS = 1000
SETTLED = 1e-8
"""Reweighting stops when no multiple, each between 0 and 1, changes by more than this."""
MEMORY = 6


def _with_moving(model: Any, penalty: Penalty) -> Model:
    fixed = model.terms[1]
    return model.replace(penalty=add_up([penalty, fixed and Fixed(fixed)]))


@dataclass(frozen=True, eq=False, repr=False)
class Adaptive(Refit):
    """What `adaptive` returns."""

    power: float = 1.0
    initial: Any = None
    name = "adaptive"

    def __post_init__(self) -> None:
        super().__post_init__()
        if number(self.power, "power") <= 0:
            raise InputError(f"power is {self.power}, but must be positive.")

    def _path(self, data: Dataset, options: dict[str, Any]) -> Path:
        context, kinked = set_up(self.model, data, many=False).context, Kinked.of(self.model, data)
        initial, units = self._initial(data, context.n_rows), units_of(context, data.shape)
        placement = Placement.of_coef(kinked.form, initial, units, context.column_deviation)
        sizes = kinked.sizes(placement)[0]
        model = _with_moving(self.model, kinked.times(np.where(sizes > 0, sizes, 1.0) ** -self.power))
        held = holding(placement, placement.face(np.ones(1)), data.shape)
        return model.replace(constraints=[*model.constraints, *held]).path(data, **options)

    def _within(self, inner: Orthonormal) -> Self:
        initial = None if self.initial is None else inner.inward(self._initial(inner.given, inner.moments.count))
        return replace(self, model=inner.model, initial=initial)

    def _initial(self, data: Dataset, rows: int) -> Array:
        if self.initial is None:
            plain = Model(self.loss, intercept=self.intercept, standardize=True)
            if data.is_signal:
                return plain.replace(standardize=False).fit(data).coef
            try:
                if rows > 2 * data.columns.count:
                    return plain.fit(replace(data, wants_errors=False)).coef
            except UnboundedError:
                pass  # Separated classes have a ridge fit all the same.
            return cross_validate(plain.replace(penalty=L2Squared()), data, cv=min(5, rows), n_lams=15).fit.coef
        given: Any = self.initial
        if isinstance(given, Model | Refit):
            return given.fit(data).coef
        coef = numbers(given.coef if isinstance(given, Fit) else data.columns.in_order(given), "initial")
        if coef.shape != data.shape:
            raise InputError(f"initial has shape {coef.shape}, but the coefficients have shape {data.shape}.")
        return coef


def adaptive(model: Model, power: float = 1.0, initial: Any = None) -> Adaptive:
    """Zou's adaptive lasso: each absolute value or group norm is divided by its initial size to the given `power`.

    `initial` is a model, which is fitted to the same rows, or a `Fit` or coefficients. The default is the unpenalized
    fit if there are more than twice as many rows as columns, and otherwise cross-validated ridge. What starts at 0
    stays there. The result has `fit` and `path`, and can be cross-validated.
    """
    return Adaptive(model, power, initial)


@dataclass(frozen=True, eq=False, repr=False)
class Concave(PointwiseRefit):
    """A folded concave penalty, by Zou and Li's local linear approximation from the convex fit."""

    gamma: float
    least_gamma: ClassVar[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if number(self.gamma, "gamma") <= self.least_gamma:
            raise InputError(f"gamma is {self.gamma}, but {self.name} needs it above {self.least_gamma:g}.")

    @abstractmethod
    def _slope(self, ratio: Array) -> Array:
        """The derivative of the penalty at lambda = 1."""

    @abstractmethod
    def _value(self, ratio: Array) -> Array:
        """The penalty at lambda = 1."""

    def _refits(self, first: Path, order: Array, data: Dataset, solve: Solver) -> Iterator[Fit]:
        kinked, settled = Kinked.of(first.model, data), max(SETTLED, solve.tol or 0.0)
        alone = partial(self._alone, kinked, units_of(first.context, data.shape), solve, settled)
        tilted = Tilted.of(solve, kinked, first)
        if not tilted:
            yield from (alone(first[place]) for place in order)
            return
        for places in np.split(order, range(tilted.batch, len(order), tilted.batch)):
            lams = first.lams[places]
            with threads_for(tilted.together.X.stored):
                numbers, used, done = self._settle(lams, tilted.start(first, places), tilted.solve, settled)
                path, passed = tilted.checked(lams, used, numbers)
            for index, place in enumerate(places):
                if done[index] and passed[index]:
                    fit = path[index]
                    yield replace(fit, model=_with_moving(fit.model, kinked.times(used[index])))
                else:
                    yield alone(first[place])

    def _alone(self, kinked: Kinked, units: Array, solve: Solver, settled: float, start: Fit) -> Fit:
        """The refit at one lambda, by whichever routes its convex fits take."""

        def weighted(fit: Fit) -> Weighted:
            sizes, weights = kinked.sizes(Placement.of_coef(kinked.form, fit.coef, units, fit.context.column_deviation))
            return Weighted(objects([fit]), np.array([fit.objective]), sizes[None], weights[None])

        def solved(lams: Array, multiples: Array, near: Array) -> Weighted:
            return weighted(solve(_with_moving(start.model, kinked.times(multiples[0])), near[0]))

        fits, _, done = self._settle(np.array([start.lam]), weighted(start), solved, settled)
        if not done[0]:
            raise SolverError(f"The {self.name} weights did not settle at lam={start.lam:g}. Use a larger gamma.")
        return fits[0]

    def _judge(self, lams: Array, found: Weighted, used: Array) -> tuple[Array, Array]:
        """The multiples that these fits call for, and their nonconvex objectives."""
        levels = lams[:, None] * found.weights
        ratio = quotient(found.sizes, levels)
        return self._slope(ratio), found.objectives + np.vecdot(levels**2, self._value(ratio) - used * ratio)

    def _settle(
        self, lams: Array, start: Weighted, solve: Callable[[Array, Array, Array], Weighted], settled: float
    ) -> tuple[Array, Array, Array]:
        """The fits at a fixed point of the multiples, those multiples, and where one was reached.

        Anderson's step is kept whenever it lowers the objective.
        """
        fits, used = start.fits, np.ones(start.sizes.shape)
        wanted, objectives = self._judge(lams, start, used)
        history = np.empty((2, len(lams), MEMORY + 1, len(used[0])))
        plain, lost = np.ones(len(lams), bool), np.zeros(len(lams), bool)
        for _ in range(MOST_STEPS):
            done = np.abs(wanted - used).max(1) <= settled
            if not len(some := np.flatnonzero(~done & ~lost)):
                break
            newest = np.array([wanted[some], (wanted - used)[some]])[:, :, None]
            recent = np.concatenate([history[:, some, 1:], newest], 2)
            history[:, some] = recent = np.where(plain[some, None, None], newest, recent)
            trial = _extrapolate(*recent)
            found = solve(lams[some], trial, fits[some])
            calls_for, reached = self._judge(lams[some], found, trial)
            lost[some] = np.isnan(reached)
            kept = ~lost[some] & (plain[some] | (reached <= objectives[some] + 1e-14 * np.abs(objectives[some])))
            plain[some] = ~kept
            for whole, part in ((fits, found.fits), (used, trial), (wanted, calls_for), (objectives, reached)):
                whole[some[kept]] = part[kept]
        return fits, used, done


def _extrapolate(wanted: Array, changes: Array) -> Array:
    """Anderson's step from each point's recent multiples and their changes. Where all are alike, the plain step."""
    last, live = wanted[:, -1], changes.any((0, 1))
    if not (differences := np.diff(changes[..., live], axis=1)).any():
        return last
    mix = changes[:, -1:, live] @ np.linalg.pinv(differences, 1e-10)
    return np.where((last > 0) & (last < 1), (last - (mix @ np.diff(wanted, axis=1))[:, 0]).clip(0, 1), last)


class Scad(Concave):
    """What `scad` returns."""

    name, least_gamma = "scad", 2.0

    def _slope(self, ratio: Array) -> Array:
        return ((self.gamma - ratio) / (self.gamma - 1)).clip(0, 1)

    def _value(self, ratio: Array) -> Array:
        ratio = np.minimum(ratio, self.gamma)
        return ratio - np.maximum(ratio - 1, 0) ** 2 / (2 * (self.gamma - 1))


class Mcp(Concave):
    """What `mcp` returns."""

    name, least_gamma = "mcp", 1.0

    def _slope(self, ratio: Array) -> Array:
        return np.maximum(1 - ratio / self.gamma, 0)

    def _value(self, ratio: Array) -> Array:
        ratio = np.minimum(ratio, self.gamma)
        return ratio - ratio**2 / (2 * self.gamma)


def _convex(model: Any, options: dict[str, Any]) -> Model:
    return model.replace(**options) if isinstance(model, Model) else lasso(model, **options)


def scad(lam: Any = None, gamma: float = 3.7, **options: Any) -> Scad:
    """Fan and Li's SCAD penalty, with the options of `lasso`. It has `fit` and `path`, and can be cross-validated.

    `lam` may be a whole model, whose absolute values and group norms are then made concave. The problem is not
    convex: a fit is the stationary point that is reached from the convex model's fit.
    """
    return Scad(_convex(lam, options), gamma)


def mcp(lam: Any = None, gamma: float = 3.0, **options: Any) -> Mcp:
    """Zhang's minimax concave penalty. The arguments are as for `scad`."""
    return Mcp(_convex(lam, options), gamma)

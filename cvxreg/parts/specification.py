"""What a model is, apart from what can be done with it."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import cloudpickle
import numpy as np

from cvxreg.errors import InputError
from cvxreg.parts.base import Part
from cvxreg.parts.constraints import Constraint
from cvxreg.parts.loss_budget import LossTerm, NoLoss
from cvxreg.parts.losses import Loss
from cvxreg.parts.penalties.algebra import Fixed, add_up
from cvxreg.parts.penalties.base import Budget, Penalty
from cvxreg.support.arguments import brief, number

GROUPS = "groups"
"""The value of `standardize` that makes each group's columns orthonormal."""


@dataclass(frozen=True, eq=False, repr=False)
class Specification(Part):
    """minimize loss(y, b0 + X b + offset) + lam * penalty(b), subject to the constraints."""

    loss: Loss
    """Given as None, it becomes that of the budget `loss <= eps`, if there is one, for predicting and scoring."""
    penalty: Penalty | None = None
    _: KW_ONLY
    lam: float = 1.0
    constraints: Any = ()
    intercept: bool = True
    standardize: bool | str = False

    def __post_init__(self) -> None:
        if not isinstance(self.loss, Loss | None):
            raise InputError(f"loss must be a loss object such as SquaredLoss(), or None, not {brief(self.loss)}.")
        if not isinstance(self.penalty, Penalty | None):
            raise InputError(
                f"penalty must be a penalty object such as L1(), not {brief(self.penalty)}. "
                "Wrap a function in CustomPenalty, and put a budget in constraints=."
            )
        given = () if self.constraints is None else self.constraints
        constraints = tuple(given) if isinstance(given, list | tuple) else (given,)
        for each in constraints:
            if not isinstance(each, Budget | Constraint):
                raise InputError(
                    f"constraints holds {brief(each)}. "
                    "Use `penalty <= t`, Bounds, LinearConstraint or CustomConstraint."
                )
        self._set(constraints=constraints)
        self._set(loss=self._own_loss())
        for each in constraints:
            if isinstance(each, Constraint):
                each.require_fit_for(self.loss)
        for name, more in (("intercept", ()), ("standardize", (GROUPS,))):
            value = getattr(self, name)
            if not isinstance(value, Integral | np.bool_ | str) or value not in (0, 1, *more):
                also = "".join(f', or "{each}"' for each in more)
                raise InputError(f"{name} is {brief(value)}, but must be True or False{also}.")
        self._set(lam=number(self.lam, "lam", least=0))
        if self.loss.compares_rows:
            self._set(intercept=False)

    def _own_loss(self) -> Loss:
        bounded = [each.penalty.loss for each in self.budgets if isinstance(each.penalty, LossTerm)]
        if len(bounded) + (self.loss is not None) > 1:
            raise InputError(
                "A model has one loss: in its objective, or in a budget as in "
                "Model(None, penalty, constraints=[loss <= eps])."
            )
        if self.loss is None and self.penalty is None and (bounded or not self.budgets):
            raise InputError("The model has neither a loss nor a penalty in its objective. Give one to minimise.")
        return self.loss or next(iter(bounded), NoLoss())

    @property
    def loss_budget(self) -> int | None:
        """The position among `budgets` of `loss <= eps`, if there is one."""
        return next((place for place, each in enumerate(self.budgets) if isinstance(each.penalty, LossTerm)), None)

    @property
    def minimises_loss(self) -> bool:
        """Whether the objective has a loss."""
        return self.loss_budget is None and not isinstance(self.loss, NoLoss)

    @property
    def arguments(self) -> dict[str, Any]:
        """What makes this model again."""
        # A loss that compares rows has set `intercept` itself, which another loss should not inherit.
        return vars(self) | {"loss": self.loss if self.minimises_loss else None, "intercept": self.centres}

    @property
    def centres(self) -> bool:
        """Whether adding a constant to a column of X leaves the coefficients as they are."""
        return bool(self.intercept or self.loss.compares_rows)

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        if unknown := changes.keys() - vars(self).keys():
            raise InputError(f"A model has no argument {min(unknown)!r}. It has {', '.join(vars(self))}.")
        return type(self)(**self.arguments | changes)

    def with_loss(self, loss: Loss) -> Self:
        """A copy with another loss in the place of this one: in the objective, or under the same budget."""
        if self.loss_budget is None:
            return self.replace(loss=loss)
        old = self.budgets[self.loss_budget]
        return self.replace(constraints=[loss <= old.t if each is old else each for each in self.constraints])

    @property
    def budgets(self) -> tuple[Budget, ...]:
        """The constraints of the form `penalty <= t` or `loss <= eps`, in order."""
        return tuple(each for each in self.constraints if isinstance(each, Budget))

    @property
    def parts_on_coefficients(self) -> list[Any]:
        """The penalty, those of the budgets, and the other constraints."""
        parts = (self.penalty, *(each.penalty if isinstance(each, Budget) else each for each in self.constraints))
        return [part for part in parts if part is not None and not isinstance(part, LossTerm)]

    @property
    def inner(self) -> tuple[Part, ...]:
        return self.loss, *self.parts_on_coefficients

    @property
    def terms(self) -> tuple[Penalty | None, Penalty | None]:
        """The part of the penalty that `lam` scales, and the `Fixed` part."""
        return (None, None) if self.penalty is None else self.penalty.split()

    def budget_index(self, budget: int | None) -> int:
        """The position among `budgets` that an argument `budget=` names."""
        count = len(self.budgets)
        if budget is None and count == 1:
            return 0
        if budget is None or budget not in range(count):
            raise InputError(f"The model has {count} budgets, so budget={budget} names none. Use budget=0, 1, ...")
        return budget

    def with_budgets(self, ts: Any) -> Self:
        """A copy with a new t for each budget."""
        new = iter(ts)
        return self.replace(
            constraints=[c.penalty <= next(new) if isinstance(c, Budget) else c for c in self.constraints]
        )

    def as_constrained(self, t: float) -> Self:
        """The model with `lam * penalty` turned into `penalty <= t`, which becomes its first budget."""
        if self.loss_budget is not None:
            return self.as_penalized(1.0, self.loss_budget).as_constrained(t)
        moving, fixed = self.terms
        if moving is None:
            raise InputError(f"{self!r} has no penalty that lam scales, so it has no constrained form.")
        return self.replace(penalty=fixed and Fixed(fixed), lam=1.0, constraints=[moving <= t, *self.constraints])

    def as_loss_constrained(self, eps: float) -> Self:
        """The model that minimises its penalty, or else its only budget's, subject to `loss <= eps` as first budget."""
        if self.loss_budget is not None or (self.penalty is None and self.budgets):
            return self.as_penalized(1.0, self.loss_budget).as_loss_constrained(eps)
        lam = 1.0 if self.terms[1] is None else self.lam
        return self.replace(loss=None, lam=lam, constraints=[self.loss <= eps, *self.constraints])

    def as_penalized(self, lam: float, budget: int | None = None) -> Self:
        """The model with one budget turned into `lam * penalty`. Any other penalty keeps its strength as `Fixed`.

        A budget on the loss returns to the objective, and `lam` then scales all that stood there.
        """
        places = [place for place, each in enumerate(self.constraints) if isinstance(each, Budget)]
        others = list(self.constraints)
        chosen = others.pop(places[self.budget_index(budget)])
        moving, fixed = self.terms
        if isinstance(chosen.penalty, LossTerm):
            whole = add_up([moving if self.lam == 1 else moving and self.lam * moving, fixed])
            return self.replace(loss=self.loss, penalty=whole, lam=lam, constraints=others)
        kept = add_up([moving and self.lam * moving, fixed])
        return self.replace(
            penalty=add_up([*chosen.penalty.split(), kept and Fixed(kept)]), lam=lam, constraints=others
        )

    def latex(self) -> str:
        """The optimization problem as a formula."""
        b, scaled = (r"\tilde b", r", \quad \tilde b_j = s_j b_j") if self.standardize else ("b", "")
        if self.standardize == GROUPS:
            scaled = r", \quad \lVert \tilde b_g \rVert_2 = \operatorname{sd}(X_g b_g)"
        moving, fixed = self.terms
        loss = LossTerm(self.loss) if self.minimises_loss else None
        moving = moving if loss is None and self.lam == 1 else moving and self.lam * moving
        terms = [each.latex(b) for each in (loss, moving, fixed) if each is not None]
        limits = [each.latex(b if isinstance(each, Budget) else "b") for each in self.constraints]
        subject = r" \quad \text{subject to} \quad " + r",\; ".join(limits) if limits else ""
        objective = " + ".join(terms) or "0"
        unknowns, constant = ("b_0, b", "b_0 + ") if self.intercept else ("b", "")
        return rf"\min_{{{unknowns}}} \; {objective}{subject}, \qquad \eta_i = {constant}x_i^\top b{scaled}"

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex()}$"

    def __repr__(self) -> str:
        shown = [repr(self.arguments["loss"])] + ([repr(self.penalty), f"lam={self.lam:g}"] if self.penalty else [])
        shown += [f"constraints={list(self.constraints)}"] * bool(self.constraints)
        scaling = f'"{GROUPS}"' if self.standardize == GROUPS else True
        shown += ["intercept=False"] * (not self.centres) + [f"standardize={scaling}"] * bool(self.standardize)
        return f"{type(self).__name__}({', '.join(shown)})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle carries lambdas, and classes that were defined in a script or notebook.
        return _restore, (type(self), cloudpickle.dumps(self.arguments))


def _restore(cls: type[Specification], fields: bytes) -> Specification:
    return cls(**cloudpickle.loads(fields))

"""The relaxed lasso, and its like for any penalty."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxreg.data.dataset import Dataset
from cvxreg.errors import InputError
from cvxreg.forms.atoms import Nuclear
from cvxreg.forms.form import MOVING
from cvxreg.model import Model
from cvxreg.results import Fit, Path
from cvxreg.selection.holding import holding
from cvxreg.selection.placement import Placement, held_entries, needs_response, placements, require_known_face, units_of
from cvxreg.selection.refit import PointwiseRefit, Solver
from cvxreg.support.arguments import share
from cvxreg.support.arrays import Array

UNKNOWN = "relax cannot tell what this penalty selects: {}. Wrap that term in Fixed, or write it another way."


@dataclass(frozen=True, eq=False, repr=False)
class Relaxed(PointwiseRefit):
    """What `relax` returns."""

    phi: float = 0.0
    name = "relax"

    def __post_init__(self) -> None:
        super().__post_init__()
        share(self.phi, "phi")

    def _refits(self, first: Path, order: Array, data: Dataset, solve: Solver) -> Iterator[Fit]:
        moving, units = first.model.terms[0], units_of(first.context, data.shape)
        assert moving is not None
        form = moving.bind(data.columns).form(data.shape)
        require_known_face(form, UNKNOWN)
        if any(isinstance(term.atom, Nuclear) for term in form.others):
            raise InputError(UNKNOWN.format("the matrices of one rank are not a linear space"))
        # Unpenalized, the refit depends only on which coefficients are held, and where. Neighbours often agree.
        repeats, fit = np.zeros(len(order), bool), None
        if not self.phi and not form.others and not needs_response(form):
            thetas = first.coefs[order].reshape(len(order), -1) * units
            pins = np.where(held_entries(form, thetas, np.ones((len(order), 1)))[0], thetas, np.inf)
            repeats[1:] = (pins[1:] == pins[:-1]).all(1)
        for place, repeated in zip(order, repeats, strict=True):
            if fit is None or not repeated:
                start = first[place]
                if needs_response(form):
                    (placement,) = placements([start], data, UNKNOWN)
                    placement = placement.of_role(MOVING)
                else:
                    placement = Placement.of_coef(form, start.coef, units, start.context.column_deviation)
                held = holding(placement, placement.face(np.ones(len(placement.form.constants))), data.shape)
                model: Any = start.model
                fit = solve(model.replace(lam=self.phi * start.lam, constraints=[*model.constraints, *held]), start)
            yield fit


def relax(model: Model, phi: float = 0.0) -> Relaxed:
    """Meinshausen's relaxed lasso: select at lambda, then fit again at `phi` times lambda.

    The second fit keeps the first one's zeros, and its ties and other kinks too. With the default it is
    unpenalized, apart from `Fixed` terms. The result has `fit` and `path`, and can be cross-validated.
    """
    return Relaxed(model, phi)

"""The relaxed lasso, and its like for any penalty."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.data.dataset import Dataset
from cvxreg.model import Model
from cvxreg.results import Fit
from cvxreg.selection.pattern import Sizes, units_of
from cvxreg.selection.refit import PointwiseRefit, holding
from cvxreg.support.arguments import share


@dataclass(frozen=True, eq=False, repr=False)
class Relaxed(PointwiseRefit):
    """What `relax` returns."""

    phi: float = 0.0
    name = "relax"

    def __post_init__(self) -> None:
        super().__post_init__()
        share(self.phi, "phi")

    def _refit(self, start: Fit, data: Dataset, settings: dict[str, Any]) -> Fit:
        shape, model = start.coef.shape, start.model
        assert isinstance(model, Model) and model.terms[0] is not None
        theta = start.coef.ravel() * units_of(start.context, shape)
        form = model.terms[0].bind(data.columns).structure(shape)
        zero, ties = theta == 0, sp.csr_array((0, theta.size))
        if form is not None and not len(form.latent):
            zero, ties = Sizes.of(form, theta).held(form)
            ties = ties[abs(ties) @ np.where(zero, 0.0, 1.0) > 0]
        constraints = [*model.constraints, *holding(zero, ties, start.context, shape)]
        return model.replace(lam=self.phi * start.lam, constraints=constraints).fit(data, **settings)


def relax(model: Model, phi: float = 0.0) -> Relaxed:
    """Meinshausen's relaxed lasso: select at lambda, then fit again at `phi` times lambda.

    The second fit keeps the first one's zeros, and its fused neighbours too. With the default it is unpenalized,
    apart from `Fixed` terms. The result has `fit` and `path`, and can be cross-validated.
    """
    return Relaxed(model, phi)

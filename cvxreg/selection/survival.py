"""Score a fold of a Cox model, whose rows cannot be scored one by one."""

from functools import partial
from typing import Any

import numpy as np

from cvxreg.data.rows import Block
from cvxreg.errors import InputError
from cvxreg.inference.ranking import concordant
from cvxreg.parts.losses import CoxLoss, Loss
from cvxreg.selection.scoring import Scoring
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array

Side = tuple[Block, Array]
"""A fold's training or test rows, with their linear predictor at each point of the path."""


def survival_scoring(scoring: Any, loss: Loss) -> Scoring:
    """What the argument `scoring` stands for, where it or the model's loss is Cox's."""
    if isinstance(loss, CoxLoss):
        if scoring in ("concordance", "C"):
            return Scoring("concordance", greater_is_better=True, jointly=partial(_concordance, loss))
        if scoring == "deviance":
            return Scoring("mean partial likelihood deviance", jointly=partial(_added_deviance, loss, 2.0))
        if isinstance(chosen := scoring or loss, CoxLoss) and chosen.strata == loss.strata:
            name = "half the mean partial likelihood deviance" if chosen.factor == 1 else f"mean {chosen.averaged()!r}"
            return Scoring(name, jointly=partial(_added_deviance, chosen, chosen.factor))
    raise InputError(
        f"scoring={brief(scoring)} cannot score the predictions of {loss!r}. "
        'A Cox model takes "deviance", "concordance", a CoxLoss with its strata, or a function.'
    )


def _added_deviance(loss: CoxLoss, factor: float, train: Side, test: Side) -> tuple[Array, float]:
    """What the test rows add to the deviance of the training rows (Verweij and van Houwelingen, 1993).

    Their own risk sets would be too small, and in a fold of one row, trivial.
    """
    (fitted, own), (held, other) = train, test
    weight, y = np.append(fitted.weight_or_ones, held.weight_or_ones), np.vstack([fitted.y, held.y])
    added = _excess(loss, y, weight, np.hstack([own, other])) - _excess(loss, fitted.y, fitted.weight_or_ones, own)
    return factor * added / held.total_weight, held.total_weight


def _excess(loss: CoxLoss, y: Array, weight: Array, etas: Array) -> Array:
    likelihood = loss.on_weighted(y, weight)
    return np.array([weight @ likelihood.values(eta) for eta in etas]) - likelihood.least()


def _concordance(loss: CoxLoss, train: Side, test: Side) -> tuple[Array, float]:
    """A fold counts by its comparable pairs, so one without an event counts for nothing."""
    held, etas = test
    return concordant(loss.spells(held.y), held.weight_or_ones, etas)

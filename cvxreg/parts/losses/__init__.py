"""Losses: how far predictions are from y. They never see X."""

from cvxreg.parts.losses.base import Loss
from cvxreg.parts.losses.cox import CoxLoss
from cvxreg.parts.losses.custom import CustomLoss
from cvxreg.parts.losses.families import GammaLoss, NegativeBinomialLoss, TweedieLoss
from cvxreg.parts.losses.likelihood import LogisticLoss, MultinomialLoss, PoissonLoss
from cvxreg.parts.losses.piecewise import HingeLoss, QuantileLoss
from cvxreg.parts.losses.residual import ExpectileLoss, HuberLoss, SqrtLoss, SquaredLoss

__all__ = [
    "CoxLoss",
    "CustomLoss",
    "ExpectileLoss",
    "GammaLoss",
    "HingeLoss",
    "HuberLoss",
    "LogisticLoss",
    "Loss",
    "MultinomialLoss",
    "NegativeBinomialLoss",
    "PoissonLoss",
    "QuantileLoss",
    "SqrtLoss",
    "SquaredLoss",
    "TweedieLoss",
]

"""Losses: how far predictions are from y. They never see X."""

from cvxreg.losses.base import Kinks, Loss
from cvxreg.losses.custom import CustomLoss
from cvxreg.losses.likelihood import LogisticLoss, MultinomialLoss, PoissonLoss
from cvxreg.losses.piecewise import HingeLoss, QuantileLoss
from cvxreg.losses.residual import ExpectileLoss, HuberLoss, SqrtLoss, SquaredLoss

__all__ = [
    "CustomLoss",
    "ExpectileLoss",
    "HingeLoss",
    "HuberLoss",
    "Kinks",
    "LogisticLoss",
    "Loss",
    "MultinomialLoss",
    "PoissonLoss",
    "QuantileLoss",
    "SqrtLoss",
    "SquaredLoss",
]

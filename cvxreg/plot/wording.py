"""Words for what the library names in code: scores, and the columns that a formula makes."""

import re
from numbers import Number
from typing import Any

from cvxreg.results import Fit
from cvxreg.results.wording import losses_in_words, term_name

SCORES = {
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "misclassification": "misclassification rate",
    "auc": "area under the ROC curve",
    "roc_auc": "area under the ROC curve",
    "r2": "R²",
    "mean SquaredLoss()": "mean squared error / 2",
    "mean SqrtLoss()": "root mean squared error",
}


def score_name(name: str) -> str:
    """A cross-validation's score. The name of a user's function is left as it is."""
    from sklearn.metrics import get_scorer_names

    if name in SCORES:
        return SCORES[name]
    if name in get_scorer_names():
        return name.replace("neg_", "negative ").replace("_", " ")
    return losses_in_words(re.sub(r"^half the (.*deviance)", r"\1 / 2", name))


def group_name(label: Any) -> str:
    """A group's label. A bare number would be taken for a value."""
    return f"group {label}" if isinstance(label, Number) else str(label)


def column_names(fit: Fit) -> list[Any]:
    """The columns' names: in words if a formula made them, and otherwise as the user gave them."""
    names = fit.labels()[0]
    return names if fit.context.columns.terms is None else [term_name(str(name)) for name in names]

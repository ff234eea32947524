"""Words for what the library names in code: scores, and the columns that a formula makes."""

import re
from numbers import Number
from typing import Any

from cvxreg.results import Fit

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
LOSSES = {"Quantile": "check", "Custom": "", "NegativeBinomial": "negative binomial"}
EPONYMS = ("Poisson", "Huber", "Tweedie", "Cox")
SYMBOLS = {"tau": "τ", "delta": "δ", "theta": "θ"}
TERMS = (
    (r"^(C|bs|cr|cc|poly)\(([^,()]+),.*\)$", r"\1(\2)"),  # their options are no part of the name
    (r"^C\((.*)\)$", r"\1"),
    (r"^I\(([^()+-]*)\)$", r"\1"),
    (r"^I\(", "("),
    (r"\bnp\.", ""),
    (r" \*\* 2(?![\d.])", "²"),
    (r" \*\* 3(?![\d.])", "³"),
    (r"`", ""),
)


def score_name(name: str) -> str:
    """A cross-validation's score. The name of a user's function is left as it is."""
    from sklearn.metrics import get_scorer_names

    if name in SCORES:
        return SCORES[name]
    if name in get_scorer_names():
        return name.replace("neg_", "negative ").replace("_", " ")
    return re.sub(r"\b(\w+)Loss\((.*)\)", _loss_name, name)


def _loss_name(match: re.Match[str]) -> str:
    kind, arguments = match.groups()
    settings = [f"{SYMBOLS.get(key, key)} = {value}" for key, value in re.findall(r"(\w+)=([\d.e-]+)\b", arguments)]
    words = f"{LOSSES.get(kind, kind if kind in EPONYMS else kind.lower())} loss".strip()
    return f"{words} ({', '.join(settings)})" if settings else words


def term_name(name: str) -> str:
    """A formula's term or column without its syntax: `C(race)[T.black]:np.log(age)` is "race: black × log(age)"."""
    return " × ".join(map(_factor_name, re.split(r":(?![^\[\]]*\]|[^()]*\))", name)))


def _factor_name(factor: str) -> str:
    coded = re.fullmatch(r"(.*?\)|[^\[(]+)\[(?:T\.)?(.*)\]", factor)
    name = coded[1] if coded else factor
    for pattern, replacement in TERMS:
        name = re.sub(pattern, replacement, name)
    return f"{name}: {coded[2]}" if coded else name


def group_name(label: Any) -> str:
    """A group's label. A bare number would be taken for a value."""
    return f"group {label}" if isinstance(label, Number) else str(label)


def column_names(fit: Fit) -> list[Any]:
    """The columns' names: in words if a formula made them, and otherwise as the user gave them."""
    names = fit.labels()[0]
    return names if fit.context.columns.terms is None else [term_name(str(name)) for name in names]

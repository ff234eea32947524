"""What a table says about its estimates."""

from typing import Any, NamedTuple

import numpy as np

from cvxreg.parts.losses import Loss
from cvxreg.results.wording import loss_name, term_name
from cvxreg.support.arrays import Array

INTERCEPT = "(intercept)"


def modelled_class(loss: Loss, classes: Array | None) -> list[tuple[str, str]]:
    """For two classes, a fact that names the one which positive coefficients favour."""
    if classes is None or not loss.binary:
        return []
    return [("modelled class", "{1} (against {0})".format(*classes.tolist()))]


def response_facts(loss: Loss, classes: Array | None, n_rows: int) -> list[tuple[str, str]]:
    """The facts that every table of estimates states."""
    return [("loss", loss_name(loss)), *modelled_class(loss, classes), ("rows", f"{n_rows:,}")]


class Labels(NamedTuple):
    """The names of estimates of shape (q,) or (q, K), and facts about their model."""

    terms: list[Any]
    intercept: bool
    """Whether the first term is the intercept."""
    outputs: list[Any] | None
    facts: list[tuple[str, str]]
    from_formula: bool

    def in_words(self, term: Any) -> str:
        """A term as a paper would name it. The user's own names are left as they are."""
        if term == INTERCEPT and self.intercept:
            return "Intercept"
        return term_name(str(term)) if self.from_formula else str(term)

    def flat(self) -> list[str]:
        """A name for each entry of `estimate.T.ravel()`."""
        if self.outputs is None:
            return list(map(str, self.terms))
        return [f"{term} [{output}]" for output in self.outputs for term in self.terms]

    def frame(self, columns: dict[str, Array]) -> Any:
        """A pandas DataFrame with a row per term, or per output and term."""
        import pandas as pd

        index = pd.Index(self.terms, name="term", tupleize_cols=False)
        if self.outputs is not None:
            index = pd.MultiIndex.from_product([self.outputs, index], names=["output", "term"])
        return pd.DataFrame({name: np.transpose(values).ravel() for name, values in columns.items()}, index)

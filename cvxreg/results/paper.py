"""Tables for a paper: chosen digits, words in place of code, and nothing about the solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvxreg.results.labels import Labels
from cvxreg.results.table import MAX_ROWS, MINUS, Table, html_literal, latex_literal
from cvxreg.support.arguments import whole_number
from cvxreg.support.arrays import Array

LARGEST_PLAIN = 1e9


class Estimates(NamedTuple):
    """What a table shows of a fit: the columns of its `to_frame()`, in the shape of its parameters."""

    labels: Labels
    columns: dict[str, Array]
    notes: tuple[str, ...]


def printed(value: float, digits: int, like: float | None = None) -> str:
    """A number with `digits` decimals; or with an exponent, where those would hide it or it is very long.

    With `like`, the choice is that number's.
    """
    if value == 0:
        return "0"
    if 0.5 * 10.0**-digits < abs(like or value) < LARGEST_PLAIN:
        return f"{value:.{digits}f}".replace("-", MINUS)
    mantissa, exponent = f"{value:.{max(digits - 1, 1)}e}".split("e")
    return f"{mantissa}e{int(exponent)}".replace("-", MINUS)


def capitalized(text: str) -> str:
    """With a capital first letter, unless that is a symbol."""
    return text[:1].upper() + text[1:] if text[:1].isascii() else text


@dataclass(frozen=True, repr=False)
class PaperTable:
    """Rows of text between rules, with notes below. It prints as text, and shows in a notebook as HTML."""

    header: Sequence[str]
    body: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]]
    notes: Sequence[str]
    centred: bool = False

    def __repr__(self) -> str:
        return str(Table("", (), self.header, [*self.body, *self.footer], self.notes, max_rows=None)).lstrip("\n")

    def to_frame(self) -> Any:
        """The cells as a pandas DataFrame of text, for any other format."""
        import pandas as pd

        rows = [*self.body, *self.footer]
        return pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], list(self.header[1:]))

    def to_latex(self) -> str:
        """A `tabular` and its notes, to put in a `table` environment. It needs no packages."""
        lines = [rf"\begin{{tabular}}{{l{('c' if self.centred else 'r') * (len(self.header) - 1)}}}", r"\hline"]
        for rows in filter(None, ([self.header], self.body, self.footer)):
            lines += [*(" & ".join(map(latex_literal, row)) + r" \\" for row in rows), r"\hline"]
        notes = ["", r"\smallskip", rf"{{\footnotesize {latex_literal(' '.join(self.notes))}\par}}"] * bool(self.notes)
        return "\n".join([r"{\renewcommand{\arraystretch}{1.2}", *lines, r"\end{tabular}}", *notes])

    def to_html(self) -> str:
        """A `table` and its notes, with their styles inline."""

        def section(name: str, tag: str, rows: Sequence[Sequence[str]]) -> str:
            sides = ["left", *["center" if self.centred else "right"] * (len(self.header) - 1)]
            cells = (
                "".join(
                    f'<{tag} style="text-align:{side};padding:0.1em 0.7em">{html_literal(text)}</{tag}>'
                    for text, side in zip(row, sides, strict=True)
                )
                for row in rows
            )
            return f'<{name} style="border-bottom:1px solid">{"".join(f"<tr>{each}</tr>" for each in cells)}</{name}>'

        parts = [("thead", "th", [self.header]), ("tbody", "td", self.body), ("tfoot", "td", self.footer)]
        inner = "".join(section(*part) for part in parts if part[2])
        notes = f'<p style="font-size:smaller">{html_literal(" ".join(self.notes))}</p>' * bool(self.notes)
        table = f'<table style="border-collapse:collapse;border-top:1px solid">{inner}</table>'
        page = f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'
        # Character references survive whatever encoding the page is saved in.
        return page.encode("ascii", "xmlcharrefreplace").decode()

    _repr_html_ = to_html


def shown_terms(nonzero: Array) -> tuple[Array, list[str]]:
    """Which terms a table lists, and a note on the others. Only a long table leaves out those that are 0."""
    shown = nonzero | (len(nonzero) <= MAX_ROWS)
    return shown, [f"{(~shown).sum()} columns with coefficient 0 are not shown."] * (not shown.all())


def single_table(estimates: Estimates, digits: int, level: float) -> PaperTable:
    """One fit, with a row per coefficient: its estimate, error, interval and p-value, as far as it has them."""
    (labels, columns, notes), digits = estimates, whole_number(digits, "digits", 0)
    grids = {name: values.reshape(len(values), -1) for name, values in columns.items()}
    shown, hidden = shown_terms(np.count_nonzero(grids["coef"], axis=1) > 0)
    notes = (*(f"{capitalized(name)}: {value}." for name, value in labels.facts), *notes, *hidden)
    names = [labels.in_words(term) for term in labels.terms]
    if "std_error" not in grids:
        body = [[names[j], *(printed(value, digits) for value in grids["coef"][j])] for j in np.flatnonzero(shown)]
        return PaperTable(["", *map(str, labels.outputs or ["Estimate"])], body, (), notes)
    header = ["", "Estimate", "Std. error", f"{100 * level:g}% interval", *["p-value"] * ("p_value" in grids)]
    body = []
    for k, output in enumerate(labels.outputs or [None]):
        for j in np.flatnonzero(shown):
            coef, error, lower, upper, *p_value = (grid[j, k] for grid in grids.values())
            cells = ["n.i.", "", "", *[""] * len(p_value)]
            if not np.isnan(error):
                interval = f"[{printed(lower, digits, error)}, {printed(upper, digits, error)}]"
                cells = [printed(coef, digits), printed(error, digits), interval, *map(_p_value, p_value)]
            body.append([names[j] if labels.outputs is None else f"{names[j]} [{output}]", *cells])
    return PaperTable(header, body, (), notes)


def _p_value(value: float) -> str:
    return "" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"

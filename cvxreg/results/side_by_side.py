"""Several fits in one table."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cvxreg.errors import InputError
from cvxreg.results.fit import Fit
from cvxreg.results.inference import Inference
from cvxreg.results.paper import Estimates, PaperTable, capitalized, printed, shown_terms
from cvxreg.results.wording import factors_of
from cvxreg.support.arguments import brief, whole_number

STARS = (0.05, 0.01, 0.001)
FACTS = ("loss", "penalty", "λ", "constraints", "modelled class", "rows")
"""The order of the facts below the estimates. Others follow these."""


def coefficient_table(fits: Any, *, digits: int = 3, terms: Any = None, stars: bool = False) -> PaperTable:
    """Fits side by side, with standard errors in parentheses. The result has `to_latex`, `to_html` and `to_frame`.

    `fits` is a list, or a dict that names the columns, of fits or results of `sandwich`, `bootstrap` and `debias`.
    `terms` lists the rows to show, or maps them to the names to print. A formula's term stands for all its columns.
    `stars` marks p-values below 0.05, 0.01 and 0.001.
    """
    digits, found = whole_number(digits, "digits", 0), _named(fits)
    names, hidden = _rows(list(found.values()), terms)
    columns = [column for title, each in found.items() for column in _columns(title, each, digits, stars)]
    body = []
    for term, name in names.items():
        above, below = zip(*(cells.get(term, ("", "")) for _, cells, _ in columns), strict=True)
        body += [[name, *above], *[["", *below]] * any(below)]
    stated = dict.fromkeys([*FACTS, *(name for _, _, facts in columns for name in facts)])
    footer = [[capitalized(name), *(facts.get(name, "") for _, _, facts in columns)] for name in stated]
    notes = ["Standard errors are in parentheses."] * ("standard errors" in stated)
    notes += ["; ".join(f"{'*' * count} p < {limit}" for count, limit in enumerate(STARS, 1)) + "."] * bool(stars)
    notes += dict.fromkeys(note for each in found.values() for note in each.notes)
    header = ["", *(title for title, _, _ in columns)]
    return PaperTable(header, body, [row for row in footer if any(row[1:])], notes + hidden, centred=True)


def _named(fits: Any) -> dict[str, Estimates]:
    if not isinstance(fits, Mapping):
        listed = fits if isinstance(fits, list | tuple) else [fits]
        fits = {f"({place})": each for place, each in enumerate(listed, 1)}
    if not fits or not all(isinstance(each, Fit | Inference) for each in fits.values()):
        raise InputError(
            f"fits holds {brief([type(each).__name__ for each in fits.values()])}. Give a list or dict of fits, or of "
            "results of sandwich, bootstrap or debias. For a cross-validation, give its .fit."
        )
    return {str(title): each._estimates() for title, each in fits.items()}


def _rows(found: list[Estimates], terms: Any) -> tuple[dict[Any, str], list[str]]:
    """The terms to show with their printed names, and a note on any that are left out unasked."""
    names = {term: each.labels.in_words(term) for each in found for term in each.labels.terms}
    if terms is None:
        used = {
            term
            for each in found
            for term, coef in zip(each.labels.terms, each.columns["coef"], strict=True)
            if np.any(coef)
        }
        shown, hidden = shown_terms(np.array([term in used for term in names]))
        return {term: name for (term, name), show in zip(names.items(), shown, strict=True) if show}, hidden
    coded = [term for each in found if each.labels.from_formula for term in each.labels.terms]
    rows = {}
    for wanted in [terms] if isinstance(terms, str) else terms:
        meant = {wanted: ""} if wanted in names else _meant(str(wanted), coded)
        meant = meant or {term: "" for term, name in names.items() if name == wanted}
        if not meant:
            raise InputError(f"terms holds {wanted!r}, which no fit has. They have {brief(list(names))}.")
        for term, level in meant.items():
            rows[term] = f"{terms[wanted]}{level}" if isinstance(terms, Mapping) else names[term]
    return rows, []


def _meant(wanted: str, columns: list[str]) -> dict[str, str]:
    """The formula's columns that a column or a whole term stands for, each with what sets it apart in that term."""

    def spelling(code: str) -> str:
        return re.sub(r"\s|`|\bas\.(?=factor\()", "", code).replace("^", "**").replace('"', "'")

    meant = {}
    for column in columns:
        codes, levels = zip(*factors_of(column), strict=True)
        if spelling(wanted) == spelling(column):
            meant[column] = ""
        elif spelling(wanted) == spelling(":".join(codes)):
            meant[column] = ": " + " × ".join(level for level in levels if level is not None)
    return meant


def _columns(
    title: str, estimates: Estimates, digits: int, stars: bool
) -> Iterator[tuple[str, dict[Any, tuple[str, str]], dict[str, str]]]:
    """For each output: its heading, each term's estimate and error as text, and the model's facts."""
    labels = estimates.labels
    grids = {name: values.reshape(len(values), -1) for name, values in estimates.columns.items()}
    for k, output in enumerate(labels.outputs or [None]):
        cells = {}
        for j, term in enumerate(labels.terms):
            found = {name: grid[j, k] for name, grid in grids.items()}
            if np.isnan(found.get("std_error", 0)):
                cells[term] = "n.i.", ""
                continue
            marks = "*" * sum(stars and found.get("p_value", 1) < limit for limit in STARS)
            below = f"({printed(found['std_error'], digits)})" if "std_error" in found else ""
            cells[term] = printed(found["coef"], digits) + marks, below
        yield title if labels.outputs is None else f"{title} [{output}]", cells, dict(labels.facts)

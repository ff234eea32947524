"""From a formula's text to its terms, by formulaic's parser. R's spellings are translated or explained on the way."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from formulaic import Formula, SimpleFormula
from formulaic.parser.algos import tokenize
from formulaic.utils.layered_mapping import LayeredMapping

from cvxreg.errors import CvxregError, InputError

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_FROM_R = {r"\^(?=\s*\(?\s*-?[\d.])": "**", r"\bas\.factor(?=\()": "factor", r"\bBoundary\.knots\b": "boundary_knots"}
_HINTS = {
    r"\bas\.(numeric|integer|double)\(": "For R's as.numeric(x), write x.astype(float).",
    r"%in%": "For R's x %in% c(1, 2), write x.isin([1, 2]).",
    r"%/?%": "For R's %% and %/%, write % and //.",
    r"\w::": "Leave out the name of R's package.",
    r"=\s*\d+:\d": "For R's 1:5, write range(1, 6).",
    r"^[^()]*[<>=]|(?<!\w)\([^()]*[<>]": "Wrap a comparison in I(...).",
    r"\$": "For R's frame$x, write x, and pass the frame as data=.",
    r"!(?!=)": "For R's !x, write x == 0.",
    r"&|\|\|": "Join conditions with & or |, each in its own parentheses, as in I((a > 1) & (b < 2)).",
    r"\(\s*1\b[^()]*\|": "There are no random effects. For a fixed effect of each group, write C(group).",
    r"\^": "Write a power with **, as in I(x ** k).",
}


class Code(NamedTuple):
    """One factor of a term: a column's name, or a Python expression."""

    label: str
    """As it appears in the names of columns."""
    source: str
    """With backticks around a column's name."""


class Term(NamedTuple):
    """A product of factors and a number."""

    label: str
    factors: tuple[Code, ...]
    scale: float


class Parsed(NamedTuple):
    """The parts of a formula."""

    responses: tuple[Code, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Term, ...]
    intercept: bool


@lru_cache(256)
def parse(formula: str, columns: tuple[str, ...], reserved: tuple[str, ...]) -> Parsed:
    """The formula's parts. A dot stands for the `columns` that are neither responses nor `reserved`."""
    dotted = [name for name in columns if re.fullmatch(r"[^\W\d]\w*(\.\w*)+", name) and f"`{name}`" not in formula]
    text = _translated(formula, dotted)
    words = [
        re.sub(r"^(`|Q\(.)(.*).$", r"\2", word)
        for word in re.findall(rf"(?:\bQ\()?(?:{QUOTED})|(?<![\w.])\w+\b(?!\s*\()|~", text)
    ]
    # formulaic misses a response that is quoted inside a call, and would let it explain itself.
    taken = {*reserved, *words[: words.index("~") if "~" in words else 0]}
    others = dict.fromkeys(name for name in columns if name not in taken)
    if "1" in others and re.search(r"`1`|(?<![\w.])\.(?![\w.])", formula):
        raise InputError("data has a column named 1, which a formula would take for the intercept. Rename it.")
    with explained(text):
        tokens = list(tokenize(text))
        _refuse_arithmetic_response(tokens)
        _refuse_idle_powers(tokens)
        found = Formula.from_spec(text, context=LayeredMapping(LayeredMapping(others, name="data")))
    sides = (SimpleFormula([]), found) if isinstance(found, SimpleFormula) else (found.lhs, found.rhs)  # type: ignore[attr-defined]
    if not all(isinstance(side, SimpleFormula) for side in sides) or any(t.degree != 1 for t in sides[0]):
        raise InputError(f"The formula {formula!r} must read 'response ~ terms'. Wrap arithmetic in I(...).")
    left, right = ([_term(term, dotted) for term in side if term.degree] for side in sides)
    offsets = [term for term in right if any(code.source.startswith("offset(") for code in term.factors)]
    if any(len(term.factors) > 1 for term in offsets):
        raise InputError(f"The formula {formula!r} has an offset in an interaction. Add it as a term of its own.")
    terms = tuple(term for term in right if term not in offsets)
    return Parsed(tuple(term.factors[0] for term in left), terms, tuple(offsets), "1" in sides[1])


def response_names(codes: tuple[Code, ...]) -> tuple[str, ...]:
    """The terms on the left of ~, or the arguments of a cbind there."""
    if len(codes) > 1 or not codes[0].source.startswith("cbind("):
        return tuple(code.label for code in codes)
    names, depth = [""], 0
    for token in re.findall(f"{QUOTED}|.", codes[0].label[len("cbind(") : -1]):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        names[-1:] = [names[-1], ""] if token == "," and not depth else [names[-1] + token]
    return tuple(re.sub(r"^`([^`]*)`$", r"\1", name.strip()) for name in names)


def _translated(formula: str, dotted: list[str]) -> str:
    """With R's spellings as Python's, and backticks around the names that Python would read as attributes."""

    def quoted(found: re.Match[str]) -> str:
        name = max((name for name in dotted if f"{found[0]}.".startswith(f"{name}.")), key=len, default=None)
        return found[0] if name is None else f"`{name}`{found[0][len(name) :]}"

    parts = re.split(f"({QUOTED})", formula)
    for pattern, replacement in ({r"[\w.]+": quoted} | _FROM_R).items():
        parts[::2] = [re.sub(pattern, replacement, part) for part in parts[::2]]  # type: ignore[call-overload]
    return "".join(parts)


def _refuse_arithmetic_response(tokens: list[Any]) -> None:
    """R computes a - b on the left of ~. Here it would be the term a, with the term b removed."""
    texts = [token.token for token in tokens]
    left = tokens[: texts.index("~") if "~" in texts else 0]
    if any(token.kind is token.Kind.OPERATOR and token.token != "+" for token in left):
        raise InputError(f"To compute the response, write I({' '.join(texts[: len(left)])}) on the left of ~.")


def _refuse_idle_powers(tokens: list[Any]) -> None:
    """Outside a function, a power crosses terms. That of one term is the term itself, which nobody means."""
    for end in (place for place, token in enumerate(tokens[1:-1], 1) if token.token.replace("^", "**") == "**"):
        depths = np.cumsum([(token.token == ")") - (token.token == "(") for token in tokens[end - 1 :: -1]])
        base = tokens[end - 1 - int(np.argmax(depths <= 0)) : end]
        if sum(token.kind in (token.Kind.NAME, token.Kind.PYTHON) for token in base) == 1:
            power = f"{''.join(token.token for token in base)}^{tokens[end + 1].token}"
            raise InputError(f"In a formula, {power} is no power: ^ and ** cross terms. Write I({power}).")


def _term(term: Any, dotted: list[str]) -> Term:
    def label(text: str) -> str:
        return re.sub(r"`([^`]*)`", lambda found: found[1] if found[1] in dotted else found[0], text)

    numbers = [factor for factor in term.factors if factor.eval_method.value == "literal"]
    factors = tuple(
        Code(label(factor.expr), f"`{factor.expr}`" if factor.eval_method.value == "lookup" else factor.expr)
        for factor in term.factors
        if factor not in numbers
    )
    return Term(label(str(term)), factors, math.prod(float(factor.expr) for factor in numbers))


@contextmanager
def explained(text: str) -> Iterator[None]:
    """Report what fails in a formula, or in this part of one, as bad input. Values such as log(0) are found later."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (CvxregError, MemoryError):
        raise
    except Exception as error:
        reason, bare = str(error).partition("\n")[0].rstrip("."), re.sub(QUOTED, "", text)
        hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, bare)]
        raise InputError(" ".join([f"The formula cannot be evaluated at {text}: {reason}.", *hints])) from error

"""Words for what the library names in code: losses, penalties, and the columns that a formula makes."""

import re
from numbers import Real

from cvxreg.parts.losses import Loss

LOSSES = {"Quantile": "check", "Custom": "", "NegativeBinomial": "negative binomial"}
EPONYMS = ("Poisson", "Huber", "Tweedie", "Cox")
SYMBOLS = {"tau": "τ", "delta": "δ", "theta": "θ"}
FACTORS = ("C", "factor", "ordered", "relevel")
BASIS_CALLS = ("bs", "ns", "cr", "cs", "cc", "poly")
TERMS = (
    (r"^I\(([^()+-]*)\)$", r"\1"),
    (r"^I\(", "("),
    (r"\bnp\.", ""),
    (r" \*\* 2(?![\d.])", "²"),
    (r" \*\* 3(?![\d.])", "³"),
    (r"`", ""),
)


def losses_in_words(text: str) -> str:
    """The text with `HuberLoss(delta=2)` as "Huber loss (δ = 2)", and so on."""
    return re.sub(r"\b(\w+)Loss\((.*)\)", _in_words, text)


def loss_name(loss: Loss) -> str:
    """For a table, a loss's family with its settings, defaults included: "quantile (τ = 0.5)"."""
    kind = type(loss).__name__.removesuffix("Loss")
    numbers = {key: value for key, value in vars(loss).items() if isinstance(value, Real) and key != "factor"}
    settings = ", ".join(f"{SYMBOLS.get(key, key)} = {value:g}" for key, value in numbers.items())
    words = kind if kind in EPONYMS else re.sub(r"(?<=.)(?=[A-Z])", " ", kind).lower()
    return f"{words} ({settings})" if settings else words


def _in_words(match: re.Match[str]) -> str:
    kind, arguments = match.groups()
    settings = [f"{SYMBOLS.get(key, key)} = {value}" for key, value in re.findall(r"(\w+)=([\d.e-]+)\b", arguments)]
    words = f"{LOSSES.get(kind, kind if kind in EPONYMS else kind.lower())} loss".strip()
    return f"{words} ({', '.join(settings)})" if settings else words


def term_name(name: str) -> str:
    """A formula's term or column without its syntax: `C(race)[T.black]:np.log(age)` is "race: black × log(age)"."""
    return " × ".join(_code_name(code) + ("" if level is None else f": {level}") for code, level in factors_of(name))


def factors_of(name: str) -> list[tuple[str, str | None]]:
    """The factors of a formula's column: each one's code, and its level or basis function if it has several."""
    factors = re.split(r":(?![^\[\]]*\]|[^()]*\))", name)
    coded = (re.fullmatch(r"(.*?\)|[^\[(]+)\[(?:T\.)?(.*)\]", factor) for factor in factors)
    return [(each[1], each[2]) if each else (factor, None) for factor, each in zip(factors, coded, strict=True)]


def _code_name(code: str) -> str:
    call = re.fullmatch(r"(\w+)\((.*)\)", code)
    if call and call[1] in FACTORS + BASIS_CALLS:
        inner = _code_name(_first_argument(call[2]))  # their options are no part of the name
        return inner if call[1] in FACTORS else f"{call[1]}({inner})"
    for pattern, replacement in TERMS:
        code = re.sub(pattern, replacement, code)
    return code


def _first_argument(arguments: str) -> str:
    depth = 0
    for found in re.finditer(r"`[^`]*`|[][(),]", arguments):
        if found[0] == "," and not depth:
            return arguments[: found.start()]
        depth += (found[0] in "([") - (found[0] in ")]")
    return arguments


def without_arguments(text: str) -> str:
    """A penalty's `repr` without what its terms were given, which may list every column."""
    shorter = re.sub(r"(?<=\w)\([^()]*\)|\.o[nf]\b(?!\()", "", text)
    return text if shorter == text else without_arguments(shorter)

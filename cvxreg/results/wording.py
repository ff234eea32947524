"""Words for what the library names in code: losses, penalties, and the columns that a formula makes."""

import re
from numbers import Real

from cvxreg.parts.losses import Loss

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
    return " × ".join(map(_factor_name, re.split(r":(?![^\[\]]*\]|[^()]*\))", name)))


def _factor_name(factor: str) -> str:
    coded = re.fullmatch(r"(.*?\)|[^\[(]+)\[(?:T\.)?(.*)\]", factor)
    name = coded[1] if coded else factor
    for pattern, replacement in TERMS:
        name = re.sub(pattern, replacement, name)
    return f"{name}: {coded[2]}" if coded else name


def without_arguments(text: str) -> str:
    """A penalty's `repr` without what its terms were given, which may list every column."""
    shorter = re.sub(r"(?<=\w)\([^()]*\)|\.o[nf]\b(?!\()", "", text)
    return text if shorter == text else without_arguments(shorter)

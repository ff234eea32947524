"""Text and numbers for LaTeX formulas."""

_LATEX_ESCAPES = str.maketrans(
    {c: "\\" + c for c in "#$%&_{} "}
    | {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "<": r"{<}", ">": r"{>}", "'": r"\text{'}"},
)


def latex_text(text: str) -> str:
    """LaTeX that shows `text` upright and literally."""
    return rf"\mathrm{{{text.translate(_LATEX_ESCAPES)}}}"


def latex_number(value: float) -> str:
    """A number for a formula, in which 1e-05 would read as a subtraction."""
    digits, _, power = f"{value:g}".partition("e")
    return rf"{digits} \cdot 10^{{{int(power)}}}" if power else digits

"""Short reports that print as aligned text, show in a notebook as HTML, and export to LaTeX."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

MAX_ROWS = 30
MINUS = "\N{MINUS SIGN}"
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_LATEX_WORDS = {
    "\\": "textbackslash",
    "^": "textasciicircum",
    "~": "textasciitilde",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
_LATEX_SYMBOLS = {"\N{MULTIPLICATION SIGN}": "times", "≤": "le", "≥": "ge"} | {
    unicodedata.lookup(f"GREEK {'CAPITAL' if word.istitle() else 'SMALL'} LETTER {word.replace('mbda', 'mda')}"): word
    for word in _GREEK.split()
}
# A bracket or star that opens a row would be read as an argument of the line break before it.
_TEXT_MODE_ESCAPES = str.maketrans(
    {c: "\\" + c for c in "#$%&_{}"}
    | {c: rf"\{word}{{}}" for c, word in _LATEX_WORDS.items()}
    | {c: f"{{{c}}}" for c in "[]*"}
    | {c: rf"\ensuremath{{\{word}}}" for c, word in _LATEX_SYMBOLS.items()}
    | {MINUS: r"\ensuremath{-}", "²": r"\textsuperscript{2}", "³": r"\textsuperscript{3}"}
)


def cell(value: Any) -> str:
    """A value as text, with six significant digits for a number."""
    return f"{value + 0.0:.6g}" if isinstance(value, float) else str(value)


def latex_literal(text: str) -> str:
    """`text` for LaTeX's text mode, in which it then shows as it is."""
    return " ".join(text.split()).translate(_TEXT_MODE_ESCAPES).replace("--", "-{}-")


@dataclass(frozen=True, repr=False)
class Table:
    """A title, named facts, a grid and notes. Every string is shown as plain text."""

    title: str
    facts: Sequence[tuple[str, Any]] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    notes: Sequence[str] = ()
    max_rows: int | None = MAX_ROWS

    def _grid(self) -> list[list[str]]:
        rows = list(self.rows)
        if self.max_rows is not None and len(rows) > self.max_rows:
            half = self.max_rows // 2
            rows = [*rows[:half], ["..."] * len(self.header), *rows[-half:]]
        return [[cell(value) for value in row] for row in (self.header, *rows)] if rows else []

    def __str__(self) -> str:
        width = max((len(name) for name, _ in self.facts), default=0)
        parts = [[self.title, *(f"  {name:<{width}}  {cell(value)}" for name, value in self.facts)]]
        if grid := self._grid():
            first, *rest = (max(map(len, column)) for column in zip(*grid, strict=True))
            parts.append(["  " + "  ".join([r[0].ljust(first), *map(str.rjust, r[1:], rest)]).rstrip() for r in grid])
        return "\n\n".join("\n".join(lines) for lines in (*parts, self.notes) if lines)

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str, align: str = "right") -> str:
            sides = ["left", *[align] * (len(cells) - 1)]
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{s}">{html_literal(c)}</{tag}>'
                    for c, s in zip(cells, sides, strict=True)
                )
            )

        facts = "".join(row([name, cell(value)], "td", "left") for name, value in self.facts)
        parts = [f"<p><strong>{html_literal(self.title)}</strong></p>", f"<table>{facts}</table>" if facts else ""]
        if grid := self._grid():
            body = "".join(row(cells, "td") for cells in grid[1:])
            parts.append(f"<table><thead>{row(grid[0], 'th')}</thead><tbody>{body}</tbody></table>")
        parts += [f"<p>{html_literal(note)}</p>" for note in self.notes]
        # Both classes tell MathJax, old and new, to leave dollar signs alone.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def to_latex(self) -> str:
        """The table for a LaTeX document. It needs no packages."""

        def row(cells: Sequence[str]) -> str:
            return " & ".join(map(latex_literal, cells)) + r" \\"

        def tabular(columns: str, lines: list[str]) -> str:
            return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"])

        parts = [rf"\textbf{{{latex_literal(self.title)}}}"]
        if self.facts:
            parts.append(tabular(r"lp{0.6\linewidth}", [row([name, cell(value)]) for name, value in self.facts]))
        if grid := self._grid():
            lines = [r"\hline", row(grid[0]), r"\hline", *map(row, grid[1:]), r"\hline"]
            parts.append(tabular("l" + "r" * (len(grid[0]) - 1), lines))
        return "\n\n\\medskip\n".join(rf"\noindent {part}" for part in (*parts, *map(latex_literal, self.notes)))


def html_literal(text: str) -> str:
    """`text` for HTML, in which it then shows as it is."""
    # JupyterLab typesets regardless of those classes, but never across an element's edge.
    return escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


class Displayed:
    """A result that shows itself as its `summary()`."""

    def summary(self) -> Table:
        """The result as a short table."""
        raise NotImplementedError

    def to_latex(self) -> str:
        """The summary for a LaTeX document, with all text escaped."""
        return self.summary().to_latex()

    def _shown(self) -> Table:
        return self.summary()

    def __repr__(self) -> str:
        return str(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()

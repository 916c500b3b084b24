"""Tables of text, in every format. Users' names stay text in each."""

import re
from dataclasses import dataclass

import pandas as pd

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "},
    **{"±": r"$\pm$", "β": r"$\beta$", "×": r"$\times$", "–": "--", "†": r"\dag{}"},
    **{"²": r"$^2$", "µ": r"$\mu$", "−": "$-$"},
}
# Opens a group. Without the graphicx package a wide table keeps its size, and still compiles.
_SHRINK_TO_FIT = (
    r"\providecommand{\resizebox}[3]{#3}",
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?")
MISSING = "–"


def number(value: float) -> str:
    return MISSING if pd.isna(value) else f"{value:.3g}"


def printable(text: str) -> str:
    """Text without line breaks or a terminal's control codes."""
    return "".join(character if character.isprintable() else " " for character in text)


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which no text can be taken for a spreadsheet formula."""

    def defuse(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky and not _NUMBER.fullmatch(str(cell)) else cell

    texts = {name: frame[name].map(defuse) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    return frame.assign(**texts).rename(columns=defuse).to_csv(index=False, lineterminator="\n")


@dataclass(frozen=True, eq=False)
class Table:
    """`name` is the stem of its files."""

    name: str
    caption: str
    cells: pd.DataFrame

    @property
    def rows(self) -> list[list[str]]:
        """The header, then the body."""
        return [
            [printable(str(cell)) for cell in row] for row in (self.cells.columns, *self.cells.itertuples(index=False))
        ]

    def to_text(self) -> str:
        rows = self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows)
        return "\n".join([printable(self.caption), *lines])

    def to_markdown(self) -> str:
        def escape(text: str) -> str:
            text = re.sub(r"[\\`*_|~$]|\](?=[(\[])", lambda match: f"\\{match[0]}", text)
            return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

        rows = [list(map(escape, row)) for row in self.rows]
        rows.insert(1, ["---"] * len(rows[0]))
        return "\n".join([escape(printable(self.caption)), "", *(f"| {' | '.join(row)} |" for row in rows), ""])

    def to_latex(self) -> str:
        def escape(text: str) -> str:
            return text.translate(str.maketrans(_LATEX))

        header, *body = (" & ".join(map(escape, row)) + r" \\" for row in self.rows)
        start = [r"\begin{table}", r"\centering", rf"\caption{{{escape(self.caption)}}}"]
        tabular = [rf"\begin{{tabular}}{{{'l' * self.cells.shape[1]}}}", r"\hline", header, r"\hline", *body, r"\hline"]
        return "\n".join([*start, *_SHRINK_TO_FIT, *tabular, r"\end{tabular}}", r"\end{table}", ""])

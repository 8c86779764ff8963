"""Tables for a LaTeX document. They need no package, and users' text stays text."""

import re

from speaker_platform.corpora.text import printable
from speaker_platform.reports.rendering import Table

_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # At the start of a row, the line break before it would take these as its own arguments.
    | {"[": "{[}", "*": "{*}"}
    | {letter: f"\\{letter}" for letter in "&%$#_{}"}
)


def latex_table(table: Table, caption: str) -> str:
    header, *body = (" & ".join(map(_escaped, row)) + r" \\" for row in (table.columns, *table.rows))
    tabular = [rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    opening = [r"\begin{table}", rf"\caption{{{_escaped(caption)}}}", r"\footnotesize"]
    return "\n".join([*opening, *tabular, r"\end{tabular}", r"\end{table}", ""])


def _escaped(text: str) -> str:
    """A number's minus sign is set as one, not as a hyphen."""
    return re.sub(r"(?<![\w.])-(?=\d)", "$-$", printable(text).translate(_ESCAPES))

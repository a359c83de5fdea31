"""A table as LaTeX that fits the page of a default article, and needs no package but booktabs."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from mirrorlab.report.cells import Cell, Mean
from mirrorlab.report.parts import Table

_LINE_POINTS, _LINES_PER_PAGE = 345, 38
_EM_POINTS = {"normalsize": 10.0, "footnotesize": 8.5}
_COLUMN_GAP = 1.0  # in em
# In letters. Cells are wrapped to the first of these with which the table fits.
_WRAPS = range(80, 11, -4)
_LONGEST_WORD, _NO_BREAK = 30, "\N{NO-BREAK SPACE}"
_MATHS_NAMES = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon
    phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega ell infty le ge approx ne succ pm times dagger
    Vert to gets cdot surd nabla partial in"""
_MATHS = zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩℓ∞≤≥≈≠≻±×†‖→←·√∇∂∈", _MATHS_NAMES.split(), strict=True)
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "…": r"\dots{}"}
    | {"–": "--", "−": "$-$", "ᵀ": r"${}^\top$", _NO_BREAK: " "}
    | {sign: f"${sign}$" for sign in "<>|*["}
    | {sign: f"${{}}^{{{plain}}}$" for sign, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+", strict=True)}
    | {sign: f"${{}}_{{{plain}}}$" for sign, plain in zip("₀₁₂₃₄₅₆₇₈₉ᵢⱼₖₜ", "0123456789ijkt", strict=True)}
    | {sign: f"$\\{name}{{}}$" for sign, name in _MATHS}
)

Column = list[list[str]]  # the lines of each of its cells, from the header down


def latex(table: Table, changes: Sequence[str] = ()) -> str:
    """One tabular, or several if the table is too wide or too long for a page even in a smaller font."""
    remarks = [table.note, f"Changed: {', '.join(changes)}" if changes else ""]
    lines = [f"% {line}" for remark in remarks for line in textwrap.wrap(remark, 100)]
    size, groups = _layout(table)
    lines += [rf"\begingroup\{size}\setlength{{\tabcolsep}}{{{_COLUMN_GAP / 2:g}em}}"]
    for group in groups:
        alignment = "".join("l" if table.is_text[place] else "r" for place in group)
        header, *rows = (_row(cells) for cells in zip(*group.values(), strict=True))
        for page in _pages(rows):
            lines += [rf"\noindent\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", *header, r"\midrule"]
            lines += [*page, r"\bottomrule", r"\end{tabular}\par\smallskip"]
    if table.footnote:
        lines.append(rf"\noindent {table.footnote.translate(_ESCAPES)}\par")
    return "\n".join([*lines, r"\endgroup", ""])


def _layout(table: Table) -> tuple[str, list[dict[int, Column]]]:
    """The font size, and the wrapped columns of each tabular by their places in the table."""
    for size, letters in [("normalsize", _WRAPS[0]), *(("footnotesize", letters) for letters in _WRAPS)]:
        columns = [_column(table, place, letters) for place in range(len(table.header))]
        if _fits(columns, size):
            return size, [dict(enumerate(columns))]
    # Each tabular repeats the first column. If that does not tell the rows apart, and there is room, the second too.
    ambiguous = len({str(row[0]) for row in table.rows}) < len(table.rows)
    names = dict(enumerate(columns[: 2 if ambiguous and _fits(columns[:2] * 2, size) else 1]))
    groups = [dict(names)]
    for place in range(len(names), len(columns)):
        if groups[-1] != names and not _fits([*groups[-1].values(), columns[place]], size):
            groups.append(dict(names))
        groups[-1][place] = columns[place]
    return size, groups


def _column(table: Table, place: int, letters: int) -> Column:
    cells = [_wrapped(row[place], letters) for row in table.rows]
    widest = max((len(line) for lines in cells for line in lines), default=0)
    return [_wrapped(table.header[place], max(widest, 8)), *cells]


def _wrapped(cell: Cell, letters: int) -> list[str]:
    text = re.sub(r"(?<![^\s(])-(?=\d)", "−", str(cell))  # or TeX would set a hyphen
    text = text.replace(" to ", f"{_NO_BREAK}to{_NO_BREAK}") if isinstance(cell, Mean) else text
    text = re.sub(rf"([^ ]{{{_LONGEST_WORD}}})(?=[^ ])", r"\1 ", text.replace(" = ", f"{_NO_BREAK}={_NO_BREAK}"))
    return textwrap.wrap(text, letters, break_long_words=False, break_on_hyphens=False) or [""]


def _fits(columns: Sequence[Column], size: str) -> bool:
    widths = [max(sum(map(_em, line)) for lines in column for line in lines) for column in columns]
    return (sum(widths) + _COLUMN_GAP * (len(columns) - 1)) * _EM_POINTS[size] <= _LINE_POINTS


def _em(letter: str) -> float:
    """About a letter's width in Computer Modern, and never much less."""
    if letter in f" {_NO_BREAK}.,:;'()-fijlrst":
        return 0.35
    return 0.53 if letter.isascii() and (letter.isdigit() or letter.islower()) and letter not in "mw" else 0.85


def _row(cells: Sequence[list[str]]) -> list[str]:
    return [
        " & ".join(text.translate(_ESCAPES) for text in line) + r" \\" for line in zip_longest(*cells, fillvalue="")
    ]


def _pages(rows: Sequence[list[str]]) -> Iterator[list[str]]:
    """TeX can't break a page inside a tabular."""
    gap = [r"\addlinespace"] if any(len(row) > 1 for row in rows) else []
    page: list[str] = []
    for row in rows:
        if page and len(page) + len(row) > _LINES_PER_PAGE:
            yield page
            page = []
        page += [*gap, *row] if page else row
    yield page

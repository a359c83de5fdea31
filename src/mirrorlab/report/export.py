"""Figures and tables as files that a paper or a spreadsheet can take."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mirrorlab.files import replacing, write_text
from mirrorlab.report.parts import Table

# With no dates or random names in them, the same results give the same bytes.
_METADATA = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Publishers refuse Matplotlib's default Type 3 fonts.
_STYLE = {"pdf.fonttype": 42, "svg.hashsalt": "mirrorlab"}
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d.e+\-%]*(?: to [\d.e+\-%]+)?$))")
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{
            "\\": r"\textbackslash{}",
            "~": r"\textasciitilde{}",
            "^": r"\textasciicircum{}",
            "–": "--",
            "…": r"\dots{}",
        },
        **{sign: f"${sign}$" for sign in "<>|*["},
        **{
            sign: f"${maths}$"
            for sign, maths in zip(
                "αβγηκλνψΣℓ∞≤≥≈±×−†‖→·√∇²³⁴⁵⁶⁻¹₀₁₂ᵀ",
                r"""\alpha \beta \gamma \eta \kappa \lambda \nu \psi \Sigma \ell \infty \le \ge \approx \pm \times -
                \dagger \| \to \cdot \surd \nabla ^2 ^3 ^4 ^5 ^6 ^- ^1 _0 _1 _2 ^\top""".split(),  # noqa: SIM905
                strict=True,
            )
        },
    }
)


def rendered(figure: Figure, kind: str = "png") -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure.savefig(content, format=kind, metadata=_METADATA[kind])
    figure.set_layout_engine("none")  # laying out is most of the time, and once serves every format
    return content.getvalue()


def save_figure(figure: Figure, path: Path) -> bytes:
    content = rendered(figure, path.suffix[1:])
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return content


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in (header, *rows)
    )
    write_text(path, text.getvalue())


def save_table(table: Table, folder: Path) -> None:
    """As CSV, and as a LaTeX tabular for the booktabs package."""
    write_csv(folder / f"{table.name}.csv", table.header, table.rows)
    header, *rows = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (table.header, *table.rows))
    columns = "l" + "r" * (len(table.header) - 1)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    write_text(folder / f"{table.name}.tex", "\n".join([*lines, r"\end{tabular}", ""]))

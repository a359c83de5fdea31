"""Figures and tables as files that a paper or a spreadsheet can take."""

import io
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mirrorlab.files import write_bytes, write_text
from mirrorlab.report.parts import Table
from mirrorlab.tabular.spreadsheet import write_csv

# With no dates or random names in them, the same results give the same bytes.
_METADATA = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Publishers refuse Matplotlib's default Type 3 fonts.
_STYLE = {"pdf.fonttype": 42, "svg.hashsalt": "mirrorlab"}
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
    write_bytes(path, content)
    return content


def save_table(table: Table, folder: Path) -> None:
    """As CSV, and as a LaTeX tabular for the booktabs package."""
    write_csv(folder / f"{table.name}.csv", table.header, table.rows)
    header, *rows = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (table.header, *table.rows))
    columns = "l" + "r" * (len(table.header) - 1)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    write_text(folder / f"{table.name}.tex", "\n".join([*lines, r"\end{tabular}", ""]))

"""Figures and tables as files that a paper or a spreadsheet can take."""

import io
import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mirrorlab.files import write_bytes, write_text
from mirrorlab.report.parts import Table
from mirrorlab.report.spreadsheet import write_table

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
        **{sign: f"${{}}^{{{plain}}}$" for sign, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+", strict=True)},
        **{sign: f"${{}}_{{{plain}}}$" for sign, plain in zip("₀₁₂₃₄₅₆₇₈₉ᵢⱼₖₜ", "0123456789ijkt", strict=True)},
        **{
            sign: f"$\\{name}{{}}$"
            for sign, name in zip(
                "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩℓ∞≤≥≈≠≻±×†‖→←·√∇∂∈",
                """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon
                phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega ell infty le ge approx ne succ pm
                times dagger Vert to gets cdot surd nabla partial in""".split(),  # noqa: SIM905
                strict=True,
            )
        },
        "−": "$-$",
        "ᵀ": r"${}^\top$",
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


def _latex(cell: object) -> str:
    signed = re.sub(r"(?<![^\s(])-(?=\d)", "−", str(cell))  # or TeX would set a hyphen
    return signed.translate(_LATEX)


def save_table(table: Table, folder: Path) -> None:
    """As CSV, and as a LaTeX tabular for the booktabs package."""
    write_table(folder / f"{table.name}.csv", table.header, table.rows)
    header, *rows = (" & ".join(_latex(cell) for cell in row) + r" \\" for row in (table.header, *table.rows))
    # A column of sentences wraps, or it would run off the page.
    wraps = [any(len(str(row[place])) > 60 for row in table.rows) for place in range(len(table.header))]
    columns = "".join(r"p{0.45\linewidth}" if wrap else "r" if place else "l" for place, wrap in enumerate(wraps))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    write_text(folder / f"{table.name}.tex", "\n".join([*lines, r"\end{tabular}", ""]))

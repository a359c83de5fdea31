"""Sections as one HTML file that works offline."""

import base64
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
from joblib import Parallel, cpu_count, delayed
from matplotlib.figure import Figure

from mirrorlab.files import write_text
from mirrorlab.report.drawing import stack
from mirrorlab.report.export import rendered, save_figure, save_table
from mirrorlab.report.parts import Plate, Section, Slider, Table

_PLATES_PER_WORKER = 4


def write_page(
    path: Path, title: str, intro: str, sections: Sequence[Section], export: bool = True, problems: Sequence[str] = ()
) -> None:
    """The page opens with `problems` and every section's finding.

    With `export`, each figure also goes to figures/ as PNG, PDF and SVG, and each table to tables/ as CSV and LaTeX.
    The page then also holds each figure rearranged for a narrow screen.
    """
    parts = [part for section in sections for part in section.parts]
    for table in (part for part in parts if export and isinstance(part, Table)):
        save_table(table, path.parent / "tables")
    plates = {part.figure: path.parent / "figures" / part.name for part in parts if isinstance(part, Plate)}
    frames = [figure for part in parts if isinstance(part, Slider) for _, figure in part.frames]
    widths, figures = {figure: figure.get_figwidth() for figure in plates}, [*plates, *frames]
    # Matplotlib draws on one core. Processes take a second to start, which only many figures repay.
    workers = min(cpu_count(), max(len(plates) // _PLATES_PER_WORKER, 1))
    drawn = Parallel(workers)(delayed(_draw)(figure, plates.get(figure) if export else None) for figure in figures)
    wide, narrow = ({f: pair[i] for f, pair in zip(figures, drawn, strict=True) if pair[i]} for i in range(2))

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(source=wide.get, kind=lambda part: type(part).__name__)
    template = environment.from_string(files("mirrorlab.report").joinpath("page.html").read_text(encoding="utf-8"))
    page = template.render(title=title, intro=intro, sections=sections, problems=problems, narrow=narrow, widths=widths)
    write_text(path, page)


def _draw(figure: Figure, stem: Path | None) -> tuple[str, str | None]:
    """The page's wide and narrow pictures. With `stem`, the figure's own files too."""
    if stem is None:
        return _address(rendered(figure)), None
    png, *_ = (save_figure(figure, stem.with_name(f"{stem.name}.{kind}")) for kind in ("png", "pdf", "svg"))
    return _address(png), _address(rendered(figure)) if stack(figure) else None


def _address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()

"""Sections as one HTML file that works offline."""

import base64
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from mirrorlab.files import write_text
from mirrorlab.report.drawing import stack
from mirrorlab.report.export import rendered, save_figure, save_table
from mirrorlab.report.parts import Plate, Section, Table


def write_page(
    path: Path, title: str, intro: str, sections: Sequence[Section], export: bool = True, problems: Sequence[str] = ()
) -> None:
    """The page opens with `problems` and every section's finding.

    With `export`, each figure also goes to figures/ as PNG, PDF and SVG, and each table to tables/ as CSV and LaTeX.
    The page then also holds each figure rearranged for a narrow screen.
    """
    pictures: dict[Figure, bytes] = {}
    narrow: dict[Figure, str] = {}
    widths = {part.figure: part.figure.get_figwidth() for s in sections for part in s.parts if isinstance(part, Plate)}
    for part in (part for section in sections for part in section.parts if export):
        if isinstance(part, Table):
            save_table(part, path.parent / "tables")
        elif isinstance(part, Plate):
            pictures[part.figure] = save_figure(part.figure, path.parent / "figures" / f"{part.name}.png")
            for kind in ("pdf", "svg"):
                save_figure(part.figure, path.parent / "figures" / f"{part.name}.{kind}")
            if stack(part.figure):
                narrow[part.figure] = _address(rendered(part.figure))

    def source(figure: Figure) -> str:
        return _address(pictures.get(figure) or rendered(figure))

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(source=source, kind=lambda part: type(part).__name__)
    template = environment.from_string(files("mirrorlab.report").joinpath("page.html").read_text(encoding="utf-8"))
    page = template.render(title=title, intro=intro, sections=sections, problems=problems, narrow=narrow, widths=widths)
    write_text(path, page)


def _address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()

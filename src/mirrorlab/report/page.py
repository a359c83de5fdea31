"""Sections as one HTML file that works offline, with their figures and tables exported beside it."""

import base64
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
from joblib import Parallel, cpu_count, delayed
from matplotlib.figure import Figure

from mirrorlab.files import write_text
from mirrorlab.report.export import name_changes, rendered, save_figure
from mirrorlab.report.latex import latex
from mirrorlab.report.parts import Part, Plate, Section, Slider, Table
from mirrorlab.report.spreadsheet import write_table

# Matplotlib draws on one core. A process takes a second to start, which only several figures repay.
_PLATES_PER_WORKER = 6


class _Numbered(NamedTuple):
    """A part as the template needs it."""

    part: Part
    label: str  # such as "Figure 3"
    links: dict[str, str]  # such as "PDF": "figures/loss.pdf"


def write_page(path: Path, title: str, intro: str, sections: Sequence[Section], export: bool = True) -> None:
    """Figures and tables are numbered in order.

    With `export`, each figure also goes to figures/ as PNG, PDF and SVG, each table to tables/ as CSV and LaTeX,
    and the page links to those files.
    """
    used = Counter[str]()
    content = [(section, [_numbered(part, used, export) for part in section.parts]) for section in sections]
    to_draw: dict[Figure, list[Path]] = {}
    for section, parts in content:
        for numbered in parts:
            part, paths = numbered.part, [path.parent / link for link in numbered.links.values()]
            if isinstance(part, Table) and export:
                csv, tex = paths
                write_table(csv, part.header, part.rows)
                write_text(tex, latex(part, section.changes))
            elif isinstance(part, Plate):
                name_changes(part.figure, section.changes)
                to_draw[part.figure] = paths
            elif isinstance(part, Slider):
                to_draw |= {figure: [] for _, figure in part.frames}
    workers = min(cpu_count(), max(sum(map(bool, to_draw.values())) // _PLATES_PER_WORKER, 1))
    pictures = dict(zip(to_draw, Parallel(workers)(delayed(_draw)(*job) for job in to_draw.items()), strict=True))

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["kind"] = lambda part: type(part).__name__
    template = environment.from_string(files("mirrorlab.report").joinpath("page.html").read_text(encoding="utf-8"))
    write_text(path, template.render(title=title, intro=intro, content=content, pictures=pictures))


def _numbered(part: Part, used: Counter[str], export: bool) -> _Numbered:
    """`used` counts the figures, the tables and the names of files so far."""
    if not isinstance(part, Plate | Slider | Table):
        return _Numbered(part, "", {})
    kind = "Table" if isinstance(part, Table) else "Figure"
    stem = f"{kind.lower()}s/{part.name}"
    used.update([kind, stem])
    if used[stem] > 1:  # two studies chose the same name, and must not overwrite each other's files
        stem += f"-{used[stem]}"
    formats = {"CSV": "csv", "LaTeX": "tex"} if isinstance(part, Table) else {"PNG": "png", "PDF": "pdf", "SVG": "svg"}
    links = {name: f"{stem}.{suffix}" for name, suffix in formats.items() if export and not isinstance(part, Slider)}
    return _Numbered(part, f"{kind} {used[kind]}", links)


def _draw(figure: Figure, paths: Sequence[Path]) -> str:
    """Save a figure's files, of which the PNG is the first, and return that picture as an address for the page."""
    png, *_ = [save_figure(figure, path) for path in paths] or [rendered(figure)]
    return "data:image/png;base64," + base64.b64encode(png).decode()

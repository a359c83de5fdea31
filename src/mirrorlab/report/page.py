"""Sections as one HTML file that works offline, with their figures and tables exported beside it."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2

from mirrorlab.files import write_text
from mirrorlab.report.export import name_changes, rendered, save_figure
from mirrorlab.report.latex import latex
from mirrorlab.report.parts import Part, Plate, Section, Slider, Table
from mirrorlab.report.spreadsheet import write_table


@dataclass
class _Shown:
    """A part as the template needs it."""

    part: Part
    label: str = ""  # such as "Figure 3"
    pictures: list[str] = field(default_factory=list)  # PNG files in base64
    links: dict[str, str] = field(default_factory=dict)  # such as "PDF": "figures/loss.pdf"


def write_page(path: Path, title: str, intro: str, sections: Sequence[Section], export: bool = True) -> None:
    """Figures and tables are numbered in order.

    With `export`, each figure also goes to figures/ as PNG, PDF and SVG, each table to tables/ as CSV and LaTeX,
    and the page links to those files.
    """
    exporter = _Exporter(path.parent if export else None)
    content = [(section, [exporter.show(part, section.changes) for part in section.parts]) for section in sections]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["kind"] = lambda part: type(part).__name__
    template = environment.from_string(files("mirrorlab.report").joinpath("page.html").read_text(encoding="utf-8"))
    write_text(path, template.render(title=title, intro=intro, content=content))


class _Exporter:
    """Numbers and draws the parts of one page, and writes their files into `folder` if there is one."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.counts = folder, Counter[str]()

    def show(self, part: Part, changes: Sequence[str]) -> _Shown:
        if isinstance(part, Table):
            return _Shown(part, self._label("Table"), links=self._table_files(part, changes))
        if isinstance(part, Slider):
            return _Shown(part, self._label("Figure"), [_encoded(rendered(figure)) for _, figure in part.frames])
        if not isinstance(part, Plate):
            return _Shown(part)
        name_changes(part.figure, changes)
        if self.folder is None:
            return _Shown(part, self._label("Figure"), [_encoded(rendered(part.figure))])
        stem = self._unused(f"figures/{part.name}")
        links = {kind: f"{stem}.{kind.lower()}" for kind in ("PNG", "PDF", "SVG")}
        png, *_ = [save_figure(part.figure, self.folder / file) for file in links.values()]
        return _Shown(part, self._label("Figure"), [_encoded(png)], links)

    def _table_files(self, table: Table, changes: Sequence[str]) -> dict[str, str]:
        if self.folder is None:
            return {}
        stem = self._unused(f"tables/{table.name}")
        write_table(self.folder / f"{stem}.csv", table.header, table.rows)
        write_text(self.folder / f"{stem}.tex", latex(table, changes))
        return {"CSV": f"{stem}.csv", "LaTeX": f"{stem}.tex"}

    def _label(self, kind: str) -> str:
        self.counts[kind] += 1
        return f"{kind} {self.counts[kind]}"

    def _unused(self, stem: str) -> str:
        """Two studies may choose the same name, and must not overwrite each other's files."""
        self.counts[stem] += 1
        return stem if self.counts[stem] == 1 else f"{stem}-{self.counts[stem]}"


def _encoded(png: bytes) -> str:
    return base64.b64encode(png).decode()

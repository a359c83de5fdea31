"""`mirrorlab report`: compare the training runs under some folders."""

from collections.abc import Sequence
from pathlib import Path

from mirrorlab.app.comparison import page
from mirrorlab.app.comparison.groups import collect
from mirrorlab.app.paths import RUNS, new_folder
from mirrorlab.errors import InputError
from mirrorlab.files import write_model
from mirrorlab.report.page import write_page

_PAGE, _SUMMARY = "report.html", "runs.json"


def report(folders: list[Path], out: Path | None) -> None:
    taken = out and [name for name in (_PAGE, "figures", "tables") if (out / name).exists()]
    if out and taken and not (out / _SUMMARY).exists():
        raise InputError(f"{out / taken[0]} is not from `mirrorlab report`: choose another --out")
    found, where = collect(folders), ", ".join(map(str, folders))
    if not found.groups and not found.problems:
        raise InputError(f"no training runs in {where}")

    if found.groups:
        table = page.table_of(found.groups)
        print(_aligned([table.header, *table.rows]), table.note, sep="\n")
    for line in (*page.cautions(found), *(f"{each.status}: {each.path}: {each.detail}" for each in found.problems)):
        print(line)

    out = out or new_folder(RUNS, "report")
    write_model(out / _SUMMARY, page.summarize(found))
    for name in page.EXPORTS:
        (out / name).unlink(missing_ok=True)
    intro = f"Runs: {sum(len(group.runs) for group in found.groups)}. Groups: {len(found.groups)}. From {where}."
    write_page(out / _PAGE, "Training runs", intro, page.sections(found))
    print(f"Report: {out / _PAGE}")


def _aligned(cells: Sequence[Sequence[object]]) -> str:
    rows = [list(map(str, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

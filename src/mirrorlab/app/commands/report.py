"""`mirrorlab report`: compare the training runs under some folders."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from mirrorlab.app.paths import new_folder
from mirrorlab.errors import InputError

_PAGE, _SUMMARY = "report.html", "runs.json"


def report(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="mirrorlab report",
        description="Compare training runs. Those that differ only by seed form a group, with means and 95% intervals. "
        "Runs that diverged, stopped short, are unfinished or can't be read are listed.",
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="searched at any depth, such as runs")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: a new folder in runs/)")
    given = parser.parse_intermixed_args(arguments)
    _write(given.folders, given.out)


def _write(folders: list[Path], out: Path | None) -> None:
    # Imported once the arguments are known to be good, so that --help answers at once.
    from mirrorlab.files import write_json
    from mirrorlab.report.page import write_page
    from mirrorlab.studies.networks import runs_page
    from mirrorlab.studies.networks.runs import collect

    taken = out and [name for name in (_PAGE, "figures", "tables") if (out / name).exists()]
    if out and taken and not (out / _SUMMARY).exists():
        raise InputError(f"{out / taken[0]} is not from `mirrorlab report`: choose another --out")
    found, where = collect(folders), ", ".join(map(str, folders))
    if not found.groups and not found.problems:
        raise InputError(f"no training runs in {where}")

    cautions = runs_page.cautions(found)
    if found.groups:
        table = runs_page.means_table(found.groups)
        print(_aligned([table.header, *table.rows]), table.note, sep="\n")
    for line in (*cautions, *(f"{each.status}: {each.path}: {each.detail}" for each in found.problems)):
        print(line)

    out = out or new_folder(Path("runs"), "report")
    problems = [vars(problem) | {"path": str(problem.path)} for problem in found.problems]
    write_json(out / _SUMMARY, {"groups": [group.plain() for group in found.groups], "problems": problems})
    for name in runs_page.EXPORTS:
        (out / name).unlink(missing_ok=True)
    intro = f"Runs: {sum(len(group.runs) for group in found.groups)}. Groups: {len(found.groups)}. From {where}."
    write_page(out / _PAGE, "Training runs", intro, runs_page.sections(found), export=True, problems=cautions)
    print(f"Report: {out / _PAGE}")


def _aligned(cells: Sequence[Sequence[object]]) -> str:
    rows = [list(map(str, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

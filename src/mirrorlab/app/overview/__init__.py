"""The pipeline's report, put together from every study's results.

`results` gathers them, `page` writes report.html, `summary` writes the JSON and CSV files beside it, and `published`
keeps the committed record of the CIFAR-10 runs.
"""

from pathlib import Path

from mirrorlab.app.overview.page import write_report
from mirrorlab.app.overview.results import Results
from mirrorlab.app.overview.summary import write_summary


def write_outputs(results: Results, folder: Path) -> None:
    write_summary(results, folder)
    write_report(results, folder / "report.html")

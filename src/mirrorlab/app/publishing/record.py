"""The files in published/ and the README's section, made from the runs that have ended."""

import re
import shutil
from dataclasses import astuple, fields
from pathlib import Path

from mirrorlab.app.overview import Results
from mirrorlab.app.overview.page import write_outputs
from mirrorlab.app.overview.published import RECORD, PublishedRow, read_rows, record_table
from mirrorlab.app.overview.summary import summarize
from mirrorlab.app.paths import HOME
from mirrorlab.app.publishing.pieces import Publication
from mirrorlab.app.stages.configure import network_study
from mirrorlab.app.stages.distances import measure
from mirrorlab.deep.result import RESULT_FILE, Result
from mirrorlab.errors import InputError
from mirrorlab.files import write_model, write_text
from mirrorlab.report.cells import listed
from mirrorlab.report.export import name_changes, save_figure
from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.studies.networks.questions import accuracy, generalization, nearest, weights
from mirrorlab.studies.networks.results import Distance, NetworkResults

_COMPARED = {"images", "model", "potential", "train", "prune_percents"}
_README_SECTION = re.compile(r"(?<=<!-- published -->\n).*?(?=<!-- /published -->)", re.DOTALL)


class PublishedResult(Result):
    """A file in published/runs/. It has the run's distances, because the weights are too large to keep in git."""

    distances: list[Distance]


def record(publication: Publication, folder: Path, file: Path) -> None:
    """Keep the run in `folder` as a piece's `file`."""
    result = Result.read(folder / RESULT_FILE).model_copy(update={"code_version": publication.commit})
    if file.parent.name == "tuning":
        result.model_copy(update={"histograms": None, "zeros": None}).write(file)
    else:
        distances = measure([folder], network_study(publication.settings[result.config.study]))
        PublishedResult(**dict(result), distances=distances).write(file)


def recorded(publication: Publication) -> list[NetworkResults]:
    """The runs so far, by study. One made under other settings must not be averaged with the rest."""
    studies = []
    for study, settings in publication.settings.items():
        runs = {file: PublishedResult.read(file) for file in sorted(publication.folder.glob(f"runs/{study}-*.json"))}
        today = {name: each.network_job([]).model_dump(include=_COMPARED) for name, each in settings.items()}
        for file, run in runs.items():
            if run.config.model_dump(include=_COMPARED) != today.get(run.config.potential.name):
                raise InputError(f"{file} was made with other settings than today's study={study}: delete it")
        distances = [row for run in runs.values() for row in run.distances]
        studies.append(NetworkResults(network_study(settings), list(runs.values()), distances))
    return [results for results in studies if results.networks]


def collect(publication: Publication) -> None:
    """Rebuild the table, the README's section and the reports from the recorded runs."""
    if not (studies := recorded(publication)):
        return
    if publication.rehearse:
        shutil.copy(HOME / "README.md", publication.readme)
    write_published(studies, publication.folder, publication.readme)
    for results in studies:
        write_outputs(Results(results), publication.scratch / f"report-{results.study.study}")
    print(
        f"Wrote {publication.folder / RECORD} and {publication.readme}. The full reports are in {publication.scratch}."
    )


def write_published(studies: list[NetworkResults], folder: Path, readme: Path) -> None:
    """A row of the record that has no file in runs/ stays until a run of its study, potential and seed replaces it."""
    rows = [*read_rows(folder / RECORD), *(_row(run) for results in studies for run in results.networks)]
    latest = list({(row.study, row.potential, row.seed): row for row in rows}.values())
    write_csv(folder / RECORD, [field.name for field in fields(PublishedRow)], map(astuple, latest))

    table = record_table(latest, studies[0].study)
    paragraphs = [table.note, table.markdown(), table.footnote]
    for results in studies:
        write_model(folder / f"{results.study.study}-summary.json", summarize(Results(results)))
        paragraphs += _markdown(results)
    plate, figure = weights.weights_plate(studies[0]), folder / "weights.png"
    name_changes(plate.figure, studies[0].changes)
    save_figure(plate.figure, figure)
    paragraphs += [f"![The networks' weights]({figure.relative_to(readme.parent).as_posix()})", plate.caption]

    text, found = _README_SECTION.subn(
        lambda _: "\n\n".join(filter(None, paragraphs)) + "\n", readme.read_text(encoding="utf-8")
    )
    if not found:
        raise InputError(f"{readme} has lost its <!-- published --> section")
    write_text(readme, text)


def _markdown(results: NetworkResults) -> list[str]:
    devices = listed(dict.fromkeys(f"{run.device} in {run.precision}" for run in results.networks))
    changes = f", with {listed(results.changes)}" if results.changes else ""
    training = accuracy.training_table(results)
    paragraphs = [f"**`study={results.study.study}`** on {results.study.images}{changes}, {devices}:"]
    paragraphs += [training.markdown(), training.note, *results.problems()]
    if results.study.study == "paper":
        paragraphs.append(f"Does linf generalize best? {generalization.answer(results)}")
        paragraphs.append(generalization.differences_table(results).markdown())
        paragraphs.append(f"Is the solution the nearest interpolator? {nearest.tabulate(results).verdict}")
    return paragraphs


def _row(run: Result) -> PublishedRow:
    metrics = run.metrics
    train = metrics.clean_train_accuracy if run.config.train.fit_on == "clean" else metrics.running_train_accuracy
    return PublishedRow(
        study=run.config.study,
        potential=run.config.potential.name,
        seed=run.seed,
        epochs=round(metrics.epochs, 2),
        train_accuracy=train and round(train, 3),
        test_accuracy=metrics.test_accuracy and round(metrics.test_accuracy, 2),
        seconds=round(metrics.seconds, 1),
        device=run.device,
        commit=run.code_version,
        status=run.status,
        together=run.together,
    )

"""Gather the result files into the summary, the figures and the page, and attach those to MLflow."""

from mirrorlab.app.overview import Results
from mirrorlab.app.overview.page import write_outputs
from mirrorlab.app.paths import PipelinePaths
from mirrorlab.app.stages import Chosen
from mirrorlab.app.tracking import Tracker
from mirrorlab.deep.result import RESULT_FILE, Result
from mirrorlab.files import read_model
from mirrorlab.findings import AnyStudyResult
from mirrorlab.report.claims import tallies
from mirrorlab.studies.linear_sweep import Sweep
from mirrorlab.studies.linear_sweep.results import LinearResults
from mirrorlab.studies.networks.results import Distances, NetworkResults, NetworkStudy


def run(paths: PipelinePaths) -> None:
    results = read_results(paths)
    write_outputs(results, paths.results)

    study = results.networks.study
    tags = {"study": study.study, "data": study.images, "data_hash": results.networks.networks[0].data_hash}
    with Tracker(f"{study.study}-{study.images}").run("report", {"study": study.study}, tags) as tracked:
        for name in ("report.html", "summary.json"):
            tracked.attach(paths.results / name)
        for name in ("figures", "tables"):
            tracked.attach(paths.results / name, name)
    print(*results.problems(), tallies(results.claims), f"Report: {paths.results / 'report.html'}", sep="\n")


def read_results(paths: PipelinePaths) -> Results:
    study, chosen = read_model(paths.config("study"), NetworkStudy), read_model(paths.config("chosen"), Chosen)
    networks = [
        Result.read(paths.network(name, seed) / RESULT_FILE) for name in study.potentials for seed in study.seeds
    ]
    baselines = {
        name: [Result.read(paths.baseline(name, seed) / RESULT_FILE) for seed in study.seeds]
        for name in chosen.optimizers
    }
    return Results(
        NetworkResults(study, networks, read_model(paths.distances, Distances).rows, baselines),
        LinearResults({name: read_model(paths.linear(name), Sweep) for name in study.potentials}),
        {name: read_model(paths.study(name), AnyStudyResult) for name in chosen.studies},
    )

"""Gather the result files into the summary, the figures and the page, and attach those to MLflow."""

from mirrorlab.app.overview.outputs import write_outputs
from mirrorlab.app.paths import Layout
from mirrorlab.app.tracking import Tracker
from mirrorlab.files import read_json
from mirrorlab.studies.networks.results import Results


def run(layout: Layout) -> None:
    study = read_json(layout.config("study"))
    names, seeds = study["potentials"], study["seeds"]
    others = read_json(layout.chosen_studies)
    results = Results(
        study,
        linear={name: read_json(layout.linear(name)) for name in names},
        networks=[read_json(layout.network(name, seed) / "result.json") for name in names for seed in seeds],
        distances=read_json(layout.distances)["rows"],
        studies={name: read_json(layout.study(name)) for name in others["studies"]},
        rivals={
            name: [read_json(layout.rival(name, seed) / "result.json") for seed in seeds]
            for name in others["optimizers"]
        },
    )
    write_outputs(results, layout.results)

    tags = {"study": study["study"], "data": study["images"], "data_hash": results.networks[0]["data_hash"]}
    with Tracker(f"{study['study']}-{study['images']}").run("report", {"study": study["study"]}, tags) as tracked:
        for figure in sorted(layout.results.glob("figures/*.png")):
            tracked.attach(figure, "figures")
        for name in ("report.html", "summary.json"):
            tracked.attach(layout.results / name)
    for problem in results.problems():
        print(problem)
    print(f"Report: {layout.results / 'report.html'}")

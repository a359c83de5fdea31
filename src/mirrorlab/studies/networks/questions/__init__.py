"""The questions that the report asks of the networks. Each file has its `claims` and its `section`."""

from dataclasses import asdict

from mirrorlab.findings import Claim
from mirrorlab.report.parts import Section
from mirrorlab.studies.networks.questions import accuracy, generalization, nearest, optimizers, weights
from mirrorlab.studies.networks.results import NetworkResults


def claims(results: NetworkResults) -> list[Claim]:
    questions = (accuracy, generalization, weights, nearest, optimizers)
    return [claim for question in questions for claim in question.claims(results)]


def sections(results: NetworkResults) -> list[Section]:
    questions = (accuracy, generalization, weights, nearest, *([optimizers] if results.baselines else []))
    return [question.section(results)._replace(changes=results.changes) for question in questions]


def provenance(results: NetworkResults) -> list[str]:
    """Paragraphs on how and where the networks were trained."""
    runs = results.networks
    rates = dict.fromkeys(f"{run.config.potential.name} {run.config.train.lr:g}" for run in runs)
    recipe = [f"{key}={value}".lower() for key, value in asdict(results.recipe).items() if key != "lr"]
    devices = dict.fromkeys(f"{run.device} in {run.precision}" for run in runs)
    versions = dict.fromkeys(run.code_version for run in runs)
    return [
        f"The networks' rates: {', '.join(rates)}. Training: {', '.join(recipe)}.",
        f"Device: {', '.join(devices)}. Code: {', '.join(versions)}. Data hash: {runs[0].data_hash}.",
    ]

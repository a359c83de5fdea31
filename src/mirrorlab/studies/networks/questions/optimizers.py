"""Do adaptive optimizers give networks that generalize worse than SGD's?"""

from mirrorlab.findings import GISELSSON, Claim, Kind, Verdict
from mirrorlab.report.cells import Mean, Number
from mirrorlab.report.parts import Section
from mirrorlab.stats import Estimate, Relation
from mirrorlab.studies.networks.parts import curves_plate, means_table
from mirrorlab.studies.networks.results import NetworkResults, Runs

SGD = "l2"


def compared(results: NetworkResults) -> dict[str, tuple[Runs, Estimate]]:
    """Each optimizer's runs, with their gap in accuracy to SGD's. SGD comes first, and has no gap."""
    sgd, count = results.runs(SGD), len(results.baselines)
    others = {name: (Runs(runs), Runs(runs).gap_to(sgd, count)) for name, runs in results.baselines.items()}
    return {SGD: (sgd, Estimate(None, None)), **others} if sgd else others


def claims(results: NetworkResults) -> list[Claim]:
    """The slides say "can". One optimizer that is clearly behind SGD shows that, and no single study refutes it."""
    shown = any(gap.relation == Relation.LOWER for _, gap in compared(results).values())
    text = "Networks that adaptive optimizers train can generalize worse than SGD's"
    evidence = _finding(results) or "No other optimizer was run."
    verdict = Verdict.HOLDS if shown else Verdict.NOT_TESTED
    return [Claim(text, kind=Kind.EMPIRICAL, source=GISELSSON, evidence=evidence, verdict=verdict)]


def section(results: NetworkResults) -> Section:
    found = compared(results)
    groups = {f"{_title(name)}, rate {runs[0].config.train.lr:g}": runs for name, (runs, _) in found.items()}
    table = means_table("optimizers", "Optimizer", groups, [Mean.of(gap, "+.2f") for _, gap in found.values()])
    note = (
        f"{table.note} A gap is in points, between runs that both fit with the same network, start, batches and "
        "stopping rule. The gaps' paired t intervals hold together with 95% confidence."
    )
    parts = (table._replace(note=note), curves_plate("optimizer_curves", groups, results.heading))
    return Section("Do adaptive optimizers give worse networks?", _finding(results), parts)


def _title(name: str) -> str:
    return f"SGD ({SGD})" if name == SGD else name.capitalize()


def _finding(results: NetworkResults) -> str:
    sentences, found = [], compared(results)
    for name in results.baselines:
        _, gap = found[name]
        subject, points = f"{_title(name)}'s {results.held_out} accuracy", f"{Number(gap.mean, '+.2f')} points"
        if gap.mean is None:
            sentences.append(f"{_title(name)} is not compared, as that needs a seed at which it and {SGD} both fit.")
        elif gap.interval is None:
            sentences.append(f"{subject} is {points} from SGD's, on too few seeds to judge.")
        else:
            sentences.append(f"{subject} is {gap.relation} SGD's ({points}).")
    return " ".join(sentences)

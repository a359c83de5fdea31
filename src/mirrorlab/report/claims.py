"""The studies' own sections, and the one table of every claim that they checked."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec

from mirrorlab.files import Record
from mirrorlab.report.cells import number
from mirrorlab.report.parts import Section, Table


def study_section(name: str, result: Record) -> Section:
    """What studies/NAME/section.py makes of the result. A study with no such file gets a table of its runs."""
    module = f"mirrorlab.studies.{name}.section"
    if find_spec(module):
        return import_module(module).section(result)
    keys = list(dict.fromkeys(key for run in result["runs"] for key in run["metrics"]))
    rows = [
        [run["name"], run["status"], *(number(run["metrics"].get(key), ".4g") for key in keys)]
        for run in result["runs"]
    ]
    return Section(name, "", [Table(name, ["Run", "Outcome", *keys], rows)])


def all_claims(studies: Mapping[str, Record]) -> list[Record]:
    return [{"study": name, **claim} for name, result in studies.items() for claim in result["claims"]]


def claims_sections(studies: Mapping[str, Record]) -> list[Section]:
    """One section, or none if nothing was claimed."""
    claims = all_claims(studies)
    rows = [
        [
            claim["claim"],
            "holds" if claim["holds"] else "FAILS",
            "not measured" if claim["measured"] is None else f"{claim['measured']:.3g}",
            f"{'≥' if claim['at_least'] else '≤'} {claim['tolerance']:.3g}",
            claim["study"],
        ]
        for claim in claims
    ]
    failed = [claim["claim"].rstrip(".") for claim in claims if not claim["holds"]]
    finding = f"{len(claims) - len(failed)} of {len(claims)} claims hold, each measured on these runs."
    finding += f" These fail: {'; '.join(failed)}." if failed else ""
    table = Table("claims", ["Claim", "Verdict", "Measured", "Tolerance", "Study"], rows)
    return [Section("Checked claims", finding, [table])] if claims else []

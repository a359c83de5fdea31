"""The pipeline's page: a first screen with the main answers, then each study's section, folded."""

from pathlib import Path

from mirrorlab.app.overview import Results
from mirrorlab.app.overview.published import committed_tables
from mirrorlab.app.overview.summary import write_summary
from mirrorlab.report.claims import claims_sections, tallies
from mirrorlab.report.page import write_page
from mirrorlab.report.parts import Notice, Part, Section
from mirrorlab.studies.linear_sweep.section import section as linear_section
from mirrorlab.studies.networks import questions
from mirrorlab.studies.networks.questions import accuracy, generalization
from mirrorlab.studies.networks.results import PUBLISHED_IMAGES, NetworkResults
from mirrorlab.studies.sections import study_section

_DESCRIPTIONS = {
    "digits": "scikit-learn's handwritten digits of 8×8 pixels, with 1,437 training and 360 test images",
    PUBLISHED_IMAGES: "colour photographs of 32×32 pixels, with 50,000 training and 10,000 test images",
}
_SOURCES = (
    "Sources: S. Sahoo, Convergence and Implicit Regularization of Stochastic Mirror Descent in Overparameterized "
    "Models (2020). P. Giselsson, lecture slides on implicit regularization. Azizan and Hassibi, arXiv 1806.00952. "
    "Azizan, Lale and Hassibi, arXiv 1906.03830 and 2202.10788. Sun, Ahn, Thrampoulidis and Azizan, arXiv 2205.12808."
)


def write_outputs(results: Results, folder: Path) -> None:
    write_summary(results, folder)
    sections = [
        *questions.sections(results.networks),
        *([linear_section(results.linear)] if results.linear else []),
        *map(study_section, results.studies.values()),
        *claims_sections(results.claims),
        Section("How was this made?", "", [*questions.provenance(results.networks), _SOURCES]),
    ]
    folded = [section._replace(shown=section.shown or 0) for section in sections]
    title = "Which perfect fit does each potential find?"
    write_page(folder / "report.html", title, _introduction(results.networks), [_first_screen(results), *folded])


def _introduction(results: NetworkResults) -> str:
    images, first = results.study.images, results.networks[0]
    data = f"{images} ({_DESCRIPTIONS[images]})" if images in _DESCRIPTIONS else images
    text = (
        "A model with more weights than data has many perfect fits. Mirror descent is gradient descent with a choice "
        "of potential ψ, such as Σ|w|^q / q (q = 2 is SGD), and that choice decides which fit training finds. "
        f"Here {results.model} learns {data}."
    )
    if images not in _DESCRIPTIONS or results.held_out != "test":
        text += f" It is scored on {first.held_out_size:,} {results.held_out} images."
    return text if images == PUBLISHED_IMAGES else f"{text} The published study, Sahoo (2020), used {PUBLISHED_IMAGES}."


def _first_screen(results: Results) -> Section:
    found = results.networks
    parts: list[Part] = [
        accuracy.accuracy_table(found),
        *(committed_tables(found.study) if found.study.images != PUBLISHED_IMAGES else []),
        f"Does {generalization.CLAIMED_BEST} generalize best? {generalization.answer(found)}",
        Notice("What failed", results.problems()),
    ]
    return Section("", tallies(results.claims), parts, changes=found.changes)

"""What the tests of the scaled-gradient, adaptive and early-termination studies share."""

import dataclasses
import io
import json

from conftest import ROOT
from omegaconf import OmegaConf

from mirrorlab.report.parts import Plate, Slider


def settings_of(study, **changes):
    """The shipped settings, with changes."""
    values = OmegaConf.to_container(OmegaConf.load(ROOT / f"conf/studies/{study.__name__.rpartition('.')[2]}.yaml"))
    return study.Settings(**{key: values[key] for key in values.keys() - {"potentials", "repeats"}} | changes)


def failed(findings):
    return [claim.claim for claim in findings.claims if not claim.holds]


def drawn(section, settings, findings):
    """The section of a result that has been through JSON, with its figures rendered."""
    result = {"config": {"settings": dataclasses.asdict(settings)}, **dataclasses.asdict(findings)}
    made = section(json.loads(json.dumps(result, allow_nan=False)))
    for part in made.parts:
        if isinstance(part, Plate | Slider):
            (part.figure if isinstance(part, Plate) else part.frames[-1][1]).savefig(io.BytesIO(), dpi=40)
    return made

"""The pipeline's report, put together from every study's results.

`page` writes report.html, `summary` the JSON and CSV files beside it, and `published` reads the committed record of
the CIFAR-10 runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mirrorlab.findings import AnyStudyResult, Claim
from mirrorlab.report.claims import failures
from mirrorlab.studies.linear_sweep.claims import claims as linear_claims
from mirrorlab.studies.linear_sweep.results import LinearResults
from mirrorlab.studies.networks.questions import claims as network_claims
from mirrorlab.studies.networks.results import NetworkResults


@dataclass(frozen=True)
class Results:
    networks: NetworkResults
    linear: LinearResults | None = None
    studies: Mapping[str, AnyStudyResult] = field(default_factory=dict)  # those of conf/studies/

    @property
    def claims(self) -> dict[str, Sequence[Claim]]:
        """By study."""
        return {
            "networks": network_claims(self.networks),
            "linear": linear_claims(self.linear) if self.linear else [],
            **{name: result.claims for name, result in self.studies.items()},
        }

    def problems(self) -> list[str]:
        """Every network that did not fit, linear run that diverged and claim that fails."""
        return [*self.networks.problems(), *(self.linear.problems() if self.linear else []), *failures(self.claims)]

"""The sweeps of several potentials, as a grid of potentials by numbers of samples."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from mirrorlab.linear.problems import Design
from mirrorlab.outcome import DIVERGED
from mirrorlab.report.cells import listed
from mirrorlab.studies.linear_sweep import Sweep, SweepRun, SweepSettings

_COMPARED_SAMPLES = 100  # where the paper compares the potentials
_NEAR_ZERO = 0.1  # of the weights' root mean square


@dataclass(frozen=True)
class LinearResults:
    sweeps: Mapping[str, Sweep]  # by potential

    @property
    def changes(self) -> list[str]:
        """The settings that differ from the published protocol, as key=value."""
        job = next(iter(self.sweeps.values())).config
        groups = {
            "synthetic": (asdict(job.synthetic), asdict(Design())),
            "linear": (asdict(job.linear), asdict(SweepSettings())),
        }
        return [
            f"{group}.{key}={value}"
            for group, (used, published) in groups.items()
            for key, value in used.items()
            if value != published[key]
        ]

    def label(self, name: str) -> str:
        return self.sweeps[name].config.potential.label()

    def cells(self, name: str) -> list[SweepRun]:
        """From the fewest samples to the most."""
        return sorted(self.sweeps[name].cells, key=lambda cell: cell.samples)

    @property
    def compared(self) -> dict[str, SweepRun]:
        """Each potential's cell at the number of samples where they are compared."""
        return {
            name: min(self.cells(name), key=lambda cell: abs(cell.samples - _COMPARED_SAMPLES)) for name in self.sweeps
        }

    def near_zero(self) -> dict[str, float]:
        """In each compared cell that did not diverge, the share of the weights that end near zero."""
        sizes = {name: np.abs(cell.weights) for name, cell in self.compared.items() if cell.status != DIVERGED}
        return {name: float(np.mean(w < _NEAR_ZERO * np.sqrt(np.mean(w**2)))) for name, w in sizes.items()}

    def near_zero_text(self) -> str:
        shares = [f"{share:.0%} under {name}" for name, share in self.near_zero().items()]
        return listed(shares) if shares else "unknown, as all diverged"

    def problems(self) -> list[str]:
        return [
            f"Linear {self.label(name)}, n = {cell.samples}, diverged: {cell.reason}."
            for name in self.sweeps
            for cell in self.cells(name)
            if cell.status == DIVERGED
        ]

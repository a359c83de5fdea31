"""Bregman distances for the test of Azizan, Lale and Hassibi (arXiv 1906.03830)."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, nn

from mirrorlab.deep.analysis import distance
from mirrorlab.deep.job import RunConfig
from mirrorlab.potentials import MatricesOnly, Potential
from mirrorlab.studies.networks.results import Distance


def distances(
    run: RunConfig,
    final: Mapping[str, Tensor],
    potentials: Mapping[str, Potential],
    seeds: Sequence[int],
    start_for: Callable[[int], nn.Module],
) -> list[Distance]:
    """D_ψ(final, start) from a run's own start under every ψ, and from every start under its own ψ."""
    rows, own = [], run.potential.name
    for seed in seeds:
        start = start_for(seed)
        ends = [final[name].cpu().contiguous() for name, _ in start.named_parameters()]
        begins = [p.detach() for p in start.parameters()]
        for name in potentials if seed == run.seed else [own]:
            psi = MatricesOnly(potentials[name]) if run.train.matrices_only else potentials[name]
            rows.append(Distance(own, run.seed, name, seed, distance(psi, bool(run.train.scaled), ends, begins)))
    return rows

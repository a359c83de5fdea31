"""Bregman distances for the test of Azizan, Lale and Hassibi (arXiv 1906.03830)."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, nn

from mirrorlab.deep.analysis import distance
from mirrorlab.files import Record
from mirrorlab.potentials import Potential


def distances(
    final: Mapping[str, Tensor],
    own_potential: str,
    own_seed: int,
    potentials: Mapping[str, Potential],
    seeds: Sequence[int],
    start_for: Callable[[int], nn.Module],
    scaled: bool,
) -> list[Record]:
    """D_ψ(final, start) from a run's own start under every ψ, and from every start under its own ψ."""
    rows = []
    for seed in seeds:
        start = start_for(seed)
        ends = [final[name].cpu().contiguous() for name, _ in start.named_parameters()]
        begins = [p.detach() for p in start.parameters()]
        for name in potentials if seed == own_seed else [own_potential]:
            value = distance(potentials[name], scaled, ends, begins)
            rows.append(
                {
                    "potential": own_potential,
                    "seed": own_seed,
                    "under": name,
                    "start": seed,
                    "distance": value,
                }
            )
    return rows

"""What is read off the weights at their first step: each tensor's scale, and whether the settings would harm them."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from operator import itemgetter

from torch import Tensor, linalg, nn

from mirrorlab.errors import InputError
from mirrorlab.optim.groups import Geometry, Group, step_gain
from mirrorlab.optim.sharding import whole
from mirrorlab.potentials import Potential
from mirrorlab.potentials.base import at_least_float32, fan_in, root_mean_square

# Under `reach`, a pretrained tensor is measured by its own root mean square. A new one has much further to go, and
# takes these sizes in its place. Those of matrices are divided by √fan_in.
ZERO_MATRIX_SIZE = 30.0
NEW_LAYER_SIZE, NEW_BIAS_SIZE = 50.0, 10.0  # the layers that `new` names
ZERO_BIAS_SIZE = 0.1
# Both factors of a low-rank adapter take a multiple of the size of the frozen matrix that they adapt, up to a limit.
# If the optimizer was not given that matrix, they take a size that is safe for small weights.
ADAPTER_MULTIPLE, LARGEST_ADAPTER_SIZE, SAFE_ADAPTER_SIZE = 430.0, 45.0, 10.0
ZERO_MATRIX, ZERO_BIAS = 2e-4, 2e-3  # a root mean square up to this counts as a start at zero

_LARGEST_GAIN = 20  # how many times further than SGD's a step at the default rate may go


def scales_for(
    params: list[Tensor], geometry: Geometry, new: Collection[Tensor], adapters: Mapping[Tensor, float]
) -> Iterator[Tensor]:
    """The s of each of `params`. It is taken over all of a sharded tensor."""
    for p in params:
        psi = geometry.potential.for_shape(p.shape)
        start = whole(p).to(psi.dual_dtype(p.dtype))
        if geometry.reach:
            size = _size_under_reach(start, p in new, adapters.get(p))
            yield geometry.reach * psi.scale_at(psi.size_factor(p.shape) * size)
        else:
            yield psi.scale_for(start)


def _size_under_reach(start: Tensor, is_new: bool, adapter_size: float | None) -> Tensor:
    size = root_mean_square(start)
    if start.ndim < 2:
        return size.fill_(NEW_BIAS_SIZE) if is_new else size.where(size > ZERO_BIAS, ZERO_BIAS_SIZE)
    if is_new or adapter_size or size <= ZERO_MATRIX:
        given = NEW_LAYER_SIZE if is_new else adapter_size or ZERO_MATRIX_SIZE
        return size.fill_(given / math.sqrt(fan_in(start.shape)))
    return size


def adapter_sizes(groups: list[Group]) -> dict[Tensor, float]:
    """The size of each factor of LoRA's products BA: two trained matrices in a row that meet in a lower rank.

    A pair is known by a frozen matrix of the product's shape before it, or else by a factor at zero. Saved pairs that
    have neither differ from a network's own bottlenecks in that they are narrow, and nearly all that is trained.
    """
    params = _in_order(groups)
    trained = [p for p in params if p.grad is not None]
    pairs = {a: b for a, b in pairwise(trained) if min(a.ndim, b.ndim) > 1 and len(a) == b.shape[1] <= _width(a, b)}
    narrow = [a for a, b in pairs.items() if 8 * len(a) <= _width(a, b)]
    only_adapters = 2 * len(narrow) >= max(4, 0.8 * sum(p.ndim > 1 for p in trained))
    frozen: dict[frozenset[int], Tensor] = {}  # the last of each shape, either way round
    sizes: dict[Tensor, float] = {}
    for a in params:
        if not a.requires_grad and a.ndim > 1:
            frozen[frozenset((len(a), fan_in(a.shape)))] = a
        if (b := pairs.get(a)) is None or a in sizes:
            continue
        if (adapted := frozen.get(frozenset((len(b), fan_in(a.shape))))) is not None and len(a) < _width(a, b):
            sizes[a] = sizes[b] = min(ADAPTER_MULTIPLE * _size(adapted), LARGEST_ADAPTER_SIZE) or SAFE_ADAPTER_SIZE
        elif only_adapters or (2 * len(a) <= _width(a, b) and min(_size(a), _size(b)) <= ZERO_MATRIX):
            sizes[a] = sizes[b] = SAFE_ADAPTER_SIZE
    return sizes


def _width(a: Tensor, b: Tensor) -> int:
    return min(fan_in(a.shape), len(b))


def _size(p: Tensor) -> float:
    return float(root_mean_square(whole(p)))


def _in_order(groups: list[Group]) -> list[Tensor]:
    """Groups may part a layer's tensors, as LoRA+ does. Their names, if there are any, bring them together again."""
    if len(groups) > 1 and (named := _named(groups)):
        return [p for _, p in sorted(named, key=itemgetter(0))]
    return [p for group in groups for p in group["params"]]


def _named(groups: list[Group]) -> list[tuple[str, Tensor]]:
    return [pair for group in groups for pair in zip(group.get("param_names", ()), group["params"], strict=False)]


def parameters_of(layers: Iterable[str | nn.Module], groups: list[Group]) -> set[Tensor]:
    """The parameters of the layers that `new` gives, as modules or by name."""
    named, trained = _named(groups), {p for group in groups for p in group["params"] if p.requires_grad}
    found: set[Tensor] = set()
    for layer in layers:
        if isinstance(layer, nn.Module):
            if trained.isdisjoint(layer.parameters()):
                raise InputError(
                    f"new= is a {type(layer).__name__} that this optimizer does not train. "
                    "peft trains a copy of a head, so give its name, or take it from peft's model"
                )
            found.update(layer.parameters())
        elif matches := [p for name, p in named if f".{layer}." in f".{name}."]:
            found.update(matches)
        elif named:
            raise InputError(f"new={layer!r} is no part of any parameter's name. The last of those is {named[-1][0]}")
        else:
            raise InputError(f"new={layer!r} needs model.named_parameters(). Or pass the module in place of its name")
    return found


def check_default_rate(p: Tensor, potential: Potential) -> None:
    """The default rate is SGD's. A plain potential can turn it into steps that are far larger than the weights."""
    psi = potential.for_shape(p.shape)
    size = _size(p)
    if p.ndim < 2 or not size:  # a bias that happens to start small must not cause a refusal
        size = max(size, ZERO_BIAS_SIZE)
    if (gain := step_gain(psi, psi.size_factor(p.shape) * size)) > _LARGEST_GAIN:
        raise InputError(
            f"the default lr does not suit plain {psi}, under which weights of size {size:.2g} move {gain:.2g} times "
            "as far as under SGD. Pass scaled=True for random weights, reach=0.01 for pretrained ones, or your own lr"
        )


def check_not_pretrained(params: list[Tensor], potential: Potential) -> None:
    """At a large q, the first scaled step throws every small weight out to its tensor's typical size."""
    if not step_gain(potential, 0.1) > 20 * step_gain(potential, 1):
        return
    matrices = [p for p in params if p.ndim > 1 and min(len(p), fan_in(p.shape)) >= 8]
    if sum(p.numel() * (1 if _has_learned_small_weights(whole(p)) else -1) for p in matrices) > 0:
        raise InputError(
            f"these weights are already trained, and {potential} with scaled=True would wipe out the small ones. "
            "Pass reach=0.01 in place of scaled=True, or scaled='always' to start from them regardless"
        )


def _has_learned_small_weights(matrix: Tensor) -> bool:
    """Whether many weights are small, and they are not the independent, light-tailed draws of a random start."""
    matrix = at_least_float32(matrix).flatten(1)
    squares = matrix.square()
    nonzero = squares[squares > 0]
    if len(nonzero) < 64 or (nonzero < nonzero.mean() / 16).float().mean() < 0.1:
        return False
    kurtosis = nonzero.square().mean() / nonzero.mean() ** 2  # 3 for normal weights, and 1.8 for uniform ones
    if kurtosis > 3.5 + 30 / math.sqrt(len(nonzero)):
        return True
    for dim in (0, 1):  # rows and columns of independent draws differ in size only by chance
        sizes = squares.mean(dim)
        sizes, by_chance = sizes[sizes > 0], squares.var() / squares.shape[dim]
        if len(sizes) > 1 and sizes.var() > by_chance * (1.5 + 8 / math.sqrt(len(sizes))):
            return True
    # Training also adds directions that stand out. The largest singular value of m × n draws is near σ(√m + √n).
    corner = matrix[:256, :256]
    by_chance = corner.std() * sum(map(math.sqrt, corner.shape))
    return bool(linalg.matrix_norm(corner - corner.mean(), 2) > by_chance * (1.03 + 0.6 / min(corner.shape) ** 0.5))

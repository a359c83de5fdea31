"""One step over many parameters: how they are cut or joined, which kernel runs, and when edits are looked for."""

from collections.abc import Callable
from operator import itemgetter

import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from mirrorlab.optim import kernels
from mirrorlab.optim.blocks import BlockSizes, Bundle, Single, cut_and_join
from mirrorlab.optim.groups import Group
from mirrorlab.optim.rule import Rule, Slot, dual_gives_weights, update
from mirrorlab.optim.sharding import is_sharded, local_gradient
from mirrorlab.potentials import Potential
from mirrorlab.potentials.base import Number

# An eager step on a CPU makes a dozen passes over a piece, which must stay in the L2 cache.
CPU_EAGER = BlockSizes(small=1 << 15, piece=1 << 17)
CPU_PLAIN_SGD = BlockSizes(small=1 << 12, piece=1 << 17)
CPU_FUSED = BlockSizes(small=1 << 15, piece=1 << 21)
# A GPU copies millions of weights in the time that the host needs for one call. In a CUDA graph, calls are free.
GPU = BlockSizes(small=1 << 22, piece=1 << 24, row=128)
GPU_GRAPH = GPU._replace(small=1 << 18)

_settings_but_rate = itemgetter("momentum", "dampening", "weight_decay", "nesterov", "maximize")


def on_accelerator(device: torch.device) -> bool:
    """Whether a step should make few calls that never wait for the device, in place of many that stay in cache."""
    return device.type != "cpu"


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


class Bucket:
    """Steps parameters of one device, type and potential, for as long as they and their state stay where they are."""

    def __init__(self, slots: dict[Tensor, Slot], potential: Potential, group: Group, first_velocity: bool) -> None:
        """`first_velocity` marks the step that starts the momentum, whose gradient SGD does not dampen."""
        self.params, first = list(slots), next(iter(slots.values()))
        self.potential, self.first_velocity = potential, first_velocity
        self.device, self.dual_dtype = first.weights.device, potential.dual_dtype(first.weights.dtype)
        worth_compiling = not potential.decomposes and kernels.can_compile_for(self.device)
        self.fused = worth_compiling if group["fused"] is None else group["fused"]
        self.sharded = any(map(is_sharded, self.params))
        self.has_domain = type(potential).check is not Potential.check
        self.hashes: dict[int, int] = {}
        self.cached_rule: tuple[object, Rule] | None = None

        self.blocks: list[Single | Bundle]
        if potential.separable:
            self.blocks = cut_and_join(list(slots.values()), self._block_sizes(first, group), self.dual_dtype)
        else:
            self.blocks = [Single(index, slot, piece=None) for index, slot in enumerate(slots.values())]

    def _block_sizes(self, slot: Slot, group: Group) -> BlockSizes:
        if on_accelerator(self.device):  # a rate on the device is what a CUDA graph needs
            return GPU_GRAPH if isinstance(group["lr"], Tensor) and not group["lr"].is_cpu else GPU
        return CPU_FUSED if self.fused else CPU_PLAIN_SGD if slot.dual is None else CPU_EAGER

    def step(self, group: Group, kernel: kernels.Kernel = update, inputs: list[Tensor] | None = None) -> None:
        """Run `kernel` over the parameters. It gets their gradients, or else `inputs`, which has a tensor for each."""
        rule, kernel = self._rule(group), kernels.fused(kernel) if self.fused else kernel
        grads = self._gradients() if inputs is None else inputs
        for block in self.blocks:
            for slot, grad in block.visit(grads):
                watch = group["watch_weights"] and dual_gives_weights(slot, rule)
                # Looking for edits triples a step's arithmetic. A GPU always looks. A CPU looks only if the weights'
                # hash has changed, and so does a GPU where a decomposition makes the host wait anyway.
                hashing = watch and (self.potential.decomposes or not on_accelerator(self.device))
                if hashing:
                    watch = _hash(slot.weights) != self.hashes.get(id(slot))
                if watch:
                    self._check_domain(slot, rule)
                kernel(slot, grad, rule, watch)
                if hashing:
                    self.hashes[id(slot)] = _hash(slot.weights)

    def read_scales(self) -> None:
        """Call this after changing a parameter's scale in place."""
        for block in self.blocks:
            if isinstance(block, Bundle) and block.slot.scale is not None:
                torch.cat(block.scales, out=block.slot.scale.view(-1))

    def _gradients(self) -> list[Tensor]:
        grads = map(local_gradient, self.params) if self.sharded else (p.grad for p in self.params)
        return [grad if grad.layout is torch.strided else grad.to_dense() for grad in grads if grad is not None]

    def _rule(self, group: Group) -> Rule:
        settings, constant = _settings_but_rate(group), self._as_tensor if self.fused else _as_given
        # A CUDA graph must own the tensors that it reads, and a setting that is a tensor can change in place.
        if is_capturing(self.device) or any(isinstance(setting, Tensor) for setting in settings):
            return self._rule_from(group, constant)
        if self.cached_rule is None or self.cached_rule[0] != settings:
            self.cached_rule = settings, self._rule_from(group, constant)
        return self.cached_rule[1]._replace(lr=constant(group["lr"]))

    def _rule_from(self, group: Group, constant: Callable[[Number], Number]) -> Rule:
        return Rule(
            potential=self.potential.for_step(constant),
            from_origin=bool(group["reach"]),
            lr=constant(group["lr"]),
            momentum=constant(group["momentum"]) if group["momentum"] else None,
            undamped=constant(1 - group["dampening"]) if group["dampening"] and not self.first_velocity else None,
            weight_decay=constant(group["weight_decay"]) if group["weight_decay"] else None,
            nesterov=group["nesterov"],
            maximize=group["maximize"],
        )

    def _as_tensor(self, number: Number) -> Tensor:
        if isinstance(number, Tensor):
            return number.reshape(()).to(self.device, self.dual_dtype)
        # Filled on the device, because a copy from the host can't be captured in a CUDA graph.
        return torch.full((), number, dtype=self.dual_dtype, device=self.device)

    def _check_domain(self, slot: Slot, rule: Rule) -> None:
        """Weights that have underflowed to the domain's edge are fine. Those with no dual at all are not."""
        if self.has_domain and not is_capturing(self.device) and rule.potential.mirror(slot.weights).isnan().any():
            self.potential.check(slot.weights)


def _as_given(number: Number) -> Number:
    return number.reshape(()) if isinstance(number, Tensor) else number


def _hash(tensor: Tensor) -> int:
    return xxh3_64_intdigest(tensor.reshape(-1).view(torch.uint8).cpu().numpy().data)

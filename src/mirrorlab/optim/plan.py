"""One step over many parameters: which are joined or cut, which kernel runs, and when edits are looked for."""

import sys
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from mirrorlab.optim import kernels
from mirrorlab.optim.blocks import Bundle, Columns, pieces, whole
from mirrorlab.optim.rule import Rule, Slot, update
from mirrorlab.potentials import Potential

# Counts of weights. An eager step makes a dozen passes, which must stay in the L2 cache.
_EAGER_PIECE, _FUSED_PIECE, _GPU_BUNDLE = 1 << 17, 1 << 21, 1 << 20
_SMALL, _SMALL_WITHOUT_DUAL = 1 << 15, 1 << 12


def launches_are_dear(device: torch.device) -> bool:
    """Whether a step should be few calls that never wait for the device, in place of many that stay in cache."""
    return device.type != "cpu"


class Plan:
    """For parameters of one device and type, for as long as they and their state remain the same tensors."""

    def __init__(self, columns: Columns, potential: Potential, fused: bool, may_specialize: bool) -> None:
        """Replaces the state of small parameters in `columns` with views.

        `may_specialize` allows a compile for exactly these shapes, where that pays.
        """
        self.columns, self.potential, self.fused = columns, potential, fused
        self.device = columns["weights"][0].device
        self.wide = potential.dual_dtype(columns["weights"][0].dtype)
        self.on_gpu = launches_are_dear(self.device)
        self.piece = sys.maxsize if self.on_gpu else _FUSED_PIECE if fused else _EAGER_PIECE
        self.has_domain = type(potential).check is not Potential.check
        self.fingerprints: dict[int, int] = {}

        small, self.alone, self.together = self._sorted(self.on_gpu and fused and may_specialize)
        self.bundles = self._bundled(small)

    def _sorted(self, specialize: bool) -> tuple[list[int], list[int], list[int]]:
        """The parameters to be joined, to be stepped one by one, and to be stepped in one compiled call."""
        limit = 0 if not self.potential.separable else _SMALL if "dual" in self.columns else _SMALL_WITHOUT_DUAL
        small: list[int] = []
        alone: list[int] = []
        together: list[int] = []
        seen = set()
        for index, w in enumerate(self.columns["weights"]):
            # Two parameters on the same memory take turns, or one's step would overwrite the other's.
            shared = w.data_ptr() in seen
            seen.add(w.data_ptr())
            if w.numel():
                (alone if shared else small if w.numel() <= limit else together if specialize else alone).append(index)
        return small, alone, together

    def _bundled(self, small: list[int]) -> list[Bundle]:
        most, weights = _GPU_BUNDLE if self.on_gpu else _EAGER_PIECE, self.columns["weights"]
        groups: list[list[int]] = []
        sizes: list[int] = []
        for index in small:
            if not groups or sizes[-1] + weights[index].numel() > most:
                groups.append([])
                sizes.append(0)
            groups[-1].append(index)
            sizes[-1] += weights[index].numel()
        # The bundles take turns in one scratch space. Gradients may be wider than their weights, but no wider than z.
        size = max(sizes, default=0)
        scratch = weights[0].new_empty(size), weights[0].new_empty(size, dtype=self.wide)
        return [Bundle(self.columns, members, scratch) for members in groups]

    def step(self, grads: list[Tensor], rule: Rule, watch: bool) -> None:
        """With `watch`, weights that were edited since the last step win over their stored duals."""
        if not self.fused:
            return self._step(grads, rule, watch, update)
        kernel = kernels.for_any_length()
        # Every optimizer in the process shares the allowance of compiled variants.
        with torch._dynamo.config.patch(recompile_limit=256):
            return self._step(grads, rule, watch, kernel)

    def _step(self, grads: list[Tensor], rule: Rule, watch: bool, kernel: kernels.Kernel) -> None:
        watch = watch and "dual" in self.columns
        if self.together:
            slots = [whole(self.columns, index, grads[index]) for index in self.together]
            for slot in slots if watch else ():
                self._check_domain(slot, rule)
            kernels.for_fixed_shapes(self.device.type == "cuda")(slots, rule, watch)
        # Looking for edits triples a step's arithmetic. A GPU has that to spare. A CPU first asks a hash.
        hashing = watch and not self.on_gpu
        for number, slot in enumerate(self._slots(grads)):
            fingerprint = partial(xxh3_64_intdigest, _memory(slot.weights)) if hashing else None
            edited = watch and (fingerprint is None or fingerprint() != self.fingerprints.get(number))
            if edited:
                self._check_domain(slot, rule)
            kernel([slot], rule, edited)
            if fingerprint:
                self.fingerprints[number] = fingerprint()

    def _slots(self, grads: list[Tensor]) -> Iterator[Slot]:
        for bundle in self.bundles:
            yield from bundle.joined(grads)
        for index in self.alone:
            slot = whole(self.columns, index, grads[index])
            if self.potential.separable:
                yield from pieces(slot, self.piece)
            else:  # it sees the tensor in its own shape
                yield slot._replace(weights=(w := slot.weights.detach().contiguous()))
                if not slot.weights.is_contiguous():
                    slot.weights.copy_(w)

    def _check_domain(self, slot: Slot, rule: Rule) -> None:
        """Weights that have underflowed to the domain's edge are fine. Those with no dual at all are not."""
        if not self.has_domain or (slot.weights.is_cuda and torch.cuda.is_current_stream_capturing()):
            return
        if rule.potential.mirror(slot.weights).isnan().any():
            self.potential.check(slot.weights)


def _memory(contiguous: Tensor) -> memoryview:
    return contiguous.view(-1).view(torch.uint8).numpy().data

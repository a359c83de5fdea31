"""Regularizer mirror descent: SMD on the weights and on one slack for each training sample."""

import math
from typing import Any

import torch
from torch import Tensor, distributed

from mirrorlab.errors import InputError, require
from mirrorlab.optim.residuals import residuals_of
from mirrorlab.optim.smd import SMD
from mirrorlab.potentials import PNorm

STATE_FORMAT = 1
_SHARED_SETTINGS = ("lr", "momentum", "nesterov", "dampening")
_ROUNDING = 1e-5  # a loss such as a KL divergence can come out this far below 0


class RMD:
    """Makes an `SMD` minimize D_ψ(w, w₀) + λ Σ Lᵢ(w), where it would otherwise fit every label, right or wrong.

    Sample i gets a slack sᵢ, and training fits rᵢ(w) = sᵢ under the potential ψ(w) + λ‖s‖²/2, with rᵢ = √(2Lᵢ).
    The slacks join the optimizer as a parameter group, which follows the rate and momentum of its first. So
    schedulers, gradient accumulation and GradScaler treat them as they treat the weights.

    Args:
        optimizer: built already, and not yet given to a scheduler.
        samples: the size of the training set. For residuals of several outputs, (samples, outputs).
        loss_weight: λ. The smaller, the less closely the labels are fitted. Ridge's α is 1/λ.
        signed: True for regression: calls take the residuals rᵢ of the loss r²/2. False: calls take the losses,
            such as cross-entropy or a squared error.

    >>> w = torch.zeros(1, requires_grad=True)
    >>> optimizer = SMD([w], lr=0.5)
    >>> rmd = RMD(optimizer, samples=2, loss_weight=1.0, signed=True)
    >>> for _ in range(100):
    ...     optimizer.zero_grad()
    ...     rmd(w - torch.tensor([1.0, 2.0]), torch.tensor([0, 1])).backward()
    ...     optimizer.step()
    >>> round(w.item(), 4)
    1.0

    For a linear model with a squared error the limit is exact, and otherwise it is approximate.
    The method is that of Azizan, Lale and Hassibi (arXiv 2202.10788). Two things differ, and neither moves the
    limit: each sample of a batch keeps its own residual, and steps are damped so that no λ makes the slacks diverge.
    """

    def __init__(self, optimizer: SMD, samples: int | tuple[int, ...], loss_weight: float, *, signed: bool) -> None:
        require(isinstance(optimizer, SMD), "optimizer", type(optimizer).__name__, "a mirrorlab.SMD")
        shape = tuple(samples) if isinstance(samples, tuple) else (samples,)
        require(bool(shape) and min(shape) >= 1, "samples", samples, "at least 1")
        require(0 < loss_weight < math.inf, "loss_weight", loss_weight, "finite and above 0")
        first = optimizer.param_groups[0]
        require(not first["maximize"], "the optimizer's maximize", first["maximize"], "False")
        if "initial_lr" in first:
            raise InputError("build RMD before the scheduler, which has to set the rate of the slacks too")
        self.optimizer, self.loss_weight, self.signed = optimizer, float(loss_weight), signed

        # Held as √λ·s, in which the slacks' potential is the Euclidean one.
        like = first["params"][0]
        dtype = torch.promote_types(like.dtype, torch.float32)
        self.parameter = torch.zeros(shape, dtype=dtype, device=like.device, requires_grad=True)
        self._group = len(optimizer.param_groups)
        plain = {"potential": PNorm(2), "weight_decay": 0.0, "scaled": False, "reach": None, "maximize": False}
        optimizer.add_param_group({"params": [self.parameter], **plain, **{k: first[k] for k in _SHARED_SETTINGS}})
        # If GradScaler skips a step for its NaN, nothing may clear this gradient, and all later steps would be skipped.
        self.parameter.register_hook(lambda gradient: _averaged_over_processes(gradient.nan_to_num(0, 0, 0)))
        optimizer.register_step_pre_hook(lambda *_: self._follow_the_weights())
        # A loop that calls model.zero_grad() would never clear this gradient.
        optimizer.register_step_post_hook(lambda *_: setattr(self.parameter, "grad", None))

    def _follow_the_weights(self) -> None:
        """Slacks at another rate than the weights' would amount to another λ."""
        groups = self.optimizer.param_groups
        groups[self._group].update({name: groups[0][name] for name in _SHARED_SETTINGS})

    @property
    def slacks(self) -> Tensor:
        """A copy of s. The samples with the largest slacks are those whose labels the model believes least."""
        slacks = self.parameter.detach() / math.sqrt(self.loss_weight)
        return slacks if self.signed else slacks.abs()

    def __call__(self, losses: Tensor, indices: Tensor) -> Tensor:
        """The scalar to call `backward` on: the batch's mean of (rᵢ − sᵢ)²/2, damped. It falls towards 0.

        Args:
            losses: one for each sample, as `reduction="none"` gives them, or residuals with `signed`.
            indices: where those samples stand in the training set.
        """
        indices = torch.as_tensor(indices)
        self._check(losses, indices)
        losses = losses.to(self.parameter.dtype)
        slacks = self.parameter[indices.to(self.parameter.device)] / math.sqrt(self.loss_weight)
        misfit = (losses if self.signed else residuals_of(losses)) - slacks.to(losses.device)
        # Dividing by B + η/λ in place of B keeps a slack from overshooting its residual.
        rate = self.optimizer.param_groups[0]["lr"]
        return misfit.square().sum() / (2 * (len(indices) + rate / self.loss_weight))

    def _check(self, losses: Tensor, indices: Tensor) -> None:
        samples, *outputs = self.parameter.shape
        require(indices.ndim == 1 and len(indices) > 0, "the shape of indices", tuple(indices.shape), "(batch size,)")
        require(indices.dtype in (torch.int64, torch.int32), "the type of indices", indices.dtype, "int64 or int32")
        for index in map(int, indices.aminmax()):
            require(0 <= index < samples, "an index", index, f"from 0 to {samples - 1}")
        shape = (len(indices), *outputs)
        require(losses.shape == shape, "the shape of losses", tuple(losses.shape), f"{shape}, with no reduction")
        # NaN passes, since GradScaler is there to skip such a step.
        if not self.signed and (least := float(losses.detach().min())) < -_ROUNDING:
            raise InputError(f"a loss must be at least 0, got {least:g}: for residuals, build RMD with signed=True")

    def state_dict(self) -> dict[str, Any]:
        """To be saved beside the optimizer's. `torch.load(..., weights_only=True)` reads it."""
        settings = {"loss_weight": self.loss_weight, "signed": self.signed}
        return {"format": STATE_FORMAT, **settings, "parameter": self.parameter.detach().clone()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the slacks and λ."""
        version = state_dict.get("format")
        require(version == STATE_FORMAT, "the format of RMD's saved state", version, str(STATE_FORMAT))
        saved, signed = state_dict["parameter"], state_dict["signed"]
        require(signed == self.signed, "signed", self.signed, f"{signed}, as in the saved state")
        shape = tuple(self.parameter.shape)
        require(saved.shape == shape, "samples", shape, f"{tuple(saved.shape)}, as in the saved state")
        self.loss_weight = state_dict["loss_weight"]
        self.parameter.detach().copy_(saved)


def _averaged_over_processes(gradient: Tensor) -> Tensor:
    """What DistributedDataParallel does to the gradients of the weights."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return gradient
    share = gradient / distributed.get_world_size()
    distributed.all_reduce(share)
    return share

"""Turns each sample's loss L into the residual r = ±√(2L) that RMD fits.

A classifier's loss has no sign to lose. An error of regression has, and without it each residual that crosses 0 would
move RMD's limit. So the sign is read back from the operations that autograd recorded.
"""

from typing import Any

from torch import Tensor

from mirrorlab.errors import InputError

# Operations by the names of their autograd nodes.
_RESCALING = {"Mul", "Div", "Add", "Sum", "Mean", "View", "UnsafeView", "Squeeze", "Unsqueeze", "Clone", "ToCopy"}
_OTHER_ERRORS = {"Abs", "Pow", "SmoothL1Loss", "HuberLoss", "LinalgVectorNorm"}


def residuals_of(losses: Tensor) -> Tensor:
    fitted = losses <= 0  # there the root's gradient is infinite, and this one's is 0
    root = (2 * losses.masked_fill(fitted, 1)).sqrt().masked_fill(fitted, 0)
    if (error := _error_under_square(losses)) is None:
        return root
    if error.numel() != losses.numel():
        raise InputError(
            "these losses add up the squared errors of several outputs. "
            "Build RMD with samples=(n, outputs) and signed=True, and pass prediction − target"
        )
    return root * error.detach().sign().reshape(losses.shape)


def _error_under_square(losses: Tensor) -> Tensor | None:
    """The e of losses that are multiples of e². None for a loss that is no function of an error."""
    node: Any = losses.grad_fn
    while node is not None:
        name = node.name().partition("Backward")[0]
        inputs = [source for source, _ in node.next_functions if source is not None]
        if name == "MseLoss":
            return node._saved_self - node._saved_target
        if name == "Pow" and node.name().endswith("0") and node._saved_exponent == 2:
            base: Any = inputs[0]  # in |e|² and ‖e‖², the error lies one operation further down
            return (base if base.name().startswith(("Abs", "LinalgVectorNorm")) else node)._saved_self
        if name == "Mul" and len(inputs) == 2 and _is_square(node._saved_self, node._saved_other):
            return node._saved_self
        if name in _OTHER_ERRORS:
            raise InputError(
                f"RMD can't minimize an error that is not squared, and these losses come from {name}. "
                "For regression, build it with signed=True and pass prediction − target"
            )
        node = inputs[0] if name in _RESCALING and len(inputs) == 1 else None
    return None


def _is_square(a: Tensor, b: Tensor) -> bool:
    """Whether a·b is (c·e)·e with weights c ≥ 0. Where no factor is negative, there is no sign to recover."""
    return a.shape == b.shape and bool((a < 0).any() and (a * b >= 0).all())

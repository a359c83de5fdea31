"""Stochastic mirror descent: the potential that you train with decides which perfect fit you get."""

from importlib import import_module
from typing import TYPE_CHECKING

# The optimizers and potentials are loaded on first use, so that `mirrorlab --help` and reports don't wait for torch.
if TYPE_CHECKING:
    from mirrorlab.optim import *  # noqa: F403
    from mirrorlab.potentials import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        for package in ("potentials", "optim") if name[0].isupper() else ():
            if name in (module := import_module(f"mirrorlab.{package}")).__all__:
                return getattr(module, name)
        raise AttributeError(f"module 'mirrorlab' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*import_module("mirrorlab.optim").__all__, *import_module("mirrorlab.potentials").__all__]

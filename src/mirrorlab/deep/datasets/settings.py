"""The settings under `data.`, which docs/data.md explains."""

from dataclasses import dataclass
from pathlib import Path

from mirrorlab.errors import require

TITLES = {
    "digits": "digits",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "mnist": "MNIST",
    "fashion_mnist": "Fashion-MNIST",
    "folder": "folder",
}


@dataclass
class DataSettings:
    """Which images to load. The fields after `size` are for folders only."""

    name: str = "digits"
    root: str | None = None
    size: int | None = None
    crop: bool = False
    held_out: str = "auto"
    held_share: float = 0.2
    skip_unreadable: bool = False

    __pydantic_config__ = {"extra": "forbid", "coerce_numbers_to_str": True}  # noqa: RUF012

    def __post_init__(self) -> None:
        require(self.name in TITLES, "data.name", self.name, f"one of {', '.join(TITLES)}")
        require(self.name != "folder" or bool(self.root), "data.root", self.root, "the folder of class folders")
        require(self.size is None or 4 <= self.size <= 2048, "data.size", self.size, "from 4 to 2048 pixels")
        choices = ("auto", "test", "validation", "share")
        require(self.held_out in choices, "data.held_out", self.held_out, "auto, test, validation or share")
        require(0 < self.held_share < 1, "data.held_share", self.held_share, "between 0 and 1")
        if self.name != "folder":
            for key in ("crop", "held_out", "held_share", "skip_unreadable"):
                value = getattr(self, key)
                require(value == getattr(DataSettings, key), f"data.{key}", value, "left alone unless data=folder")

    @property
    def flippable(self) -> bool:
        """Whether a picture is known to keep its class in a mirror. A digit does not, and a folder may hold digits."""
        return self.name in ("cifar10", "cifar100", "fashion_mnist")

    @property
    def title(self) -> str:
        """The `name` that the loaded set has."""
        if self.name != "folder":
            return TITLES[self.name]
        # The word in front keeps a folder named CIFAR-10 from being taken for the official set.
        return f"folder {Path(str(self.root)).expanduser().resolve().name}"

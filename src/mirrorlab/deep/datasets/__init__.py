"""The image set that `data=` names. Each loader is imported when it is needed, because some take seconds."""

from dataclasses import dataclass
from pathlib import Path

from mirrorlab.deep.datasets.images import ImageSet, load_digits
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
    """docs/data.md explains each field. Those after `size` are for folders only."""

    name: str = "digits"
    root: str | None = None
    size: int | None = None
    crop: bool = False
    held_out: str = "auto"
    held_share: float = 0.2
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        require(self.name in TITLES, "data.name", self.name, f"one of {', '.join(TITLES)}")
        require(self.name != "folder" or bool(self.root), "data.root", self.root, "the folder of class folders")
        require(self.size is None or 4 <= self.size <= 2048, "data.size", self.size, "from 4 to 2048 pixels")
        choices = ("auto", "test", "validation")
        require(self.held_out in choices, "data.held_out", self.held_out, "auto, test or validation")
        require(0 < self.held_share < 1, "data.held_share", self.held_share, "between 0 and 1")
        if self.name != "folder":
            for key in ("crop", "held_out", "held_share", "skip_unreadable"):
                value = getattr(self, key)
                require(value == getattr(DataSettings, key), f"data.{key}", value, "left alone unless data=folder")

    @property
    def flippable(self) -> bool:
        return self.name not in ("digits", "mnist")

    @property
    def title(self) -> str:
        """The `name` that the loaded set has. A folder's is its own."""
        if self.name != "folder":
            return TITLES[self.name]
        # The word in front keeps a folder named CIFAR-10 from being taken for the official set.
        return f"folder {Path(str(self.root)).expanduser().resolve().name}"


def load_images(settings: DataSettings) -> ImageSet:
    if settings.name == "folder":
        from mirrorlab.deep.datasets.folder import load_folder

        return load_folder(settings)
    images = _load_published(settings.name, settings.root)
    if settings.size is None or settings.size == images.side:
        return images
    from mirrorlab.deep.datasets.pictures import resized

    return resized(images, settings.size)


def _load_published(name: str, root: str | None) -> ImageSet:
    if name == "digits":
        return load_digits()
    from mirrorlab.deep.datasets import cifar, mnist

    if name in ("mnist", "fashion_mnist"):
        return mnist.load_mnist(TITLES[name], root)
    return cifar.load_cifar10(root) if name == "cifar10" else cifar.load_cifar100(root)

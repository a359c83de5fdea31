"""The image set that `data=` names. Each source has a file, which is imported on demand: torchvision takes seconds."""

from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.datasets.settings import TITLES, DataSettings

__all__ = ["TITLES", "DataSettings", "ImageSet", "load_images"]


def load_images(settings: DataSettings) -> ImageSet:
    """Read the set into memory, at `settings.size`. A published set with no `root` is downloaded once."""
    images = _load(settings)
    if settings.size is None or settings.size == images.side:
        return images
    from mirrorlab.deep.datasets.pictures import resized

    return resized(images, settings.size)


def _load(settings: DataSettings) -> ImageSet:
    if settings.name == "digits":
        from mirrorlab.deep.datasets.digits import load_digits

        return load_digits()
    if settings.name == "folder":
        from mirrorlab.deep.datasets.folder import load_folder

        return load_folder(settings)
    from mirrorlab.deep.datasets import cifar, mnist

    if settings.name in ("mnist", "fashion_mnist"):
        return mnist.load_mnist(settings.title, settings.root)
    return cifar.load_cifar10(settings.root) if settings.name == "cifar10" else cifar.load_cifar100(settings.root)

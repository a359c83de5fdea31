"""Turn the study's images into one verified file."""

from mirrorlab.app.paths import Layout
from mirrorlab.deep.images import ImageSet, load_digits
from mirrorlab.files import read_json


def load_images(name: str, root: str | None) -> ImageSet:
    if name == "digits":
        return load_digits()
    from mirrorlab.deep.cifar import load_cifar10  # torchvision takes seconds to import

    return load_cifar10(root)


def run(layout: Layout) -> None:
    config = read_json(layout.config("prepare"))
    load_images(config["images"], config["root"]).save(layout.images)

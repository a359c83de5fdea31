"""Turn the chosen images into one verified file."""

from mirrorlab.app.paths import Layout
from mirrorlab.deep.datasets import DataSettings, load_images
from mirrorlab.files import read_model


def run(layout: Layout) -> None:
    load_images(read_model(layout.config("prepare"), DataSettings)).save(layout.images)

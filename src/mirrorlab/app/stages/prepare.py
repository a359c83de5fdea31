"""Turn the chosen images into one verified file."""

from mirrorlab.app.paths import Layout
from mirrorlab.deep.datasets import DataSettings, load_images
from mirrorlab.files import read_json


def run(layout: Layout) -> None:
    load_images(DataSettings(**read_json(layout.config("prepare")))).save(layout.images)

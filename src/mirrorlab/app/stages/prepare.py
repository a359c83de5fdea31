"""Turn the chosen images into one verified file."""

from mirrorlab.app.paths import PipelinePaths
from mirrorlab.deep.datasets import DataSettings, load_images
from mirrorlab.files import read_model


def run(paths: PipelinePaths) -> None:
    load_images(read_model(paths.config("prepare"), DataSettings)).save(paths.images)

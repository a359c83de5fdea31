"""Note what `configure` depends on and dvc.yaml can't list: a user's own code, each study's code, and the GPU.

DVC runs this stage every time, so it imports neither torch, NumPy nor Hydra.
"""

import os
import re
from pathlib import Path

from mirrorlab.app.paths import CONF, HOME, PACKAGE, PipelinePaths, study_names
from mirrorlab.own_code import CLASS_PATH, own_sources, short_hash

# The code that any study may compute with, besides its own folder. tests/test_layers.py checks that this is all.
_LIBRARY = ["*.py", "app/stages/study.py", "studies/*.py"]
_LIBRARY += [f"{package}/**/*.py" for package in ("deep", "linear", "optim", "potentials")]


def run(paths: PipelinePaths) -> None:
    settings = "\n".join(file.read_text("utf-8") for file in [HOME / "params.yaml", *CONF.rglob("*.yaml")])
    # Any dotted word outside a comment may name a model or a potential. The others lead to no file of the user's.
    own = own_sources(sorted(set(CLASS_PATH.findall(re.sub(r"(^|\s)#.*", "", settings)))))
    # `configure` asks PyTorch what study=auto means. This only has to change when the answer may have.
    gpu = any(Path("/dev").glob("nvidia[0-9]*")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    paths.baselines.mkdir(parents=True, exist_ok=True)  # DVC needs the report's deps, even with no optimizer chosen
    paths.watched.write_text(
        f"own code {short_hash(*own.values())}\nstudies {study_code_hash(*study_names())}\ngpu {gpu}\n", "utf-8"
    )


def study_code(*names: str) -> list[Path]:
    """The files that decide the results of these studies. A section.py only draws them."""
    patterns = [*_LIBRARY, *(f"studies/{name}/**/*.py" for name in names)]
    files = {file for pattern in patterns for file in PACKAGE.glob(pattern)}
    return sorted(file for file in files if file.name not in ("section.py", "sections.py"))


def study_code_hash(*names: str) -> str:
    return short_hash(*(file.read_bytes() for file in study_code(*names)))

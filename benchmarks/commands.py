"""Whole commands from start to exit, beside the least that each could take.

Run it in a checkout where `dvc repro` has finished. It rewrites that checkout's report.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import race, show

BIN = Path(sys.executable).parent


def run(*words: str) -> None:
    subprocess.run([BIN / words[0], *words[1:]], check=True, capture_output=True)


def copies_of_the_runs(folder: Path, count: int) -> str:
    """The pipeline's results again and again, under new seeds."""
    results = sorted(Path("results/networks").glob("*/*/result.json"))
    for seed in range(count):
        result = json.loads(results[seed % len(results)].read_bytes())
        result["seed"] = result["config"]["seed"] = seed
        (folder / str(seed)).mkdir(parents=True)
        (folder / str(seed) / "result.json").write_text(json.dumps(result))
    return str(folder)


if __name__ == "__main__":
    scratch = Path(tempfile.mkdtemp())
    floors = {name: ("python", "-c", f"import {name}") for name in ("sys", "torch", "matplotlib.figure", "dvc.repo")}
    cases = {
        "`import mirrorlab`": (("python", "-c", "import mirrorlab"), "sys"),
        "`from mirrorlab import SMD`": (("python", "-c", "from mirrorlab import SMD"), "torch"),
        "`from mirrorlab.linear import solve`": (("python", "-c", "from mirrorlab.linear import solve"), "torch"),
        "`mirrorlab --help`": (("mirrorlab", "--help"), "sys"),
        **{f"`mirrorlab {name} --help`": (("mirrorlab", name, "--help"), "sys") for name in ("fit", "train")},
        **{
            f"`mirrorlab report`, {count} runs": (
                ("mirrorlab", "report", copies_of_the_runs(scratch / str(count), count), f"--out={scratch}/{count}r"),
                "matplotlib.figure",
            )
            for count in (24, 240)
        },
        "`dvc repro`, nothing to do": (("dvc", "repro"), "dvc.repo"),
        "The pipeline's report": (("python", "-m", "src.stage", "report"), "matplotlib.figure"),
    }
    rows = []
    for title, (words, floor) in cases.items():
        times = race({"ours": partial(run, *words), "floor": partial(run, *floors[floor])}, rounds=3)
        rows.append([title, f"{times['ours']:.2f}", f"`import {floor}`", f"{times['floor']:.2f}"])
    shutil.rmtree(scratch)
    show("Commands in seconds", ["Command", "Time", "Floor", "Its time"], rows)

"""The `mirrorlab` command. It imports a command's code only to run it, so that --help answers at once."""

import argparse
import io
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from mirrorlab.app.paths import CONF, study_names
from mirrorlab.app.process import quick_imports, short_errors

_EXAMPLES = """examples:
  mirrorlab train potential=linf
  mirrorlab train data=folder data.root=photos model=resnet50
  mirrorlab fit table=spectra.csv target=octane potential=l1 out=fit
  mirrorlab report runs

`mirrorlab COMMAND --help` lists a command's settings."""


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Each command is the function of its name in app/commands/. The first three parse their own words."""
    parser = argparse.ArgumentParser(
        prog="mirrorlab",
        description="Mirror descent: the potential that you train with decides which perfect fit you get.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("mirrorlab"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")

    command("train", "train a network, or a sweep of them")
    command("fit", "fit a linear model to a CSV, TSV or Excel table")
    command("predict", "apply a fitted model to a new table")

    study = command("study", "run one study and write its report")
    study.add_argument("name", metavar="NAME", help=", ".join(study_names()))
    study.add_argument("overrides", nargs="*", metavar="key=value", help="seed, or a key of conf/studies/NAME.yaml")
    study.add_argument("--redraw", type=Path, metavar="FOLDER", help="only write the report of that run again")

    reproduce = command("reproduce", "run every study and write the report")
    reproduce.add_argument("overrides", nargs="*", metavar="key=value", help="such as study=paper data.root=/data")

    report = command("report", "compare training runs, with means and intervals over seeds")
    report.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="searched at any depth, such as runs")
    report.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: a new folder in runs/)")
    return parser, commands.choices


def main() -> None:
    parser, commands = _parsers()
    name, *words = sys.argv[1:] or ["--help"]
    if name not in commands:
        parser.parse_args([name])  # which exits with the help, the version or an error
    if name == "train" and words in (["--help"], ["-h"]):  # what Hydra would print, without waiting for torch
        import yaml

        print(yaml.safe_load((CONF / "config.yaml").read_bytes())["hydra"]["help"]["template"], end="")
        return
    own_parser = name in ("train", "fit", "predict")
    given = {"words": words} if own_parser else vars(commands[name].parse_intermixed_args(words))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows can't take β
    with quick_imports():
        module = import_module(f"mirrorlab.app.commands.{'fit' if name == 'predict' else name}")
    with short_errors():
        getattr(module, name)(**given)

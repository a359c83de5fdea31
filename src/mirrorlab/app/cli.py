"""The `mirrorlab` command. It imports a command's code only to run it, so that --help answers at once."""

import argparse
import io
import sys
from importlib import import_module
from importlib.metadata import version

from mirrorlab.app.paths import CONF
from mirrorlab.app.process import quick_imports, short_errors

# Each command is the function of its name in a module of app/commands/, and reads its own arguments.
_COMMANDS = {
    "train": ("train", "train a network, or a sweep of them"),
    "fit": ("fit", "fit a linear model to a CSV, TSV or Excel table"),
    "predict": ("fit", "apply a fitted model to a new table"),
    "study": ("study", "run one study and write its report"),
    "reproduce": ("reproduce", "run every study and write the report"),
    "report": ("report", "compare training runs, with means and intervals over seeds"),
}
_EXAMPLES = """examples:
  mirrorlab train potential=linf
  mirrorlab train data=folder data.root=photos model=resnet50
  mirrorlab fit table=spectra.csv target=octane potential=l1 out=fit
  mirrorlab report runs

`mirrorlab COMMAND --help` lists a command's settings."""


def _print_training_help() -> None:
    """What Hydra would print, without waiting for torch."""
    import yaml

    print(yaml.safe_load((CONF / "config.yaml").read_bytes())["hydra"]["help"]["template"], end="")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="mirrorlab",
        description="Mirror descent: the potential that you train with decides which perfect fit you get.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("mirrorlab"))
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, (_, purpose) in _COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(sys.argv[1:2] or ["--help"]).command

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows can't take β
    if command == "train" and sys.argv[2:] in (["--help"], ["-h"]):
        _print_training_help()
        return
    with quick_imports():
        module = import_module(f"mirrorlab.app.commands.{_COMMANDS[command][0]}")
    if command == "train":
        del sys.argv[1]  # Hydra reads the rest
        module.main()
    else:
        with short_errors():
            getattr(module, command)(sys.argv[2:])

"""The `platform` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from speaker_platform.cli.routes import add_place_arguments, run_in_place
from speaker_platform.cli.terminal import exit_status, print_any_text

# Each is a module here with a one-line docstring, `add_arguments(parser)` and `run(arguments)`.
# routes.py says where it runs once a cluster is up.
COMMANDS = (
    "search",
    "status",
    "stop",
    "predict",
    "audit",
    "export",
    "score",
    "adapt",
    "ui",
    "report",
    "compare",
    "models",
    "corpus",
    "spaces",
    "prepare",
    "cache",
    "register",
    "train",
    "evaluate",
    "ablate",
    "delete",
    "doctor",
)


class _ShowVersion(argparse.Action):
    """Looks the version up only when asked, which keeps every other command's start quick."""

    def __call__(self, parser: argparse.ArgumentParser, *given: object, **options: object) -> None:
        from importlib.metadata import version

        print(f"platform {version('speaker-platform')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    print_any_text()
    words = sys.argv[1:] if argv is None else argv
    arguments = parse(words)
    return exit_status(lambda: run_in_place(arguments, words))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="platform", description="Hyperparameter search for speaker profiling.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"speaker_platform.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        add_place_arguments(command, name)
        command.set_defaults(command=name, run=module.run)
    return parser.parse_args(argv)

"""The `platform` command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from speaker_platform.errors import PlatformError

# Each is a module here with a one-line docstring, `add_arguments(parser)` and `run(arguments)`.
COMMANDS = (
    "search",
    "status",
    "stop",
    "predict",
    "audit",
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
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="platform", description="Hyperparameter search for speaker profiling.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"speaker_platform.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (PlatformError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

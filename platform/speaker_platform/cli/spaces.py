"""List the built-in search spaces, or print or check one."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("space", nargs="?", metavar="NAME|FILE", help="print this space, after checking it")
    parser.add_argument("--check", action="store_true", help="only check it, and try your own parts that it names")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.spaces.checks import needed_extractions
    from speaker_platform.spaces.document import Problems
    from speaker_platform.spaces.library import built_in_spaces, load_space, read_space
    from speaker_platform.spaces.parsing import parse_space
    from speaker_platform.spaces.user_files import find_user_files
    from speaker_platform.spaces.user_parts import check_user_parts

    if arguments.space is None:
        width = max(map(len, built_in_spaces())) + 2
        for name in built_in_spaces():
            print(f"{name:{width}}{parse_space(read_space(name), Problems(name)).plan.description}")
        return
    space = load_space(arguments.space, read_space(arguments.space))
    if arguments.check:
        tasks = space.default_tasks() or ["age", "gender"]
        check_user_parts(space, tasks, find_user_files(space))
        kinds = len(needed_extractions(space, tasks))
        print(f"{space.source} is valid. Kinds of features that it caches: {kinds}.")
    else:
        print(space.text, end="")

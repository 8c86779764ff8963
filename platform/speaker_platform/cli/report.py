"""Write a search's report as one HTML page, and its test predictions as CSV."""

import argparse
from pathlib import Path

from speaker_platform.errors import PlatformError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="SEARCH", help="a search, or one of its trials or models")
    parser.add_argument("--out", type=Path, metavar="FILE.html", help="default: NAME.html")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.home import Home
    from speaker_platform.record.journal import JournalReader
    from speaker_platform.reports.page import write_report
    from speaker_platform.tracking.resolving import resolve

    folder = resolve(arguments.name, Home.from_environment()).folder
    out = arguments.out or Path(f"{folder.name}.html")
    if out.suffix.lower() not in (".html", ".htm"):
        raise PlatformError(f"Will not write {out}: name an .html file.")
    for path in write_report(folder, JournalReader(folder).read(), out):
        print(f"Wrote {path}")

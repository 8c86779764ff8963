"""Open the MLflow UI on the platform's store."""

import argparse
from typing import TYPE_CHECKING

from speaker_platform.cli.values import at_least

if TYPE_CHECKING:
    from speaker_platform.tracking.views import Links


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=at_least(1), help="default: 5000, or a free one if that is taken")
    parser.add_argument("--no-browser", action="store_true", help="only print the links")


def run(arguments: argparse.Namespace) -> None:
    import os
    import signal
    import sys
    import webbrowser
    from contextlib import suppress

    from speaker_platform.home import Home
    from speaker_platform.tracking.server import serving
    from speaker_platform.tracking.store import Store
    from speaker_platform.tracking.views import starting_links

    def announce(address: str, remark: str = "") -> None:
        print(_announcement(links, address, remark), flush=True)
        if not arguments.no_browser and sys.stdout.isatty():
            webbrowser.open(address + next(iter(links.pages.values())))

    store = Store(Home.from_environment())
    with store.connected() as client:
        links = starting_links(client)
    if os.environ.get("MLFLOW_REGISTRY_URI", "") not in ("", store.uri):
        links.notes.append("This UI has only its own store's registry, not the one that MLFLOW_REGISTRY_URI names.")
    if store.is_server:
        announce(store.public_uri.rstrip("/"))
        return
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(store, arguments.port) as server:
        announce(server.address, " (Ctrl-C ends it)")
        server.process.wait()


def _announcement(links: "Links", address: str, remark: str) -> str:
    width = max(map(len, links.pages))
    lines = [f"The MLflow UI is at these links{remark}:"]
    lines += [f"  {title:{width}}  {address}{page}" for title, page in links.pages.items()]
    return "\n".join([*lines, *links.notes, f"For MLflow's own commands: MLFLOW_TRACKING_URI={address}"])

"""Open the MLflow UI on the platform's store."""

import argparse

from speaker_platform.cli.values import at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=at_least(1), help="default: 5000, or a free one if that is taken")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(arguments: argparse.Namespace) -> None:
    import signal
    import sys
    import webbrowser
    from contextlib import suppress

    from speaker_platform.home import Home
    from speaker_platform.tracking.server import serving
    from speaker_platform.tracking.store import Store
    from speaker_platform.tracking.views import latest_pages

    def announce(address: str, remark: str = "") -> None:
        lines = [f"The MLflow UI is at {address}{remark}"]
        if pages:
            lines += [
                f"The latest search's trials: {address}{pages['trials']}",
                f"Its report: {address}{pages['search']}",
            ]
        print("\n".join(lines), flush=True)
        if not arguments.no_browser and sys.stdout.isatty():
            webbrowser.open(address + pages.get("trials", ""))

    store = Store(Home.from_environment())
    with store.connected() as client:
        pages = latest_pages(client)
    if store.is_server:
        announce(store.public_uri.rstrip("/"))
        return
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(store, arguments.port) as server:
        announce(server.address, " (Ctrl-C ends it)")
        server.process.wait()

"""Decides whether a command runs on this machine or with a cluster, and runs it there."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.cli.routes import ROUTES, OnHead, Tunnelled

if TYPE_CHECKING:
    from speaker_platform.cluster.started import Cluster


def add_place_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    group = parser.add_argument_group("cluster")
    add = group.add_mutually_exclusive_group().add_argument
    add("--cluster", type=Path, metavar="FILE", help="use this file's cluster (default: the last one started)")
    add("--local", action="store_true", help="use this machine, even if a cluster is up")
    for action in parser._actions:
        if action.dest == "data" and isinstance(ROUTES.get(command), OnHead):
            group.add_argument("--upload", action="store_true", help="allow sending the corpus to a cloud; needed once")
        elif isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                # Without defaults, which would undo an option that came before the inner command's name.
                inner.add_argument("--cluster", type=Path, metavar="FILE", default=argparse.SUPPRESS)
                inner.add_argument("--local", action="store_true", default=argparse.SUPPRESS)


def run_in_place(arguments: argparse.Namespace, argv: Sequence[str]) -> int:
    route = ROUTES.get(arguments.command)
    if arguments.local:
        os.environ.pop("RAY_ADDRESS", None)
    if route is None or (cluster := _chosen_cluster(arguments, route)) is None:
        return arguments.run(arguments) or 0
    if isinstance(route, Tunnelled):
        return _run_tunnelled(arguments, route, cluster)
    from speaker_platform.cli.to_head import run_on_head

    return run_on_head(arguments, argv, route, cluster)


def _chosen_cluster(arguments: argparse.Namespace, route: OnHead | Tunnelled) -> "Cluster | None":
    from speaker_platform.cluster import started

    if arguments.cluster:
        return started.described_by(arguments.cluster)
    if arguments.local or os.environ.get("RAY_ADDRESS") or (isinstance(route, OnHead) and route.only_if_asked):
        return None
    return started.latest()


def _run_tunnelled(arguments: argparse.Namespace, route: Tunnelled, cluster: "Cluster") -> int:
    from speaker_platform.cluster import users_store
    from speaker_platform.cluster.ssh import Unreachable, mlflow_tunnel

    if users_store.named_by_user(cluster):
        print(f"Using the store that MLFLOW_TRACKING_URI names, not that of {cluster}.", file=sys.stderr)
        return arguments.run(arguments) or 0
    with mlflow_tunnel(cluster, arguments.port if route.stays_open else None) as (address, tunnel):
        print(f"Using the store of {cluster}.", file=sys.stderr)
        if route.stays_open:
            users_store.note_tunnel(cluster, address)
            print("Ctrl-C ends the tunnel.", file=sys.stderr)
        os.environ.update(MLFLOW_TRACKING_URI=address, MLFLOW_REGISTRY_URI=address)
        status = arguments.run(arguments) or 0
        if route.stays_open:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                tunnel.wait()
                raise Unreachable(cluster)
        return status

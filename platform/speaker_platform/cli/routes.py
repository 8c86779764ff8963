"""Decides whether a command runs on this machine or with a cluster, and runs it there.

A command that is not in `ROUTES` always runs on this machine.
"""

import argparse
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.environment import Environment

if TYPE_CHECKING:
    from speaker_platform.cluster.started import Cluster


@dataclass(frozen=True)
class OnHead:
    """Runs on the head, over SSH. Options are named as argparse stores them."""

    # As a Ray job, which goes on when the laptop is closed.
    as_job: bool = False
    # Options that may name a file of the laptop's, which is sent. A command's corpus is always seen to.
    reads: tuple[str, ...] = ()
    # Options that name a file or folder to write. It is brought back, as is all written in the working directory.
    writes: tuple[str, ...] = ()
    # Whether it reads or writes MLflow's store.
    uses_store: bool = True
    # It asks one question, and reads the answer from the terminal.
    asks: bool = False
    # Runs here unless --cluster is given.
    only_if_asked: bool = False


@dataclass(frozen=True)
class Tunnelled:
    """Runs on the laptop, with the head's MLflow server as its store unless the user names another."""

    # The tunnel is what the user came for: it takes the command's --port and lasts until Ctrl-C.
    stays_open: bool = False


ROUTES: dict[str, OnHead | Tunnelled] = {
    "search": OnHead(as_job=True, reads=("space",)),
    "prepare": OnHead(as_job=True, reads=("space",), uses_store=False),
    "train": OnHead(as_job=True, reads=("config",)),
    "evaluate": OnHead(as_job=True, writes=("out",)),
    "ablate": OnHead(as_job=True, writes=("out",)),
    "register": OnHead(as_job=True),
    "cache": OnHead(uses_store=False),
    "report": OnHead(writes=("out",), uses_store=False),
    "compare": OnHead(),
    "status": OnHead(uses_store=False),
    "stop": OnHead(uses_store=False),
    "delete": OnHead(asks=True),
    "corpus": OnHead(writes=("manifest", "left_out"), uses_store=False, only_if_asked=True),
    "doctor": OnHead(uses_store=False, only_if_asked=True),
    "predict": Tunnelled(),
    "audit": Tunnelled(),
    "export": Tunnelled(),
    "score": Tunnelled(),
    "adapt": Tunnelled(),
    "models": Tunnelled(),
    "ui": Tunnelled(stays_open=True),
}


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
    route, environment = ROUTES.get(arguments.command), Environment.current()
    if arguments.local:
        environment = replace(environment, ray_address=None)
    if route is None or (cluster := _chosen_cluster(arguments, route, environment)) is None:
        return run_here(arguments, environment)
    if isinstance(route, Tunnelled):
        return _run_tunnelled(arguments, route, cluster, environment)
    from speaker_platform.cli.to_head import run_on_head

    return run_on_head(arguments, argv, route, cluster)


def run_here(arguments: argparse.Namespace, environment: Environment) -> int:
    """Every command begins here, on a laptop or on a head. Returns its exit status."""
    with environment.applied():
        return arguments.run(arguments) or 0


def _chosen_cluster(
    arguments: argparse.Namespace, route: OnHead | Tunnelled, environment: Environment
) -> "Cluster | None":
    from speaker_platform.cluster import started

    if arguments.cluster:
        return started.described_by(arguments.cluster)
    if arguments.local or environment.ray_address or (isinstance(route, OnHead) and route.only_if_asked):
        return None
    return started.latest()


def _run_tunnelled(
    arguments: argparse.Namespace, route: Tunnelled, cluster: "Cluster", environment: Environment
) -> int:
    from speaker_platform.cluster import users_store
    from speaker_platform.cluster.ssh import Unreachable, mlflow_tunnel

    if users_store.named_by_user(cluster):
        print(f"Using the store that MLFLOW_TRACKING_URI names, not that of {cluster}.", file=sys.stderr)
        return run_here(arguments, environment)
    with mlflow_tunnel(cluster, arguments.port if route.stays_open else None) as (address, tunnel):
        print(f"Using the store of {cluster}.", file=sys.stderr)
        if route.stays_open:
            users_store.note_tunnel(cluster, address)
            print("Ctrl-C ends the tunnel.", file=sys.stderr)
        status = run_here(arguments, replace(environment, tracking_uri=address, registry_uri=address))
        if route.stays_open:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                tunnel.wait()
                raise Unreachable(cluster)
        return status

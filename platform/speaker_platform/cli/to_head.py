"""The laptop's side of a command that runs on the head. What the user typed travels as JSON, never through a shell."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from speaker_platform.cli.corpus_options import corpus_request, data_paths
from speaker_platform.cli.routes import OnHead
from speaker_platform.cluster import ssh, transfer, users_store
from speaker_platform.cluster.layout import REQUESTS
from speaker_platform.cluster.started import Cluster
from speaker_platform.errors import PlatformError

_SHOW_CURSOR = "\x1b[?25h"
# The variables that mean on the head what they mean here.
_SETTINGS = (
    "PLATFORM_CUDA_GRAPHS",
    "PLATFORM_MACHINE_WAIT_MINUTES",
    "PLATFORM_HANG_SECONDS",
    "PLATFORM_CHECKPOINT_SECONDS",
)


def run_on_head(arguments: argparse.Namespace, argv: Sequence[str], route: OnHead, cluster: Cluster) -> int:
    store = users_store.environment_for_head(cluster, is_needed=route.uses_store)
    where = f"On {cluster}, with the store that MLFLOW_TRACKING_URI names." if store else f"On {cluster}."
    lasting = " Closing this terminal leaves it running; Ctrl-C stops it." if route.as_job else ""
    print(where + lasting, file=sys.stderr)
    name = uuid.uuid4().hex
    folder = f"{cluster.head_home}/{REQUESTS}/{name}"
    outputs = {option: Path(path) for option in route.writes if (path := getattr(arguments, option))}
    request: dict[str, Any] = {"name": name, "argv": list(argv), "changes": {}, "locations": {}, "terminal": {}}
    request["settings"] = store | {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    if route.reads or hasattr(arguments, "data"):
        request |= _send_inputs(arguments, route, cluster, list(outputs.values()))
    if getattr(arguments, "start_from", None):
        request["changes"]["laptop_configs"] = _configs_here(arguments.start_from)
    request["outputs"] = {option: f"{folder}/{option}/{path.resolve().name}" for option, path in outputs.items()}
    if sys.stdout.isatty() and sys.stderr.isatty():
        request["terminal"] = {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": str(shutil.get_terminal_size()[0])}

    status = _follow(cluster, request, route)
    if status == ssh.NO_CONNECTION:
        raise ssh.Unreachable(cluster)
    if route.writes:
        _bring_back(cluster, f"{folder}/work", Path.cwd())
        for option, path in outputs.items():
            _bring_back(cluster, f"{folder}/{option}", path.resolve().parent)
    return status


def _configs_here(start_from: str) -> list[dict[str, Any]]:
    """Lets a search on the cluster start from one that ran on this machine. Empty if there is none of that name."""
    from speaker_platform.home import Home
    from speaker_platform.search.starting_points import best_configs

    try:
        return [point.model_dump() for point in best_configs(start_from, Home.from_environment())]
    except PlatformError:
        return []


def _bring_back(cluster: Cluster, source: str, target: Path) -> None:
    names = transfer.fetch(cluster, source, target)
    ssh.run(cluster, ["rm", "-r", "--", source])
    for name in dict.fromkeys(name.partition("/")[0] for name in names):
        print(f"Brought back {target / name}", file=sys.stderr)


def _send_inputs(
    arguments: argparse.Namespace, route: OnHead, cluster: Cluster, outputs: Sequence[Path]
) -> dict[str, Any]:
    """Returns the options' values on the head, and the places that the head should assume for corpora."""
    from speaker_platform.cluster.uploads import Uploads
    from speaker_platform.corpora.request import CorpusRequest

    uploads = Uploads(cluster, consented=getattr(arguments, "upload", False))
    changes: dict[str, Any] = {}
    locations = {}
    for option in route.reads:
        if (value := getattr(arguments, option)) and Path(value).expanduser().is_file():
            changes[option] = uploads.space(Path(value))
    if getattr(arguments, "corpus", None):
        corpus, changes["data"] = corpus_request(arguments), []
        for source in corpus.sources:
            if path := uploads.corpus(source, corpus, for_training=True):
                # Only a path that the user gave overrides the one that a resumed search began with.
                if source in corpus.data:
                    changes["data"].append(f"{source}={path}")
                locations[source] = path
        changes["data"] += [f"{name}={path}" for name, path in corpus.data.items() if name not in locations]
        if corpus.speakers:
            tables = corpus.speakers.items()
            changes["speakers"] = [f"{name}={uploads.speakers_table(name, path)}" for name, path in tables]
    for text in getattr(arguments, "test_on", None) or ():
        name, _, given = text.partition("=")
        other = CorpusRequest(name=name.lower(), data=data_paths(name.lower(), [given] if given else []))
        path = uploads.corpus(other.name, other, for_training=False)
        changes.setdefault("test_on", []).append(f"{name}={path}" if path else text)
    for output in outputs:
        if output.resolve() in uploads.tables:
            raise PlatformError(f"Will not write {output}: the corpus is read from it.")
    return {"changes": changes, "locations": locations}


def _follow(cluster: Cluster, request: dict[str, Any], route: OnHead) -> int:
    command = ssh.command_line(cluster, ssh.python_module("speaker_platform.cli.on_head"))
    # In a session of its own, so that Ctrl-C reaches only us and can be passed on.
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as connection:
        assert connection.stdin
        try:
            try:
                with suppress(BrokenPipeError):
                    connection.stdin.write(json.dumps(request).encode() + b"\n")
                if route.asks:
                    threading.Thread(target=_pass_on_answer, args=(connection.stdin,), daemon=True).start()
                return connection.wait()
            except KeyboardInterrupt:
                if not route.as_job:
                    raise
                connection.stdin.write(b"\n")
                return connection.wait()
        finally:
            connection.terminate()
            if request["terminal"]:
                print(end=_SHOW_CURSOR, file=sys.stderr, flush=True)


def _pass_on_answer(to_head: IO[bytes]) -> None:
    """A terminal gives one line at a time. The end of the input follows, which a question takes for no."""
    with suppress(OSError, ValueError), to_head:
        # Not through sys.stdin, whose lock a thread that is still waiting would hold when Python ends.
        to_head.write(os.read(0, 1024))

"""The commands `search` and `predict`, from Python or a notebook."""

import json
import logging
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speaker_platform.environment import Environment
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home

if TYPE_CHECKING:
    import pandas as pd

    from speaker_platform.prediction.model import Model, Paths

__all__ = ["PlatformError", "SearchResult", "load", "predict", "search"]

_COMMAND = [sys.executable, "-P", "-c", "from speaker_platform.cli.main import main; raise SystemExit(main())"]


@dataclass(frozen=True)
class SearchResult:
    """What `search` returns: the model that it registered and its test scores. Give it to `load` or `start_from`."""

    name: str
    # Such as `models:/timit/3`.
    model: str
    champion: bool
    # By task.
    test: dict[str, dict[str, Any]]
    synthetic: bool
    unseen_speakers: bool
    # All that `platform search --json` prints.
    details: dict[str, Any]


def search(
    corpus: str,
    *,
    data: str | Path | Mapping[str, str | Path] | None = None,
    tasks: Sequence[str] | None = None,
    space: str | Path | None = None,
    trials: int | None = None,
    time: str | None = None,
    name: str | None = None,
    **options: object,
) -> SearchResult:
    """Any other option of `platform search` is a keyword, such as `split_seed=1` or `where={"gender": "female"}`.

    The search has a process of its own, which leaves the caller's Ray, signal handlers and output alone.
    """
    named = {"data": data, "tasks": tasks, "space": space, "trials": trials, "time": time, "name": name, **options}
    arguments = [argument for option, value in named.items() for argument in _arguments(option, value)]
    result = json.loads(_run(["search", "--json", *arguments, "--", corpus]))
    fields = (result[key] for key in ("search", "model", "champion", "test", "synthetic", "unseen_speakers"))
    return SearchResult(*fields, details=result)  # type: ignore[misc]


def load(model: str | Path | SearchResult, *, trust_code: bool = False) -> "Model":
    """Loads a search's result, or a model named as for `platform predict`, such as `timit` or `models:/timit/3`.

    A model that holds someone else's Python code is refused unless you `trust_code`.
    """
    with Environment.current().applied_to_mlflow():
        from speaker_platform.prediction.model import Model
        from speaker_platform.tracking.misscored import score_warning

        name = model.model if isinstance(model, SearchResult) else str(model)
        loaded = Model(name, Home.from_environment(), trust_code=trust_code)
        for warning in filter(None, [score_warning(loaded.folder), loaded.answers.baseline_warning]):
            logging.getLogger(__name__).warning(warning)
    return loaded


def predict(
    model: str | Path | SearchResult,
    paths: "Paths",
    *,
    per_speaker: bool = False,
    segments: bool = False,
    mix_channels: bool = False,
    trust_code: bool = False,
) -> "pd.DataFrame":
    """Loads a model, then calls its `predict`."""
    loaded = load(model, trust_code=trust_code)
    return loaded.predict(paths, per_speaker=per_speaker, segments=segments, mix_channels=mix_channels)


def _arguments(option: str, value: object) -> list[str]:
    flag = f"--{option.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={key}={_text(each)}" for key, each in value.items()]
    if option == "test_on" and isinstance(value, list | tuple):
        return [f"{flag}={each}" for each in value]
    return [f"{flag}={_text(value)}"]


def _text(value: object) -> str:
    if isinstance(value, SearchResult):
        return f"searches:/{value.name}"
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _run(arguments: list[str]) -> bytes:
    """Progress is passed on through `sys.stderr`, which is where a notebook looks."""
    said = ""
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            [*_COMMAND, *arguments], stdout=output, stderr=subprocess.PIPE, text=True, start_new_session=True
        ) as process,
    ):
        assert process.stderr
        try:
            for line in process.stderr:
                said += line
                print(line, end="", file=sys.stderr, flush=True)
        except BaseException:
            process.send_signal(signal.SIGTERM)
            print(process.stderr.read(), end="", file=sys.stderr)
            process.wait()
            raise
        if process.wait():
            _, found, cause = said.partition("error: ")
            raise PlatformError((cause if found else said[-1000:]).strip())
        output.seek(0)
        return output.read()

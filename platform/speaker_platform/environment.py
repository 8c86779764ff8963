"""Which Ray and which MLflow store a command uses, and how both libraries are set up for it.

They read their settings from environment variables, many only when they are imported, and so do the processes that
they start. So a command applies its `Environment` before anything else, and imports both libraries only after that.
"""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

# For the process that starts Ray on a machine, from which the workers inherit it.
NODE_VARIABLES = {
    # Ray would lower its workers' priority by 15, so any other busy program would starve them.
    "RAY_worker_niceness": "0",
    # Tasks that ask for no GPU see none, so that `--gpus` holds.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_DRIVER_VARIABLES = {
    # After a shutdown, a stray call must not start a new Ray, which would come with the dashboard's process.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The journal is the record; Tune's snapshots would only cost time.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "64",
    "TUNE_PLACEMENT_GROUP_CLEANUP_DISABLED": "1",
}
_OWN_RAY_VARIABLES = {
    # Despite its name, this is what keeps every listener on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # Never written to disk. Ray reads it once per process.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
# The user's own values come before these.
_RAY_DEFAULTS = {"RAY_USAGE_STATS_ENABLED": "0"}
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # A blind retry could create a run twice. The mirror retries instead, after looking at what arrived.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


@dataclass(frozen=True)
class Environment:
    """Where a command trains and where it keeps its records. None means a Ray of its own, and the home's own store.

    `Environment.current()` is what the user has set, or within `applied`, the environment that was applied.
    """

    ray_address: str | None = None
    tracking_uri: str | None = None
    # Of the registered models, if they are not with the runs.
    registry_uri: str | None = None

    @classmethod
    def current(cls) -> "Environment":
        return cls(
            ray_address=os.environ.get("RAY_ADDRESS") or None,
            tracking_uri=os.environ.get("MLFLOW_TRACKING_URI") or None,
            registry_uri=os.environ.get("MLFLOW_REGISTRY_URI") or None,
        )

    @property
    def cluster_address(self) -> str | None:
        """Of the Ray cluster to join, if any."""
        return None if self.ray_address == "local" else self.ray_address

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Sets up Ray and MLflow for this process and those that it starts. Afterwards the variables are as before."""
        with self.applied_to_mlflow(), _variables_set(self._ray_variables()):
            yield

    @contextmanager
    def applied_to_mlflow(self) -> Iterator[None]:
        """For work that needs no Ray, perhaps in a program that has its own."""
        variables = {
            **_unless_set(_MLFLOW_DEFAULTS),
            # Otherwise a model carries the pyproject.toml and uv.lock of whatever folder the search was started in.
            "MLFLOW_UV_AUTO_DETECT": "false",
            "MLFLOW_TRACKING_URI": self.tracking_uri,
            "MLFLOW_REGISTRY_URI": self.registry_uri,
        }
        with _variables_set(variables):
            yield

    def require_applied(self) -> None:
        """A Ray that was started without its settings would listen on the network, and ask for no token."""
        if any(os.environ.get(name) != value for name, value in self._ray_variables().items()):
            raise RuntimeError("Ray must be imported and started within `Environment.applied()`")

    def _ray_variables(self) -> dict[str, str | None]:
        own = _OWN_RAY_VARIABLES if self.cluster_address is None else {}
        return {
            **_unless_set(_RAY_DEFAULTS),
            **NODE_VARIABLES,
            **_DRIVER_VARIABLES,
            **own,
            "RAY_ADDRESS": self.ray_address,
        }


def number_gpus_as_ray_does() -> None:
    """Ray numbers GPUs as nvidia-smi does, and CUDA by their speed. Numbers that the user gave keep their meaning."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")


def _unless_set(defaults: Mapping[str, str]) -> dict[str, str]:
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


@contextmanager
def _variables_set(values: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    _set_variables(values)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value

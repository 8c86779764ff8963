"""What Ray does not tell a node provider: which of its commands is running, and where it keeps what it has seen.

tests/cluster/test_aws.py and tests/test_private_apis.py guard these private parts of Ray.
"""

import atexit
import traceback
from pathlib import Path
from typing import Any

_COMMANDS_MODULE = "ray.autoscaler._private.commands"
_CACHE_PATH = "_config_cache_path"


def starts_nothing() -> bool:
    """True within `ray down`, `ray exec` and the like, which read the file as `ray up` does but start nothing."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    functions = {frame.f_code.co_name for frame in frames if frame.f_globals.get("__name__") == _COMMANDS_MODULE}
    return "create_or_update_cluster" not in functions and bool(functions - {"_bootstrap_config"})


def forget_cached_file(provider: dict[str, Any]) -> None:
    """Ray would skip the checks the next time that it meets the same file, whatever had changed in the account."""
    if path := provider.get(_CACHE_PATH):
        Path(path).unlink(missing_ok=True)


def forget_cached_file_at_exit(provider: dict[str, Any]) -> None:
    """For a command that ends before it makes a provider, as when its question is answered with no."""
    atexit.register(forget_cached_file, provider)


def forget_listed_machines(cluster_name: str) -> None:
    """Left by an earlier run, their state would make the autoscaler take stopped workers for running ones."""
    from ray.autoscaler._private.local.config import get_state_path

    Path(get_state_path(cluster_name)).unlink(missing_ok=True)

"""The light runtime: predictions from a file that `platform export` wrote, without torch, Ray or MLflow.

The repository's `runtime` folder builds this package, with the modules that it imports, as `speaker_runtime`.
"""

from typing import TYPE_CHECKING, Any

from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.runtime.model import Model, load

__all__ = ["Model", "PlatformError", "load"]


def __getattr__(name: str) -> Any:
    """NumPy is imported on first use, so that the command can set its threads before that."""
    if name not in ("Model", "load"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from speaker_platform.runtime.model import Model, load

    return {"Model": Model, "load": load}[name]

"""The light runtime: predictions from a file that `platform export` wrote, without torch, Ray or MLflow.

The repository's `runtime` folder builds this package, with the modules that it imports, as `speaker_runtime`.
"""

from speaker_platform.errors import PlatformError
from speaker_platform.runtime.model import Model, load

__all__ = ["Model", "PlatformError", "load"]

"""Audio in, trained model out. Knows nothing of Ray, Optuna or MLflow."""

import hashlib
from pathlib import Path


def carried_files() -> dict[str, bytes]:
    """The source that a registered model carries, by path. Exporting needs packages that predicting does not."""
    package = Path(__file__).parent
    paths = (path for path in sorted(package.rglob("*.py")) if path.parent != package / "export")
    return {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}


def __getattr__(name: str) -> str:
    """`__version__` is a digest of the source. MLflow reads it, to warn if a model was saved with other code.

    No package index accepts a version with `+`, so pip can only ever take it from the model's own wheel.
    """
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return "0+code" + hashlib.sha256(repr(carried_files()).encode()).hexdigest()[:12]

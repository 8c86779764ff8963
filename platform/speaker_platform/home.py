"""Where the platform keeps its state."""

from dataclasses import dataclass
from pathlib import Path

from speaker_trainers.home import home_root


@dataclass(frozen=True)
class Home:
    """One folder with all that the platform keeps. Nothing in it depends on where it lies."""

    root: Path

    @classmethod
    def from_environment(cls) -> "Home":
        root = home_root()
        # Private, because features and labels of licensed speech lie here.
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(root)

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def corpora(self) -> Path:
        return self.root / "corpora"

    @property
    def searches(self) -> Path:
        return self.root / "searches"

    @property
    def scratch(self) -> Path:
        # A home may be a folder that the user also works in, and this one is swept.
        return self.root / ".speaker-platform-scratch"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow"

"""Where the user's home is. A served model looks there too, without the platform, to tell whose code it holds."""

import os
from pathlib import Path

import platformdirs


def home_root() -> Path:
    """It may not exist yet."""
    root = Path(os.environ.get("PLATFORM_HOME") or platformdirs.user_data_dir("speaker-platform"))
    return root.expanduser().resolve()

"""Has `gather.py` write the package for a wheel or a source archive."""

import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "speaker_runtime"


class GatherPackage(BuildHookInterface):
    """Adds the package to the build, unless that is from a source archive, which holds it already."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = Path(tempfile.mkdtemp())
        if not Path(self.root, PACKAGE).is_dir():
            package = runpy.run_path(str(Path(self.root, "gather.py")))["gather"](self._scratch)
            build_data["force_include"][str(package)] = PACKAGE

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch)

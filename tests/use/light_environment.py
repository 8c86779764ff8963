"""A Python that can import only some of the installed distributions, as if just those had been installed."""

import os
import subprocess
import sys
from importlib.metadata import distribution

from packaging.requirements import Requirement


def link_distributions(requirements, folder):
    """Links them, and all that they require, into the folder."""
    folder.mkdir(exist_ok=True)
    for requirement in map(Requirement, requirements):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        found = distribution(requirement.name)
        names = {file.parts[0] for file in found.files} - {"..", "__pycache__"}
        if new := [name for name in names if not (folder / name).exists()]:
            for name in new:
                (folder / name).symlink_to(found.locate_file(name))
            link_distributions(found.requires or [], folder)
    return folder


def run_python(folders, program, *arguments, status=0):
    """`-S` hides the environment's own packages."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, "-S", "-P", "-c", program, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done

"""Someone else's code in a model runs only with the consent of whoever loads it.

Code is the user's own if one of their searches ran exactly these files. Their home keeps a note of each, so the answer
is the same wherever the model is stored or MLflow downloads it to, and nothing in a model can change it.
"""

import os
from pathlib import Path

from speaker_trainers.errors import UserPartError
from speaker_trainers.home import home_root
from speaker_trainers.parts.files import PARTS_FOLDER, UserFiles
from speaker_trainers.parts.sources import Part

# For MLflow's loader and servers, which take no option.
TRUST_VARIABLE = "PLATFORM_TRUST_CODE"
# Among the searches, because those are saved with a cluster's or a SLURM job's home.
_NOTES = Path("searches/.own-code")


class UntrustedCode(UserPartError):
    """The model holds someone else's Python code, and nobody has agreed to run it."""


def note_as_own(files: UserFiles, home: Path) -> None:
    """From now on, models that hold this code load without consent for the user of this home."""
    for part in files.parts.values():
        if part.is_code:
            (home / _NOTES).mkdir(parents=True, exist_ok=True)
            (home / _NOTES / part.key).touch()


def open_model_files(folder: Path, *, trust_code: bool = False) -> UserFiles:
    """The users' files in a model's folder, checked against their digests. Raises if consent is lacking."""
    files = UserFiles.load(folder / PARTS_FOLDER)
    foreign = [name for name, part in files.parts.items() if part.is_code and not _is_own(part)]
    if foreign and not trust_code and os.environ.get(TRUST_VARIABLE, "").lower() not in ("1", "true"):
        raise UntrustedCode(
            f"this model holds Python code that no search of yours has run ({', '.join(foreign)}), and loading it runs "
            f"that code with your rights. It is in the model's data/ensemble/{PARTS_FOLDER}. If you trust it, pass "
            f"--trust-code, or trust_code=True in Python, or set {TRUST_VARIABLE}=1 for MLflow's loader and servers"
        )
    files.verify()
    return files


def _is_own(part: Part) -> bool:
    homes = [home_root()]
    # MLflow's own commands are told of a home only by the address of its database.
    if (address := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("sqlite:///"):
        homes.append(Path(address.removeprefix("sqlite:///")).parent.parent)
    notes = (home / _NOTES / part.key for home in homes)
    return any(os.access(note, os.F_OK) and note.stat().st_uid == os.getuid() for note in notes)

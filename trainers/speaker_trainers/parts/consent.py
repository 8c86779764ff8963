"""A model's own Python files run only with the consent of whoever loads it."""

import os
from pathlib import Path

from speaker_trainers.parts.files import PARTS_FOLDER, UserFiles

# For MLflow's loader and servers, which take no option.
TRUST_VARIABLE = "PLATFORM_TRUST_CODE"


class UntrustedCode(Exception):
    """The model holds Python code, and nobody has agreed to run it."""


def open_model_files(folder: Path, *, trust_code: bool = False) -> UserFiles:
    """The users' files in a model's folder, checked against their digests. Raises if they hold code without consent."""
    files = UserFiles.load(folder / PARTS_FOLDER)
    files.verify()
    code = [name for name, part in files.parts.items() if part.is_code]
    if code and not trust_code and os.environ.get(TRUST_VARIABLE) != "1":
        raise UntrustedCode(
            f"this model holds Python code ({', '.join(code)}), which could do anything that you can. Read it in "
            f"{folder / PARTS_FOLDER}. To run it, pass --trust-code, or trust_code=True in Python, or for MLflow's "
            f"loader and servers set {TRUST_VARIABLE}=1"
        )
    return files

"""Users' own parts: the Python and ONNX files that a config refers to. Needs no torch.

A config holds a reference as it was typed. Which content that stands for is decided by the `UserFiles` in use: those
of the search in its driver and workers, and a model's own while it predicts.
"""

from speaker_trainers.errors import UserPartError
from speaker_trainers.parts.consent import UntrustedCode, open_model_files
from speaker_trainers.parts.files import UserFiles, user_digest, user_path
from speaker_trainers.parts.importing import blaming_user, user_function

__all__ = [
    "UntrustedCode",
    "UserFiles",
    "UserPartError",
    "blaming_user",
    "open_model_files",
    "user_digest",
    "user_function",
    "user_path",
]

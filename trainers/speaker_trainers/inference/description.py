"""The stored model format: a folder with `model.json` and safetensors weights. No pickle, and no torch to write it."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from speaker_trainers.config import TrialConfig
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.tasks.targets import Target

# Of `model.json` and `ensemble.json` alike.
MODEL_FORMAT = 2
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
Stored = TypeVar("Stored", bound=BaseModel)


class UnreadableModel(Exception):
    """A model's folder is damaged, or was written in a newer format than this release reads."""


class ModelDescription(BaseModel):
    """One network of a stored model, as its `model.json`: all that is needed to rebuild it around its weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = MODEL_FORMAT
    config: TrialConfig
    targets: dict[str, Target]
    # Where a frozen encoder's weights lie, from the model's folder. Set by `save`.
    encoder_folder: str = ""
    # What made the features that it was trained on. Format 1 does not say.
    feature_origin: FeatureOrigin | None = None

    def save(self, folder: Path, weights: bytes, encoder_folder: str = "encoder", source: Path | None = None) -> None:
        """Models with the same extractions can be given one `encoder_folder`, which is then written once.

        It is copied from the folder `source`, if one is given in place of the config's encoder.
        """
        folder.mkdir(parents=True, exist_ok=True)
        (folder / WEIGHTS_FILE).write_bytes(weights)
        stored = self
        for extraction in (each for each in self.config.extractions() if each.uses_encoder):
            if not (folder / encoder_folder).exists():
                EncoderFiles(str(source or extraction.encoder)).copy_for(extraction, folder / encoder_folder)
            stored = self.model_copy(update={"encoder_folder": encoder_folder})
        (folder / DESCRIPTION_FILE).write_text(stored.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "ModelDescription":
        return read_versioned(cls, folder / DESCRIPTION_FILE)


def read_versioned(kind: type[Stored], path: Path) -> Stored:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > MODEL_FORMAT:
            raise UnreadableModel(f"{path} has model format {content['format']}, from a newer release: upgrade")
        return kind.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise UnreadableModel(f"{path} is damaged: {error}") from error

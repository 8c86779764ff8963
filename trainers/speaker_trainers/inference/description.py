"""The stored model format: a folder with `model.json` and safetensors weights. No pickle, and no torch to write it."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from speaker_trainers.config import TrialConfig
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.tasks.targets import Target

MODEL_FORMAT = 1
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
ENCODER_FOLDER = "encoder"


class UnreadableModel(Exception):
    pass


class ModelDescription(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = MODEL_FORMAT
    config: TrialConfig
    targets: dict[str, Target]
    # Whether it was trained on generated voices, and so says nothing about real ones.
    synthetic: bool = False

    def save(self, folder: Path, weights: bytes) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / WEIGHTS_FILE).write_bytes(weights)
        for extraction in self.config.extractions():
            if extraction.uses_encoder:
                EncoderFiles(extraction.encoder).copy_for(extraction, folder / ENCODER_FOLDER)
        (folder / DESCRIPTION_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "ModelDescription":
        path = folder / DESCRIPTION_FILE
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > MODEL_FORMAT:
                raise UnreadableModel(f"{path} has model format {content['format']}, from a newer release: upgrade")
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            raise UnreadableModel(f"{path} is damaged: {error}") from error

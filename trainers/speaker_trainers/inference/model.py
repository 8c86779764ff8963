"""Predictions of a trained model, from cached features or from audio."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.features.extraction import extract
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.inference.description import WEIGHTS_FILE, ModelDescription, UnreadableModel
from speaker_trainers.models.network import Network
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.loop import decide


class TrainedModel:
    def __init__(self, description: ModelDescription, weights: bytes) -> None:
        self.description = description
        self._weights = safetensors.torch.load(weights)
        self._network: Network | None = None

    @classmethod
    def load(cls, folder: Path) -> "TrainedModel":
        try:
            return cls(ModelDescription.load(folder), (folder / WEIGHTS_FILE).read_bytes())
        except safetensors.SafetensorError as error:
            raise UnreadableModel(f"{folder / WEIGHTS_FILE} is damaged: {error}") from error

    def predict_rows(self, store: FrameStore, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Encoded predictions per task."""
        config, targets = self.description.config, self.description.targets
        if self._network is None:
            network = Network(config, targets, [store[extraction].width for extraction in config.extractions()])
            network.load_state_dict(self._weights)
            self._network = network
        return decide(list(Inputs(config, self._network.to(store.device), store).outputs(rows)), targets)

    def predict(self, clips: Sequence[Audio]) -> dict[str, list[str] | list[float]]:
        """Labels per task, one for each clip."""
        extractions = self.description.config.extractions()
        per_clip = [dict(zip(extractions, extract(clip, extractions), strict=True)) for clip in clips]
        store = FrameStore(lambda extraction: Ragged.of([each[extraction] for each in per_clip]), torch.device("cpu"))
        predicted = self.predict_rows(store, np.arange(len(clips)))
        return {task: self.description.targets[task].decode(predicted[task]) for task in self.description.config.tasks}

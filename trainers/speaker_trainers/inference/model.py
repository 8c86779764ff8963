"""Predictions of a trained model, from cached features or from audio."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.devices.arithmetic import exact_arithmetic
from speaker_trainers.devices.checking import process_verdict
from speaker_trainers.devices.verdict import Level, cpu_precision
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.extraction import extract_all
from speaker_trainers.features.pretrained import WeightsUnavailable
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.inference.description import WEIGHTS_FILE, ModelDescription, UnreadableModel
from speaker_trainers.models.network import Network
from speaker_trainers.training.evaluation import Evaluation
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs

# One name or number for each clip asked about. Only per-speaker normalisation reads it. None: all differ.
Speakers = Sequence[str] | Sequence[int] | np.ndarray | None


class TrainedModel:
    """One trained network with its front end."""

    def __init__(self, description: ModelDescription, weights: bytes, encoder: Path | None = None) -> None:
        """`encoder` is a folder to use in place of the config's encoder."""
        self.description = description
        self._weights = safetensors.torch.load(weights)
        self._network: Network | None = None
        self._local_config = config = description.config
        if encoder:
            features = config.features.model_copy(update={"encoder": str(encoder)})
            self._local_config = config.model_copy(update={"features": features})

    @classmethod
    def load(cls, folder: Path) -> "TrainedModel":
        description = ModelDescription.load(folder)
        try:
            encoder = None
            if description.encoder_folder:
                encoder = EncoderFiles(str((folder / description.encoder_folder).resolve())).folder
            return cls(description, (folder / WEIGHTS_FILE).read_bytes(), encoder)
        except safetensors.SafetensorError as error:
            raise UnreadableModel(f"{folder / WEIGHTS_FILE} is damaged: {error}") from error
        except WeightsUnavailable as error:
            raise UnreadableModel(f"{folder} is damaged: {error}") from error

    def features(self, clips: Sequence[Audio], verdicts: Path | None = None) -> FrameStore:
        """One row per clip. Models with the same extractions can share it.

        An encoder runs on the GPU if that passes the self-check, whose verdict is remembered in the folder `verdicts`.
        """
        keys, extractions = self.description.config.extractions(), self._local_config.extractions()
        settings = self._encoder_settings(verdicts) if extractions[0].uses_encoder else EncoderSettings()
        per_clip = [dict(zip(keys, each, strict=True)) for each in extract_all(clips, extractions, settings)]
        return FrameStore(lambda extraction: Ragged.of([each[extraction] for each in per_clip]), torch.device("cpu"))

    def _encoder_settings(self, verdicts: Path | None) -> EncoderSettings:
        """In the precision that it was trained with if this device is fast in that, else in float32."""
        device, fastest = "cpu", cpu_precision()
        if torch.cuda.is_available() and (verdict := process_verdict(verdicts)).level != Level.CPU:
            device, fastest = "cuda", verdict.precision
        origin = self.description.feature_origin
        return EncoderSettings(device, fastest if origin is None or origin.precision == fastest else "float32")

    def outputs_rows(self, store: FrameStore, rows: np.ndarray, speakers: Speakers = None) -> dict[str, np.ndarray]:
        """Per task, [clips, outputs]: class probabilities, or one column in the label's units."""
        config, targets = self.description.config, self.description.targets
        if speakers is not None and len(speakers) != len(rows):
            raise ValueError(f"{len(rows)} clips need as many speakers, not {len(speakers)}")
        if not len(rows):
            return {task: np.empty((0, targets[task].outputs)) for task in config.tasks}
        if self._network is None:
            widths = [store[extraction].width for extraction in config.extractions()]
            network = Network(self._local_config, targets, widths, pretrained=False)
            network.load_state_dict(self._weights)
            self._network = network
        names = None if speakers is None else np.asarray(speakers)
        with exact_arithmetic(store.device):
            return Evaluation(Inputs(config, self._network.to(store.device), store, rows, names), targets).outputs()

    def outputs(self, clips: Sequence[Audio], speakers: Speakers = None) -> dict[str, np.ndarray]:
        return self.outputs_rows(self.features(clips), np.arange(len(clips)), speakers)

    def predict_rows(self, store: FrameStore, rows: np.ndarray, speakers: Speakers = None) -> dict[str, np.ndarray]:
        """Encoded predictions per task."""
        outputs = self.outputs_rows(store, rows, speakers)
        return {task: self.description.targets[task].decide(values) for task, values in outputs.items()}

    def predict(self, clips: Sequence[Audio], speakers: Speakers = None) -> dict[str, list[str] | list[float]]:
        """Labels per task, one for each clip."""
        predicted = self.predict_rows(self.features(clips), np.arange(len(clips)), speakers)
        return {task: self.description.targets[task].decode(values) for task, values in predicted.items()}

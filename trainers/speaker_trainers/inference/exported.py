"""A model as one ONNX file: the names and metadata in it, and running it without torch."""

import base64
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speaker_trainers.audio import speech
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.pieces import resample_about_mean
from speaker_trainers.errors import Diverged, first_line
from speaker_trainers.inference.ensemble import UNFAMILIARITY, Ensemble, Outputs
from speaker_trainers.inference.formats import UnreadableModel
from speaker_trainers.onnx_runtime import open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

EXPORT_FORMAT = 1
INPUT, RATE = "waveform", 16_000
SPEECH_SECONDS = "speech_seconds"
# Before a task's name: its outputs as `Profiler.outputs` gives them, which can be averaged and then calibrated.
UNCALIBRATED = "_uncalibrated_"
_MOST_THREADS = 4


def file_metadata(ensemble: Ensemble, card: str, *, int8: bool) -> dict[str, str]:
    return {
        "format": str(EXPORT_FORMAT),
        "sample_rate": str(RATE),
        "precision": "int8" if int8 else "float32",
        "classes": json.dumps({task: target.classes for task, target in ensemble.targets.items() if target.classes}),
        "card": card,
        "ensemble": ensemble.model_dump_json(),
        # The graph has it too, but a timeline needs it by itself.
        "speech_detector": base64.b64encode(speech.detector_file()).decode(),
        "speech_detector_licence": speech.detector_licence(),
    }


class ExportedModel:
    """An exported file, loaded. Like a `Profiler`, it has an `ensemble` and gives `outputs` for clips."""

    def __init__(self, model: Path | bytes, threads: int = 1) -> None:
        """Raises UnreadableModel, with a message that goes after the file's name."""
        self.session = _opened(model, threads)
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        if not {"format", "ensemble", "card", "speech_detector"} <= self.metadata.keys():
            raise UnreadableModel("is an ONNX file, but not one that `platform export` wrote")
        try:
            if (version := int(self.metadata["format"])) > EXPORT_FORMAT:
                raise UnreadableModel(f"has export format {version}, from a newer release: upgrade")
            self.ensemble = Ensemble.model_validate_json(self.metadata["ensemble"])
            self.detector: InferenceSession | None = _opened(base64.b64decode(self.metadata["speech_detector"]), 1)
        except ValueError as error:
            raise UnreadableModel(f"has damaged metadata: {first_line(error)}") from error
        self._names = {task: UNCALIBRATED + task for task in self.ensemble.targets}
        if any(each.name == UNFAMILIARITY for each in self.session.get_outputs()):
            self._names[UNFAMILIARITY] = UNFAMILIARITY

    def outputs(self, clips: Sequence[Audio], speakers: object = None) -> Outputs:
        """Each clip counts as a speaker of its own. Raises Diverged unless all are finite."""
        rows = [self.session.run(list(self._names.values()), {INPUT: waveform_of(clip)}) for clip in clips]
        outputs = {name: np.concatenate([row[n] for row in rows], dtype=float) for n, name in enumerate(self._names)}
        if not all(np.isfinite(outputs[task]).all() for task in self.ensemble.targets):
            raise Diverged("the network's outputs are not finite")
        return outputs

    def answers(self, clip: Audio) -> dict[str, np.ndarray]:
        """All of the file's outputs by name, as a program gets them from ONNX Runtime."""
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, {INPUT: waveform_of(clip)}), strict=True))


def usual_threads() -> int:
    """One for each core that this process may use. One clip's products are too small to keep many busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def _opened(model: Path | bytes, threads: int) -> "InferenceSession":
    try:
        return open_session(model, threads)
    # ONNX Runtime's errors have no class in common.
    except Exception as error:
        raise UnreadableModel(f"is damaged, or is no ONNX file: {first_line(error)}") from error


def waveform_of(clip: Audio) -> np.ndarray:
    """The file's input."""
    return np.asarray(resample_about_mean(clip.samples, clip.rate, RATE), np.float32)[None]

"""A registered model in use."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.prediction.answering import LoadedModel, Subject, what_to_work_out
from speaker_platform.prediction.inputs import Clip, Inputs, NoEmbeddings, find_embeddings
from speaker_platform.prediction.running import load_profiler, predict_clips
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.fetching import model_folder
from speaker_platform.tracking.resolving import resolve
from speaker_trainers.inference.embeddings import about_embeddings, predict_embeddings
from speaker_trainers.inference.ensemble import stored_card
from speaker_trainers.inference.recordings import RecordingResult, Wanted

# Or, for a model that reads embeddings, an array of them.
Paths = str | Path | Sequence[str | Path] | np.ndarray


class Model(LoadedModel):
    """A registered model, loaded and ready to predict."""

    def __init__(self, name: str, home: Home, *, trust_code: bool = False) -> None:
        """`trust_code` lets the model run Python code that none of this home's searches has run."""
        downloaded = ExitStack()
        weakref.finalize(self, downloaded.close)
        self.reference = resolve(name, home, wanted="model")
        self.folder = downloaded.enter_context(model_folder(self.reference.model_location(), self.reference.store))
        self.profiler = load_profiler(self.folder, name, trust_code=trust_code)
        super().__init__(name, self.profiler.ensemble, stored_card(self.folder), home)

    @property
    def card(self) -> ModelCard:
        return ModelCard.beside(self.folder)

    @property
    def remarks(self) -> list[str]:
        kind = [f"This model {about_embeddings(self.embedding_width)}."] if self.embedding_width else []
        return kind + super().remarks

    def predict(
        self, paths: Paths, *, per_speaker: bool = False, segments: bool = False, mix_channels: bool = False
    ) -> pd.DataFrame:
        """A row per file, speaker or segment of speech. `paths` are audio files, folders or tables.

        Channels that hold different people get a row each, unless `mix_channels`. A row with an `error` has no
        prediction, and one with `warnings` should not be relied on.

        A model that reads embeddings takes .npy files in place of audio, or an array with a row for each embedding.
        """
        wanted = what_to_work_out(per_speaker=per_speaker, segments=segments, mix_channels=mix_channels)
        if segments:
            self.require_audio("a timeline")
        if isinstance(paths, np.ndarray) and paths.dtype.kind in "fiu":
            return self._predict_array(paths, per_speaker=per_speaker)
        inputs = self.find_inputs([paths] if isinstance(paths, str | Path) else list(paths), per_speaker=per_speaker)
        table = self.table(self.rows_of(inputs, wanted, per_speaker=per_speaker))
        table.attrs["passed_over"] = inputs.passed_over
        return table

    def require_audio(self, purpose: str) -> None:
        if self.embedding_width:
            raise PlatformError(f"{self.name} {about_embeddings(self.embedding_width)}, which {purpose} needs")

    def find_inputs(self, paths: Sequence[str | Path], *, per_speaker: bool = False) -> Inputs:
        """The recordings or the embeddings that these paths give, whichever the model reads."""
        if not self.embedding_width:
            return super().find_inputs(paths, per_speaker=per_speaker)
        try:
            return find_embeddings(paths, self._home, per_speaker=per_speaker)
        except NoEmbeddings as error:
            raise PlatformError(f"{self.name} {about_embeddings(self.embedding_width)}. {error}.") from None

    def predict_clips(self, clips: Sequence[Clip], wanted: Wanted | None = None) -> list[RecordingResult]:
        return predict_clips(self.profiler, clips, HeadFiles(), wanted)

    def _predict_array(self, embeddings: np.ndarray, *, per_speaker: bool) -> pd.DataFrame:
        if not self.embedding_width:
            raise PlatformError(f"{self.name} reads audio files, and takes their paths, not an array")
        if per_speaker:
            raise PlatformError("an array names no speakers: give a table with the columns embedding and speaker")
        results = predict_embeddings(self.profiler, list(np.atleast_2d(embeddings)))
        return self.table(self.rows([Subject({}, [each]) for each in results]))

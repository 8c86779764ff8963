"""A loaded model, and its answers as rows."""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.prediction.inputs import Clip, Inputs, NoEmbeddings, find_embeddings, find_inputs
from speaker_platform.prediction.running import load_profiler, predict_clips
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.fetching import model_folder
from speaker_platform.tracking.resolving import resolve
from speaker_trainers.inference.embeddings import about_embeddings, predict_embeddings
from speaker_trainers.inference.recordings import RecordingResult, Wanted
from speaker_trainers.inference.rows import Answers, Row, column_types, flatten

# Or, for a model that reads embeddings, an array of them.
Paths = str | Path | Sequence[str | Path] | np.ndarray


@dataclass(frozen=True)
class Subject:
    """What gets a row: a file, one channel of a call, or a speaker with all their clips."""

    identity: Row
    results: list[RecordingResult]
    # For a side of a call, the call's place among the clips.
    call: int | None = None


def what_to_work_out(*, per_speaker: bool, segments: bool, mix_channels: bool) -> Wanted:
    """Channels stay mixed for a speaker's row, since nothing says which of them is that speaker's."""
    if per_speaker and segments:
        raise PlatformError("a row is for a speaker or for a segment: ask for only one of the two")
    return Wanted(whole=not segments, turns=segments, by_channel=not (mix_channels or per_speaker))


def subjects_of(clips: Sequence[Clip], results: Sequence[RecordingResult], *, per_speaker: bool) -> list[Subject]:
    subjects = []
    by_speaker: dict[str, list[RecordingResult]] = defaultdict(list)
    for number, (clip, result) in enumerate(zip(clips, results, strict=True)):
        if per_speaker:
            by_speaker[clip.speaker].append(result if clip.speaker else RecordingResult(problem="no speaker"))
        elif result.by_channel:
            for channel, own in result.by_channel.items():
                subjects.append(Subject(clip.identity | {"channel": channel}, [own], call=number))
        else:
            subjects.append(Subject(clip.identity, [result]))
    for speaker, results_of_one in by_speaker.items():
        unusable = sum(bool(each.problem) for each in results_of_one)
        identity = {"speaker": speaker, "clips": len(results_of_one) - unusable, "unusable": unusable}
        subjects.append(Subject(identity, results_of_one))
    return subjects


class Model:
    """A registered model, loaded and ready to predict."""

    def __init__(self, name: str, home: Home, *, trust_code: bool = False) -> None:
        """`trust_code` lets the model run Python code that none of this home's searches has run."""
        self.name, self._home = name, home
        downloaded = ExitStack()
        weakref.finalize(self, downloaded.close)
        self.reference = resolve(name, home, wanted="model")
        self.folder = downloaded.enter_context(model_folder(self.reference.model_location(), self.reference.store))
        self.profiler = load_profiler(self.folder, name, trust_code=trust_code)
        self.targets = self.profiler.ensemble.targets
        # 0 for a model that reads audio.
        self.embedding_width = self.profiler.ensemble.embedding_width
        self.answers = Answers(self.profiler.ensemble, self.folder)

    @property
    def card(self) -> ModelCard:
        return ModelCard.beside(self.folder)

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
        subjects = subjects_of(inputs.clips, self.predict_clips(inputs.clips, wanted), per_speaker=per_speaker)
        table = self.table(self.timeline(subjects) if segments else self.rows(subjects))
        table.attrs["passed_over"] = inputs.passed_over
        return table

    def require_audio(self, purpose: str) -> None:
        if self.embedding_width:
            raise PlatformError(f"{self.name} {about_embeddings(self.embedding_width)}, which {purpose} needs")

    def find_inputs(self, paths: Sequence[str | Path], *, per_speaker: bool = False) -> Inputs:
        """The recordings or the embeddings that these paths give, whichever the model reads."""
        if not self.embedding_width:
            return find_inputs(paths, self._home, per_speaker=per_speaker)
        try:
            return find_embeddings(paths, self._home, per_speaker=per_speaker)
        except NoEmbeddings as error:
            raise PlatformError(f"{self.name} {about_embeddings(self.embedding_width)}. {error}.") from None

    def predict_clips(self, clips: Sequence[Clip], wanted: Wanted | None = None) -> list[RecordingResult]:
        return predict_clips(self.profiler, clips, HeadFiles(), wanted)

    def rows(self, subjects: Sequence[Subject]) -> list[Row]:
        return [self._row(each, self.answers.whole(each.results)) for each in subjects]

    def timeline(self, subjects: Sequence[Subject]) -> list[Row]:
        """A row for each segment of speech, and one for each recording that cannot be used."""
        rows = []
        for subject in subjects:
            for result in subject.results:
                answers = [self.answers.whole([result])] if result.problem else self.answers.segments(result)
                rows += [self._row(subject, answer) for answer in answers]
        return rows

    def table(self, rows: Sequence[Row]) -> pd.DataFrame:
        answers = [*column_types(self.targets), "seconds", "synthetic_model", "error", "speech_seconds", "warnings"]
        if self.embedding_width:
            answers = [name for name in answers if name not in ("seconds", "speech_seconds")]
        names = ("path", "speaker", "start", "end", "channel", "clips", "unusable")
        given = [name for name in names if name not in answers and any(name in row for row in rows)]
        table = pd.DataFrame([flatten(row, self.targets) for row in rows], columns=[*given, *answers])
        has_gaps = "channel" in given and table["channel"].hasnans
        return table.astype({"channel": "Int64"}) if has_gaps else table

    def _predict_array(self, embeddings: np.ndarray, *, per_speaker: bool) -> pd.DataFrame:
        if not self.embedding_width:
            raise PlatformError(f"{self.name} reads audio files, and takes their paths, not an array")
        if per_speaker:
            raise PlatformError("an array names no speakers: give a table with the columns embedding and speaker")
        results = predict_embeddings(self.profiler, list(np.atleast_2d(embeddings)))
        return self.table(self.rows([Subject({}, [each]) for each in results]))

    def _row(self, subject: Subject, answer: Row) -> Row:
        return subject.identity | answer | {"synthetic_model": self.profiler.ensemble.synthetic}

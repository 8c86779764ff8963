"""From paths to rows, the same for a registered model and for an exported one. Needs no torch."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.prediction.inputs import Clip, Inputs, find_inputs
from speaker_trainers.inference.ensemble import Ensemble
from speaker_trainers.inference.listening import Recording
from speaker_trainers.inference.recordings import RecordingResult, Wanted
from speaker_trainers.inference.rows import Answers, Row, column_types, flatten

if TYPE_CHECKING:
    import pandas as pd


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


def results_of(
    clips: Sequence[Clip], predict: Callable[[list[Recording]], list[RecordingResult]]
) -> list[RecordingResult]:
    """One for each clip. `predict` is given those that have no problem yet."""
    usable = [clip for clip in clips if not clip.problem]
    predicted = iter(predict([Recording(Path(c.path), c.start, c.end, c.channel, c.speaker) for c in usable]))
    return [RecordingResult(problem=clip.problem) if clip.problem else next(predicted) for clip in clips]


class LoadedModel(ABC):
    """A model that is ready to predict. A subclass says how it is loaded and how it runs on clips."""

    def __init__(self, name: str, ensemble: Ensemble, card_json: str | bytes, home: Home) -> None:
        """Audio that lies inside a table is unpacked into `home`."""
        self.name, self.ensemble, self._home = name, ensemble, home
        self.targets = ensemble.targets
        # 0 for a model that reads audio.
        self.embedding_width = ensemble.embedding_width
        self.answers = Answers(ensemble, card_json)

    @abstractmethod
    def predict_clips(self, clips: Sequence[Clip], wanted: Wanted | None = None) -> list[RecordingResult]: ...

    @property
    def remarks(self) -> list[str]:
        """What a person should know who reads its answers."""
        if self.ensemble.synthetic:
            return ["This model learned from synthetic voices: its answers say nothing about real speakers."]
        return []

    def find_inputs(self, paths: Sequence[str | Path], *, per_speaker: bool = False) -> Inputs:
        return find_inputs(paths, self._home, per_speaker=per_speaker)

    def rows_of(self, inputs: Inputs, wanted: Wanted, *, per_speaker: bool) -> list[Row]:
        subjects = subjects_of(inputs.clips, self.predict_clips(inputs.clips, wanted), per_speaker=per_speaker)
        return self.timeline(subjects) if wanted.turns else self.rows(subjects)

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

    def columns(self, rows: Sequence[Row]) -> list[str]:
        """Of a table of these rows: first what tells them apart, then the answers."""
        answers = [*column_types(self.targets), "seconds", "synthetic_model", "error", "speech_seconds", "warnings"]
        if self.embedding_width:
            answers = [name for name in answers if name not in ("seconds", "speech_seconds")]
        names = ("path", "speaker", "start", "end", "channel", "clips", "unusable")
        return [name for name in names if name not in answers and any(name in row for row in rows)] + answers

    def table(self, rows: Sequence[Row]) -> "pd.DataFrame":
        """The rows with the columns that a CSV file has. Needs pandas."""
        import pandas as pd

        table = pd.DataFrame([flatten(row, self.targets) for row in rows], columns=self.columns(rows))
        has_gaps = "channel" in table and "channel" not in self.targets and table["channel"].hasnans
        return table.astype({"channel": "Int64"}) if has_gaps else table

    def _row(self, subject: Subject, answer: Row) -> Row:
        return subject.identity | answer | {"synthetic_model": self.ensemble.synthetic}

"""A model's outputs for whole recordings and for each turn in them, with a few minutes of audio in memory at a time.

Needs no torch: any `Predictor` will do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Protocol

import numpy as np

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.faults import UnusableAudio
from speaker_trainers.audio.sides import Side
from speaker_trainers.audio.speech import Speech, detecting_with
from speaker_trainers.audio.turns import SpeakerTally, Turn, find_turns
from speaker_trainers.errors import Diverged, UserPartError
from speaker_trainers.inference.ensemble import Ensemble, Outputs
from speaker_trainers.inference.listening import Recording, speaking_sides, windows

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

NO_SPEECH = "no speech"
_SECONDS_AT_ONCE = 120.0
# One speaker's clips stay together up to this much, for models that normalise by speaker.
_SECONDS_OF_ONE_SPEAKER = 600.0
# A side of a call, or a lone turn, with less speech than this is heard without its pauses, whatever the model.
_MOSTLY_SPEECH = 0.75
# A mean has settled after this many windows with speech. Of later ones, one in so many stands for the others.
_WINDOWS_HEARD_IN_FULL, _LATER_ONE_IN = 5, 3


class Predictor(Protocol):
    """What prediction needs of a model. `Profiler` and `ExportedModel` are such."""

    ensemble: Ensemble
    # The speech detector, if the model brings its own.
    detector: "InferenceSession | None"

    def outputs(self, clips: Sequence[Audio], speakers: Sequence[int]) -> Outputs: ...


@dataclass(frozen=True)
class Wanted:
    """Which outputs to work out for each recording."""

    whole: bool = True
    turns: bool = False
    # Whether channels that hold different people get results of their own, instead of being mixed.
    by_channel: bool = False


@dataclass
class MeanOutputs:
    """The mean of a model's outputs over some speech."""

    outputs: Outputs = field(default_factory=dict)
    speech_seconds: float = 0.0
    weight: float = 0.0

    def add(self, outputs: Outputs, weight: float) -> None:
        self.weight += weight
        for task, values in outputs.items():
            mean = self.outputs.get(task, 0.0)
            self.outputs[task] = mean + (values - mean) * (weight / self.weight)


@dataclass
class TurnResult(MeanOutputs):
    """What a model made of one voice's turn."""

    # [stretches, 2]: the start and end of each stretch of speech, in seconds from the start of the file.
    stretches: np.ndarray = field(kw_only=True)


@dataclass
class RecordingResult(MeanOutputs):
    """What a model made of one recording: a row of outputs per task, or the problem with the audio."""

    seconds: float = 0.0
    problem: str = ""
    several_speakers: bool = False
    turns: list[TurnResult] = field(default_factory=list)
    # If there are any, they stand in place of everything else.
    by_channel: dict[int, "RecordingResult"] = field(default_factory=dict)


def predict_recordings(
    model: Predictor, recordings: Sequence[Recording], wanted: Wanted | None = None
) -> list[RecordingResult]:
    """One result for each recording, in order."""
    first_of_speaker: dict[str | int, int] = {}
    speakers = [first_of_speaker.setdefault(each.speaker or number, number) for number, each in enumerate(recordings)]
    run = _Run(model, wanted or Wanted(), first_free_speaker=len(recordings))
    # Samples may be absurdly large. Such a recording gets a reason instead of NumPy's warnings.
    with np.errstate(all="ignore"), detecting_with(model.detector):
        order = np.argsort(speakers, kind="stable").tolist()
        results = {number: run.read(recordings[number], speakers[number]) for number in order}
        run.flush()
    return [results[number] for number in range(len(recordings))]


@dataclass(frozen=True)
class _Clip:
    """Audio that waits for the model, and where its outputs go."""

    audio: Audio
    speaker: int
    recording: RecordingResult
    # Each with the clip's weight in it.
    destinations: list[tuple[MeanOutputs, float]] = field(default_factory=list)


class _Run:
    """Reads recordings one by one, and passes their clips to the model in batches."""

    def __init__(self, model: Predictor, wanted: Wanted, first_free_speaker: int) -> None:
        self._model, self._wanted = model, wanted
        self._new_speakers = count(first_free_speaker)
        self._waiting: list[_Clip] = []

    def read(self, recording: Recording, speaker: int) -> RecordingResult:
        """The result is only complete after `flush`."""
        sides = speaking_sides(recording, self._model.ensemble)
        if sides and self._wanted.by_channel:
            by_channel = {side.channel: self._read_mono(recording, next(self._new_speakers), side) for side in sides}
            return RecordingResult(by_channel=by_channel)
        result = self._read_mono(recording, speaker, None)
        result.several_speakers |= bool(sides)
        return result

    def flush(self) -> None:
        if self._waiting:
            self._predict(self._waiting)
        self._waiting = []

    def _read_mono(self, recording: Recording, speaker: int, side: Side | None) -> RecordingResult:
        result, tally, numbers = RecordingResult(), SpeakerTally(), count()
        try:
            for start, window in windows(recording, side):
                result.seconds += window.seconds
                speech = self._model.ensemble.speech_in(window)
                if not speech.seconds:
                    continue
                result.speech_seconds += speech.seconds
                turns = find_turns(window, speech) if self._wanted.turns or not tally.is_certain else []
                if not tally.is_certain:
                    tally.add(turns)
                self._make_room(result, speaker)

                is_mostly_speech = speech.seconds >= _MOSTLY_SPEECH * window.seconds
                audio = window.only(speech.stretches) if side and not is_mostly_speech else window
                whole = _Clip(audio, speaker, result)
                if self._wanted.whole and (weight := self._weight(next(numbers), audio, speech)):
                    whole.destinations.append((result, weight))
                if self._wanted.turns:
                    is_one_turn = len(turns) == 1 and (is_mostly_speech or side is not None)
                    self._add_turns(result, start, window, turns, same_as=whole if is_one_turn else None)
                if whole.destinations:
                    self._waiting.append(whole)
        except UnusableAudio as reason:
            result.problem = str(reason)
        if not result.problem and not result.speech_seconds:
            result.problem = NO_SPEECH
        result.several_speakers = tally.has_several
        return result

    def _weight(self, number: int, audio: Audio, speech: Speech) -> float:
        """In its recording's mean, of the window with speech that has this number. 0 if the model need not hear it."""
        # Format 1 heard every window and weighted it by its length, and such models keep their numbers.
        if self._model.ensemble.format == 1:
            return audio.seconds
        if number < _WINDOWS_HEARD_IN_FULL:
            return speech.seconds
        is_middle_of_its_group = (number - _WINDOWS_HEARD_IN_FULL) % _LATER_ONE_IN == _LATER_ONE_IN // 2
        return speech.seconds * _LATER_ONE_IN if is_middle_of_its_group else 0.0

    def _add_turns(
        self, result: RecordingResult, start: float, window: Audio, turns: list[Turn], same_as: _Clip | None
    ) -> None:
        """`same_as` is a clip that already holds the window's only turn."""
        for turn in turns:
            own = TurnResult(speech_seconds=float(np.diff(turn.stretches).sum()), stretches=turn.stretches + start)
            result.turns.append(own)
            if same_as:
                same_as.destinations.append((own, 1.0))
            else:
                self._waiting.append(_Clip(window.only(turn.stretches), next(self._new_speakers), result, [(own, 1.0)]))

    def _make_room(self, result: RecordingResult, speaker: int) -> None:
        last = self._waiting[-1] if self._waiting else None
        is_same_speaker = last is not None and last.recording is not result and last.speaker == speaker
        limit = _SECONDS_OF_ONE_SPEAKER if is_same_speaker else _SECONDS_AT_ONCE
        if sum(clip.audio.seconds for clip in self._waiting) >= limit:
            self.flush()

    def _predict(self, clips: list[_Clip]) -> None:
        try:
            outputs = self._model.outputs([clip.audio for clip in clips], [clip.speaker for clip in clips])
        # A user's own feature or encoder may fail on one clip, which must not cost the others their answers.
        except (Diverged, UserPartError) as error:
            if len(clips) == 1:
                clips[0].recording.problem = "samples out of range" if isinstance(error, Diverged) else str(error)
            else:
                for clip in clips:
                    self._predict([clip])
            return
        for row, clip in enumerate(clips):
            for destination, weight in clip.destinations:
                destination.add({task: values[row] for task, values in outputs.items()}, weight)

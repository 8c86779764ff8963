"""Outputs for recordings of any length, with only a few minutes of audio in memory at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from speaker_trainers.audio.decoding import Audio, decode_windows
from speaker_trainers.audio.faults import NoSound, UnusableAudio, reason_for
from speaker_trainers.errors import Diverged
from speaker_trainers.inference.ensemble import Outputs
from speaker_trainers.inference.profiler import Profiler

# A recording up to this long is read whole, exactly as evaluation reads a clip.
WINDOW_SECONDS = 120.0
_SECONDS_AT_ONCE = 120.0
# One speaker's clips stay together up to this much, for models that normalise by speaker.
_SECONDS_OF_ONE_SPEAKER = 600.0


class RecordingTooLong(ValueError):
    pass


@dataclass(frozen=True)
class Recording:
    source: Path | bytes
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    # Empty where it is not known.
    speaker: str = ""
    # In seconds, a multiple of the window. A recording that goes on past it raises RecordingTooLong.
    longest: float | None = None


@dataclass
class RecordingResult:
    """What a model made of one recording: a row of outputs per task, or the problem with the audio."""

    outputs: Outputs = field(default_factory=dict)
    seconds: float = 0.0
    problem: str = ""

    def add(self, outputs: Outputs, seconds: float) -> None:
        """Keeps the mean over windows, each weighted by its length."""
        self.seconds += seconds
        for task, values in outputs.items():
            mean = self.outputs.get(task, 0.0)
            self.outputs[task] = mean + (values - mean) * (seconds / self.seconds)


def windows(recording: Recording) -> Iterator[Audio]:
    """Silent windows are passed over. Raises UnusableAudio, perhaps after some have been yielded."""
    has_sound, reason = False, ""
    decoded = decode_windows(
        recording.source, WINDOW_SECONDS, start=recording.start, end=recording.end, channel=recording.channel
    )
    try:
        for number, window in enumerate(decoded):
            if recording.longest is not None and number * WINDOW_SECONDS >= recording.longest:
                raise RecordingTooLong(f"a recording is longer than the limit of {recording.longest} seconds")
            try:
                window.require_sound()
            except NoSound as nothing:
                reason = reason or str(nothing)
            else:
                has_sound = True
                yield window
    # Nothing here is remembered, so a failure that may pass is that recording's reason too, and spares the others.
    except OSError as error:
        raise UnusableAudio(reason_for(error)) from None
    except MemoryError:
        raise UnusableAudio("not enough memory to read it") from None
    if not has_sound:
        raise UnusableAudio(reason)


def predict_recordings(profiler: Profiler, recordings: Sequence[Recording]) -> list[RecordingResult]:
    results = [RecordingResult() for _ in recordings]
    first_of_speaker: dict[str | int, int] = {}
    speakers = [first_of_speaker.setdefault(each.speaker or number, number) for number, each in enumerate(recordings)]
    waiting: list[tuple[int, Audio]] = []

    def run(batch: list[tuple[int, Audio]]) -> None:
        try:
            with np.errstate(all="ignore"):
                outputs = profiler.outputs([audio for _, audio in batch], [speakers[number] for number, _ in batch])
        except Diverged:
            if len(batch) == 1:
                results[batch[0][0]].problem = "samples out of range"
            else:
                for each in batch:
                    run([each])
            return
        for row, (number, audio) in enumerate(batch):
            results[number].add({task: values[row] for task, values in outputs.items()}, audio.seconds)

    for number in np.argsort(speakers, kind="stable").tolist():
        try:
            for window in windows(recordings[number]):
                stays = waiting and waiting[-1][0] != number and speakers[waiting[-1][0]] == speakers[number]
                limit = _SECONDS_OF_ONE_SPEAKER if stays else _SECONDS_AT_ONCE
                if sum(audio.seconds for _, audio in waiting) >= limit:
                    run(waiting)
                    waiting = []
                waiting.append((number, window))
        except UnusableAudio as reason:
            results[number].problem = str(reason)
    if waiting:
        run(waiting)
    return [RecordingResult(problem=each.problem) if each.problem else each for each in results]


def mean_profile(profiler: Profiler, results: Sequence[RecordingResult]) -> dict[str, Any]:
    """Of usable recordings, each counting once."""
    tasks = profiler.ensemble.targets
    return profiler.ensemble.read(
        {task: np.mean([each.outputs[task] for each in results], axis=0)[None] for task in tasks}
    )[0]

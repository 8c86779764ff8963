"""Reads a recording of any length for prediction: its channels that hold different people, and its windows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from speaker_trainers.audio.decoding import Audio, decode_windows, open_track
from speaker_trainers.audio.faults import NoSound, UnusableAudio, reason_for
from speaker_trainers.audio.sides import Side, find_sides
from speaker_trainers.inference.ensemble import Ensemble

# A recording up to this long is read whole, exactly as evaluation reads a clip.
WINDOW_SECONDS = 120.0
# Most channels show within this long that someone speaks on them.
_GLIMPSE_SECONDS = 20.0


class RecordingTooLong(ValueError):
    """A recording is longer than the caller allows."""


@dataclass(frozen=True)
class Recording:
    """An audio file or its bytes, or a part of one."""

    source: Path | bytes
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    # Empty where it is not known.
    speaker: str = ""
    # In seconds, a multiple of the window. A recording that goes on past it raises RecordingTooLong.
    longest: float | None = None


def windows(
    recording: Recording, side: Side | None = None, seconds: float | None = None
) -> Iterator[tuple[float, Audio]]:
    """Each window that is not silent, after its start in the file. Raises UnusableAudio, perhaps after some."""
    has_sound, reason, seconds = False, "", seconds or WINDOW_SECONDS
    channel = side.channel if side else recording.channel
    decoded = decode_windows(recording.source, seconds, start=recording.start, end=recording.end, channel=channel)
    try:
        for number, window in enumerate(decoded):
            if recording.longest is not None and number * seconds >= recording.longest:
                raise RecordingTooLong(f"a recording is longer than the limit of {recording.longest} seconds")
            heard = side.without_crosstalk(window, number * seconds) if side else window
            try:
                heard.require_sound()
            except NoSound as nothing:
                reason = reason or str(nothing)
            else:
                has_sound = True
                yield (recording.start or 0.0) + number * seconds, heard
    # Nothing here is remembered, so a failure that may pass is that recording's reason too, and spares the others.
    except OSError as error:
        raise UnusableAudio(reason_for(error)) from None
    except MemoryError:
        raise UnusableAudio("not enough memory to read it") from None
    if not has_sound:
        raise UnusableAudio(reason)


def speaking_sides(recording: Recording, ensemble: Ensemble) -> list[Side]:
    """The channels on which different people speak: none, or at least two."""
    if recording.channel is not None:
        return []
    start, end = recording.start or 0.0, recording.end
    if recording.longest is not None:
        end = min(end or float("inf"), start + recording.longest)
    try:
        with open_track(recording.source, start) as track:
            sides = find_sides(track.blocks(start, end), track.rate) if track.channels > 1 else []
    # Reading the mix of its channels meets the same fault, and reports it.
    except (UnusableAudio, OSError, MemoryError):
        return []
    speaking = [side for side in sides if _has_speech(recording, side, ensemble)]
    return speaking if len(speaking) > 1 else []


def _has_speech(recording: Recording, side: Side, ensemble: Ensemble) -> bool:
    try:
        return any(ensemble.speech_in(window).seconds for _, window in windows(recording, side, _GLIMPSE_SECONDS))
    except UnusableAudio:
        return False

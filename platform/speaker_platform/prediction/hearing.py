"""Runs a model over clips, on whichever machine this is."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from speaker_platform.errors import PlatformError
from speaker_platform.gpus import verdicts_folder
from speaker_platform.prediction.inputs import Clip
from speaker_platform.preparation.head_files import HeadFiles
from speaker_trainers.inference.description import UnreadableModel
from speaker_trainers.inference.profiler import Profiler
from speaker_trainers.inference.recordings import Heard, Recording, listen


def load_profiler(folder: Path, name: str) -> Profiler:
    try:
        return Profiler(folder, verdicts_folder())
    except UnreadableModel as error:
        raise PlatformError(f"{name}: {error}") from error


def hear(profiler: Profiler, clips: Sequence[Clip], files: HeadFiles) -> list[Heard]:
    heard = [Heard(problem=clip.problem) for clip in clips]
    recordings: dict[int, Recording] = {}
    with ExitStack() as borrowed:
        here: dict[str, Path] = {}
        for number, clip in enumerate(clips):
            if clip.problem:
                continue
            try:
                if clip.path not in here:
                    here[clip.path] = borrowed.enter_context(files.borrowed(Path(clip.path)))
            except OSError:
                heard[number].problem = "unreadable file"
            else:
                recordings[number] = Recording(here[clip.path], clip.start, clip.end, clip.channel, clip.speaker)
        for number, result in zip(recordings, listen(profiler, list(recordings.values())), strict=True):
            heard[number] = result
    return heard

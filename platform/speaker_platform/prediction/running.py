"""Runs a model over clips: in this process, or with Ray Data on this machine or the cluster that RAY_ADDRESS names."""

import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import filelock

from speaker_platform.errors import PlatformError
from speaker_platform.files import digest_file
from speaker_platform.gpus import verdicts_folder
from speaker_platform.prediction.answering import results_of
from speaker_platform.prediction.inputs import Clip
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.search.workers.runtime import Hardware, ray_session
from speaker_trainers.errors import UserPartError, last_line
from speaker_trainers.inference.embeddings import predict_embeddings
from speaker_trainers.inference.formats import UnreadableModel
from speaker_trainers.inference.listening import Recording
from speaker_trainers.inference.profiler import Profiler
from speaker_trainers.inference.recordings import RecordingResult, Wanted, predict_recordings

_CLIPS_PER_TASK = 200
# Enough for every core to have work when the clips are few and long.
_FEWEST_TASKS = 64


def load_profiler(folder: Path, name: str, *, trust_code: bool = False) -> Profiler:
    try:
        return Profiler(folder, verdicts_folder(), trust_code=trust_code)
    except (UnreadableModel, UserPartError) as error:
        raise PlatformError(f"{name}: {error}") from error


def predict_clips(
    profiler: Profiler, clips: Sequence[Clip], files: HeadFiles, wanted: Wanted | None = None
) -> list[RecordingResult]:
    def predict(recordings: list[Recording]) -> list[RecordingResult]:
        if profiler.ensemble.embedding_width:
            return predict_embeddings(profiler, [each.source for each in recordings])
        return predict_recordings(profiler, recordings, wanted)

    with ExitStack() as borrowed:
        copies: dict[str, str] = {}

        def on_this_machine(clip: Clip) -> Clip:
            try:
                if clip.path not in copies:
                    copies[clip.path] = str(borrowed.enter_context(files.borrowed(Path(clip.path))))
            except OSError:
                return replace(clip, problem="unreadable file")
            return replace(clip, path=copies[clip.path])

        return results_of([clip if clip.problem else on_this_machine(clip) for clip in clips], predict)


def predict_with_ray(folder: Path, clips: Sequence[Clip], wanted: Wanted | None = None) -> list[RecordingResult]:
    import ray

    from speaker_platform.preparation.ray_data import as_row, cpu_tasks, dataset_of, item_of, without_renting_machines

    results: dict[int, RecordingResult] = {}
    with tempfile.TemporaryDirectory() as scratch, ray_session(Hardware(), uuid.uuid4().hex) as files:
        archive = _archived(folder, Path(scratch))

        def run(row: dict[str, Any]) -> dict[str, Any]:
            batch = item_of(row)
            profiler = _profiler(folder if files.are_here else _unpacked(archive, files))
            done = predict_clips(profiler, [*batch.values()], files, wanted)
            return as_row(dict(zip(batch, done, strict=True)))

        try:
            with without_renting_machines():
                for row in dataset_of(list(_batches(clips))).map(run, compute=cpu_tasks(None)).iter_rows():
                    results |= item_of(row)
        except ray.exceptions.RayError as error:
            raise PlatformError(f"prediction stopped: {last_line(error)}") from error
    return [results[number] for number in range(len(clips))]


def _batches(clips: Sequence[Clip]) -> Iterator[dict[int, Clip]]:
    """By their place in `clips`. A speaker's are only parted when they fill a batch by themselves."""
    size = min(_CLIPS_PER_TASK, len(clips) // _FEWEST_TASKS + 1)
    batch: dict[int, Clip] = {}
    last_speaker = ""
    for number, clip in sorted(enumerate(clips), key=lambda each: each[1].speaker):
        if len(batch) >= (2 * _CLIPS_PER_TASK if clip.speaker and clip.speaker == last_speaker else size):
            yield batch
            batch = {}
        batch[number], last_speaker = replace(clip, path=str(Path(clip.path).absolute())), clip.speaker
    yield batch


def _archived(folder: Path, scratch: Path) -> Path:
    """The same model gives the same bytes and so the same name, which lets a node keep just one copy."""
    with zipfile.ZipFile(archive := scratch / "model.zip", "w") as content:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            content.writestr(zipfile.ZipInfo(file.relative_to(folder).as_posix()), file.read_bytes())
    return archive.rename(archive.with_stem(digest_file(archive)))


def _unpacked(archive: Path, files: HeadFiles) -> Path:
    copy = files.fetched(archive)
    folder = copy.with_suffix("")
    with filelock.FileLock(copy.with_suffix(".lock")):
        if not folder.exists():
            draft = copy.with_suffix(".draft")
            shutil.unpack_archive(copy, draft)
            draft.rename(folder)
    return folder


@lru_cache(maxsize=1)
def _profiler(folder: Path) -> Profiler:
    """Ray reuses its processes, so each loads the model once. The driver has already asked for any consent."""
    return load_profiler(folder, "the model", trust_code=True)

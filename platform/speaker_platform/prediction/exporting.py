"""Exports a model, and writes the file only if it answers as the model does."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.corpora import demo
from speaker_platform.corpora.text import counted
from speaker_platform.errors import PlatformError
from speaker_platform.files import write_atomically
from speaker_platform.home import Home
from speaker_platform.prediction.inputs import Clip, find_inputs
from speaker_platform.prediction.model import Model
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_platform.search.selection.verifying import MOST_GAP, MOST_MEAN_GAP, gaps_between
from speaker_platform.tracking.misscored import score_warning
from speaker_platform.tracking.packaging import package_export
from speaker_trainers.audio.decoding import Audio, decode_windows
from speaker_trainers.audio.faults import UnusableAudio
from speaker_trainers.errors import NotExportable
from speaker_trainers.inference.calibration import uncertainty
from speaker_trainers.inference.exported import INPUT, RATE, ExportedModel, waveform_of
from speaker_trainers.tasks.constraints import TIMED_SECONDS

_MOST_CLIPS, _LONGEST_SECONDS = 20, 30.0
_TIMED_RUNS = 7
# A protobuf message ends at 2 GiB.
_MOST_BYTES = 2_000_000_000


@dataclass(frozen=True)
class CheckedClips:
    """The audio on which an export is compared with its model, and what to call it."""

    clips: list[Audio]
    description: str


@dataclass(frozen=True)
class Difference:
    """How far one task's exported answers are from the model's."""

    mean: float
    largest: float
    unit: str


@dataclass(frozen=True)
class Export:
    """A written file, and what was measured of it."""

    file: str
    bytes: int
    precision: str
    checked_on: str
    differences: dict[str, Difference]
    latency_ms: float
    synthetic_model: bool


def export(model: Model, out: Path, checked: CheckedClips, *, int8: bool, for_mlflow: bool = False) -> Export:
    """`out` is the ONNX file or, `for_mlflow`, a new folder in MLflow's format that holds it."""
    if sum(path.stat().st_size for path in model.folder.rglob("*.safetensors")) > _MOST_BYTES:
        raise PlatformError(f"{model.name} cannot be exported: its weights are over 2 GB, the limit of one ONNX file")
    from speaker_trainers.export.model import export_model  # The exporter takes seconds to import.

    try:
        graph = export_model(model.profiler, model.card.model_dump_json(), int8=int8)
    except NotExportable as error:
        raise PlatformError(f"{model.name} cannot be exported: {error}") from error
    if warning := score_warning(model.folder):
        graph.metadata_props.add(key="score_warning", value=warning)
    content = graph.SerializeToString()
    exported = ExportedModel(content)
    differences = _compare(model, exported, checked, int8=int8)
    latency = _latency_ms(exported, checked.clips)
    if for_mlflow:
        _write_package(model, content, out)
    else:
        write_atomically(out, content)
    precision, synthetic = exported.metadata["precision"], exported.ensemble.synthetic
    return Export(str(out), len(content), precision, checked.description, differences, latency, synthetic)


def _write_package(model: Model, content: bytes, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
        file, packaged = Path(scratch, "model.onnx"), Path(scratch, "packaged")
        file.write_bytes(content)
        package_export(file, model.ensemble, model.card, packaged)
        packaged.rename(out)


def clips_to_check(model: Model, home: Home, paths: Sequence[str] | None) -> CheckedClips:
    """The user's audio; or else test clips, whose labels are not read; or else synthetic voices."""
    if paths:
        clips = list(_with_speech(model, find_inputs(paths, home).clips))
        if not clips:
            raise PlatformError(f"--check found no usable speech in {', '.join(paths)}")
        return CheckedClips(clips, f"{counted(len(clips), 'clip')} of yours")
    if clips := list(_with_speech(model, _test_clips(model, home))):
        return CheckedClips(clips, counted(len(clips), "held-out clip"))
    random = np.random.default_rng(0)
    people = [(female, age) for female in (False, True) for age in (20, 40, 65)]
    voices = [demo.draw_voice(random, female=female, age=age, height_cm=170, dialect=0) for female, age in people]
    made = [Audio(demo.speak(voice, 3.0, random).astype(np.float32), RATE) for voice in voices]
    if clips := [each for each in made if model.profiler.ensemble.speech_in(each).seconds]:
        return CheckedClips(clips, f"{counted(len(clips), 'synthetic clip')}, as its test clips are not here")
    raise PlatformError(f"the test clips of {model.name} are not here: name some speech to compare on with --check")


def _test_clips(model: Model, home: Home) -> list[Clip]:
    folder = SearchFolder.named(home, model.card.search)
    if not folder.clips.exists() or not folder.journal.exists():
        return []
    prepared = JournalReader(folder).read().prepared
    if prepared is None or prepared.split_fingerprint != model.card.data.split_fingerprint:
        return []
    table = pd.read_parquet(folder.clips).query("split == 'test'").reindex(columns=["path", "start", "end", "channel"])
    rows = table.astype({"channel": "Int64"}).astype(object).where(table.notna(), None).to_dict("records")
    return [Clip(**row) for row in rows]


def _with_speech(model: Model, clips: Sequence[Clip]) -> Iterator[Audio]:
    """The start of some of the clips, spread evenly."""
    for clip in clips[:: max(-(-len(clips) // _MOST_CLIPS), 1)]:
        windows = decode_windows(
            Path(clip.path), _LONGEST_SECONDS, start=clip.start, end=clip.end, channel=clip.channel
        )
        try:
            audio = next(windows)
            audio.require_sound()
        except (UnusableAudio, OSError, StopIteration):
            continue
        if model.profiler.ensemble.speech_in(audio).seconds:
            yield audio


def _compare(model: Model, exported: ExportedModel, checked: CheckedClips, *, int8: bool) -> dict[str, Difference]:
    """Raises if the answers, or the ends of their intervals, are further apart than a change of precision explains."""
    ensemble, answers = model.profiler.ensemble, [exported.answers(clip) for clip in checked.clips]
    seconds = np.array([ensemble.speech_in(clip).seconds for clip in checked.clips])
    outputs, differences = model.profiler.outputs(checked.clips), {}
    for task, target in ensemble.targets.items():
        detail = uncertainty(target, ensemble.calibration[task], outputs[task], seconds)
        expected = {task: detail} if target.classes else {task: outputs[task], f"{task}_interval": detail}
        for name, values in expected.items():
            found = np.concatenate([each[name] for each in answers])
            gaps = gaps_between({task: found}, {task: values}, {task: target})[task] / (1 if name == task else 2)
            scale, unit = (1.0, "probability") if target.classes else (target.deviation, "the label's units")
            difference = Difference(float(gaps.mean() * scale), float(gaps.max() * scale), unit)
            if not (gaps.mean() <= MOST_MEAN_GAP and gaps.max() <= MOST_GAP):
                advice = " Try without --int8." if int8 else ""
                raise PlatformError(
                    f"nothing was written, because the export of {model.name} does not answer as the model does: on "
                    f"{checked.description}, its {name} differs by {difference.mean:.2g} on average and "
                    f"{difference.largest:.2g} at most, in {unit}.{advice}"
                )
            differences[name] = difference
    return differences


def _latency_ms(exported: ExportedModel, clips: Sequence[Audio]) -> float:
    waveform = np.resize(np.concatenate([waveform_of(clip)[0] for clip in clips]), (1, TIMED_SECONDS * RATE))
    times = []
    for _ in range(_TIMED_RUNS):
        # The session runs on this thread alone, so its CPU time is the latency on a core that is not shared.
        start = time.thread_time()
        exported.session.run(None, {INPUT: waveform})
        times.append(time.thread_time() - start)
    return 1000 * float(np.median(times))

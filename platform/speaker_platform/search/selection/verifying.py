"""The last check before a model is registered: as a user loads it, does it answer what was scored? Reads no label."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speaker_platform.corpora.segments import Segment
from speaker_platform.errors import PlatformError, Unresumable
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.record import events
from speaker_platform.scratch import scratch_folder
from speaker_platform.search.fits import Fits
from speaker_trainers.inference.ensemble import Ensemble, Outputs, blend
from speaker_trainers.tasks.targets import Target

SAMPLE_FILES = 6
# Long clips take an encoder longer, so fewer of them are tried.
_SAMPLE_SECONDS, _FEWEST_FILES = 40.0, 3
# Gaps are in probability, or for a number, in deviations of its labels. With ridge heads on Whisper-tiny, bfloat16
# against float32 made gaps of 0.004 on average and 0.01 at most; two different speakers are 0.3 to 0.9 apart.
MOST_MEAN_GAP, MOST_GAP = 0.05, 0.2
# Beyond this, `predict` averages windows, whereas scoring reads the clip whole.
WHOLE_SECONDS = 120.0


def get_ready_to_verify(fits: Fits, model: events.Chosen) -> None:
    """Has a worker import what an encoder needs, which takes seconds, while this process writes the model."""
    if any(each.uses_encoder for member in model.members for each in fits.config(member.as_fit()).extractions()):
        fits.pool.begin(_import_encoders)


def _import_encoders(_: HeadFiles) -> None:
    importlib.import_module("speaker_trainers.features.encoders.whisper")


def refuse_unless_as_scored(fits: Fits, model: events.Chosen, folder: Path) -> None:
    """Loads the model in `folder` and predicts a few test files with it, one at a time."""
    rows, targets = _sample(fits), Ensemble.load(folder).targets
    clips = fits.folds.recordings.iloc[rows]
    files = [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
    # In a worker, because it has torch loaded already.
    answers = fits.pool.run(_predict_singly, folder, files, clips.to_dict("records"))
    if isinstance(answers, str):
        raise PlatformError(f"the model was not registered, because it fails as a user would load it: {answers}")
    members = fits.outputs([(member.as_fit(), rows) for member in model.members])
    gaps = [gaps_between(answers, blend(members, [member.shares for member in model.members]), targets)]
    if fits.journal.record.test_of(model.model):
        table = pd.read_parquet(fits.journal.folder.predictions(model.model, "test")).set_index("utterance")
        gaps.append(gaps_from_table(answers, table.loc[clips["utterance"]], targets))
    for each in gaps:
        if difference := _difference(each, clips, targets):
            raise Unresumable(
                f"the model was not registered, because it does not predict what was scored: {difference}. Its "
                "weights, its encoder or the features have changed since it was scored; search again with a new --name."
            )


def refuse_unless_as_tested(fits: Fits, model: events.Chosen, other_corpus: str) -> None:
    """The search's weights must still give the model's stored test predictions, or they are no longer its version's.

    Checked every time, since an earlier command may have been the one that trained them again.
    """
    rows = _sample(fits)
    clips = fits.folds.recordings.iloc[rows]
    members = fits.outputs([(member.as_fit(), rows) for member in model.members])
    answers = blend(members, [member.shares for member in model.members])
    targets = {task: target for task, target in fits.folds.targets(fits.folds.development).items() if task in answers}
    table = pd.read_parquet(fits.journal.folder.predictions(model.model, "test")).set_index("utterance")
    if difference := _difference(gaps_from_table(answers, table.loc[clips["utterance"]], targets), clips, targets):
        raise Unresumable(
            f"{other_corpus} was not scored, because the search's weights no longer predict what the registered model "
            f"was scored on: {difference}. They were lost and trained again, or this release makes their features "
            "differently. The registered model is unchanged; search again with a new --name and this --test-on."
        )


def _difference(gaps: Mapping[str, np.ndarray], clips: pd.DataFrame, targets: Mapping[str, Target]) -> str:
    """The worst clip of the first task whose gaps are too wide, in words. Empty if there is none."""
    for task, gap in gaps.items():
        if not (gap.mean() <= MOST_MEAN_GAP and gap.max() <= MOST_GAP):
            worst, target = int(gap.argmax()), targets[task]
            size = f"{gap[worst]:.2f} in probability" if target.classes else f"{gap[worst] * target.deviation:.3g}"
            return f"for {clips['path'].iloc[worst]} alone, its {task} differs by {size}"
    return ""


def gaps_between(answers: Outputs, scored: Outputs, targets: Mapping[str, Target]) -> dict[str, np.ndarray]:
    """By task, how far each clip's outputs are from those that scoring gives."""
    gaps = {}
    for task, target in targets.items():
        distances = np.abs(answers[task] - scored[task]).sum(axis=1)
        gaps[task] = distances / 2 if target.classes else distances / target.deviation
    return gaps


def gaps_from_table(answers: Outputs, table: pd.DataFrame, targets: Mapping[str, Target]) -> dict[str, np.ndarray]:
    """The same for stored predictions. Another class counts by its lead, since rounding may tip a near tie."""
    gaps = {}
    for task, target in targets.items():
        scored, outputs = target.encode(table[f"{task}_predicted"]), answers[task]
        if target.classes:
            gaps[task] = (outputs.max(axis=1) - outputs[np.arange(len(outputs)), scored.astype(int)]) / 2
        else:
            gaps[task] = np.abs(outputs[:, 0] - scored) / target.deviation
    return gaps


def _sample(fits: Fits) -> np.ndarray:
    """Test rows, spread evenly over the split and so over its speakers."""
    rows = fits.folds.test
    seconds = fits.folds.recordings["seconds"].to_numpy()[rows]
    rows = rows[seconds <= max(WHOLE_SECONDS, seconds.min())]
    sample = rows[np.unique(np.linspace(0, len(rows) - 1, SAMPLE_FILES).round().astype(int))]
    is_within = fits.folds.recordings["seconds"].to_numpy()[sample].cumsum() <= _SAMPLE_SECONDS
    return sample[: max(_FEWEST_FILES, is_within.sum())]


def _predict_singly(head: HeadFiles, folder: Path, files: list[Path], clips: list[dict[str, Any]]) -> Outputs | str:
    """Runs in a worker. Returns each clip's outputs, or what went wrong."""
    from speaker_trainers.inference.profiler import Profiler

    try:
        with ExitStack() as copies:
            if not head.are_here:
                original, folder = folder, copies.enter_context(scratch_folder())
                for file in files:
                    (folder / file).parent.mkdir(parents=True, exist_ok=True)
                    (folder / file).write_bytes(head.call(Path.read_bytes, original / file))
            answers = list(_answers(Profiler(folder, trust_code=True), head, clips))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return {task: np.stack([answer[task] for answer in answers]) for task in answers[0]}


def _answers(profiler: Any, head: HeadFiles, clips: list[dict[str, Any]]) -> Iterator[Outputs]:
    from speaker_trainers.audio.decoding import decode
    from speaker_trainers.audio.faults import UnusableAudio
    from speaker_trainers.inference.embeddings import predict_embeddings
    from speaker_trainers.inference.listening import Recording
    from speaker_trainers.inference.recordings import NO_SPEECH, RecordingResult, predict_recordings

    for clip in clips:
        start, end, channel = Segment.of(clip)
        with head.borrowed(Path(clip["path"])) as path:
            is_whole = clip["seconds"] <= WHOLE_SECONDS
            if profiler.ensemble.embedding_width:
                (result,) = predict_embeddings(profiler, [path])
            elif is_whole:
                (result,) = predict_recordings(profiler, [Recording(path, start, end, channel)])
            # Scoring reads any clip whole, and takes the corpus's word that it is speech.
            if not is_whole or result.problem == NO_SPEECH:
                outputs = profiler.outputs([decode(path, start=start, end=end, channel=channel)])
                result = RecordingResult({task: values[0] for task, values in outputs.items()})
        if result.problem:
            raise UnusableAudio(f"{clip['path']}: {result.problem}")
        yield result.outputs

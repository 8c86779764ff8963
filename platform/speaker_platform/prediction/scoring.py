"""Scores a registered model on labelled audio, just as a search scores its test split."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speaker_platform.corpora.age_groups import in_own_groups
from speaker_platform.corpora.corpus import Corpus, column_of
from speaker_platform.corpora.heard import HeardClips, without_heard
from speaker_platform.corpora.loading import load_test_corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.segments import Segment
from speaker_platform.corpora.tasks import task_names
from speaker_platform.corpora.text import counted, printable, some
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.prediction.inputs import Clip
from speaker_platform.prediction.model import Model
from speaker_platform.preparation.cache import check_audio
from speaker_platform.preparation.embeddings import require_input
from speaker_platform.reports.scores import prediction_table, score_table
from speaker_platform.search.selection.training_speech import heard_by
from speaker_trainers.audio.decoding import Audio, decode
from speaker_trainers.audio.faults import UnusableAudio
from speaker_trainers.errors import Diverged
from speaker_trainers.inference.ensemble import UNFAMILIARITY, Outputs

_SECONDS_AT_ONCE = 120.0


def heard_by_model(model: Model) -> HeardClips | None:
    """From its own file or, in format 1, from its search. None if that search is not in this home."""
    if heard := HeardClips.load(model.folder):
        return heard
    try:
        # Refuses another search that has since taken the name.
        model.reference.model()
        return heard_by(model.reference.folder, model.reference.record)
    except PlatformError:
        return None


def unheard_corpus(
    model: Model, heard: HeardClips | None, request: CorpusRequest, tasks: Sequence[str] | None, home: Home
) -> Corpus:
    """The usable clips, labelled in the model's classes. Its test split holds the speakers that it never heard."""
    if unknown := [task for task in task_names(tasks or list(model.targets)) if task not in model.targets]:
        raise PlatformError(
            f"{model.name} predicts {some(model.targets, 10)}, not {some(unknown)}. A new task needs a search."
        )
    classes = {task: target.classes for task, target in model.targets.items() if target.classes}
    corpus = load_test_corpus(request, home, tasks or list(model.targets), classes)
    try:
        require_input(corpus, model.embedding_width, home)
    except PlatformError as error:
        raise PlatformError(f"{some(corpus.request.data.values())}: {error}") from None
    corpus = keep_usable(corpus, check_audio(corpus.clips, home))
    corpus = _in_classes(corpus, classes, model.name)
    if heard is None or not heard.includes_search:
        note = (
            "This model does not record whom its search trained on, and that search is not in this home. If any of "
            "them speak here, the scores flatter it."
        )
        corpus = replace(corpus, notes=(*corpus.notes, note))
    return corpus if heard is None else without_heard(corpus, heard, "--data")


def _in_classes(corpus: Corpus, classes: dict[str, tuple[str, ...]], model: str) -> Corpus:
    """As in a search's own test split, a label outside the classes that were learned counts as missing."""
    clips, notes = corpus.clips, list(corpus.notes)
    if "age_group" in classes:
        groups = clips["age_group"]
        of_exact_ages = in_own_groups(clips["age"], pd.Series(classes["age_group"]))
        clips = clips.assign(age_group=groups.where(groups.isin(classes["age_group"]), of_exact_ages).fillna(groups))
    for task in (task for task in corpus.tasks if task in classes):
        labels = clips[column_of(task)].dropna()
        if len(unknown := labels[~labels.isin(classes[task])]):
            names = some(sorted(unknown.unique()))
            notes.append(f"{task}: {counted(len(unknown), 'clip')} of classes that the model lacks ({names}) left out.")
    corpus = replace(corpus, clips=clips, classes=classes, notes=tuple(notes))
    if tasks := tuple(task for task in corpus.tasks if corpus.labels[task].notna().any()):
        return replace(corpus, tasks=tasks)
    known = "; ".join(f"{task}: {some(classes[task], 10)}" for task in corpus.tasks)
    raise PlatformError(
        f"{some(corpus.request.data.values())} has no label among the classes of {model} ({known}). "
        "--map says what your codes mean."
    )


def labelled_rows(corpus: Corpus) -> np.ndarray:
    """The test rows that have any label."""
    return np.flatnonzero((corpus.clips["split"] == "test") & corpus.labels.notna().any(axis=1))


def decoded(clips: pd.DataFrame, most_seconds: float = np.inf) -> Iterator[Audio]:
    """The audio of clips that have been checked, or the beginning of each."""
    for clip in clips.to_dict("records"):
        start, end, channel = Segment.of(clip)
        if clip["seconds"] > most_seconds:
            end = (start or 0) + most_seconds
        try:
            yield decode(Path(clip["path"]), start=start, end=end, channel=channel)
        except UnusableAudio as reason:
            raise PlatformError(f"{printable(clip['path'])} has changed since it was checked: {reason}") from None


def score(model: Model, request: CorpusRequest, tasks: Sequence[str] | None, home: Home) -> dict[str, Any]:
    """What `platform score --json` prints."""
    heard, ensemble = heard_by_model(model), model.profiler.ensemble
    corpus = unheard_corpus(model, heard, request, tasks, home)
    rows = labelled_rows(corpus)
    clips, seconds, without_speech = corpus.clips.iloc[rows], None, 0
    if model.embedding_width:
        outputs = _outputs_for_embeddings(model, clips)
    else:
        outputs, speech_seconds = _outputs(model, decoded(clips))
        # A clip in which the detector finds nothing is heard whole.
        seconds = np.where(speech_seconds > 0, speech_seconds, clips["seconds"])
        without_speech = int((speech_seconds == 0).sum())
    targets = {task: target for task, target in model.targets.items() if task in corpus.tasks}
    table = prediction_table(corpus, rows, outputs, targets, ensemble.calibration, seconds)
    unheard = corpus.clips["speaker"][corpus.clips["split"] == "test"]
    return {
        "model": model.name,
        "corpus": corpus.name,
        "data": {source: str(path) for source, path in corpus.request.data.items()},
        "clips": len(rows),
        "speakers": table["speaker"].nunique(),
        "speakers_left_out": corpus.clips["speaker"].nunique() - unheard.nunique(),
        "training_speakers_known": heard is not None and heard.includes_search,
        "unseen_speakers": "speaker" not in targets,
        "unfamiliar_clips": int((outputs[UNFAMILIARITY] > 1).sum()) if UNFAMILIARITY in outputs else None,
        "clips_without_speech": without_speech,
        "synthetic_model": ensemble.synthetic,
        "synthetic_data": corpus.synthetic,
        "scores": score_table(table, targets),
        "notes": list(corpus.notes),
    }


def _outputs(model: Model, clips: Iterable[Audio]) -> tuple[Outputs, np.ndarray]:
    """Each clip is read whole and by itself. Also returns each one's seconds of speech."""
    parts, speech_seconds = [], []
    for batch in _batches(clips):
        try:
            parts.append(model.profiler.outputs(batch))
        except Diverged as error:
            raise PlatformError(f"{model.name} cannot be scored: {error}. Some samples are out of range.") from None
        speech_seconds += [model.profiler.ensemble.speech_in(clip).seconds for clip in batch]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}, np.array(speech_seconds)


def _outputs_for_embeddings(model: Model, clips: pd.DataFrame) -> Outputs:
    results = model.predict_clips([Clip(path) for path in clips["path"]])
    for path, result in zip(clips["path"], results, strict=True):
        if result.problem:
            raise PlatformError(f"{printable(path)} cannot be scored: {result.problem}")
    return {key: np.stack([result.outputs[key] for result in results]) for key in results[0].outputs}


def _batches(clips: Iterable[Audio]) -> Iterator[list[Audio]]:
    batch: list[Audio] = []
    for clip in clips:
        if sum(each.seconds for each in batch) >= _SECONDS_AT_ONCE:
            yield batch
            batch = []
        batch.append(clip)
    yield batch

"""Which tasks a corpus can teach, and which classes. Only training labels decide what is learned."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from speaker_platform.corpora.corpus import SPLITS, Corpus, column_of
from speaker_platform.corpora.labels import expectation
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.text import column_name, counted, some
from speaker_platform.errors import PlatformError

STANDARD_TASKS = ("age", "age_group", "gender", "accent", "height", "speaker")
_SYNONYMS = {"height_cm": "height", "sex": "gender"}


class _Unlearnable(Exception):
    pass


def task_names(tasks: Sequence[str]) -> tuple[str, ...]:
    """The tasks as a user typed them, in the platform's spelling and without repeats."""
    names = tuple(dict.fromkeys(_SYNONYMS.get(name, name) for name in map(column_name, tasks)))
    if not names:
        raise PlatformError("--tasks names no task.")
    if "speaker" in names and len(names) > 1:
        raise PlatformError(
            "The task speaker is tested on speakers heard in training, and the others on speakers never heard, "
            "so they cannot share a model. Run --tasks speaker as a search of its own."
        )
    return names


def label_column(name: str) -> str:
    """The column that a user means by a name such as Sex or height."""
    return column_of(_SYNONYMS.get(column_name(name), column_name(name)))


def fewest_speakers(speakers: pd.Series, request: CorpusRequest) -> int:
    """How many of these speakers a class needs. A small corpus could never meet the five asked of a large one."""
    return request.min_class_speakers or min(max(speakers.nunique() // 20, 1), 5)


def common_classes(labels: pd.Series, speakers: pd.Series, request: CorpusRequest) -> tuple[str, ...]:
    """The classes that have enough speakers to be learned."""
    sizes = speakers.groupby(labels).nunique()
    return tuple(sorted(sizes.index[sizes >= fewest_speakers(speakers, request)]))


def choose_learnable_tasks(corpus: Corpus) -> Corpus:
    """The corpus with the tasks that it can teach, and the classes of each.

    A default task that cannot be learned is dropped, with a note. One that the user asked for is an error.
    """
    if corpus.test_only:
        return corpus
    _require_every_split(corpus)
    tasks, classes, notes, refusals = [], {}, [], []
    for task in corpus.tasks:
        try:
            learned = _learned_classes(corpus, task)
        except _Unlearnable as cause:
            refusals.append(f"The task {task} cannot be learned: {cause}.")
            continue
        tasks.append(task)
        if learned:
            classes[task] = learned
            notes += _rare_class_notes(corpus, task, learned)
    lacks_a_task = corpus.needs_a_task and not tasks
    if refusals and (lacks_a_task or not corpus.tasks_are_defaults):
        raise PlatformError(f"{_place(corpus)}: " + " ".join(refusals) + " Choose what to learn with --tasks.")
    earlier = [note for note in corpus.notes if note not in corpus.task_notes]
    dropped = [f"{refusal} It is left out of the default tasks." for refusal in refusals]
    return replace(
        corpus, tasks=tuple(tasks), classes=classes, notes=(*earlier, *dropped, *notes), task_notes=tuple(notes)
    )


def _place(corpus: Corpus) -> str:
    return some(corpus.request.data.values(), 10)


def _require_every_split(corpus: Corpus) -> None:
    clips = corpus.clips
    if empty := [split for split in SPLITS if not (clips["split"] == split).any()]:
        size = f"{counted(clips['speaker'].nunique(), 'speaker')} and {counted(len(clips), 'usable clip')}"
        causes = corpus.left_out["reason"].value_counts()
        cause = f" The commonest reason for leaving clips out was: {causes.index[0]}." if len(causes) else ""
        raise PlatformError(
            f"{_place(corpus)} is too small to split: with {size}, nothing is left for {' or '.join(empty)}. "
            f"Train, validation and test each need a share of their own.{cause}"
        )


def _learned_classes(corpus: Corpus, task: str) -> tuple[str, ...]:
    """Empty for a number."""
    clips, labels = corpus.clips, corpus.clips[column_of(task)]
    _refuse_impossible_column(corpus, column_of(task))
    training = (clips["split"] == "train") & labels.notna()
    values = labels[training].unique()
    if len(values) == 0:
        only_groups = task == "age" and clips["age_group"].notna().any()
        raise _Unlearnable("no training clip has that label" + ("; there is only age_group" if only_groups else ""))
    if len(values) == 1:
        raise _Unlearnable(f"every labelled training clip has the same value, {some(values)}")
    classes: tuple[str, ...] = ()
    if task == "speaker":
        classes = tuple(sorted(values))
    elif labels.dtype != float:
        speakers = clips["speaker"][training]
        classes = common_classes(labels[training], speakers, corpus.request)
        if len(classes) < 2:
            fewest = fewest_speakers(speakers, corpus.request)
            raise _Unlearnable(f"fewer than two classes have {fewest} training speakers (--min-class-speakers)")
    labelled = set(clips["split"][labels.isin(classes) if classes else labels.notna()].unique())
    if lacking := [split for split in SPLITS if split not in labelled]:
        kind = "a label from the classes of training" if classes else "that label"
        raise _Unlearnable(f"no {' or '.join(lacking)} clip has {kind}; it needs more labelled speakers")
    return classes


def _refuse_impossible_column(corpus: Corpus, column: str) -> None:
    """Where most values are impossible the unit or the column is wrong, and the rest are not to be trusted."""
    masked = corpus.masked[corpus.masked["column"] == column]
    clips = corpus.clips[["utterance", column]][corpus.clips["split"] != "test"]
    values = masked["value"][masked["utterance"].isin(clips["utterance"])] if len(masked) else masked["value"]
    if len(values) > clips[column].count():
        raise _Unlearnable(
            f"most of its values are impossible ({some(values.unique())}); {expectation(column, values.unique())}"
        )


def _rare_class_notes(corpus: Corpus, task: str, learned: tuple[str, ...]) -> list[str]:
    labels = corpus.clips[column_of(task)]
    rare = labels[labels.notna() & ~labels.isin(learned)]
    if rare.empty:
        return []
    training = corpus.clips["speaker"][(corpus.clips["split"] == "train") & labels.notna()]
    fewest = counted(fewest_speakers(training, corpus.request), "training speaker")
    return [
        f"{task}: {counted(rare.nunique(), 'class')} with fewer than {fewest} ({some(sorted(rare.unique()))}) "
        f"will not be learned or scored; {counted(len(rare), 'clip')} count as unlabelled for this task."
    ]

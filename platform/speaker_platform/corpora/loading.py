"""From a request to a corpus: locate, read, validate, filter, split. The audio is checked later."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from speaker_platform.corpora.age_groups import HAS_ONLY_A_GROUP, parse_age_group
from speaker_platform.corpora.corpus import COLUMNS, PLACE, Corpus, are_embeddings, column_of
from speaker_platform.corpora.labelling import parse_own_target
from speaker_platform.corpora.labels import expectation
from speaker_platform.corpora.locations import last_given, locate, remember
from speaker_platform.corpora.readers import READERS
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.selection import balance_classes
from speaker_platform.corpora.sources import Part, first_example, read_source, with_broad_accents
from speaker_platform.corpora.splits.assignment import assign_splits
from speaker_platform.corpora.tasks import STANDARD_TASKS, choose_learnable_tasks, task_names
from speaker_platform.corpora.text import counted, map_distinct, printable, some
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home


def load_corpus(
    request: CorpusRequest, home: Home, tasks: Sequence[str] | None = None, *, needs_a_task: bool = True
) -> Corpus:
    """Reads, validates, filters and splits a corpus. No audio is opened.

    Without `tasks`, it takes the corpus's defaults. If it supports none of those, that is an error when `needs_a_task`.
    """
    corpus = replace(_read(request, home, tasks), needs_a_task=needs_a_task)
    for name, path in corpus.request.data.items():
        remember(name, path, home)
    corpus = assign_splits(corpus)
    clips = with_broad_accents(corpus.clips) if len(request.sources) > 1 else corpus.clips
    clips, thinned = balance_classes(clips, request)
    corpus = replace(corpus, clips=clips, left_out=pd.concat([corpus.left_out, *thinned]))
    return choose_learnable_tasks(_tidied(corpus))


def load_test_corpus(
    request: CorpusRequest, home: Home, tasks: Sequence[str], classes: Mapping[str, Sequence[str]] | None = None
) -> Corpus:
    """Every clip as test, for those of `tasks` that the corpus has labels for.

    Given the model's `classes` (those of the corpus it was trained on), labels are read as it knows them.
    """
    corpus = _read(request, home, tasks, lenient=True, classes=classes)
    labelled = tuple(task for task in corpus.tasks if corpus.labels[task].notna().any())
    lacking = [task for task in task_names(tasks) if task not in labelled]
    if not labelled:
        raise PlatformError(f"{some(corpus.request.data.values())} has no labels for {some(lacking, 10)} to test on.")
    for name, path in corpus.request.data.items():
        # A second table to test on must not become the one that the next search trains on.
        if last_given(name, home) is None:
            remember(name, path, home)
    clips, broadened = corpus.clips, with_broad_accents(corpus.clips)
    if classes and "accent" in classes:
        # Whichever names of accents the model knows more of.
        clips = max(clips, broadened, key=lambda each: each["accent"].isin(classes["accent"]).sum())
    elif len(request.sources) > 1:
        clips = broadened
    if classes and "age_group" in classes:
        # A stored model may spell its groups as its corpus did: 20-29 for twenties.
        spellings = {parse_age_group(name): name for name in classes["age_group"]}
        clips = clips.assign(age_group=map_distinct(clips["age_group"], lambda name: spellings.get(name, name)))
    notes = (*corpus.notes, *(f"{corpus.name} has no labels for {task}, which is not scored." for task in lacking))
    return _tidied(replace(corpus, clips=clips.assign(split="test"), tasks=labelled, notes=notes, test_only=True))


def _read(
    request: CorpusRequest,
    home: Home,
    tasks: Sequence[str] | None,
    lenient: bool = False,
    classes: Mapping[str, Sequence[str]] | None = None,
) -> Corpus:
    asked = None if tasks is None else task_names(tasks)
    located = locate(request, home)
    parts = {name: read_source(name, Source(path, located, home)) for name, path in located.data.items()}
    of_embeddings = [name for name, part in parts.items() if are_embeddings(part.clips["path"])]
    if 0 < len(of_embeddings) < len(parts):
        raise PlatformError(f"{request.name} cannot be combined: only {some(of_embeddings)} holds embeddings.")
    in_order = [parts[name] for name in sorted(parts)]
    clips = pd.concat([part.clips for part in in_order], ignore_index=True)
    if asked and lenient:
        asked = tuple(task for task in asked if column_of(task) in clips)
    _check_columns(clips, located, asked or ())
    _check_reading_options(in_order, located)

    notes = [f"Reading {name} from {located.data[name]}." for name in parts if name not in (*request.data, "demo")]
    notes += [note for part in in_order for note in part.notes]
    masked = [part.masked for part in in_order]
    for task in asked or ():
        if task not in STANDARD_TASKS:
            clips[task], impossible, remarks = parse_own_target(clips, task, _has_classes(task, request, classes))
            masked.append(impossible)
            notes += remarks
    all_masked = pd.concat(masked, ignore_index=True)
    chosen = _default_tasks(parts) if asked is None else asked
    notes += [note for name, part in parts.items() for note in _mixed_age_notes(name, part, chosen)]
    return Corpus(
        name="-".join(part.name for part in parts.values()),
        request=located,
        clips=clips,
        tasks=chosen,
        tasks_are_defaults=asked is None,
        synthetic=any(part.synthetic for part in in_order),
        notes=tuple(map(printable, [*notes, *_masked_notes(all_masked)])),
        left_out=pd.concat([part.left_out for part in in_order]),
        masked=all_masked,
        tables=tuple(table for part in in_order for table in part.tables),
        cut_by=tuple(dict.fromkeys(column for part in in_order for column in part.cut_by)),
    )


def _has_classes(task: str, request: CorpusRequest, models_classes: Mapping[str, Sequence[str]] | None) -> bool | None:
    """Whether a column of the user's own holds classes, not numbers. None leaves that to be told from its values."""
    if models_classes is not None:
        return task in models_classes
    if task in request.as_classes:
        return True
    if task in request.as_number:
        return False
    return None


def _check_columns(clips: pd.DataFrame, request: CorpusRequest, tasks: Sequence[str]) -> None:
    extra = [column for column in clips if column not in COLUMNS and not column.startswith("_")]
    targets = [*STANDARD_TASKS, "source", *extra]
    columns = [column_of(target) for target in targets]
    mapped = [key.rpartition(":")[2] for key in request.map]
    for option, names, known in [
        ("--tasks", tasks, targets),
        ("--where", request.where, [*columns, "split", "utterance"]),
        ("--balance", request.balance, columns),
        ("--map", mapped, [*(name for name in columns if name != "speaker"), "split"]),
        ("--as-classes", request.as_classes, extra),
        ("--as-number", request.as_number, extra),
    ]:
        if unknown := [name for name in names if name not in known]:
            place = some(request.data.values(), 10)
            raise PlatformError(f"{option}: {place} has no {some(unknown)}. It has: {some(known, 30) or 'none'}.")


def _check_reading_options(parts: Sequence[Part], request: CorpusRequest) -> None:
    """An option that had nothing to act on would leave the user believing that it had."""
    place, header = some(request.data.values(), 10), sorted({name for part in parts for name in part.header})
    if request.path_pattern and "csv" not in request.sources:
        raise PlatformError(f"--path-pattern is for the corpus csv; {request.name} has a layout of its own.")
    for option, names in [("--column", request.column.values()), ("--not-segments", request.not_segments)]:
        if unknown := [name for name in names if name not in header]:
            known = f"They have: {some(header, 30)}." if header else "It is for tables of your own."
            raise PlatformError(f"{option}: the tables of {place} have no {some(unknown)}. {known}")


def _default_tasks(parts: dict[str, Part]) -> tuple[str, ...]:
    """Age groups stand in for age where a source has mostly those. A combination learns age and gender."""
    tasks = READERS[next(iter(parts))].default_tasks if len(parts) == 1 else ("age", "gender")
    if any(_with_only_a_group(part) > part.clips["age"].count() for part in parts.values()):
        tasks = tuple("age_group" if task == "age" else task for task in tasks)
    # A label that the corpus does not have at all is not worth a note.
    present = tuple(task for task in tasks if any(_mentions(part, column_of(task)) for part in parts.values()))
    return present or tasks


def _with_only_a_group(part: Part) -> int:
    return int(part.clips[HAS_ONLY_A_GROUP].sum())


def _mixed_age_notes(name: str, part: Part, tasks: Sequence[str]) -> list[str]:
    exact, grouped = int(part.clips["age"].count()), _with_only_a_group(part)
    if not (exact and grouped and {"age", "age_group"} & set(tasks)):
        return []
    if "age" in tasks:
        used = "The task age uses only the exact ages; --tasks age_group would use both, where they fit a group."
    else:
        used = "The task age_group uses both, where they fit a group; --tasks age would use only the exact ages."
    return [f"{name}: an exact age is given for {counted(exact, 'clip')}, and only a group for {grouped:,}. {used}"]


def _mentions(part: Part, column: str) -> bool:
    return bool(part.clips[column].notna().any() or (part.masked["column"] == column).any())


def _masked_notes(masked: pd.DataFrame) -> list[str]:
    return [
        f"{column}: an impossible value is masked in {counted(len(rows), 'clip')} ({first_example(rows)}); "
        f"{expectation(column, rows['value'].unique())}."
        for column, rows in masked.groupby("column")
    ]


def _tidied(corpus: Corpus) -> Corpus:
    extra = sorted(column for column in corpus.clips if column not in COLUMNS and not column.startswith("_"))
    clips = corpus.clips[[*COLUMNS, *extra]].reset_index(drop=True)
    for column in extra:
        clips[column] = clips[column].mask(clips[column] == "")
    return replace(
        corpus,
        clips=clips,
        left_out=corpus.left_out.sort_values(["reason", "utterance"], ignore_index=True),
        places=corpus.clips[PLACE].set_axis(corpus.clips["utterance"]),
    )

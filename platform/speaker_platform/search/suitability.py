"""What a valid space can still get wrong about one corpus."""

from typing import Any

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.tasks import STANDARD_TASKS
from speaker_platform.errors import PlatformError
from speaker_platform.record.naming import parameter_names
from speaker_platform.reports.recipe_tables import BRANCH
from speaker_platform.spaces.checks import check_space, needed_extractions
from speaker_platform.spaces.distributions import Choice, Fixed
from speaker_platform.spaces.document import Problems, unknown
from speaker_platform.spaces.space import ALL_TASKS, EACH_TASK, ONLY_TASK, Field, Space
from speaker_trainers.config.extraction import PRECOMPUTED
from speaker_trainers.tasks.targets import loss_problem


def check_suits_corpus(space: Space, corpus: Corpus) -> None:
    problems, known = Problems(space.source), [*STANDARD_TASKS, *corpus.clips.columns]
    for task, line in space.named_tasks().items():
        if task not in (*known, EACH_TASK):
            problems.add(line, ["tasks", task], unknown("task", task, STANDARD_TASKS))
    for path, field in space.walk():
        values = _listed_values(field)
        if path == ("tasks", ONLY_TASK):
            unknown_tasks = [str(value) for value in values if value not in (*known, ALL_TASKS)]
            for task in unknown_tasks:
                problems.add(field.line, path, f"{task}: {unknown('task', task, STANDARD_TASKS)}")
        elif path[0] == "tasks" and path[2] == "loss":
            tasks = [task for task in corpus.tasks if path[1] in (task, EACH_TASK)]
            for task in tasks:
                for loss in values:
                    if problem := loss_problem(loss, corpus.labels[task].dtype != float):
                        problems.add(field.line, path, f"for {task}, {problem}")
    settings = [BRANCH, *parameter_names([*STANDARD_TASKS, *corpus.tasks], space.option_names())]
    for table in space.plan.tables:
        for row in table.rows:
            if row not in settings:
                problems.add(1, ["search", "tables", table.name], f"{row}: {unknown('setting', row, settings)}")
    check_space(space, corpus.tasks, problems)
    problems.raise_any()
    _check_input(space, corpus)


def _check_input(space: Space, corpus: Corpus) -> None:
    """Every trial must read what the corpus's clips are: audio, or precomputed embeddings."""
    kinds = {extraction.kind for extraction in needed_extractions(space, corpus.tasks)}
    if corpus.holds_embeddings and kinds != {PRECOMPUTED}:
        raise PlatformError(
            f"the clips of {corpus.name} are precomputed embeddings, and {space.source} has trials that need audio. "
            "Give it `features: {kind: embedding}`, or leave out --space"
        )
    if PRECOMPUTED in kinds and not corpus.holds_embeddings:
        raise PlatformError(
            f"{space.source} has trials that need precomputed embeddings, and the clips of {corpus.name} are audio. "
            "If its table has both, choose the embeddings with --column path=COLUMN"
        )


def _listed_values(field: Field) -> tuple[Any, ...]:
    if isinstance(field, Choice):
        return field.values
    return (field.value,) if isinstance(field, Fixed) else ()

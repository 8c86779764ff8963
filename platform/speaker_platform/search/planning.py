"""Everything that can be checked before Ray starts: the space, the corpus, the objective and a resume's settings."""

import secrets
import time
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder, check_name
from speaker_platform.record.journal import JournalReader
from speaker_platform.record.settings import Budget, SearchSettings
from speaker_platform.record.state import SearchRecord
from speaker_platform.search.request import SearchRequest
from speaker_platform.search.user_files import user_files_for
from speaker_platform.search.workers.runtime import Hardware
from speaker_platform.spaces.checks import is_single_point
from speaker_platform.spaces.library import load_space, read_space, space_differences, space_for
from speaker_platform.spaces.plan import Companion
from speaker_platform.spaces.space import Space
from speaker_platform.spaces.user_parts import check_user_parts
from speaker_trainers.parts import UserFiles
from speaker_trainers.tasks.objective import CLASSIFICATION_METRICS, LATENCY, REGRESSION_METRICS, RELATIVE_ERROR

if TYPE_CHECKING:
    from speaker_platform.corpora.corpus import Corpus

DEFAULT_MINUTES = 20
EMBEDDINGS_SPACE = "embeddings"
# Corpus options that a resume may give anew. What they do to the clips is compared instead.
_MAY_CHANGE = ("data", "speakers", "unrelated_speaker_ids")


@dataclass(frozen=True)
class Plan:
    """A checked request: what the driver is to do, with every default and stored setting filled in."""

    folder: SearchFolder
    settings: SearchSettings
    budget: Budget
    space: Space
    user_files: UserFiles
    corpus: "Corpus"
    test_corpora: "list[Corpus]"
    hardware: Hardware
    # Whether `test_corpora` are those of an earlier command. A fault in one then does not fail this command.
    inherits_test_corpora: bool = False


def plan_search(request: SearchRequest, home: Home) -> Plan:
    folder = SearchFolder.named(home, request.name) if request.name is not None else None
    record = JournalReader(folder).read() if folder and folder.journal.exists() else None
    stored = record.settings if record else None
    if stored and request.space is None:
        space_name, text = stored.space_name, stored.space_text
    else:
        space_name = space_for(request.corpus.name, request.space)
        text = request.space_text or read_space(space_name)
    space = load_space(space_name, text, request.tasks, is_stored=record is not None)
    if companion := space.plan.companion:
        load_space(companion.space, read_space(companion.space))
    user_files = user_files_for(request, space, folder if record else None)

    # Only now, so that a mistake in the space is reported without waiting for pandas.
    from speaker_platform.preparation.embeddings import embedding_width
    from speaker_platform.search.other_corpora import read_again, read_asked, with_distinct_names
    from speaker_platform.search.starting_points import choose_starting_points
    from speaker_platform.search.suitability import check_suits_corpus

    tasks = request.tasks or (stored.tasks if stored else space.default_tasks())
    corpus = _read_corpus(corpus_as_meant(request.corpus, space, stored), tasks, home, folder, record)
    if corpus.holds_embeddings and stored is None and request.space is None:
        space_name, text = EMBEDDINGS_SPACE, read_space(EMBEDDINGS_SPACE)
        space = load_space(space_name, text, request.tasks)
    check_suits_corpus(space, corpus)
    if record is None and user_files.parts:
        check_user_parts(space, corpus.tasks, user_files, embedding_width(corpus, home))
    if request.test_on is None:
        test_corpora, notes = read_again(_earlier_test_requests(request, record), corpus, home)
        corpus = replace(corpus, notes=(*corpus.notes, *notes))
    else:
        test_corpora = read_asked(request.test_on, corpus, home)
    seed = request.seed
    if seed is None:
        seed = stored.seed if stored else 0
    settings = SearchSettings(
        corpus=corpus.request.model_dump(mode="json"),
        space_name=space_name,
        space_text=text,
        tasks=list(corpus.tasks),
        objectives=_check_objectives(request.objectives or (stored.objectives if stored else [RELATIVE_ERROR]), corpus),
        seed=seed,
        model_name=check_name("model name", request.model_name or (stored.model_name if stored else corpus.name)),
        max_model_bytes=request.max_model_bytes or (stored.max_model_bytes if stored else None),
        max_latency_ms=request.max_latency_ms or (stored.max_latency_ms if stored else None),
        start_from=request.start_from or (stored.start_from if stored else None),
        starting_points=stored.starting_points
        if stored
        else choose_starting_points(request, space, corpus.tasks, home),
    )
    cpus, gpus, memory = astuple(request.hardware)
    if record and (before := record.opened):
        cpus, memory = cpus or before.cpus, memory or before.memory
        gpus = before.gpus if gpus is None else gpus
    return Plan(
        folder=folder
        or SearchFolder.named(home, f"{corpus.name[:70]}-{time.strftime('%m%d-%H%M')}-{secrets.token_hex(2)}"),
        settings=settings,
        budget=_budget(request, space, record),
        space=space,
        user_files=user_files,
        corpus=corpus,
        test_corpora=with_distinct_names(test_corpora, record),
        hardware=Hardware(cpus, gpus, memory),
        inherits_test_corpora=request.test_on is None,
    )


def _read_corpus(
    request: CorpusRequest,
    tasks: list[str] | None,
    home: Home,
    folder: SearchFolder | None,
    record: SearchRecord | None,
) -> "Corpus":
    from speaker_platform.corpora.loading import load_corpus
    from speaker_platform.corpora.selection import sample_of
    from speaker_platform.corpora.tasks import task_names
    from speaker_platform.search.stored_corpus import has_format_1_corpus, stored_corpus

    if not (folder and record and record.prepared):
        return load_corpus(request, home, tasks)
    # With another corpus or other tasks, the search is about to be refused, with the difference.
    is_same = request.name == record.settings.corpus["name"] and {*task_names(tasks or ())} == {*record.settings.tasks}
    if is_same and has_format_1_corpus(folder):
        return stored_corpus(request, home, folder, record)
    corpus = load_corpus(request, home, tasks)
    return sample_of(corpus, record.prepared.sample_clips) if record.prepared.sample_clips else corpus


def _earlier_test_requests(request: SearchRequest, record: SearchRecord | None) -> list[CorpusRequest]:
    """The `--test-on` of the search's last run. What this command says of speaker IDs holds for them too."""
    if record is None or record.opened is None:
        return []
    said_now = request.corpus.model_dump(include={"unrelated_speaker_ids"}, exclude_unset=True)
    return [CorpusRequest.model_validate(_without_generated_demo(each) | said_now) for each in record.opened.test_on]


def plan_companion(plan: Plan, companion: Companion, home: Home) -> Plan:
    budget, model_name = _scaled(plan.budget, companion.share / (1 - companion.share)), plan.settings.model_name
    following = SearchRequest(
        corpus=plan.corpus.request,
        name=f"{plan.folder.name}-{companion.name}",
        space=companion.space,
        seed=plan.settings.seed,
        model_name=None if model_name == plan.corpus.name else f"{model_name}-{companion.name}",
        max_model_bytes=plan.settings.max_model_bytes,
        max_latency_ms=plan.settings.max_latency_ms,
        trials=budget.trials,
        seconds=budget.seconds,
        hardware=plan.hardware,
    )
    return plan_search(following, home)


def reopen_search(name: str, home: Home, hardware: Hardware) -> Plan:
    """An existing search, as it was set up."""
    corpus = CorpusRequest(name=JournalReader(SearchFolder.existing(home, name)).read().settings.corpus["name"])
    return plan_search(SearchRequest(corpus, name=name, test_on=[], hardware=hardware), home)


def refuse_changes(record: SearchRecord, new: SearchSettings) -> None:
    """The corpus may have moved: its content is compared once it has been read."""
    old = record.settings
    before = CorpusRequest.model_validate(old.corpus).model_dump(mode="json")
    pairs = {f"corpus {name}": (before[name], value) for name, value in new.corpus.items() if name not in _MAY_CHANGE}
    fixed = ("objectives", "seed", "model_name", "max_model_bytes", "max_latency_ms", "start_from")
    pairs |= {name: (getattr(old, name), getattr(new, name)) for name in fixed}
    pairs["tasks"] = (sorted(old.tasks), sorted(new.tasks))
    lines = [f"  {name.replace('_', ' ')}: was {was}, now {now}" for name, (was, now) in pairs.items() if was != now]
    changes = space_differences(old.space_text, new.space_text)
    lines += [f"  space {path}: was {was}, now {now}" for path, (was, now) in changes.items()]
    if lines:
        raise PlatformError(
            "\n".join([f"{record.name} was started with other settings; give a new --name", *lines[:20]])
        )


def corpus_as_meant(corpus: CorpusRequest, space: Space, stored: SearchSettings | None = None) -> CorpusRequest:
    """What the user left unsaid comes from the search being resumed, or from the space."""
    if stored is None or stored.corpus["name"] != corpus.name:
        groups = space.plan.age_groups if "age_groups" not in corpus.model_fields_set else None
        return corpus.model_copy(update={"age_groups": groups}) if groups else corpus
    given = corpus.model_dump(exclude_unset=True)
    before = _without_generated_demo(stored.corpus)
    return CorpusRequest.model_validate({**before, **given, "data": {**before["data"], **corpus.data}})


def _without_generated_demo(request: dict[str, Any]) -> dict[str, Any]:
    """A stored request names the demo's folder in the home as it was then. The home may have been moved or copied."""
    data = dict(request["data"])
    if "demo" in data and Path(data["demo"]).match("corpora/demo-v*"):
        del data["demo"]
    return {**request, "data": data}


def _check_objectives(objectives: list[str], corpus: "Corpus") -> list[str]:
    known = [RELATIVE_ERROR, LATENCY]
    for task in corpus.tasks:
        metrics = REGRESSION_METRICS if corpus.labels[task].dtype == float else CLASSIFICATION_METRICS
        known += [f"{task}_{metric}" for metric in metrics]
    names = list(dict.fromkeys(name.lower().replace(".", "_").replace("/", "_") for name in objectives))
    if unknown := [name for name in names if name not in known]:
        raise PlatformError(f"--objective: unknown metric {', '.join(unknown)}; choose from {', '.join(known)}")
    # By itself it would choose whatever is fastest, however wrong.
    return [RELATIVE_ERROR, LATENCY] if names == [LATENCY] else names


def _scaled(budget: Budget, factor: float) -> Budget:
    trials = budget.trials and max(1, round(budget.trials * factor))
    return budget.model_copy(update={"trials": trials, "seconds": budget.seconds and budget.seconds * factor})


def _budget(request: SearchRequest, space: Space, record: SearchRecord | None) -> Budget:
    if request.trials or request.seconds:
        return _scaled(
            Budget(trials=request.trials, seconds=request.seconds),
            1 - space.plan.companion.share if space.plan.companion else 1,
        )
    if record and record.opened:
        return record.opened.budget
    if space.plan.trials or space.plan.minutes:
        return Budget(trials=space.plan.trials, seconds=space.plan.minutes and space.plan.minutes * 60)
    if all(stage.sampler == "grid" for stage in space.plan.stages):
        return Budget()
    return Budget(trials=1) if is_single_point(space) else Budget(seconds=DEFAULT_MINUTES * 60, stops_early=True)

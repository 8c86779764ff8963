"""`platform adapt`: from a registered model and a few labelled speakers to a new version, with a verdict on it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.heard import HeardClips
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.same_speaker import Listing
from speaker_platform.corpora.selection import hash_order, turns
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import PlatformError
from speaker_platform.gpus import verdicts_folder
from speaker_platform.home import Home
from speaker_platform.prediction.inputs import Clip
from speaker_platform.prediction.model import Model
from speaker_platform.prediction.running import load_profiler
from speaker_platform.prediction.scoring import decoded, heard_by_model, labelled_rows, unheard_corpus
from speaker_platform.reports.scores import headline_metric, mean_interval, prediction_table, score_table
from speaker_platform.scratch import scratch_folder
from speaker_platform.search.selection.verifying import MOST_GAP, SAMPLE_FILES, gaps_between
from speaker_platform.search.snapshot import data_fingerprint
from speaker_platform.tracking.adapted import register_adapted
from speaker_platform.tracking.card import AdaptedTo, ModelCard
from speaker_platform.tracking.champion import Standing
from speaker_platform.tracking.fetching import INSIDE_PACKAGE
from speaker_platform.tracking.lookup import version_at, version_uri
from speaker_platform.tracking.packaging import package
from speaker_platform.tracking.references import ModelReference
from speaker_platform.tracking.store import Store
from speaker_trainers.adaptation.adapting import Adaptation
from speaker_trainers.adaptation.examples import ExampleMaker, Examples, NotAdaptable
from speaker_trainers.adaptation.heads import FOLDS
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.faults import UnusableAudio
from speaker_trainers.errors import Diverged
from speaker_trainers.inference.ensemble import Ensemble
from speaker_trainers.inference.listening import WINDOW_SECONDS, Recording, windows
from speaker_trainers.tasks.metrics import clip_errors
from speaker_trainers.tasks.objective import RELATIVE_ERROR

BETTER, WORSE, UNCLEAR = "better", "worse", "not shown to differ"
FEWEST_SPEAKERS = 2 * FOLDS
# Labelled, and as many unlabelled. The work grows with the cube of this, and a search serves more speakers better.
MOST_CLIPS = 300
_FEWEST_SPEAKERS_OF_A_CLASS = 2

Tell = Callable[[str], None]


def adapt(
    model: Model,
    request: CorpusRequest,
    home: Home,
    *,
    tasks: Sequence[str] | None,
    unlabelled: Sequence[Clip],
    name: str,
    tell: Tell,
) -> dict[str, Any]:
    """Registers the adapted model under `name`, and returns what `platform adapt --json` prints."""
    model.require_audio("adapting")
    if "speaker" in model.targets:
        raise PlatformError(f"{model.name} identifies the speakers that it learned. Other speakers need a new search.")
    old_card, heard = model.card, heard_by_model(model)
    # A store that refuses should do so before the work.
    Store(home).connect()
    corpus = _with_adaptable_tasks(_to_learn_from(unheard_corpus(model, heard, request, tasks, home), model), model)
    for note in corpus.notes:
        tell(f"Note: {note}")
    try:
        maker = ExampleMaker(model.profiler, verdicts_folder())
        tell(f"Listening to {counted(len(corpus.clips), 'labelled clip')} and their views.")
        examples = maker.examples(decoded(corpus.clips, WINDOW_SECONDS))
        if unlabelled:
            examples = Examples.joined([examples, maker.examples(_with_speech(unlabelled, model, tell))])
    except (NotAdaptable, Diverged) as reason:
        raise PlatformError(f"{model.name} cannot be adapted: {reason}") from None
    truth = {task: model.targets[task].encode(corpus.labels[task]) for task in corpus.tasks}
    adaptation = Adaptation(maker, examples, truth, pd.factorize(corpus.clips["speaker"], sort=True)[0])
    findings = _judge(adaptation, corpus, truth)
    adapted = AdaptedTo(
        model=_public_name(model),
        corpus=corpus.name,
        synthetic=corpus.synthetic,
        speakers=corpus.clips["speaker"].nunique(),
        clips=len(corpus.clips),
        unlabelled_clips=adaptation.unlabelled_clips,
        protocol=f"{FOLDS}-fold cross-validation",
        verdicts={task: each["verdict"] for task, each in findings.items()},
    )
    with scratch_folder(home.scratch) as scratch:
        ensemble = adaptation.save(scratch / "ensemble", synthetic_speakers=corpus.synthetic)
        learned = Listing(corpus.clips.assign(split="train"), corpus.request.sources)
        HeardClips.of(learned).after(heard).save(scratch / "ensemble")
        card = _card(old_card, name, ensemble, adapted, findings)
        package(scratch / "ensemble", card, scratch / "model")
        _refuse_unless_as_fitted(scratch / "model" / INSIDE_PACKAGE, adaptation, corpus)
        version, is_champion = register_adapted(
            Store(home), scratch / "model", _standing(card, corpus), _metrics(findings)
        )
    return {
        "model": f"models:/{name}/{version}",
        "champion": is_champion,
        "adapted_from": adapted.model,
        **adapted.model_dump(include={"corpus", "speakers", "clips", "unlabelled_clips", "protocol"}),
        "synthetic": card.synthetic,
        "tasks": findings,
        "notes": list(corpus.notes),
    }


def _to_learn_from(corpus: Corpus, model: Model) -> Corpus:
    """Only the labelled clips of unheard speakers that hold speech, and no more than MOST_CLIPS."""
    clips, notes = corpus.clips.iloc[labelled_rows(corpus)], list(corpus.notes)
    if len(clips) > MOST_CLIPS:
        notes.append(f"Using {MOST_CLIPS} of the {len(clips):,} clips, spread over speakers. A search could use all.")
        order = pd.DataFrame({"turn": turns(clips, ["speaker"], 0), "hash": hash_order(clips["utterance"], 0)})
        clips = clips.loc[order.sort_values(["turn", "hash"]).index[:MOST_CLIPS].sort_values()]
    speech_in = model.profiler.ensemble.speech_in
    has_speech = np.array([speech_in(audio).seconds > 0 for audio in decoded(clips, WINDOW_SECONDS)])
    if not has_speech.all():
        silent = clips["utterance"][~has_speech]
        notes.append(f"{counted(len(silent), 'clip')} without speech left out ({some(silent)}).")
    return replace(corpus, clips=clips[has_speech].reset_index(drop=True), notes=tuple(notes))


def _with_adaptable_tasks(corpus: Corpus, model: Model) -> Corpus:
    """Keeps the tasks that have enough speakers to learn from and to judge on."""
    reasons, notes = {}, list(corpus.notes)
    for task in corpus.tasks:
        sizes = corpus.clips["speaker"].groupby(corpus.labels[task]).nunique()
        count, classes = corpus.clips["speaker"][corpus.labels[task].notna()].nunique(), model.targets[task].classes
        if count < FEWEST_SPEAKERS:
            reasons[task] = f"it is labelled for {counted(count, 'new speaker')}, and needs {FEWEST_SPEAKERS}"
        elif len(sizes) < 2:
            reasons[task] = "every speaker has the same label"
        elif classes and (sizes >= _FEWEST_SPEAKERS_OF_A_CLASS).sum() < 2:
            reasons[task] = f"it needs two classes of at least {_FEWEST_SPEAKERS_OF_A_CLASS} speakers"
        elif absent := [name for name in classes if name not in sizes.index]:
            notes.append(f"{task}: no speaker is labelled {some(absent)}, which the new version may never predict.")
    refusals = [f"{task} cannot be adapted: {reason}." for task, reason in reasons.items()]
    if len(reasons) == len(corpus.tasks):
        raise PlatformError(" ".join([f"{some(corpus.request.data.values())}:", *refusals, *corpus.notes]))
    tasks = tuple(task for task in corpus.tasks if task not in reasons)
    notes += refusals
    if kept := [task for task in model.targets if task not in tasks]:
        notes.append(
            f"{some(kept, 10)}: as before. So speech unlike the first corpus's is still flagged as unfamiliar."
        )
    return replace(corpus, tasks=tasks, notes=tuple(notes))


def _with_speech(clips: Sequence[Clip], model: Model, tell: Tell) -> Iterator[Audio]:
    """The first window with speech in each of a random sample of the unlabelled clips."""
    tell(f"Listening to {counted(min(len(clips), MOST_CLIPS), 'unlabelled clip')} of {len(clips):,}.")
    used, problems = 0, Counter[str]()
    for number in np.random.default_rng(0).permutation(len(clips)):
        if used == MOST_CLIPS:
            break
        try:
            yield _first_speech(clips[number], model.profiler.ensemble)
            used += 1
        except UnusableAudio as reason:
            problems[str(reason)] += 1
    reasons = some(f"{count:,} {reason}" for reason, count in problems.most_common())
    if not used:
        raise PlatformError(f"--unlabelled has no usable speech: {reasons}.")
    if problems:
        tell(f"Note: unlabelled clips left out: {reasons}.")


def _first_speech(clip: Clip, ensemble: Ensemble) -> Audio:
    if clip.problem:
        raise UnusableAudio(clip.problem)
    for _, window in windows(Recording(Path(clip.path), clip.start, clip.end, clip.channel), None):
        if ensemble.speech_in(window).seconds:
            return window
    raise UnusableAudio("no speech")


def _judge(adaptation: Adaptation, corpus: Corpus, truth: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """By task: the cross-validated scores of the new model and of its rivals, and whether it beats the old one."""
    rows, held_out = np.arange(len(corpus.clips)), adaptation.held_out_outputs()
    targets = {task: each.target for task, each in adaptation.tasks.items()}
    scores = {
        name: score_table(prediction_table(corpus, rows, outputs, targets), targets)
        for name, outputs in held_out.items()
    }
    findings = {}
    for task, target in targets.items():
        known, metric = ~np.isnan(truth[task]), headline_metric(scores["adapted"][task])
        before, after = (
            clip_errors(target, truth[task], target.decide(held_out[name][task]))[known]
            for name in ("before", "adapted")
        )
        interval = mean_interval(before - after, corpus.clips["speaker"][known])
        assert interval
        findings[task] = {
            "metric": metric,
            **{name: each[task][metric] for name, each in scores.items()},
            "gain_interval": interval,
            "verdict": BETTER if interval[0] > 0 else WORSE if interval[1] < 0 else UNCLEAR,
            "share_of_old_model": adaptation.tasks[task].trust,
            "scores": scores["adapted"][task],
        }
    return findings


def _public_name(model: Model) -> str:
    """A card is passed on, so it names no folder. An alias may move, so it names the version."""
    reference = model.reference
    if not isinstance(reference, ModelReference):
        return reference.version_uri()
    if not reference.is_version:
        return f"a folder of the model {model.card.name}"
    with reference.store.connected(only_to_read=True) as client:
        return version_uri(version_at(client, reference.location))


def _card(
    old: ModelCard, name: str, ensemble: Ensemble, adapted: AdaptedTo, findings: Mapping[str, Mapping[str, Any]]
) -> ModelCard:
    changes = {
        "name": name,
        "tested": False,
        "scores": old.scores | {task: each["scores"] for task, each in findings.items()},
        "ranges": {task: (ensemble.targets[task].lowest, ensemble.targets[task].highest) for task in old.ranges},
        "conditions": [],
        "adaptations": [*old.adaptations, adapted],
    }
    return old.model_copy(update=changes)


def _standing(card: ModelCard, corpus: Corpus) -> Standing:
    adapted = card.adaptations[-1]
    error = float(np.mean([scores[RELATIVE_ERROR] for scores in card.adapted_scores.values()]))
    return Standing(
        data=data_fingerprint(corpus),
        tasks=card.tasks,
        objective=RELATIVE_ERROR,
        protocol=adapted.protocol,
        held_out=error,
        validation=error,
        speakers=adapted.speakers,
        corpus_speakers=adapted.speakers,
        corpus_clips=adapted.clips,
        synthetic=card.synthetic,
        unseen_speakers=True,
    )


def _metrics(findings: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    return {
        f"{prefix}_{task}_{each['metric']}": each[key]
        for task, each in findings.items()
        for prefix, key in [("before", "before"), ("held_out", "adapted")]
    }


def _refuse_unless_as_fitted(folder: Path, adaptation: Adaptation, corpus: Corpus) -> None:
    """As a user would load it, the model must give for a few clips what was fitted. Its code has been trusted."""
    clips = corpus.clips.iloc[:SAMPLE_FILES]
    answers = load_profiler(folder, "the adapted model", trust_code=True).outputs(list(decoded(clips, WINDOW_SECONDS)))
    fitted = {task: outputs[: len(clips)] for task, outputs in adaptation.fitted_outputs().items()}
    targets = {task: each.target for task, each in adaptation.tasks.items()}
    for task, gaps in gaps_between(answers, fitted, targets).items():
        if not gaps.max() <= MOST_GAP:
            raise PlatformError(f"the adapted model was not registered: once saved, it gives another {task}")

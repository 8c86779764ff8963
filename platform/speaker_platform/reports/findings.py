"""The few plain sentences that open a report. Each says only what a table further down shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from speaker_platform.corpora.text import counted, excerpt
from speaker_platform.record import events
from speaker_platform.record.effects import Effect
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.families import FamilyTrials
from speaker_platform.reports.paired import format_amount
from speaker_platform.reports.rendering import format_metric, format_setting, format_with_unit, listed, metric_label
from speaker_platform.reports.score_tables import GROUP_TITLES, Scores
from speaker_platform.reports.scores import FEWEST_SPEAKERS, headline_metric

_MOST_EFFECTS = 3


def findings(record: SearchRecord, families: Sequence[FamilyTrials]) -> list[str]:
    """Short paragraphs: how good the model is, which family won, for whom it errs, and what an ablation found."""
    winner = record.winner()
    test = record.test_of(winner.model) if winner else None
    paragraphs = [
        _how_good(record, test.scores) if test else "",
        _which_family(record, families),
        _for_whom(test.scores) if test else "",
        *(_what_mattered(ablated) for ablated in record.ablations[-1:]),
    ]
    return list(filter(None, paragraphs))


def unfinished(record: SearchRecord, *, is_running: bool) -> str:
    """Why the report is not the search's last word. Empty if it is."""
    winner, closed = record.winner(), record.closed
    is_tested = winner is not None and record.test_of(winner.model) is not None
    later_trials = len(record.trials) - winner.trials_ended if winner else 0
    if closed and closed.outcome == "failed":
        state = f"The search failed: {excerpt(closed.reason, 600).rstrip('.')}."
    elif is_tested and later_trials <= 0:
        return ""
    elif closed:
        state = "The search was stopped; the same command resumes it."
    elif is_running:
        state = "The search is still running."
    else:
        state = "The search was interrupted; the same command resumes it."
    if not is_tested:
        return f"{state} No model has been chosen and tested yet."
    if later_trials > 0:
        return f"{state} The model below was chosen before the last {counted(later_trials, 'trial')}."
    return state


def _how_good(record: SearchRecord, scores: Scores) -> str:
    speakers = counted(max(each["speakers"] for each in scores.values()), "test speaker")
    is_unseen = record.prepared is not None and record.prepared.unseen_speakers
    sentences = [f"The model was scored on {speakers} whom it {'never heard' if is_unseen else 'HEARD in training'}."]
    for task, each in scores.items():
        metric = headline_metric(each)
        model, guess = (format_with_unit(f"{task}_{metric}", each[key]) for key in (metric, "baseline"))
        claim = f"It gets {task} right for {model} of clips"
        if metric == "mae":
            claim = f"On {task} it is off by {model} on average"
        doubt = "" if each["beats_baseline"] else ", which it is not shown to beat"
        sentences.append(f"{claim}, against {guess} for a guess without audio{doubt}.")
    return " ".join(sentences)


def _which_family(record: SearchRecord, families: Sequence[FamilyTrials]) -> str:
    rivals = [family for family in families if family.can_win]
    if not rivals or record.prepared is None:
        return ""
    first, metric = rivals[0], record.settings.objective.name
    speakers = counted(record.prepared.speakers["validation"], "validation speaker")
    has_folds = [family.ranking[0].start.is_cross_validated for family in rivals[:2]]
    if has_folds[0]:
        speakers = f"{record.prepared.speakers['train'] + record.prepared.speakers['validation']:,} held-out speakers"
    best = format_with_unit(metric, first.best)
    score = f"{metric_label(metric, unit=False)} of its best trial is {best} on {speakers}"
    if len(rivals) == 1:
        text = f"Only the family {first.name} has a result that could win: the {score}."
    elif has_folds[0] != has_folds[1]:
        # Their scores are on different speakers, so the difference would mean nothing.
        text = f"The best family is {first.name}: the {score}. The next is {rivals[1].name}."
    elif rivals[1].best == first.best:
        text = f"The families {first.name} and {rivals[1].name} tied. For each, the {score}."
    else:
        # Of the scores as they are shown, so that the reader's own subtraction agrees.
        decimals = 2 if metric.endswith("mae") else 3
        gap = abs(round(rivals[1].best, decimals) - round(first.best, decimals))
        margin = f"{100 * gap:.1f} points" if metric.endswith("accuracy") else format_with_unit(metric, gap)
        text = (
            f"The best family {'is' if record.winner() else 'so far is'} {first.name}: the {score}, {margin} better "
            f"than the next, {rivals[1].name} ({format_metric(metric, rivals[1].best)}). A small lead can be luck."
        )
    if winner := record.winner():
        members = {member.trial for member in winner.members}
        names = listed(family.name for family in families if members & {trial.number for trial in family.trials})
        made_of = f"an ensemble of {len(members)} trials" if len(members) > 1 else "one trial"
        text += f" The model, chosen by {winner.protocol}, is {made_of} from {names}."
    return text


def _for_whom(scores: Scores) -> str:
    worst = [text for task, each in scores.items() if (text := _worst_group(task, each))]
    if worst:
        return f"Among groups of at least {FEWEST_SPEAKERS} test speakers, it errs most {listed(worst)}."
    if any(_large_groups(each) for each in scores.values()):
        return f"No group of at least {FEWEST_SPEAKERS} test speakers fares worse than all of them together."
    return f"No group has {FEWEST_SPEAKERS} test speakers, so it is not known for whom it errs."


def _large_groups(scores: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """By a name such as `male speakers` or `the age group “teens”`."""
    return {
        f"{excerpt(name)} speakers" if kind == "gender" else f"the {GROUP_TITLES[kind]} “{excerpt(name)}”": group
        for kind, groups in scores["by"].items()
        for name, group in groups.items()
        if group["speakers"] >= FEWEST_SPEAKERS
    }


def _worst_group(task: str, scores: Mapping[str, Any]) -> str:
    metric, groups = headline_metric(scores), _large_groups(scores)
    sign = 1 if metric == "mae" else -1
    name = max(groups, key=lambda name: sign * groups[name][metric], default=None)
    if name is None or sign * groups[name][metric] <= sign * scores[metric]:
        return ""
    score = format_with_unit(f"{task}_{metric}", groups[name][metric])
    speakers = counted(groups[name]["speakers"], "speaker")
    return f"on {task} for {name} ({score} {'off' if metric == 'mae' else 'right'}, {speakers})"


def _what_mattered(ablated: events.Ablated) -> str:
    if not ablated.effects:
        return ""
    shown = sorted((each for each in ablated.effects if each.verdict != "no difference shown"), key=lambda e: e.p_value)
    comparisons = counted(len(ablated.effects), "controlled comparison")
    if not shown:
        return f"In {comparisons}, no change of one setting was shown to make a difference."
    clearest = map(_effect_in_words, shown[:_MOST_EFFECTS])
    lead = ". The clearest:" if len(shown) > _MOST_EFFECTS else ":"
    return f"Of {comparisons}, {len(shown)} showed a difference{lead} {'; '.join(clearest)}."


def _effect_in_words(effect: Effect) -> str:
    change = f"{effect.setting} {format_setting(effect.value)} in place of {format_setting(effect.reference)}"
    amount = f"{format_amount(effect, effect.difference, signed=True)} {effect.unit}".strip()
    return f"{change} in {effect.family} is {effect.verdict} ({metric_label(effect.metric, unit=False)} {amount})"

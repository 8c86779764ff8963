"""What a finished search prints."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

from speaker_platform.cli.progress import leaderboard
from speaker_platform.cli.values import clock
from speaker_platform.corpora.text import counted, printable
from speaker_platform.record import events
from speaker_platform.record.naming import describe
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.outcome import model_uri
from speaker_platform.reports.recipe_tables import comparisons, missing_tables_notes
from speaker_platform.reports.rendering import format_metric
from speaker_platform.reports.scores import headline_metric
from speaker_platform.reports.trial_tables import latency_table


def print_summary(record: SearchRecord, console: Console) -> None:
    counts = ", ".join(f"{count} {state}" for state, count in record.counts().items())
    console.print(f"\n{record.name}: {counts}, in {clock(record.last.elapsed)}.\n")
    console.print(leaderboard(record))
    if len(record.settings.objectives) > 1:
        console.print("Pareto front: trials " + ", ".join(str(trial.number) for trial in record.pareto_front()))
    if record.settings.times_every_trial and (front := latency_table(record)).rows:
        console.print("\n".join(["\nNo trial is both better and faster than these:", *front.aligned()]), soft_wrap=True)
    for table in comparisons(record):
        console.print(f"\n{table.markdown()}", soft_wrap=True, end="")
    for note in missing_tables_notes(record):
        console.print(f"\n{printable(note)}", soft_wrap=True)
    if winner := record.winner():
        print_model(record, winner, console)


def print_model(record: SearchRecord, model: events.Chosen, console: Console) -> None:
    trials = sorted({member.trial for member in model.members})
    chosen = f"an ensemble of trials {', '.join(map(str, trials))}"
    if len(trials) == 1:
        chosen = f"trial {trials[0]} ({describe(record.trials[trials[0]].start.config)})"
    refit = ", then trained on all training and validation speakers" if model.refitted else ""
    console.print(f"\nModel: {chosen}, judged by {model.protocol}{refit}.", soft_wrap=True)
    if (latency := record.latency_of(model)) is not None:
        console.print(f"It takes about {latency:.3g} ms for a 5 s clip on one core.")
    for test in (test for test in record.tests if test.model == model.model):
        console.print(f"\n{_test_title(record, test)}")
        console.print(scores_table(test.scores))
    if (registration := record.registration_of(model.model)) is None:
        return
    name, uri = record.settings.model_name, model_uri(record, model)
    reason = f": {registration.explanation}" if registration.explanation else ""
    file = "EMBEDDING.npy" if record.trials[trials[0]].config.reads_embeddings else "FILE.wav"
    commands = [f"platform predict {f'models:/{name}@champion' if registration.champion else uri} {file}"]
    if registration.champion:
        console.print(f"\nRegistered {uri}, now models:/{name}@champion{reason}.", soft_wrap=True)
    else:
        console.print(f"\nRegistered {uri}. The champion stays{reason}.", soft_wrap=True)
        commands.append(f"platform models promote {name} {registration.version}")
    for single in record.models.values():
        is_beside = single.role == "single" and model.role == "winner" and single.trials_ended == model.trials_ended
        if is_beside and (single_uri := model_uri(record, single)):
            console.print(f"The best single network is {single_uri}.")
    console.print("\n  ".join(["\nNext:", *commands, "platform ui"]), soft_wrap=True)


def scores_table(scores: Mapping[str, Mapping[str, Any]]) -> Table:
    table = Table("task", "metric", box=None, pad_edge=False)
    for heading in ("model", "95% interval", "no audio", "speakers"):
        table.add_column(heading, justify="right")
    table.add_column("")
    for task, each in scores.items():
        metric = headline_metric(each)
        interval = " to ".join(format_metric(metric, end) for end in each["interval"] or ()) or "too few speakers"
        verdict = "" if each["beats_baseline"] else "not shown to beat the baseline"
        table.add_row(task, *_score_cells(metric, each, interval), verdict)
        for source, part in each["by"].get("source", {}).items():
            table.add_row(f"  {printable(source)}", *_score_cells(metric, part, interval=""))
    return table


def _score_cells(metric: str, scores: Mapping[str, Any], interval: str) -> list[str]:
    model, baseline = (format_metric(metric, scores[key]) for key in (metric, "baseline"))
    return [metric, model, interval, baseline, str(scores["speakers"])]


def _test_title(record: SearchRecord, test: events.Tested) -> str:
    assert record.prepared
    if test.corpus:
        title, caveat = f"Test scores on {printable(test.corpus)}", "the model learned from synthetic voices"
        if test.speakers_left_out:
            title += f", without {counted(test.speakers_left_out, 'speaker')} heard in training"
        if not test.data_fingerprint:
            title += " (by an earlier release, which may have included training speakers)"
    else:
        speakers = "unseen speakers" if record.prepared.unseen_speakers else "speakers that training has SEEN"
        title, caveat = f"Test scores on {speakers}", "synthetic voices: these say nothing about real speech"
    return f"{title} ({caveat})" if record.prepared.synthetic else title

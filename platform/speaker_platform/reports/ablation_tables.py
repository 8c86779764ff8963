"""An ablation's result in words and tables, and as Markdown, CSV, LaTeX and JSON."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_platform.corpora.manifest import write_csv
from speaker_platform.corpora.text import counted
from speaker_platform.files import write_atomically
from speaker_platform.record import events
from speaker_platform.record.effects import Effect, Unanswered
from speaker_platform.record.fits import FOLDS
from speaker_platform.record.state import OUT_OF_TIME, SearchRecord
from speaker_platform.reports.latex import latex_table
from speaker_platform.reports.paired import format_amount, format_interval
from speaker_platform.reports.rendering import Table, format_setting, listed, metric_label, render

_CHANGE_COLUMNS = ["setting", "family", "trial", "from", "to"]
_COLUMNS = [*_CHANGE_COLUMNS, "before", "difference", "95% interval", "detectable", "seeds", "verdict"]
_SYNTHETIC = "The voices are synthetic: these effects say nothing about real speech."


def effect_tables(ablated: events.Ablated) -> list[Table]:
    """One for each metric."""
    by_metric: dict[str, list[Effect]] = defaultdict(list)
    for effect in ablated.effects:
        by_metric[effect.metric].append(effect)
    return [Table(_COLUMNS, list(map(_row, effects)), _title(effects)) for _, effects in sorted(by_metric.items())]


def ablation_notes(ablated: events.Ablated) -> list[str]:
    """How to read the tables, then what is not in them and why."""
    return [*_method(ablated), *_omissions(ablated)]


def notes_with_caveat(record: SearchRecord, ablated: events.Ablated) -> list[str]:
    """For where the tables stand alone, so nothing else says whether the voices are real."""
    return [*_caveat(record), *ablation_notes(ablated)]


def ablation_command(record: SearchRecord, ablated: events.Ablated) -> str:
    return shlex.join(["platform", "ablate", ablated.start or record.name, *ablated.options])


def ablation_outcome(record: SearchRecord, ablated: events.Ablated) -> dict[str, Any]:
    """What `--json` prints."""
    return {
        "search": record.name,
        **ablated.model_dump(mode="json", exclude={"event", "at", "elapsed"}),
        "synthetic": bool(_caveat(record)),
        "notes": notes_with_caveat(record, ablated),
    }


def write_ablation(record: SearchRecord, ablated: events.Ablated, folder: Path) -> list[Path]:
    """Returns the files written. They are named after the experiment, so that another one leaves them alone."""
    stem = "ablation" if ablated.name == "default" else f"ablation-{ablated.name}"
    markdown, csv, tex = paths = [folder / f"{stem}.{ending}" for ending in ("md", "csv", "tex")]
    tables, notes = effect_tables(ablated), notes_with_caveat(record, ablated)
    page = render(
        "ablation.md", search=record.name, command=ablation_command(record, ablated), tables=tables, notes=notes
    )
    write_atomically(markdown, page.encode())
    write_csv(_frame(record, ablated), csv)
    caption = " ".join([*_caveat(record), *_method(ablated)])
    remarks = "".join(
        f"% {' '.join(note.split())}\n" for note in [ablation_command(record, ablated), *_omissions(ablated)]
    )
    write_atomically(tex, "\n".join([*(latex_table(t, f"{t.title}. {caption}") for t in tables), remarks]).encode())
    return paths


def _row(effect: Effect) -> list[str]:
    return [
        effect.setting,
        effect.family,
        str(effect.trial),
        format_setting(effect.reference),
        format_setting(effect.value),
        format_amount(effect, effect.reference_score),
        format_amount(effect, effect.difference, signed=True),
        format_interval(effect),
        format_amount(effect, effect.smallest_detectable),
        str(effect.seeds),
        effect.verdict,
    ]


def _title(effects: list[Effect]) -> str:
    first, speakers = effects[0], counted(min(effect.speakers for effect in effects), "speaker")
    if first.unit == "points":
        return f"{metric_label(first.metric)} (percentage points), {speakers}; higher is better"
    return f"{metric_label(first.metric)}, {speakers}; lower is better"


def _frame(record: SearchRecord, ablated: events.Ablated) -> pd.DataFrame:
    first = ["setting", "family", "trial", "reference", "value", "metric", "unit", "reference_score", "score"]
    rest = ["difference", "low", "high", "smallest_detectable", "p_value", "verdict", "speakers", "seeds"]
    rows = [each.as_row() | {"value": str(each.value), "reference": str(each.reference)} for each in ablated.effects]
    return pd.DataFrame(rows, columns=[*first, *rest]).assign(voices="synthetic" if _caveat(record) else "real")


def _caveat(record: SearchRecord) -> list[str]:
    return [_SYNTHETIC] if record.prepared and record.prepared.synthetic else []


def _method(ablated: events.Ablated) -> list[str]:
    if not ablated.effects:
        return []
    scored = (
        f"{FOLDS}-fold cross-validation over the training and validation speakers, with its own seeds for each fold"
    )
    if not ablated.cross_validated:
        scored = f"the validation clips, whose speakers training has seen, with {FOLDS} runs for each seed"
    return [
        f"Each row changes one setting of a trial, and trains both sides alike. Scores are from {scored}. "
        "Test is not used.",
        "Intervals are over speakers and seeds, each for its own row. Verdicts allow for "
        f"{counted(len(ablated.effects), 'comparison')} by Holm's method, so an interval can exclude zero with no "
        "difference shown. A true difference of the detectable size would have been found four times in five.",
    ]


def _omissions(ablated: events.Ablated) -> list[str]:
    by_reason: dict[str, list[Unanswered]] = defaultdict(list)
    for each in ablated.unanswered:
        by_reason[each.reason].append(each)
    notes = []
    if late := by_reason.pop(OUT_OF_TIME, None):
        notes.append(f"Time did not reach: {_changes(late, ablated.effects)}.")
    if ablated.seconds_left:
        notes.append(
            f"Every change with {counted(ablated.seeds_asked, 'seed')} would take about "
            f"{counted(math.ceil(ablated.seconds_left / 60), 'more minute')}. The same command goes on from here."
        )
    for reason, changes in by_reason.items():
        notes.append(f"Not measured: {_changes(changes, ablated.effects)} ({reason}).")
    return notes


def _changes(unanswered: Iterable[Unanswered], effects: Iterable[Effect]) -> str:
    """Such as `duration and tasks in cnn and lstm; backbone=cnn in mlp`. It names values where others were measured."""
    measured = {(effect.family, effect.setting) for effect in effects}
    values: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for each in unanswered:
        own = values[each.family].setdefault(each.setting, [])
        if each.value is not None and (each.family, each.setting) in measured:
            own.append(format_setting(each.value))
    families: dict[str, list[str]] = defaultdict(list)
    for family, settings in values.items():
        words = listed(f"{setting}={','.join(own)}" if own else setting for setting, own in settings.items())
        families[words].append(family)
    return "; ".join(f"{words} in {listed(names)}" for words, names in families.items())

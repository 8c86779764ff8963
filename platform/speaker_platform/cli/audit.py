"""Estimate the age and gender balance of unlabelled speech, beside the model's own error rates."""

import argparse
import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from speaker_platform.cli.predict import add_input_arguments, load_model, predict_subjects
from speaker_platform.cli.rows import find_and_describe_inputs

if TYPE_CHECKING:
    from rich.table import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print only a JSON object")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.prediction.answering import what_to_work_out
    from speaker_platform.prediction.audit import audit, audited_tasks

    model = load_model(arguments)
    model.require_audio("an audit of speaking time")
    audited_tasks(model.card, model.name)
    inputs = find_and_describe_inputs(model, arguments)
    wanted = what_to_work_out(per_speaker=arguments.per_speaker, segments=False, mix_channels=arguments.mix_channels)
    subjects = predict_subjects(model, inputs, replace(wanted, turns=True), arguments)
    findings = audit(model, subjects, "speaker" if arguments.per_speaker else "file")
    findings["passed_over"] = len(inputs.passed_over)
    if arguments.json:
        print(json.dumps(findings))
    else:
        _show(findings)


def _show(findings: dict[str, Any]) -> None:
    from speaker_platform.cli.terminal import plain_console
    from speaker_platform.corpora.text import counted, printable
    from speaker_trainers.inference.rows import WARNINGS

    console, unit = plain_console(), findings["unit"]
    size = (
        f"{counted(findings['count'], unit)}, {findings['hours']:.3g} hours ({findings['speech_hours']:.3g} of speech)"
    )
    console.print(f"{size}. Every share is model-labelled, by {printable(findings['model'])}.")
    if findings["calls"]:
        calls = counted(findings["calls"], unit)
        console.print(f"Different people on their channels: {calls}. Each of the {findings['sides']:,} sides is a row.")
        unit = "row"
    for reason, count in findings["unusable"].items():
        console.print(f"Left out: {counted(count, unit)}, {reason}.")
    for name, count in findings["warnings"].items():
        console.print(f"Warning for {counted(count, unit)}: {name} ({WARNINGS[name]}).")
    if findings["flagged"]:
        flagged = counted(findings["flagged"], unit)
        console.print(f"Counted apart as flagged: {flagged}. The turns of several speakers still count as time.")
    if findings["mostly_unfamiliar"]:
        console.print("Most of this collection is unfamiliar to the model: do not rely on the shares below.")
    for task, groups in findings["balance"].items():
        errors = findings["model_errors"].get(task)
        console.print()
        console.print(_table(task, groups, errors, unit))
        if errors:
            console.print(_overall(errors))
    if findings["mostly_unfamiliar"]:
        console.print("\nThe model's errors on such speech are unknown. Label some and run `platform score`.")
    else:
        console.print(f"\nThe errors were measured on {printable(findings['errors_measured_on'])}.")
        console.print("Other recordings may fare worse, and predicted ages bunch towards the training speakers'.")
    if findings["synthetic_model"]:
        console.print("This model learned from synthetic voices: these figures say nothing about real speakers.")


def _table(task: str, groups: dict[str, Any], errors: dict[str, Any] | None, unit: str) -> "Table":
    from rich.table import Table

    from speaker_platform.corpora.text import counted, printable
    from speaker_platform.reports.rendering import format_metric

    headings = [f"{task} (model-labelled)", f"{unit}s", "share", "speaking time", "flagged"]
    if errors:
        headings.append(f"model's {errors['metric']} on this group")
    table = Table(*headings, box=None, pad_edge=False)
    for group, each in groups.items():
        shares = ("-" if each[key] is None else f"{each[key]:.1%}" for key in ("share", "share_of_time"))
        cells = [printable(group), f"{each['count']:,}", *shares, f"{each['flagged']:,}"]
        if errors:
            own = errors["by_group"].get(group)
            known = own and f"{format_metric(errors['metric'], own['value'])} ({counted(own['speakers'], 'speaker')})"
            cells.append(known or "not measured")
        table.add_row(*cells)
    return table


def _overall(errors: dict[str, Any]) -> str:
    from speaker_platform.reports.rendering import format_metric

    metric = errors["metric"]
    overall = f"The model's {metric} overall: {format_metric(metric, errors['value'])}"
    if errors["interval"]:
        overall += f" (95%: {' to '.join(format_metric(metric, end) for end in errors['interval'])})"
    if errors["beats_baseline"] is False:
        overall += ", not shown to beat a guess made without audio"
    return f"{overall}."

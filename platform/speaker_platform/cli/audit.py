"""Estimate the age and gender balance of unlabelled speech, beside the model's own error rates."""

import argparse
import json
from typing import Any

from speaker_platform.cli.predict import add_input_arguments, predicted_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print only a JSON object")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.prediction.audit import audit

    model, rows, inputs = predicted_rows(arguments, for_audit=True)
    findings = audit(rows, model.card, model.name, "speaker" if arguments.per_speaker else "file")
    findings["passed_over"] = len(inputs.passed_over)
    if arguments.json:
        print(json.dumps(findings))
    else:
        _show(findings)


def _show(findings: dict[str, Any]) -> None:
    from rich.table import Table

    from speaker_platform.cli.progress import plain_console
    from speaker_platform.corpora.text import counted, printable
    from speaker_platform.reports.rendering import format_metric

    console, unit = plain_console(), findings["unit"]
    size = f"{counted(findings['count'], unit)}, {findings['hours']:.3g} hours"
    console.print(f"{size}. Every share is model-labelled, by {printable(findings['model'])}.")
    for reason, count in findings["unusable"].items():
        console.print(f"Left out: {counted(count, unit)}, {reason}.")
    for task, groups in findings["balance"].items():
        errors = findings["model_errors"][task]
        metric, headings = errors["metric"], [f"{task} (model-labelled)", f"{unit}s", "share", "share of time"]
        table = Table(*headings, f"model's {metric} on this group", box=None, pad_edge=False)
        for group, each in groups.items():
            own = errors["by_group"].get(group)
            known = own and f"{format_metric(metric, own['value'])} ({counted(own['speakers'], 'speaker')})"
            shares = (f"{each[key]:.1%}" for key in ("share", "share_of_time"))
            table.add_row(printable(group), f"{each['count']:,}", *shares, known or "not measured")
        console.print()
        console.print(table)
        overall = f"The model's {metric} overall: {format_metric(metric, errors['value'])}"
        if errors["interval"]:
            overall += f" (95%: {' to '.join(format_metric(metric, end) for end in errors['interval'])})"
        if errors["beats_baseline"] is False:
            overall += ", not shown to beat a guess made without audio"
        console.print(f"{overall}.")
    console.print(f"\nThe errors were measured on {printable(findings['errors_measured_on'])}.")
    console.print("Other recordings may fare worse, and predicted ages bunch towards those of the training speakers.")
    if findings["synthetic_model"]:
        console.print("This model learned from synthetic voices: these figures say nothing about real speakers.")

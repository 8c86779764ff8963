"""A search's result as plain data, which `--json` prints."""

from typing import Any

from speaker_platform.record import events
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.recipe_tables import missing_tables
from speaker_trainers.tasks.objective import LATENCY


def model_uri(record: SearchRecord, model: events.Chosen) -> str | None:
    """By version, which stays true when `champion` moves on."""
    registration = record.registration_of(model.model)
    return f"models:/{record.settings.model_name}/{registration.version}" if registration else None


def device_verdicts(record: SearchRecord) -> dict[str, dict[str, str]]:
    """By each kind of GPU's name: the level that its self-check allowed, and why if that is not the best."""
    return {name: {"level": check.level, "reason": check.reason} for name, check in record.devices.items()}


def outcome(record: SearchRecord) -> dict[str, Any]:
    winner, prepared = record.winner(), record.prepared
    registration = record.registration_of(winner.model) if winner else None
    tests = {test.corpus: test.scores for test in record.tests if winner and test.model == winner.model}
    objective, scores = record.settings.objective.name, record.timed_scores()
    return {
        "search": record.name,
        "trials": record.counts(),
        "model": winner and model_uri(record, winner),
        "champion": bool(registration and registration.champion),
        "test": tests.pop("", {}),
        "test_on": tests,
        "test_uses": record.test_uses,
        "held_out": winner and {"protocol": winner.protocol, **winner.held_out},
        "members": winner and sorted({member.trial for member in winner.members}),
        "pareto_front": [trial.number for trial in record.pareto_front()]
        if len(record.settings.objectives) > 1
        else None,
        "latency_ms": winner and record.latency_of(winner),
        "latency_front": [
            {"trial": trial.number, "latency_ms": trial.metrics[LATENCY], objective: scores[trial]}
            for trial in record.latency_front()
        ],
        "synthetic": prepared and prepared.synthetic,
        "unseen_speakers": prepared and prepared.unseen_speakers,
        "missing_tables": missing_tables(record),
        "devices": device_verdicts(record),
        "seconds": record.last.elapsed,
        "notes": record.notes,
    }

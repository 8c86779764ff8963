"""Puts an ablation in MLflow: a child run of its search with the numbers, and the tables among the search's files."""

import json
import re

from mlflow.entities import Metric, Param, RunTag

from speaker_platform.record import events
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.ablation_tables import ablation_command, ablation_outcome, write_ablation
from speaker_platform.scratch import scratch_folder
from speaker_platform.tracking.runs import SearchRuns

# Below MLflow's limits.
_METRICS_PER_CALL, _LONGEST_KEY, _LONGEST_VALUE = 800, 240, 4000


def publish_ablation(runs: SearchRuns, record: SearchRecord, ablated: events.Ablated) -> None:
    """An experiment that has been extended keeps its run, whose metrics then end at the new values."""
    client, files, at = runs.client, f"ablations/{ablated.name}", round(ablated.at * 1000)
    with scratch_folder() as scratch:
        write_ablation(record, ablated, scratch)
        (scratch / "ablation.json").write_text(json.dumps(ablation_outcome(record, ablated), indent=1))
        client.log_artifacts(runs.parent_id, str(scratch), files)

    run_id = _run_of(runs, record, ablated)
    metrics = []
    for effect in ablated.effects:
        words = (effect.metric, effect.family, f"{effect.setting} {effect.value}")
        key = "/".join(re.sub(r"[^\w. -]", "_", word) for word in words)[:_LONGEST_KEY]
        numbers = {"difference": effect.difference, "low": effect.interval[0], "high": effect.interval[1]}
        metrics += [Metric(f"{key} {name}", number, at, 0) for name, number in numbers.items()]
    for start in range(0, len(metrics), _METRICS_PER_CALL):
        client.log_batch(run_id, metrics[start : start + _METRICS_PER_CALL], synchronous=True)
    tags = {
        "command": ablation_command(record, ablated)[:_LONGEST_VALUE],
        "data": "synthetic" if record.prepared and record.prepared.synthetic else "real",
        "mlflow.note.content": f"The tables and verdicts are among the parent run's artifacts, in `{files}`.",
    }
    tagged = [RunTag(name, value) for name, value in tags.items()]
    client.log_batch(run_id, params=[Param("experiment", ablated.name)], tags=tagged, synchronous=True)
    client.set_terminated(run_id, "FINISHED", at)


def _run_of(runs: SearchRuns, record: SearchRecord, ablated: events.Ablated) -> str:
    experiment = runs.client.get_run(runs.parent_id).info.experiment_id
    marks = {"search_id": record.created.id, "kind": "ablation", "ablation": ablated.name}
    query = " and ".join(f"tags.{name} = '{value}'" for name, value in marks.items())
    if found := runs.client.search_runs([experiment], query):
        return found[0].info.run_id
    tags = {"mlflow.parentRunId": runs.parent_id, "search": record.name, **marks}
    return runs.client.create_run(experiment, round(ablated.at * 1000), tags, f"ablation {ablated.name}").info.run_id

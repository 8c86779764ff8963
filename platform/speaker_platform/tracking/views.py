"""Saved views of MLflow's run table, which by itself shows no score and no setting, and links into its UI."""

import json
from typing import Any
from urllib.parse import urlencode

from mlflow import MlflowClient

from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.effects import searched_settings

# On each trial's run: whether it trains every task on every training clip.
CAN_WIN_TAG = "can_win"
_VIEW_TAG = "mlflow.sharedViewState."
_BEFORE_ANY_TRIAL = ("backbone", "features", "learning_rate", "duration")
_MOST_SETTINGS, _MOST_AXES = 12, 7
# Left to itself, the UI opens on its pages for language models.
_WORKFLOW = {"workflowType": "machine_learning"}


def save_views(client: MlflowClient, experiment: str, record: SearchRecord) -> None:
    """One of this search's trials, best first, and one of all the experiment's searches.

    Trials that cannot win were scored on other tasks or clips than the rest, so they get a view of their own, unranked.
    """
    objective, classes = record.settings.objective.name, record.prepared.classes if record.prepared else {}
    headlines = [f"{task}_{'accuracy' if names else 'mae'}" for task, names in classes.items()]
    settings = searched_settings(list(record.trials.values()))
    shown = list(settings) or list(_BEFORE_ANY_TRIAL)
    # Parallel coordinates drop a run that lacks one of the axes.
    axes = [name for name in shown if name not in settings or settings[name].notna().all()][:_MOST_AXES]
    own_trials = f"tags.kind = 'trial' and tags.search_id = '{record.created.id}'"
    has_both_kinds = len({trial.start.is_full_fidelity for trial in record.trials.values()}) > 1
    trials = {
        "searchFilter": f"{own_trials} and tags.{CAN_WIN_TAG} = 'true'" if has_both_kinds else own_trials,
        "orderByKey": f"metrics.`{objective}`",
        "orderByAsc": not record.settings.objective.is_maximised,
        **_columns(metrics=[objective, *headlines], params=shown[:_MOST_SETTINGS], tags=["state", "data"]),
        **_charts(objective, axes),
    }
    searches = {
        "searchFilter": "tags.kind = 'search'",
        **_columns(
            metrics=[f"held_out_{objective}", *(f"test_{name}" for name in headlines)],
            params=["space", "split_fingerprint"],
            tags=["data", "test_speakers"],
        ),
    }
    views = [(record.created.id, f"Trials of {record.name}", trials), ("searches", "Searches", searches)]
    if has_both_kinds:
        others = {
            "searchFilter": f"{own_trials} and tags.{CAN_WIN_TAG} = 'false'",
            **_columns(metrics=headlines, params=["tasks", *shown[:_MOST_SETTINGS]], tags=["stage", "state", "data"]),
        }
        views.append((f"{record.created.id}-others", f"Other trials of {record.name}", others))
    for key, name, view in views:
        envelope = {"name": name, "createdAt": round(record.created.at * 1000), "state": json.dumps(view)}
        client.set_experiment_tag(experiment, _VIEW_TAG + key, json.dumps(envelope))


def latest_pages(client: MlflowClient) -> dict[str, str]:
    """Where the latest search's trials and its own run are, below the UI's address. Empty if there is none."""
    experiments = [each.experiment_id for each in client.search_experiments()]
    # On a shared server, other people's runs may have a tag `kind` too.
    ours = "tags.kind = 'search' and tags.search_id LIKE '%'"
    found = experiments and client.search_runs(experiments, ours, max_results=1)
    if not found:
        return {}
    runs, view = f"/#/experiments/{found[0].info.experiment_id}/runs", found[0].data.tags["search_id"]
    return {
        "trials": f"{runs}?{urlencode({'viewStateShareKey': view, **_WORKFLOW})}",
        "search": f"{runs}/{found[0].info.run_id}/artifacts?{urlencode(_WORKFLOW)}",
    }


def _columns(**kinds: list[str]) -> dict[str, list[str]]:
    columns = list(dict.fromkeys(f"{kind}.`{name}`" for kind, names in kinds.items() for name in names))
    return {"selectedColumns": columns, "columnOrder": ["attributes.`Run Name`", *columns]}


def _charts(objective: str, axes: list[str]) -> dict[str, Any]:
    sections: dict[str, list[dict[str, Any]]] = {
        "Hyperparameters": [
            {"type": "PARALLEL", "selectedParams": axes, "selectedMetrics": [objective], "showAllRuns": True}
        ],
        "Learning curves": [
            {"type": "LINE", "metricKey": name, "xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0}
            for name in (f"val_{objective}", "train_loss")
        ],
    }
    return {
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isReordered": False, "columns": len(charts)}
            for name, charts in sections.items()
        ],
        "compareRunCharts": [
            {"uuid": f"{name} {number}", "metricSectionId": name, "deleted": False, **chart}
            for name, charts in sections.items()
            for number, chart in enumerate(charts)
        ],
    }

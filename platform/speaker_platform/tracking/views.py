"""Saved views of MLflow's run table, which by itself shows no score and no setting, and links into its UI."""

import json
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Any
from urllib.parse import quote, urlencode

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run

from speaker_platform.corpora.text import printable
from speaker_platform.record.naming import describe, parameters
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.reports.families import FamilyTrials, asked_about, families_of, varied_settings
from speaker_platform.tracking.database import local_path
from speaker_platform.tracking.lookup import find_model
from speaker_trainers.tasks.objective import CROSS_VALIDATED

REPORT_FILE = "report.html"
# On each trial's run: whether it trains every task on every training clip.
CAN_WIN_TAG = "can_win"
_VIEW_TAG = "mlflow.sharedViewState."
# The UI loads so many runs at a time, and charts only those.
_RUNS_LOADED = 100
_MOST_SETTINGS, _MOST_AXES, _MOST_SEARCHES_LOOKED_AT = 14, 6, 20
# Left to itself, the UI opens on its pages for language models.
_WORKFLOW = {"workflowType": "machine_learning"}
_NAME_COLUMN = "attributes.`Run Name`"
# A view cannot hide these two. It can only narrow the first to its icon of the status, and put the second last.
_CREATED_COLUMN, _DURATION_COLUMN = "runDateAndNestInfo", "duration"

View = dict[str, Any]


def standing_tags(record: SearchRecord) -> dict[int, dict[str, str]]:
    """By trial: the tags that the views filter by. They depend on the other trials, so they change as a search goes."""
    families, winner = families_of(record), record.winner()
    ranked, leaders = set(record.contenders()), set(_family_leaders(families))
    members = {member.trial for member in winner.members} if winner else set()
    return {
        trial.number: {
            "family": family.name,
            "ranked": _flag(trial in ranked),
            "family_leader": _flag(trial in leaders),
            # Empty for the rest, so that the few members stand out in the column.
            "in_model": "true" if trial.number in members else "",
        }
        for family in families
        for trial in family.trials
    }


def _family_leaders(families: list[FamilyTrials]) -> list[TrialRecord]:
    """Each family's best, then each one's second best, and so on, as far as one chart holds them."""
    in_turns = chain.from_iterable(zip_longest(*(family.ranking for family in families if family.has_every_task)))
    return list(islice(filter(None, in_turns), _RUNS_LOADED))


def _flag(value: bool) -> str:
    return "true" if value else "false"


def save_views(client: MlflowClient, experiment: str, record: SearchRecord) -> None:
    """Writes this search's views, and the one of all the experiment's searches. docs/results.md lists them."""
    for key, (name, view) in _views(record).items():
        envelope = {"name": name, "createdAt": round(record.created.at * 1000), "state": json.dumps(view)}
        client.set_experiment_tag(experiment, _VIEW_TAG + key, json.dumps(envelope))


def _views(record: SearchRecord) -> dict[str, tuple[str, View]]:
    """By the key in its link, each view's name and content."""
    own, name, objective = record.created.id, record.name, record.settings.objective
    classes = record.prepared.classes if record.prepared else {}
    headlines = [f"{task}_{'accuracy' if names else 'mae'}" for task, names in classes.items()]
    searches = _table(
        ("tags", ["data"]),
        ("metrics", [f"held_out_{objective.name}", *(f"test_{each}" for each in headlines)]),
        ("tags", ["state", "reason", "test_speakers"]),
        ("params", ["space", "split_fingerprint"]),
        names=[name],
        shows_start=True,
    )
    views = {"searches": ("Searches", {"searchFilter": "tags.kind = 'search'", **searches})}

    trials = f"tags.kind = 'trial' and tags.search_id = '{own}'"
    names = [f"#{trial.number} {describe(trial.start.config)}" for trial in record.trials.values()]
    settings = _settings_to_show(record)
    unranked = _table(("tags", ["state", "reason", "stage"]), ("metrics", headlines), ("params", settings), names=names)
    # In MLflow's own order, by date, they would be folded away under the search's run.
    unranked |= {"orderByKey": "tags.`state`", "orderByAsc": True}
    if not record.contenders():
        return views | {own: (f"Trials of {name}", {"searchFilter": trials, **unranked})}

    # MLflow puts the runs that lack the metric last.
    prefix = CROSS_VALIDATED if record.contenders()[0].start.is_cross_validated else ""
    headlines = [prefix + each for each in headlines]
    table = _table(
        ("tags", ["in_model"]),
        ("metrics", [prefix + objective.name, objective.name]),
        ("params", settings[: len(record.settings.tasks)]),
        ("metrics", headlines),
        ("params", settings),
        ("tags", ["family", "data"]),
        names=names,
    )
    ranking = {**table, "orderByKey": f"metrics.`{prefix}{objective.name}`", "orderByAsc": not objective.is_maximised}
    curves = _charts("Learning curves", [_curve(f"val_{objective.name}"), _curve("train_loss")])
    parallel = _charts("The best trials of each family", [_parallel_coordinates(record)])
    for key, title, condition, view in (
        (own, "Trials", "ranked = 'true'", ranking | curves),
        (f"{own}-families", "Families", "family_leader = 'true'", ranking | parallel | {"runListHidden": True}),
        (f"{own}-others", "Other trials", "ranked = 'false'", unranked),
    ):
        views[key] = (f"{title} of {name}", {"searchFilter": f"{trials} and tags.{condition}", **view})
    if record.winner():
        members = {"searchFilter": f"{trials} and tags.in_model = 'true'", **ranking, **curves}
        views[f"{own}-model"] = (f"Model of {name}", members)
    return views


def _settings_to_show(record: SearchRecord) -> list[str]:
    """Those that a run's name does not tell come first, starting with the loss weights."""
    tasks, varied = record.settings.tasks, list(varied_settings(list(record.trials.values())))
    first = [*(f"{task}_weight" for task in tasks), "learning_rate", *asked_about(tasks)]
    shown = [name for name in dict.fromkeys([*first, *varied]) if name in varied or not varied]
    return shown[:_MOST_SETTINGS]


def _table(*groups: tuple[str, list[str]], names: list[str], shows_start: bool = False) -> View:
    """Columns in this order, each as wide as its title, after a column that fits the runs' names."""
    longest_name = max([16, *map(len, names)])
    widths = {_NAME_COLUMN: min(52 + 6 * longest_name, 400), _CREATED_COLUMN: 140 if shows_start else 40}
    columns = {f"{kind}.`{name}`": _width(kind, name) for kind, group in groups for name in group}
    widths |= columns
    return {"selectedColumns": list(columns), "columnOrder": [*widths, _DURATION_COLUMN], "columnWidths": widths}


def _width(kind: str, name: str) -> int:
    """In pixels. A metric's title has the sorting arrow beside it."""
    if name in ("reason", "family", "encoder"):
        return 220
    return round(6.5 * max(len(name), 8)) + (26 if kind == "metrics" else 20)


def _parallel_coordinates(record: SearchRecord) -> dict[str, Any]:
    leaders = _family_leaders(families_of(record))
    varied = varied_settings(leaders)
    # The chart drops a run that lacks one of the axes.
    in_all = [name for name in varied if varied[name].notna().all()]
    axes = [name for name in dict.fromkeys([*asked_about(record.settings.tasks), *in_all]) if name in in_all]
    return {
        "type": "PARALLEL",
        "selectedParams": axes[:_MOST_AXES] or list(parameters(leaders[0].start.config))[:1],
        "selectedMetrics": [record.settings.objective.name],
        "showAllRuns": True,
    }


def _curve(metric: str) -> dict[str, Any]:
    return {"type": "LINE", "metricKey": metric, "xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0}


def _charts(title: str, charts: list[dict[str, Any]]) -> View:
    section = {"uuid": title, "name": title, "display": True, "isReordered": False, "columns": len(charts)}
    return {
        "compareRunSections": [section],
        "compareRunCharts": [
            {"uuid": f"{title} {number}", "metricSectionId": title, "deleted": False, **chart}
            for number, chart in enumerate(charts)
        ],
    }


@dataclass
class Links:
    """Where a user should start in the UI."""

    # By title, each page's path below the UI's address. The first is the one to open.
    pages: dict[str, str] = field(default_factory=dict)
    # Sentences about what has no link.
    notes: list[str] = field(default_factory=list)


def starting_links(client: MlflowClient) -> Links:
    """To the latest search's trials, the latest report, all searches of that model, and the registry."""
    links, searches = Links(), _latest_searches(client)
    registry = "/#/models"
    if searches:
        experiment = client.get_experiment(searches[0].info.experiment_id)
        _add_views(experiment, searches[0], links)
        _add_report(client, searches, links)
        # The list of all models opens behind an advertisement, so the model's own page is better.
        if find_model(client, experiment.name):
            registry += f"/{quote(experiment.name, safe='')}"
    else:
        links.notes.append("There is no search yet; `platform search demo` makes one.")
    links.pages["Model registry"] = _page(registry)
    return links


def _latest_searches(client: MlflowClient) -> list[Run]:
    experiments = [each.experiment_id for each in client.search_experiments()]
    # On a shared server, other people's runs may have a tag `kind` too.
    ours = "tags.kind = 'search' and tags.search_id LIKE '%'"
    return client.search_runs(experiments, ours, max_results=_MOST_SEARCHES_LOOKED_AT) if experiments else []


def _add_views(experiment: Experiment, search: Run, links: Links) -> None:
    runs, own, name = f"/#/experiments/{experiment.experiment_id}/runs", search.data.tags["search_id"], _name(search)
    for title, key, mode in (
        (f"Trials of {name}", own, {}),
        (f"Families of {name}", f"{own}-families", {"compareRunsMode": "CHART"}),
        (f"Searches for {printable(experiment.name)}", "searches", {}),
    ):
        if _VIEW_TAG + key in experiment.tags:
            links.pages[title] = _page(runs, viewStateShareKey=key, **mode)


def _add_report(client: MlflowClient, searches: list[Run], links: Links) -> None:
    """Of the latest search that has one. Only a search that got to its end has."""
    reported = next((each for each in searches if _has_report(client, each)), None)
    if reported is not searches[0]:
        name, state = _name(searches[0]), searches[0].data.tags.get("state")
        fate = {"failed": "failed", "stopped": "was stopped"}.get(state, "has not finished")
        links.notes.append(f"The search {name} {fate}; `platform report {name}` writes what there is of its report.")
    if reported is None:
        return
    info = reported.info
    page = f"/#/experiments/{info.experiment_id}/runs/{info.run_id}/artifacts/{REPORT_FILE}"
    links.pages[f"Report of {_name(reported)}"] = _page(page)
    if folder := local_path(info.artifact_uri):
        links.notes.append(f"The report of {_name(reported)} is the file {folder / REPORT_FILE}")
    else:
        links.notes.append(f"`platform report {_name(reported)}` writes that report to a file.")


def _has_report(client: MlflowClient, search: Run) -> bool:
    return any(each.path == REPORT_FILE for each in client.list_artifacts(search.info.run_id))


def _name(search: Run) -> str:
    return printable(search.data.tags.get("search", search.info.run_name))


def _page(path: str, **query: str) -> str:
    return f"{path}?{urlencode(query | _WORKFLOW)}"

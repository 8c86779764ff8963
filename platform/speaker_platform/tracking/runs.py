"""Copies a search's record to MLflow. Any number of times: what is already there is not sent again."""

import json
from dataclasses import dataclass, field
from typing import Any

import yaml
from mlflow.entities import Metric, Param, RunTag, ViewType

from speaker_platform.record.naming import describe, parameters
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.reports.outcome import device_verdicts
from speaker_platform.tracking.store import Store
from speaker_platform.tracking.views import CAN_WIN_TAG, save_views, standing_tags
from speaker_trainers.tasks.objective import CROSS_VALIDATED, RELATIVE_ERROR

_STATUS = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED", "stopped": "KILLED"}
_OUTCOME = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_METRICS_PER_CALL = 800
_LONGEST_TAG = 4000


@dataclass
class _Copy:
    """What MLflow is known to have of a trial."""

    run_id: str
    state: str
    epochs: int = 0
    tags: dict[str, str] = field(default_factory=dict)


class SearchRuns:
    """One parent run, and a child per trial. After any error, make a new one: it looks at what really arrived."""

    def __init__(self, store: Store, record: SearchRecord) -> None:
        self.client, self._record = store.connect(), record
        self._experiment = store.experiment(self.client, record.settings.model_name)
        self._trials: dict[int, _Copy] = {}
        self._parent_state: object = None
        self.parent_id = ""
        self._find_existing()
        if not self.parent_id:
            tags = {"search": record.name, "search_id": record.created.id, "kind": "search"}
            self.parent_id = self.client.create_run(
                self._experiment, _ms(record.created.at), tags, record.name
            ).info.run_id

    def update(self) -> None:
        standings = standing_tags(self._record)
        for trial in list(self._record.trials.values()):
            self._update_trial(trial, standings[trial.number])
        self._update_parent()

    def _find_existing(self) -> None:
        token, query = None, f"tags.search_id = '{self._record.created.id}'"
        while True:
            page = self.client.search_runs([self._experiment], query, ViewType.ALL, 1000, page_token=token)
            for run in page:
                tags, deleted = run.data.tags, run.info.lifecycle_stage == "deleted"
                if tags["kind"] == "search":
                    self.parent_id = run.info.run_id
                    if deleted:
                        self.client.restore_run(self.parent_id)
                elif tags["kind"] == "trial":
                    is_complete = _STATUS[tags["state"]] == run.info.status and CAN_WIN_TAG in tags
                    arrived = tags["state"] if is_complete else ""
                    state = "deleted" if deleted else arrived
                    self._trials[int(tags["trial"])] = _Copy(run.info.run_id, state, tags=tags)
            if not (token := page.token):
                return

    def _update_trial(self, trial: TrialRecord, standing: dict[str, str]) -> None:
        state = "stopped" if trial.end is None and self._record.closed else trial.state
        copy = self._trials.get(trial.number) or self._create(trial)
        if copy.state == "deleted":
            return
        if copy.state != state or (trial.end is None and copy.epochs != len(trial.curve)):
            self._send_progress(trial, copy, state, standing)
        elif any(copy.tags.get(name) != value for name, value in standing.items()):
            self._log(copy.run_id, [], {}, standing)
        copy.tags = standing

    def _send_progress(self, trial: TrialRecord, copy: _Copy, state: str, standing: dict[str, str]) -> None:
        # Timestamps come from the journal, so MLflow recognises a point that is sent twice.
        started = _ms(trial.start.at)
        metrics = [
            Metric(_curve_name(name), value, started + epoch, epoch + 1)
            for epoch in range(copy.epochs, len(trial.curve))
            for name, value in self._comparable(trial, trial.curve[epoch]).items()
            if _is_charted(name, trial.objective.name)
        ]
        tags = {"state": state, CAN_WIN_TAG: str(trial.start.is_full_fidelity).lower(), **standing}
        if trial.end:
            best = self._comparable(trial, trial.kept_epoch)
            summary = {name: value for name, value in best.items() if name not in ("train_loss", "learning_rate")}
            summary |= {"epochs_run": len(trial.curve), "seconds": trial.end.seconds}
            if trial.best_epoch is not None:
                summary["kept_epoch"] = trial.best_epoch + 1
            metrics += [Metric(name, value, started, 0) for name, value in summary.items()]
            tags |= {"reason": trial.end.reason, "node": trial.end.node}
        self._log(copy.run_id, metrics, {} if copy.epochs else parameters(trial.start.config), tags)
        if state == "running" and copy.state != state:
            self.client.update_run(copy.run_id, "RUNNING")
        elif state != "running":
            self.client.set_terminated(copy.run_id, _STATUS[state], _ms((trial.end or self._record.last).at))
        copy.state, copy.epochs = state, len(trial.curve)

    def _comparable(self, trial: TrialRecord, metrics: dict[str, float]) -> dict[str, float]:
        """A mean over fewer tasks is another metric: under the same name, the easiest task would head every sort."""
        if self._record.has_every_task(trial):
            return metrics
        return {name: value for name, value in metrics.items() if name.removeprefix(CROSS_VALIDATED) != RELATIVE_ERROR}

    def _create(self, trial: TrialRecord) -> _Copy:
        tags = {
            "mlflow.parentRunId": self.parent_id,
            "search": self._record.name,
            "search_id": self._record.created.id,
            "kind": "trial",
            "trial": str(trial.number),
            "stage": trial.start.stage,
            "seed": str(trial.start.seed),
            "state": "running",
            "config": json.dumps(trial.start.config),
            **self._data_tags(),
        }
        name = f"#{trial.number} {describe(trial.start.config)}"
        run = self.client.create_run(self._experiment, _ms(trial.start.at), tags, name)
        self._trials[trial.number] = _Copy(run.info.run_id, "running", 0)
        return self._trials[trial.number]

    def _update_parent(self) -> None:
        record, settings = self._record, self._record.settings
        # The views change with the first result, and their columns are chosen again whenever the trials have doubled.
        leader = [trial.start.is_cross_validated for trial in record.contenders()[:1]]
        progress = (leader, len(record.trials).bit_length(), len(record.models))
        state = (record.opened, record.prepared, record.closed, record.test_uses, progress)
        if self._parent_state == state:
            return
        params: dict[str, Any] = {
            "corpus": settings.corpus["name"],
            "space": settings.space_name,
            "tasks": "+".join(settings.tasks),
            "objective": ",".join(settings.objectives),
            "seed": settings.seed,
            "split_seed": settings.corpus["split_seed"],
        }
        # MLflow's parameters can never change.
        if prepared := record.first_prepared:
            params |= {"data_fingerprint": prepared.data_fingerprint, "split_fingerprint": prepared.split_fingerprint}
            params |= {f"{split}_speakers": count for split, count in prepared.speakers.items()}
        tags = {f"version.{name}": value for name, value in record.created.versions.items()} | self._data_tags()
        tags |= _origin_tags(record)
        tags |= {"test_uses": str(record.test_uses), "state": "running", "reason": ""}
        if record.closed:
            tags |= {"state": record.closed.outcome, "reason": record.closed.reason}
        values = {f"trials_{state}": float(count) for state, count in record.counts().items()} | _winner_metrics(record)
        self._log(self.parent_id, [Metric(*each, _ms(record.last.at), 0) for each in values.items()], params, tags)
        if self._parent_state is None:
            self.client.log_text(self.parent_id, settings.space_text, "space.yaml")
            self.client.log_text(self.parent_id, yaml.safe_dump(settings.corpus), "corpus.yaml")
        save_views(self.client, self._experiment, record)
        if record.closed:
            self.client.set_terminated(self.parent_id, _OUTCOME[record.closed.outcome], _ms(record.closed.at))
        else:
            self.client.update_run(self.parent_id, "RUNNING")
        self._parent_state = state

    def _data_tags(self) -> dict[str, str]:
        if (prepared := self._record.prepared) is None:
            return {}
        return {
            "data": "synthetic" if prepared.synthetic else "real",
            "test_speakers": "unseen" if prepared.unseen_speakers else "seen in training",
        }

    def _log(self, run_id: str, metrics: list[Metric], params: dict[str, Any], tags: dict[str, str]) -> None:
        while len(metrics) > _METRICS_PER_CALL:
            self.client.log_batch(run_id, metrics[:_METRICS_PER_CALL], synchronous=True)
            metrics = metrics[_METRICS_PER_CALL:]
        named = [
            Param(name, f"{value:.4g}" if isinstance(value, float) else str(value)) for name, value in params.items()
        ]
        tagged = [RunTag(name, value[:_LONGEST_TAG]) for name, value in tags.items()]
        self.client.log_batch(run_id, metrics, named, tagged, synchronous=True)


def _origin_tags(record: SearchRecord) -> dict[str, str]:
    """What computed the search. Names of devices and encoders go in the values, where MLflow allows any character."""
    tags = {}
    if record.devices:
        tags["devices"] = json.dumps(device_verdicts(record))
    if record.feature_origin:
        tags["feature_origin"] = record.feature_origin.model_dump_json()
    return tags


def _winner_metrics(record: SearchRecord) -> dict[str, float]:
    if (winner := record.winner()) is None:
        return {}
    metrics = {f"held_out_{name}": value for name, value in winner.held_out.items()}
    for test in (test for test in record.tests if test.model == winner.model):
        prefix = f"test_on_{test.corpus}" if test.corpus else "test"
        for task, scores in test.scores.items():
            metrics |= {f"{prefix}_{task}_{name}": value for name, value in scores.items() if isinstance(value, float)}
    return metrics


def _is_charted(name: str, objective: str) -> bool:
    """Each point costs MLflow a row, so of the cross-validated metrics only the objective has a curve."""
    if name.startswith(CROSS_VALIDATED):
        return name == CROSS_VALIDATED + objective
    return name in ("train_loss", RELATIVE_ERROR, objective) or name.endswith(("_mae", "_accuracy"))


def _curve_name(name: str) -> str:
    """The plain name is that of the kept epoch's value."""
    if name.startswith(CROSS_VALIDATED):
        return f"cv_{name.removeprefix(CROSS_VALIDATED)}"
    return name if name == "train_loss" else f"val_{name}"


def _ms(seconds: float) -> int:
    return round(seconds * 1000)

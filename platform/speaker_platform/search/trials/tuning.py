"""Ray Tune as the loop that drives the scheduler for a search's trials."""

import tempfile
import warnings
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from speaker_platform.search.scheduler import RunningFit, Scheduler
from speaker_platform.search.trials.relay import Relay
from speaker_platform.search.workers.messages import Progress
from speaker_platform.search.workers.ray_internals import is_any_trial_waiting_for_an_actor


class _TuneTrials:
    """The scheduler's fits by the IDs of their Tune trials. Tune's searcher and its scheduler share one."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.running: dict[str, RunningFit] = {}
        # Trials that have ended but still hold their actor.
        self.ending: set[str] = set()
        # Kept, because Tune wraps what a scheduler raises.
        self.error: Exception | None = None

    def report(self, trial_id: str, progress: Progress) -> bool:
        """Returns whether the trial goes on."""
        if trial_id not in self.running:
            return False
        try:
            goes_on = self.scheduler.report(self.running[trial_id], progress)
        except Exception as error:
            self.error = error
            raise
        if not goes_on:
            del self.running[trial_id]
        return goes_on


class _NeverRestored:
    """Tune pickles its parts for a restore that is never used, since searches resume from the journal."""

    def __init__(self, trials: _TuneTrials) -> None:
        super().__init__()
        self._trials = trials

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _TuneSearcher(_NeverRestored, Searcher):
    """Has the scheduler start each new trial. The config that Tune gets only says where that trial runs."""

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        scheduler = self._trials.scheduler
        # While no trial runs, Tune calls nothing else.
        scheduler.tend()
        if not self._trials.ending and (running := scheduler.start_next()):
            self._trials.running[trial_id] = running
            placement = running.placement
            return {"worker": placement.worker.name, "key": placement.key, "hang": scheduler.pool.hang_seconds}
        return Searcher.FINISHED if scheduler.is_done else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._trials.ending.discard(trial_id)
        if error:
            self._trials.report(trial_id, Progress(end="lost", reason="its Tune actor died"))


class _TuneScheduler(_NeverRestored, FIFOScheduler):
    """Gives each result to the scheduler, which says whether the trial goes on."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if self._trials.report(trial.trial_id, result["progress"]):
            return self.CONTINUE
        # Tune gives a freed actor to a trial whose own is still starting, and kills that one. With trials shorter
        # than an actor's start this would repeat for ever, so an ended trial keeps its actor until none is waited for.
        if is_any_trial_waiting_for_an_actor(tune_controller):
            self._trials.ending.add(trial.trial_id)
            return self.CONTINUE
        self._trials.ending.discard(trial.trial_id)
        return self.STOP


def run_under_tune(scheduler: Scheduler) -> None:
    """Returns when the scheduler is done. Each fit that it starts is a Tune trial."""
    trials = _TuneTrials(scheduler)
    # Tune refuses a trial that asks for nothing. This token also keeps relays on the driver's node.
    token = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    with tempfile.TemporaryDirectory(prefix="speaker-platform-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tune.run(
                Relay,
                name="trials",
                search_alg=_TuneSearcher(trials),
                scheduler=_TuneScheduler(trials),
                num_samples=-1,
                resources_per_trial=tune.PlacementGroupFactory([token]),
                reuse_actors=True,
                storage_path=scratch,
                trial_dirname_creator=lambda trial: "relay",
                raise_on_failed_trial=False,
                verbose=0,
            )
        except tune.TuneError as error:
            raise trials.error or error from None

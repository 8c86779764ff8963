"""Runs a TrialDirector under Ray Tune."""

import tempfile
import warnings
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from speaker_platform.search.trials.director import TrialDirector
from speaker_platform.search.trials.relay import Relay
from speaker_platform.search.trials.tune_internals import is_any_trial_waiting_for_an_actor
from speaker_platform.search.workers.messages import Progress


class _Directed:
    """Tune pickles its parts for a restore that is never used, since searches resume from the journal."""

    director: TrialDirector
    # Trials that have ended but still hold their actor.
    ending: set[str]

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Searcher(_Directed, Searcher):
    """Asks the director for each new trial. The config that Tune gets only says where that trial runs."""

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        # While no trial runs, Tune calls nothing else.
        self.director.tend()
        if not self.ending and (placement := self.director.start_next(trial_id)):
            return {"worker": placement.worker.name, "key": placement.key, "hang": self.director.pool.hang_seconds}
        return Searcher.FINISHED if self.director.is_done else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.ending.discard(trial_id)
        if error:
            self.director.report(trial_id, Progress(end="lost", reason="its Tune actor died"))


class _Scheduler(_Directed, FIFOScheduler):
    """Gives each result to the director, which says whether the trial goes on."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if self.director.report(trial.trial_id, result["progress"]):
            return self.CONTINUE
        # Tune gives a freed actor to a trial whose own is still starting, and kills that one. With trials shorter
        # than an actor's start this would repeat for ever, so an ended trial keeps its actor until none is waited for.
        if is_any_trial_waiting_for_an_actor(tune_controller):
            self.ending.add(trial.trial_id)
            return self.CONTINUE
        self.ending.discard(trial.trial_id)
        return self.STOP


def run_trials(director: TrialDirector) -> None:
    searcher, scheduler = _Searcher(), _Scheduler()
    searcher.director = scheduler.director = director
    searcher.ending = scheduler.ending = set()
    # Tune refuses a trial that asks for nothing. This token also keeps relays on the driver's node.
    token = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    with tempfile.TemporaryDirectory(prefix="speaker-platform-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tune.run(
                Relay,
                name="trials",
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=-1,
                resources_per_trial=tune.PlacementGroupFactory([token]),
                reuse_actors=True,
                storage_path=scratch,
                trial_dirname_creator=lambda trial: "relay",
                raise_on_failed_trial=False,
                verbose=0,
            )
        except tune.TuneError as error:
            # Tune wraps what a scheduler raises.
            raise director.error or error from None

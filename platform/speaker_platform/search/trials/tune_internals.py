"""What the scheduler reads of Tune's controller, which is no part of Ray's public API."""

from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial


def is_any_trial_waiting_for_an_actor(controller: TuneController) -> bool:
    return any(trial.status == Trial.PENDING for trial in controller.get_live_trials())

"""Tune's trial: a thin, reused actor that passes on a worker's progress. It never imports torch."""

import time
from functools import lru_cache
from typing import Any

import ray
from ray import tune

from speaker_platform.search.workers.messages import Follower, Progress

# Between reports that nobody reads, once its trial has ended.
_IDLE_SECONDS = 0.005
_find_worker = lru_cache(maxsize=128)(ray.get_actor)


class Relay(tune.Trainable):
    """Tune's view of a trial. Each `step` waits for its next epochs on its worker, and returns them as a result."""

    def setup(self, config: dict[str, Any]) -> None:
        try:
            self._follower: Follower | None = Follower(_find_worker(config["worker"]), config["key"], config["hang"])
        except ValueError:
            self._follower = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        if self._follower is None:
            time.sleep(_IDLE_SECONDS)
            return {"progress": Progress(end="lost", reason="its worker process died")}
        progress = self._follower.next()
        if progress.end:
            self._follower = None
        return {"progress": progress}

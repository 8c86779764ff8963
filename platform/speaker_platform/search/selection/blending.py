"""Chooses the best single candidate and the best average of candidates from their held-out outputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from speaker_trainers.inference.ensemble import Outputs, blend
from speaker_trainers.tasks.metrics import all_metrics, blending_loss
from speaker_trainers.tasks.objective import Objective
from speaker_trainers.tasks.targets import Target

# Per candidate, its part in each task.
Shares = dict[int, dict[str, float]]


@dataclass(frozen=True)
class HeldOut:
    """Every candidate's outputs for the same rows, none of which it was trained on."""

    rows: np.ndarray
    outputs: Mapping[int, Outputs]
    truth: Mapping[str, np.ndarray]
    targets: Mapping[str, Target]

    def blended(self, shares: Shares) -> Outputs:
        return blend([self.outputs[candidate] for candidate in shares], list(shares.values()))

    def metrics(self, shares: Shares, among: np.ndarray | None = None) -> dict[str, float]:
        kept = np.isin(self.rows, self.rows if among is None else among)
        predicted = {task: self.targets[task].decide(outputs[kept]) for task, outputs in self.blended(shares).items()}
        return all_metrics(self.targets, {task: truth[kept] for task, truth in self.truth.items()}, predicted)

    def best_single(self, objective: Objective) -> Shares:
        singles = ({candidate: dict.fromkeys(self.targets, 1.0)} for candidate in self.outputs)
        return min(singles, key=lambda shares: objective.cost(self.metrics(shares)))

    def best_ensemble(self, has_room: Callable[[Collection[int]], bool] = lambda candidates: True) -> Shares:
        """For each task, the plain mean of its best few. Fitting free weights would overfit few speakers."""
        shares: Shares = {}
        for task in self.targets:
            order: list[int] = []
            for candidate in sorted(self.outputs, key=lambda each: self._loss(task, self.outputs[each][task])):
                if has_room({*shares, *order, candidate}):
                    order.append(candidate)
            sums = np.cumsum([self.outputs[candidate][task] for candidate in order], axis=0)
            size = 1 + int(np.argmin([self._loss(task, total / n) for n, total in enumerate(sums, 1)]))
            for candidate in order[:size]:
                shares.setdefault(candidate, {})[task] = 1 / size
        return shares

    def _loss(self, task: str, outputs: np.ndarray) -> float:
        return blending_loss(self.targets[task], self.truth[task], outputs)

"""Chooses the best single candidate and the best average of candidates from their held-out outputs."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from speaker_trainers.inference.ensemble import Outputs, blend
from speaker_trainers.tasks.metrics import all_metrics, blending_loss, clip_blending_losses
from speaker_trainers.tasks.objective import Objective
from speaker_trainers.tasks.targets import Target

# Per candidate, its part in each task.
Shares = dict[int, dict[str, float]]

# A larger ensemble gains little, and each member adds megabytes to the model.
MOST_MEMBERS = 12
_BAGS, _STEPS_PER_BAG = 20, 8
# Each bag starts from its best few, since the first greedy steps are the likeliest to follow luck.
_STARTING_MEMBERS = 2
# Of each task's best candidates, as AutoGluon prunes them. Poor ones can only enter an ensemble by luck.
_MOST_CANDIDATES = 60
# A candidate with less of a task's votes is not worth its size.
_LEAST_SHARE = 0.04
# Bounds the selection's time and memory: outputs, times rows.
_MOST_VALUES = 30_000


@dataclass(frozen=True)
class HeldOut:
    """Every candidate's outputs for the same rows, none of which it was trained on."""

    rows: np.ndarray
    outputs: Mapping[int, Outputs]
    truth: Mapping[str, np.ndarray]
    targets: Mapping[str, Target]
    # A number for each row's speaker.
    speakers: np.ndarray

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
        """For each task, a weighted mean of the candidates with the most votes.

        The tasks take turns to add a member, so that no task uses up the room that a constraint leaves.
        """
        votes = {task: self._votes(task) for task in self.targets}
        members: list[int] = []
        waiting = [iter(of_task) for of_task in votes.values()]
        while waiting and len(members) < max(MOST_MEMBERS, len(votes)):
            of_task = waiting.pop(0)
            fitting = (each for each in of_task if each in members or has_room([*members, each]))
            if (candidate := next(fitting, None)) is not None:
                members = list(dict.fromkeys([*members, candidate]))
                waiting.append(of_task)
        shares: Shares = {}
        for task, counts in votes.items():
            # A task none of whose favourites found room makes do with the others' members.
            own = {each: counts[each] for each in members if each in counts} or dict.fromkeys(members, 1)
            for candidate, count in own.items():
                shares.setdefault(candidate, {})[task] = count / sum(own.values())
        return shares

    def _votes(self, task: str) -> dict[int, int]:
        """Bagged greedy selection (Caruana et al. 2004): how often each candidate was added, the most often first.

        One greedy selection would fit the luck of these speakers. Each bag has its own resampling of the speakers and
        half of the candidates, so only what helps in many bags gets many votes.
        """
        target, random = self.targets[task], np.random.default_rng(0)
        ranking = sorted(
            self.outputs, key=lambda each: blending_loss(target, self.truth[task], self.outputs[each][task])
        )
        candidates = np.array(ranking[:_MOST_CANDIDATES])
        rows = random.permutation(np.flatnonzero(~np.isnan(self.truth[task])))[: max(1, _MOST_VALUES // target.outputs)]
        outputs = np.stack([self.outputs[each][task][rows] for each in candidates], dtype=np.float32)
        truth, (_, speakers) = (
            self.truth[task][rows].astype(np.float32),
            np.unique(self.speakers[rows], return_inverse=True),
        )
        alone = clip_blending_losses(target, truth, outputs)
        votes: Counter[int] = Counter()
        for _ in range(_BAGS):
            weights = random.exponential(size=speakers.max() + 1).astype(np.float32)[speakers]
            bag = np.sort(random.permutation(len(candidates))[: max(2 * _STARTING_MEMBERS, len(candidates) // 2)])
            chosen = list((alone[bag] @ weights).argsort(kind="stable")[: min(_STARTING_MEMBERS, 1 + len(bag) // 8)])
            offered = outputs[bag]
            while len(chosen) < _STEPS_PER_BAG:
                blends = (offered[chosen].sum(axis=0) + offered) / (len(chosen) + 1)
                chosen.append((clip_blending_losses(target, truth, blends) @ weights).argmin())
            votes.update(candidates[bag[chosen]].tolist())
        least = min(_LEAST_SHARE * votes.total(), max(votes.values()) / 2)
        return {candidate: count for candidate, count in votes.most_common() if count >= least}

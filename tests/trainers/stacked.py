"""A solver that only the tests have. It trains the linear heads of a group as one batched product."""

import numpy as np
import torch

from speaker_trainers.tasks.losses import TotalLoss
from speaker_trainers.training.batches import Batches
from speaker_trainers.training.lanes import Pause
from speaker_trainers.training.solvers.solver import Solver


class StackedHeads(Solver):
    def __init__(self, problems, lane):
        super().__init__(problems, lane)
        self._batches = {each: Batches(each.inputs, each.fold) for each in problems}
        self._losses = {
            each: TotalLoss(each.inputs.config, each.fold.targets, each.fold.labels, each.fold.train)
            for each in problems
        }

    @classmethod
    def group_key(cls, config, fold):
        return config.features, config.model, config.training.batch_size, len(fold.train)

    def state(self, problem):
        return problem.inputs.network.trained_state()

    def run_epoch(self, earlier_costs):
        for problem, costs in earlier_costs.items():
            self._batches[problem].plan_epoch(np.random.default_rng([problem.seed, len(costs)]))
        problems = list(earlier_costs)
        steps, totals = self._batches[problems[0]].steps_per_epoch, torch.zeros(len(problems))
        for _ in range(steps):
            totals += self._step(problems)
            yield Pause.UNTIL_ROOM
        return {each: {"train_loss": float(total / steps)} for each, total in zip(problems, totals, strict=True)}

    def _step(self, problems):
        batches = [self._batches[each].take() for each in problems]
        networks = [each.inputs.network.eval() for each in problems]
        x = torch.stack([network.embed(batch.x, batch.mask) for network, batch in zip(networks, batches, strict=True)])
        heads = [network.heads.linear for network in networks]
        weights, biases = torch.stack([each.weight for each in heads]), torch.stack([each.bias for each in heads])
        sizes, losses = networks[0].heads.sizes, []
        for problem, batch, outputs in zip(problems, batches, x @ weights.mT + biases[:, None], strict=True):
            by_task = dict(zip(sizes, outputs.split(list(sizes.values()), dim=1), strict=True))
            losses.append(self._losses[problem](by_task, batch.rows, batch.shares))
        weight_slopes, bias_slopes = torch.autograd.grad(sum(losses), [weights, biases])
        for number, (problem, head) in enumerate(zip(problems, heads, strict=True)):
            rate = problem.inputs.config.training.learning_rate
            head.weight.data -= rate * weight_slopes[number]
            head.bias.data -= rate * bias_slopes[number]
        return torch.stack(losses).detach()

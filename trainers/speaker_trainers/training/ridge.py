"""Ridge regression: the exact linear heads for a clip's summary, in place of gradient steps."""

from collections.abc import Callable, Generator, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from speaker_trainers.tasks.losses import TaskLoss, TotalLoss
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.windows import cropped

# A class is fitted as 0 or this logit: a perfect fit of two classes is then 98% sure.
_CLASS_LOGIT = 4.0
_ROWS_AT_ONCE = 2048


def fit_ridge(inputs: Inputs, losses: TotalLoss) -> Generator[bool, None, float]:
    """Sets the network's heads, and returns the mean squared error on the training rows, summed over tasks."""
    network, windows = inputs.network.eval(), cropped(inputs.config, inputs.lengths, inputs.rows)
    rows, heads = torch.from_numpy(inputs.rows).to(inputs.device), network.heads.linear
    assert heads is not None
    penalty = inputs.config.training.weight_decay * heads.in_features

    def summaries() -> Iterator[Tensor]:
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            yield torch.cat([network.embed(*each) for each in inputs.settled(windows[:, first:][:, :_ROWS_AT_ONCE])])

    # Tasks whose rows weigh the same share one solution, which is nearly all of the work.
    groups: dict[bytes, list[tuple[Tensor, Tensor, Tensor]]] = {}
    places = torch.arange(heads.out_features, device=inputs.device).split(list(network.heads.sizes.values()))
    for loss, outputs in zip(losses.losses, places, strict=True):
        assert isinstance(loss, TaskLoss)
        labels, weights = loss.labels[rows], loss.row_weights[rows]
        truth = functional.one_hot(labels, len(outputs)) * _CLASS_LOGIT if loss.target.classes else labels[:, None]
        groups.setdefault(weights.cpu().numpy().tobytes(), []).append((weights, truth, outputs))
    error = 0.0
    for tasks in groups.values():
        weights, truth = tasks[0][0], torch.cat([task[1] for task in tasks], dim=1)
        outputs = torch.cat([task[2] for task in tasks])
        slopes, intercepts, squared_error = yield from _solve(summaries, truth, weights, penalty)
        heads.weight.data[outputs], heads.bias.data[outputs] = slopes.T, intercepts
        error += squared_error
    return error


def _solve(
    summaries: Callable[[], Iterator[Tensor]], truth: Tensor, weights: Tensor, penalty: float
) -> Generator[bool, None, tuple[Tensor, Tensor, float]]:
    """Over rows or over features, whichever are fewer, so that memory stops growing with the corpus."""
    total = weights.sum().clamp(min=1)
    shares, roots = (weights / total).split(_ROWS_AT_ONCE), weights.sqrt()[:, None]
    mean = torch.stack([share @ x for share, x in zip(shares, summaries(), strict=True)]).sum(dim=0)
    middle = weights @ truth / total
    y = (truth - middle) * roots
    centred = ((x - mean) * root for x, root in zip(summaries(), roots.split(_ROWS_AT_ONCE), strict=True))
    if len(y) <= len(mean):
        x = torch.cat(list(centred))
        moments, slopes = x.T @ y, x.T @ _penalised_solve(x @ x.T, y, penalty)
    else:
        products, moments = mean.new_zeros((len(mean), len(mean))), mean.new_zeros((len(mean), y.shape[1]))
        for x, part in zip(centred, y.split(_ROWS_AT_ONCE), strict=True):
            products.addmm_(x.T, x)
            moments.addmm_(x.T, part)
            yield False
        slopes = _penalised_solve(products, moments, penalty)
    squared_error = y.square().sum() - (slopes * (moments + penalty * slopes)).sum()
    return slopes, middle - mean @ slopes, float(squared_error / total)


def _penalised_solve(products: Tensor, right: Tensor, penalty: float) -> Tensor:
    products.diagonal().add_(penalty)
    return torch.cholesky_solve(right, torch.linalg.cholesky(products))

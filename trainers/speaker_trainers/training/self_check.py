"""Finds the best level at which this process's GPU gives the right results. `devices/checking.py` runs it.

Its data is synthetic. It prints a line of JSON before each step and one at the end.
"""

import copy
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch.nn import functional

from speaker_trainers.config import TrialConfig
from speaker_trainers.devices.arithmetic import exact_arithmetic, fastest_precision
from speaker_trainers.devices.checking import TRIAL_SIZE, UNNAMED_GPU, TrialSize
from speaker_trainers.devices.verdict import LANES_PER_GPU, Level, Verdict, why_graphs_are_off
from speaker_trainers.errors import first_line
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.models.network import Network
from speaker_trainers.models.windows import StreamedFrames, WindowReader, cropped
from speaker_trainers.tasks.targets import Target
from speaker_trainers.training.device import Device, DeviceFit
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Epoch, FitRows, Job

_GPU, _CPU = torch.device("cuda"), torch.device("cpu")
_FUSED = "mlp on components"
_NETWORKS = ("mlp", _FUSED, "cnn", "lstm")
_BINS = 16
# Far above rounding, and far below what a wrong kernel, a stale input or a shared workspace does.
_TOLERANCE = 0.02
# Errors that only another torch, driver or library path can mend. Any other may come of a GPU that is full just now.
_LASTING_ERRORS = ("no kernel image", "SUBLIBRARY_LOADING_FAILED", "SUBLIBRARY_VERSION_MISMATCH", "ARCH_MISMATCH")


class WrongResult(Exception):
    """The GPU ran without an error, but did not give what it should."""


@dataclass(frozen=True)
class _Result:
    curve: list[Epoch]
    weights: bytes


class _Trials:
    """Tiny trials, run in each way that a search would run them."""

    def __init__(self, size: TrialSize) -> None:
        random, rows = np.random.default_rng(0), np.arange((size.steps_per_epoch + 1) * size.batch)
        ages = random.uniform(20, 60, len(rows))
        lengths = random.integers(size.frames // 2, size.frames + 1, len(rows))
        clips = [random.normal(age / 4, 3, (n, _BINS)).astype(np.float16) for age, n in zip(ages, lengths, strict=True)]
        # Noise in the labels keeps the errors from nearing zero, where rounding would be a large share of them.
        ages += random.normal(0, 4, len(rows))
        self._features = Ragged.of(clips)
        targets = {"age": Target.fit(pd.Series(ages))}
        self._fold = FitRows(rows[size.batch :], rows[: size.batch], targets, {"age": ages})
        self._jobs = [Job(_config(name, size), seed=0) for name in _NETWORKS]
        self._eager: list[_Result] = []

    def check_eager(self) -> None:
        """Each network has a CPU's gradients and learns, and a CPU finds the same error with its weights."""
        for name, job in zip(_NETWORKS, self._jobs, strict=True):
            if name != _FUSED:
                self._check_gradients(job.config)
            (result,) = self._train([job], graphs=False)
            self._eager.append(result)
            first, last = result.curve[0], result.curve[-1]
            if last["train_loss"] >= first["train_loss"]:
                raise WrongResult(f"the {name} did not learn")
            on_cpu = self._error_on_cpu(job, result.weights)
            _compare(f"the {name}'s validation error", [last["age_mae"]], [on_cpu], "on a CPU")

    def check_graphed(self) -> None:
        for number in range(len(self._jobs)):
            self._compare_with_eager([number])

    def check_crowded(self) -> None:
        """Every lane is taken, with the LSTM first."""
        self._compare_with_eager([(-1 - lane) % len(self._jobs) for lane in range(LANES_PER_GPU)])

    def _check_gradients(self, config: TrialConfig) -> None:
        config = config.model_copy(update={"model": config.model.model_copy(update={"dropout": 0.0})})
        on_cpu = Network(config, self._fold.targets, [_BINS], pretrained=False)
        on_gpu = copy.deepcopy(on_cpu).to(_GPU)
        found, expected = (self._gradients(config, *each) for each in ((on_gpu, _GPU), (on_cpu, _CPU)))
        # Some gradients are zero but for rounding.
        negligible = 1e-4 * max(gradient.norm() for gradient in expected.values())
        for name, gradient in expected.items():
            if not (found[name] - gradient).norm() <= _TOLERANCE * gradient.norm() + negligible:
                raise WrongResult(f"the {config.model.backbone}'s gradient of {name} is not a CPU's")

    def _gradients(self, config: TrialConfig, network: Network, device: torch.device) -> dict[str, torch.Tensor]:
        rows = self._fold.validation
        with exact_arithmetic(device):
            inputs = Inputs(config, network, FrameStore(lambda extraction: self._features, device), rows, None)
            batch = torch.from_numpy(cropped(config, inputs.lengths, rows)).to(device)
            (network.train()(*inputs(batch))["age"] - 1).square().mean().backward()
        return {name: each.grad.cpu() for name, each in network.named_parameters() if each.grad is not None}

    def _compare_with_eager(self, numbers: Sequence[int]) -> None:
        results = self._train([self._jobs[number] for number in numbers], graphs=True)
        for number, result in zip(numbers, results, strict=True):
            for metric in ("train_loss", "age_mae"):
                found, expected = ([epoch[metric] for epoch in each.curve] for each in (result, self._eager[number]))
                _compare(f"the {_NETWORKS[number]}'s {metric}", found, expected, "without a graph")

    def _train(self, jobs: Sequence[Job], *, graphs: bool) -> list[_Result]:
        store = FrameStore(lambda extraction: self._features, _GPU)
        device = Device(_GPU, lanes=len(jobs), graphs=graphs)
        for key, job in enumerate(jobs):
            device.add(key, DeviceFit(job, self._fold, store))
        results = {}
        while device.is_busy:
            for key, fit in device.advance():
                if fit.error:
                    raise RuntimeError(str(fit.error))
                if fit.capture_failure:
                    raise WrongResult(fit.capture_failure)
                if fit.finished and fit.training:
                    results[key] = _Result(fit.training.curve, fit.training.best_weights())
        return [results[key] for key in range(len(jobs))]

    def _error_on_cpu(self, job: Job, weights: bytes) -> float:
        rows, targets = self._fold.validation, self._fold.targets
        network = Network(job.config, targets, [_BINS], pretrained=False)
        network.load_state_dict(safetensors.torch.load(weights))
        reader = WindowReader(network.eval(), [StreamedFrames(self._features)], _CPU, rows, None)
        predicted = targets["age"].decide(reader.outputs()["age"])
        return float(np.abs(predicted - self._fold.labels["age"][rows]).mean())


def _config(network: str, size: TrialSize) -> TrialConfig:
    is_fused = network == _FUSED
    training = {"epochs": 4, "batch_size": size.batch, "learning_rate": 0.002, "keep": "last"}
    return TrialConfig.model_validate(
        {
            "features": {"kind": "mel", "mel_bins": _BINS},
            "length": {"seconds": size.frames / 100, "crop": "right" if is_fused else "random"},
            "model": {"backbone": "mlp" if is_fused else network, "width": size.width, "layers": 1},
            "tasks": {"age": {}},
            "training": {**training, "components": _BINS if is_fused else 0},
        }
    )


def _compare(what: str, found: Sequence[float], expected: Sequence[float], where: str) -> None:
    for one, other in zip(found, expected, strict=True):
        if not abs(one - other) <= _TOLERANCE * abs(other):
            raise WrongResult(f"{what} was {one:.4g}, against {other:.4g} {where}")


def _check_driver() -> None:
    # Torch gives the cause, such as an old driver, only as a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return
    if not torch.backends.cuda.is_built():
        raise RuntimeError("this build of torch has no CUDA, and only NVIDIA GPUs are supported")
    raise RuntimeError(str(caught[0].message) if caught else "torch finds no NVIDIA GPU with a working driver")


def _check_operation(operation: Callable[..., torch.Tensor], *shapes: tuple[int, ...]) -> None:
    """Its result and its gradient are a CPU's."""
    inputs = [torch.rand(shape, generator=torch.Generator().manual_seed(0)) for shape in shapes]
    totals = []
    for device in (_GPU, _CPU):
        first, *others = (each.to(device, copy=True) for each in inputs)
        with exact_arithmetic(device):
            total = operation(first.requires_grad_(), *others).square().sum()
            (gradient,) = torch.autograd.grad(total, first)
        totals.append([total.item(), gradient.sum().item()])
    _compare("a sum", totals[0], totals[1], "on a CPU")


def reports(size: TrialSize) -> Iterator[tuple[Verdict, str, bool]]:
    """The verdict so far, the step that comes next if any, and whether checking again would give the same."""
    trials = _Trials(size)
    steps: list[tuple[str, Callable[[], None], Level]] = [
        ("starting CUDA", _check_driver, Level.CPU),
        ("a matrix product", lambda: _check_operation(torch.matmul, (64, 64), (64, 64)), Level.CPU),
        ("a cuDNN convolution", lambda: _check_operation(functional.conv1d, (8, 16, 50), (16, 16, 3)), Level.CPU),
        ("training", trials.check_eager, Level.EAGER),
        ("training in a CUDA graph", trials.check_graphed, Level.ONE_GRAPHED_LANE),
        (f"training {LANES_PER_GPU} trials at once", trials.check_crowded, Level.GRAPHED_LANES),
    ]
    verdict = Verdict(UNNAMED_GPU, Level.CPU)
    for name, step, level in steps:
        if verdict.level == Level.EAGER and (reason := why_graphs_are_off()):
            yield replace(verdict, reason=reason), "", False
            return
        yield verdict, name, False
        try:
            step()
            verdict = Verdict(torch.cuda.get_device_name(), level, precision=fastest_precision(_GPU))
        except Exception as error:
            cause = first_line(error)[:300]
            is_final = isinstance(error, WrongResult) or any(sign in cause for sign in _LASTING_ERRORS)
            yield replace(verdict, reason=f"{name} failed: {cause}"), "", is_final
            return
    yield verdict, "", True


if __name__ == "__main__":
    for so_far, next_step, is_final in reports(TRIAL_SIZE):
        print(json.dumps({**asdict(so_far), "next_step": next_step, "is_final": is_final}), flush=True)

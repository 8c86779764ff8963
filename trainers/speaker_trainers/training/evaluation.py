"""A network's outputs for fixed rows, in float32 and evaluation mode. Validation and prediction share it."""

from collections.abc import Generator, Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.tasks.targets import Target
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Diverged
from speaker_trainers.training.lanes import Pause
from speaker_trainers.training.windows import evaluated

_SUMMARIES_AT_ONCE = 4096


class Evaluation:
    """Runs a network over the rows of `inputs`. Its generators yield after each batch, to let others use the device."""

    def __init__(self, inputs: Inputs, targets: Mapping[str, Target]) -> None:
        self.inputs, self.targets = inputs, targets
        self.windows, self.windows_per_row = evaluated(inputs.config, inputs.lengths, inputs.rows)
        self._kept: tuple[Tensor, Tensor] | None = None

    def prepare_for_repeats(self) -> Iterator[Pause]:
        self._kept = yield from self.inputs.keep(self.windows)

    def run(self) -> Generator[Pause, None, dict[str, np.ndarray]]:
        """Per task, [rows, outputs]: class probabilities, or one column in the label's units."""
        network = self.inputs.network.eval()
        batches = []
        for x, mask in self._batches():
            with torch.no_grad():
                batches.append(network(x, mask, past_frozen_blocks=True))
            yield Pause.UNTIL_IDLE
        outputs = {}
        firsts = self.windows_per_row.cumsum() - self.windows_per_row
        for task, config in self.inputs.config.tasks.items():
            heads = torch.cat([batch[task] for batch in batches]).cpu().numpy()
            if not np.isfinite(heads).all():
                raise Diverged("the network's outputs are not finite")
            sums = np.add.reduceat(self.targets[task].read(heads, config.scale), firsts)
            outputs[task] = sums / self.windows_per_row[:, None]
        return outputs

    def outputs(self) -> dict[str, np.ndarray]:
        """`run` without a pause."""
        turns = self.run()
        try:
            while True:
                next(turns)
        except StopIteration as end:
            return end.value

    def _batches(self) -> Iterable[tuple[Tensor, Tensor]]:
        if self._kept is None:
            return self.inputs.frozen_outputs(self.windows)
        size = _SUMMARIES_AT_ONCE if self.inputs.config.summary else self.inputs.batch_size
        return zip(self._kept[0].split(size), self._kept[1].split(size), strict=True)

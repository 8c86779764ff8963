"""A network's outputs for its validation rows, in float32 and evaluation mode."""

from collections.abc import Generator, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.models.windows import evaluated, mean_of_windows
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.lanes import Pause

_SUMMARIES_AT_ONCE = 4096


class Evaluation:
    """Runs a network over the rows of `inputs`. Its generators yield after each batch, to let others use the device."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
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
                batches.append(network.readout(network(x, mask, past_frozen_blocks=True)))
            yield Pause.UNTIL_IDLE
        return mean_of_windows(batches, self.windows_per_row)

    def _batches(self) -> Iterable[tuple[Tensor, Tensor]]:
        if self._kept is None:
            return self.inputs.frozen_outputs(self.windows)
        size = _SUMMARIES_AT_ONCE if self.inputs.config.summary else self.inputs.batch_size
        return zip(self._kept[0].split(size), self._kept[1].split(size), strict=True)

"""Tells from a module's first eager steps whether a CUDA graph can stand in for it.

A graph repeats the kernels of one step and none of its Python. Waiting for the GPU makes the capture fail, which an
older torch does not survive. Random choices and counters in Python do worse: they are silently frozen.
"""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

_STEPS_TO_WATCH = 2
# How torch's warning begins.
_WAITED = "called a synchronizing"


class NotCapturable(Exception):
    """Raised in a capture before the module has run, so the capture ends cleanly and the trial goes on eagerly."""


class CaptureWatch:
    """Watches a module's first training steps on a GPU, and refuses a capture if they did what a graph cannot."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._watched, self._obstacle = module, 0, ""

    @contextmanager
    def step(self, x: Tensor) -> Iterator[None]:
        """Around the module's forward pass for this input."""
        if x.is_cuda and torch.cuda.is_current_stream_capturing():
            if self._obstacle:
                raise NotCapturable(f"your network {self._obstacle}")
            yield
        elif x.is_cuda and self._watched < _STEPS_TO_WATCH:
            self._watched += 1
            with self._watching():
                yield
        else:
            yield

    @contextmanager
    def _watching(self) -> Iterator[None]:
        generators, attributes = _shared_generators(), self._attributes()
        with warnings.catch_warnings(record=True, action="always") as caught:
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if any(_WAITED in str(each.message) for each in caught or ()):
            self._obstacle = "waits for the GPU, as .item(), .cpu() and indexing with a mask do"
        elif _shared_generators() != generators:
            self._obstacle = "draws random numbers outside nn.Dropout"
        elif self._attributes() != attributes:
            self._obstacle = "changes its own attributes in forward"

    def _attributes(self) -> list[object]:
        """Its plain numbers, and which tensors are its buffers."""
        modules = list(self._module.modules())
        numbers = [value for each in modules for value in vars(each).values() if isinstance(value, int | float)]
        return [*numbers, *map(id, self._module.buffers())]


def _shared_generators() -> tuple[object, ...]:
    of_torch = (state.numpy().tobytes() for state in (torch.get_rng_state(), torch.cuda.get_rng_state()))
    _, keys, position, *_ = np.random.get_state()
    return *of_torch, random.getstate(), np.asarray(keys).tobytes(), position

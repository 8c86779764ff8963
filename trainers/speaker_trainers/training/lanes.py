"""Where one trial's work is queued: the calling thread on a CPU, a stream of its own on a GPU."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from speaker_trainers.training.memory import reclaim_if_scarce

_WARM_UP_STEPS = 2
# Newer graphs find their generators themselves, and clean up after a capture that failed.
_OLD_GRAPHS = torch.__version__ < "2.16"


class BrokenCapture(Exception):
    """The allocator takes the capture to be still under way, and will never free its cache again."""


class Lane:
    """Runs everything eagerly."""

    steps_per_turn = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def is_idle(self) -> bool:
        return True

    def wait(self) -> None:
        """Returns when everything queued has run."""

    def compile(self, step: Callable[[], None], state: Iterable[Tensor], random: torch.Generator) -> Callable[[], None]:
        """A faster `step`. `state` is every tensor that it changes, and is left as it was."""
        return step


class CudaLane(Lane):
    steps_per_turn = 48

    def __init__(self, device: torch.device, *, graphs: bool = True) -> None:
        super().__init__(device)
        self.graphs = graphs
        self.stream = torch.cuda.Stream(device)

    def active(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream)

    def is_idle(self) -> bool:
        return self.stream.query()

    def wait(self) -> None:
        self.stream.synchronize()

    def compile(self, step: Callable[[], None], state: Iterable[Tensor], random: torch.Generator) -> Callable[[], None]:
        if not self.graphs:
            return step
        saved = [(tensor, tensor.clone()) for tensor in state]
        for _ in range(_WARM_UP_STEPS):
            step()
            for tensor, before in saved:
                tensor.copy_(before)
        self.wait()
        reclaim_if_scarce(self.device)
        graph = torch.cuda.CUDAGraph()
        if _OLD_GRAPHS:
            graph.register_generator_state(random)
        # Not `torch.cuda.graph`, which stalls every other trial by synchronising the whole device.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            step()
        finally:
            _end_capture(graph)
        return graph.replay


def _end_capture(graph: torch.cuda.CUDAGraph) -> None:
    try:
        graph.capture_end()
    except RuntimeError as error:
        if _OLD_GRAPHS:
            raise BrokenCapture(f"the step cannot be captured: {error.__context__ or error}") from error
        raise

"""Where one trial's work is queued: the calling thread on a CPU, a stream of its own on a GPU."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto

import torch
from torch import Tensor

from speaker_trainers.devices.memory import is_out_of_memory, reclaim_if_scarce

_WARM_UP_STEPS = 2
# With `steps_per_turn`, enough to keep the GPU busy while the thread serves other lanes, yet quick to stop.
_TURNS_IN_FLIGHT = 6
# Newer graphs find their generators themselves, and clean up after a capture that failed.
_OLD_GRAPHS = torch.__version__ < "2.16"


class Pause(Enum):
    """What a trial yields to let others use the device. It says when the trial can go on without blocking them."""

    # Its next step reads a result on the host, or uploads from it.
    UNTIL_IDLE = auto()
    # It only queues more training steps.
    UNTIL_ROOM = auto()
    # Its next batch is still being read from the disk.
    UNTIL_FED = auto()
    # As UNTIL_IDLE, and an epoch has ended: a checkpoint can be taken.
    AFTER_EPOCH = auto()


class CaptureFailed(Exception):
    """The step cannot be put in a graph, but can still run eagerly."""


class BrokenCapture(Exception):
    """The allocator takes a failed capture to be still under way, and will never free its cache again."""


class Lane:
    """Runs one trial's work at once, on the calling thread."""

    steps_per_turn = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def active(self) -> AbstractContextManager[object]:
        """Within it, torch queues its work on this lane."""
        return nullcontext()

    def is_idle(self) -> bool:
        return True

    def end_turn(self) -> None:
        """Marks the end of a run of queued steps, for `has_room`."""

    def has_room(self) -> bool:
        """Whether few enough turns are still queued to add another."""
        return True

    def wait(self) -> None:
        """Returns when everything queued has run."""

    def compile(self, step: Callable[[], None], state: Iterable[Tensor], random: torch.Generator) -> Callable[[], None]:
        """A faster `step`, valid until `clear`. `state` is every tensor that it changes, and is left as it was."""
        return step

    def clear(self) -> None:
        """Makes an idle lane ready for its next trial."""


class CudaLane(Lane):
    """Queues one trial's work on a CUDA stream of its own, and owns the graph of that trial's step."""

    steps_per_turn = 8

    def __init__(self, device: torch.device, *, graphs: bool = True) -> None:
        super().__init__(device)
        self.graphs = graphs
        self.stream = torch.cuda.Stream(device)
        self._turns: deque[torch.cuda.Event] = deque()
        self._graph: torch.cuda.CUDAGraph | None = None

    def active(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream)

    def is_idle(self) -> bool:
        return self.stream.query()

    def end_turn(self) -> None:
        self._turns.append(self.stream.record_event())

    def has_room(self) -> bool:
        while self._turns and self._turns[0].query():
            self._turns.popleft()
        return len(self._turns) < _TURNS_IN_FLIGHT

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
        self._graph = torch.cuda.CUDAGraph()
        if _OLD_GRAPHS:
            self._graph.register_generator_state(random)
        if cause := _capture(self._graph, step):
            self.clear()
            raise torch.OutOfMemoryError(cause) if is_out_of_memory(cause) else CaptureFailed(cause)
        return self._graph.replay

    def clear(self) -> None:
        """Left to the garbage collector, a graph could be destroyed during another's capture, which invalidates that
        one, or after this stream's next capture, whose cuBLAS workspace it would free."""
        self._turns.clear()
        if self._graph is not None:
            self._graph.reset()
            self._graph = None


def _capture(graph: torch.cuda.CUDAGraph, step: Callable[[], None]) -> str:
    """Returns why it failed, or nothing. That is the step's own error: the one from ending the capture hides it."""
    cause = ""
    with _without_garbage_collection():
        # Not `torch.cuda.graph`, which stalls every other trial by synchronising the whole device.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            step()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
        try:
            graph.capture_end()
        except RuntimeError as error:
            cause = cause or str(error)
            if _OLD_GRAPHS:
                raise BrokenCapture(cause) from None
    return cause


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Destructors may call CUDA in ways that a capture forbids."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

"""The simulated GPU's state: its memory, streams, events and graphs.

Every operation really runs at once. A stream only pretends to lag behind, which is what reveals a missing wait.
"""

import gc
import random
import threading
import warnings
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves


def tensors_in(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def allocation_of(tensor):
    """None for a tensor on the CPU."""
    return getattr(tensor.untyped_storage(), "allocation", None)


@contextmanager
def unwatched():
    """For the simulator's own work on tensors."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class _PerThread(threading.local):
    stream = None
    # The graph being captured.
    capture = None
    # Whether the torch function being run makes its tensors on the GPU, and whether it moves one between devices.
    places_on_gpu = False
    is_moving = False


class Gpu:
    def __init__(self, traits):
        self.traits, self.thread = traits, _PerThread()
        self.streams = weakref.WeakSet()
        self.default_stream = Stream(self)
        self.graphs = weakref.WeakSet()
        self.used_bytes = self.peak_bytes = 0
        self.is_broken = False
        self.sync_debug_mode = 0
        # For tests: how often things happened, such as "replay" and "blocking wait".
        self.counts = Counter()
        # What a real GPU would have suffered in silence.
        self.hazards = []

    @property
    def stream(self):
        return self.thread.stream or self.default_stream

    @contextmanager
    def using(self, stream):
        before, self.thread.stream = self.thread.stream, stream
        try:
            yield
        finally:
            self.thread.stream = before

    def synchronize(self, device=None):
        for stream in list(self.streams):
            stream.synchronize()

    def raise_if_broken(self):
        if self.is_broken:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def refuse_in_capture(self, what):
        if graph := self.thread.capture:
            graph.is_invalid = True
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({what})")

    def record_write(self, tensor):
        """Marks the tensor as being on the GPU, and as written by the work just queued on the current stream."""
        storage = tensor.untyped_storage()
        if allocation_of(tensor) is None:
            storage.allocation = Allocation(self, storage.nbytes())
        self.stream.queued += 1
        storage.allocation.writer, storage.allocation.written_at = self.stream, self.stream.queued


class Allocation:
    """Lives as long as its storage."""

    size = 0

    def __init__(self, gpu, size):
        self.gpu, self.writer, self.written_at = gpu, None, 0
        if gpu.used_bytes + size > gpu.traits.memory:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
        self.size = size
        gpu.used_bytes += size
        gpu.peak_bytes = max(gpu.peak_bytes, gpu.used_bytes)

    def __del__(self):
        self.gpu.used_bytes -= self.size

    def is_being_written_by_another(self, stream):
        return self.writer is not stream and self.written_at > self.writer.done


class Stream:
    """Counts the work that is queued and done. Whenever it is asked, it has done a random part of the rest."""

    def __init__(self, gpu):
        self.gpu, self.queued, self.done = gpu, 0, 0
        self._luck = random.Random(0)
        gpu.streams.add(self)

    def has_done(self, work):
        self.gpu.raise_if_broken()
        if self._luck.random() < 0.5:
            self.done = self._luck.choice([self.queued, (self.done + self.queued) // 2])
        return self.done >= work

    def query(self):
        return self.has_done(self.queued)

    def synchronize(self):
        self.gpu.raise_if_broken()
        self.gpu.refuse_in_capture("waiting for the GPU")
        if self.gpu.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        if self.done < self.queued:
            self.gpu.counts["blocking wait"] += 1
        self.done = self.queued

    def record_event(self):
        return Event(self, self.queued)


@dataclass
class Event:
    stream: Stream
    work: int

    def query(self):
        return self.stream.has_done(self.work)


@dataclass
class Kernel:
    """One captured operation, with the very tensors that it read and wrote."""

    operation: Any
    arguments: tuple
    options: dict
    outputs: list
    written: list
    with_gradients: bool


class Graph:
    """A capture runs its operations, to learn their outputs, and then undoes what they changed."""

    def __init__(self, gpu):
        self.gpu, self.stream, self.is_invalid = gpu, None, False
        self.kernels, self._originals, self._replayed_at = [], {}, 0

    def register_generator_state(self, generator):
        pass

    def capture_begin(self, **options):
        gpu = self.gpu
        gpu.raise_if_broken()
        if gpu.stream is gpu.default_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        if gc.isenabled():
            gpu.hazards.append("the garbage collector could destroy a graph during this capture")
        self.stream, self.is_invalid = gpu.stream, gpu.traits.cannot_capture
        gpu.thread.capture = self
        gpu.graphs.add(self)

    def save_original(self, tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._originals:
            self._originals[storage.data_ptr()] = (storage, storage.clone())

    def capture_end(self):
        self.gpu.thread.capture = None
        with unwatched():
            for storage, original in self._originals.values():
                storage.copy_(original)
        self._originals.clear()
        if self.is_invalid:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        self.gpu.counts["capture"] += 1

    def replay(self):
        gpu = self.gpu
        gpu.raise_if_broken()
        if not self.kernels:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture")
        gpu.counts["replay"] += 1
        gpu.counts["most graphs"] = max(gpu.counts["most graphs"], len(gpu.graphs))
        clashes = 0 < gpu.traits.graphs_that_clash <= len(gpu.graphs)
        with unwatched():
            for kernel in self.kernels:
                with torch.set_grad_enabled(kernel.with_gradients):
                    results = tensors_in(kernel.operation(*kernel.arguments, **kernel.options))
                for output, result in zip(kernel.outputs, results, strict=False):
                    if output.data_ptr() != result.data_ptr():
                        output.copy_(result * 2 if clashes and "addmm" in str(kernel.operation) else result)
                for tensor in kernel.written:
                    gpu.record_write(tensor)
        self._replayed_at = gpu.stream.queued

    def reset(self):
        gpu, stream = self.gpu, self.stream
        if stream is None:
            return
        self.stream, self.kernels = None, []
        gpu.graphs.discard(self)
        if gpu.thread.capture:
            gpu.hazards.append("a graph was destroyed during another's capture")
        if any(other.stream is stream for other in gpu.graphs):
            gpu.hazards.append("a graph was destroyed after its stream's next capture, whose workspace it frees")
        if self._replayed_at > stream.done:
            gpu.hazards.append("a graph was destroyed while it was running")

    __del__ = reset

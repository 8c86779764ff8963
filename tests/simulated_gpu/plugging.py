"""Puts the simulated GPU in the place of torch's CUDA interface."""

import atexit
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch

from simulated_gpu import NAME, Traits
from simulated_gpu.hardware import Gpu, Graph, Stream
from simulated_gpu.rules import Placement, Rules, is_cuda
from speaker_trainers.devices import checking

# The real size is there to strain cuDNN, and would take minutes here.
SMALL_CHECK = checking.TrialSize(width=16, batch=16, frames=25, steps_per_epoch=3)
_RealGenerator, _real_autocast = torch.Generator, torch.autocast
_for_good = ExitStack()


class _Generator(_RealGenerator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_on_gpu = is_cuda(device)
        return generator

    def __init__(self, device="cpu"):
        pass


class _Autocast(_real_autocast):
    def __init__(self, device_type, *arguments, **options):
        super().__init__("cpu", *arguments, **options)


@contextmanager
def plugged_in(traits=None):
    """For this thread, and those that start meanwhile."""
    gpu = Gpu(traits or Traits())
    optimizer, start_thread = torch.optim.Optimizer, threading.Thread.start
    group = optimizer._group_tensors_by_device_and_dtype

    def group_as_on_gpu(lists, with_indices=False):
        return {(lists[0][0].device, dtype): each for (_, dtype), each in group(lists, with_indices).items()}

    def start_with_modes(thread):
        run = thread.run

        def run_with_modes():
            with Placement(gpu), Rules(gpu):
                run()

        thread.run = run_with_modes
        start_thread(thread)

    with (
        mock.patch.multiple(torch.cuda, **_cuda_interface(gpu)),
        mock.patch.multiple(torch, Generator=_Generator, autocast=_Autocast),
        torch.backends.cudnn.flags(enabled=False),
        mock.patch.object(optimizer, "_group_tensors_by_device_and_dtype", group_as_on_gpu),
        mock.patch.object(threading.Thread, "start", start_with_modes),
        Placement(gpu),
        Rules(gpu),
    ):
        yield gpu


def plug_in_for_good(traits):
    checking.TRIAL_SIZE = SMALL_CHECK
    if traits.old_graphs:
        torch.__version__ = torch.torch_version.TorchVersion("2.11.0")
    _for_good.enter_context(plugged_in(traits))
    if threading.current_thread() is threading.main_thread():
        atexit.register(_for_good.close)


def _cuda_interface(gpu):
    traits = gpu.traits

    # Classes, because libraries name them in annotations.
    class CudaStream(Stream):
        def __init__(self, device=None):
            super().__init__(gpu)

    class CudaGraph(Graph):
        def __init__(self):
            super().__init__(gpu)

    return {
        "is_available": lambda: True,
        "get_device_name": lambda device=None: NAME,
        "get_device_capability": lambda device=None: (8, 6) if traits.bfloat16 else (7, 5),
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=traits.memory),
        "is_bf16_supported": lambda including_emulation=True: traits.bfloat16,
        "mem_get_info": lambda device=None: (traits.memory - gpu.used_bytes, traits.memory),
        "memory_reserved": lambda device=None: gpu.used_bytes,
        "empty_cache": lambda: gpu.refuse_in_capture("freeing memory"),
        "is_current_stream_capturing": lambda: gpu.thread.capture is not None,
        "get_sync_debug_mode": lambda: gpu.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "sync_debug_mode", mode),
        # Its operations run on the CPU, so that is the generator that they share.
        "get_rng_state": torch.get_rng_state,
        "manual_seed": torch.default_generator.manual_seed,
        "synchronize": gpu.synchronize,
        "Stream": CudaStream,
        "stream": gpu.using,
        "CUDAGraph": CudaGraph,
    }

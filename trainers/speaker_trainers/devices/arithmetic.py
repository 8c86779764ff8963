"""The number formats that a device computes in, and the settings that keep a GPU's results exact and repeatable."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.backends import cuda, cudnn

from speaker_trainers.devices.verdict import Precision, cpu_precision

_FIRST_WITH_FAST_FLOAT16 = (7, 0)
_EXACT_SETTINGS = (
    # The same seed gives the same curve, whichever trials share the GPU.
    (cudnn, "deterministic", True),
    (cudnn, "benchmark", False),
    # Float32 means float32: validation must agree with a CPU, and ridge's Cholesky fails in TF32.
    (cudnn, "allow_tf32", False),
    (cuda.matmul, "allow_tf32", False),
    # Batch norm sums up to 100,000 frames in one product, far too many for a 16-bit sum.
    (cuda.matmul, "allow_bf16_reduced_precision_reduction", False),
    (cuda.matmul, "allow_fp16_reduced_precision_reduction", False),
)


def fastest_precision(device: torch.device) -> Precision:
    if device.type != "cuda":
        return cpu_precision()
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    return "float16" if torch.cuda.get_device_capability(device) >= _FIRST_WITH_FAST_FLOAT16 else "float32"


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """Around all work on a GPU. These settings are the whole process's, which may be a user's, so they are put back."""
    with ExitStack() as restore:
        if device.type == "cuda":
            for backend, name, value in _EXACT_SETTINGS:
                restore.callback(setattr, backend, name, getattr(backend, name))
                setattr(backend, name, value)
            # cuDNN's attention builds a plan for every new length, which takes longer than the attention itself.
            restore.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
            cuda.enable_cudnn_sdp(False)
        yield


@contextmanager
def tf32_in_cudnn(device: torch.device, *, enabled: bool) -> Iterator[None]:
    """For a training step, forwards and backwards: lets cuDNN run the LSTMs, which stay in float32, in TF32."""
    with ExitStack() as restore:
        if enabled and device.type == "cuda":
            restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = True
        yield

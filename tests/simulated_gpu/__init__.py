"""A `cuda` device for tests, made of CPU storages that are marked as being on it.

It enforces CUDA's rules on devices, streams, generators and captures, and really replays graphs, so code that breaks a
rule fails and a stale graph gives wrong numbers. It says nothing about speed, cuDNN or the allocator.

In this process: `with simulated_gpu.plugging.plugged_in() as gpu`. For a command and all that it starts: `environment`.
This file needs no torch.
"""

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

NAME = "Simulated GPU"


@dataclass
class Traits:
    """What kind of GPU it is, and what is wrong with it."""

    memory: int = 24 << 30
    bfloat16: bool = True
    driver: str = "580.1"
    # Torch from before 2.16, which cannot go on after a failed capture.
    old_graphs: bool = False
    # Every operation of this name fails, as on a GPU that torch has no kernels for.
    failing_operation: str = ""
    # How it fails: "error" or "crash".
    failure: str = "error"
    # Every operation of this name gives a wrong result.
    wrong_operation: str = ""
    cannot_capture: bool = False
    # Replays give wrong results whenever at least this many graphs exist.
    graphs_that_clash: int = 0
    # A tensor with a dimension of this size cannot be captured.
    uncapturable_size: int = 0
    # A tensor with a dimension of this size breaks the device. As in CUDA, only a later call shows it.
    fatal_size: int = 0


def environment(base, **traits):
    """The variables with which every Python process that imports torch, and Ray too, finds one such GPU."""
    on_path = str(Path(__file__).with_name("on_path"))
    return {
        "SIMULATED_GPU": json.dumps(asdict(Traits(**traits))),
        "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
        "PYTHONPATH": os.pathsep.join(filter(None, [on_path, base.get("PYTHONPATH")])),
        "PATH": os.pathsep.join([on_path, str(Path(sys.executable).parent), base["PATH"]]),
    }

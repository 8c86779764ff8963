"""The one place where ONNX Runtime is imported, because its builds report to Microsoft unless told not to first."""

import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from speaker_trainers.processor import has_instructions

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def load_runtime() -> ModuleType:
    """ONNX Runtime, with telemetry off. Call it before importing any library that imports ONNX Runtime itself."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    # For a program that had loaded the library before the variable was set.
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(model: Path | bytes, threads: int = 1) -> "InferenceSession":
    """Loads a model for the CPU."""
    onnxruntime = load_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    # Idle threads would otherwise keep their cores busy, which decoding and other programs need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # It would plan one more block of memory for each length of clip that comes a second time.
    options.enable_mem_pattern = False
    if not has_instructions("vnni"):
        # 8-bit products can overflow on x86 processors that lack VNNI. On those that have it, this halves their speed.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

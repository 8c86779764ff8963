"""Latency of a loaded model on a 5 s clip, and peak memory of `platform predict` on an hour-long file.

    python benchmarks/prediction.py MODEL...

The audio is synthetic noise. A clip's time runs from its WAV file to its row, decoding included.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

_CALLS, _WARM_UP = 50, 5


def write_noise(path: Path, seconds: int, rate: int, channels: int) -> Path:
    second = np.random.default_rng(0).normal(scale=0.1, size=(rate, channels))
    with soundfile.SoundFile(path, "w", rate, channels) as file:
        for _ in range(seconds):
            file.write(second)
    return path


def whole_command(model: str, path: Path) -> tuple[float, float]:
    """Seconds, and the peak resident memory in MB."""
    started = time.perf_counter()
    command: list[str | Path] = [Path(sys.executable).with_name("platform"), "predict", model, path]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"platform predict {model} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def latencies(model: str, path: Path) -> tuple[int, np.ndarray]:
    """The model's number of networks, and each call's milliseconds."""
    from speaker_platform import api

    loaded, times = api.load(model), []
    for _ in range(_WARM_UP + _CALLS):
        started = time.perf_counter()
        loaded.predict(path)
        times.append(time.perf_counter() - started)
    return len(loaded.profiler.ensemble.shares), np.array(times[_WARM_UP:]) * 1000


def main(models: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        clip, hour = write_noise(Path(scratch, "clip.wav"), 5, 16000, 1), Path(scratch, "hour.wav")
        write_noise(hour, 3600, 44100, 2)
        # First, because a child's peak memory starts from its parent's.
        hours = [whole_command(model, hour) for model in models]
        for model, (seconds, megabytes) in zip(models, hours, strict=True):
            networks, times = latencies(model, clip)
            print(
                f"{model} ({networks} networks): 5 s clip {np.median(times):.1f} ms median, "
                f"{np.quantile(times, 0.9):.1f} ms at the 90th percentile; an hour {seconds:.0f} s, {megabytes:.0f} MB"
            )


if __name__ == "__main__":
    main(sys.argv[1:])

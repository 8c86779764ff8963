"""Latency of a loaded model on a 5 s clip, and the time and peak memory of `platform predict` on an hour-long file.

    python benchmarks/prediction.py SPEECH_FILE MODEL...

The speech is repeated to fill each length. A clip's time runs from its WAV file to its row, decoding included.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from speaker_trainers.audio.decoding import decode
from speaker_trainers.audio.pieces import resample

_CALLS, _WARM_UP = 50, 5


def write_repeated(speech: Path, path: Path, seconds: int, rate: int, channels: int) -> Path:
    audio = decode(speech)
    once = np.tile(resample(audio.samples, audio.rate, rate)[:, None].clip(-1, 1), channels)
    with soundfile.SoundFile(path, "w", rate, channels) as file:
        for start in range(0, seconds * rate, len(once)):
            file.write(once[: seconds * rate - start])
    return path


def whole_command(model: str, path: Path) -> tuple[float, float]:
    """CPU seconds, and the peak resident memory in MB."""
    command: list[str | Path] = [Path(sys.executable).with_name("platform"), "predict", model, path]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"platform predict {model} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def latencies(model: str, path: Path) -> tuple[int, np.ndarray]:
    """The model's number of networks, and each call's CPU milliseconds."""
    from speaker_platform import api

    loaded, times = api.load(model), []
    for _ in range(_WARM_UP + _CALLS):
        started = time.process_time()
        loaded.predict(path)
        times.append(time.process_time() - started)
    return len(loaded.profiler.ensemble.shares), np.array(times[_WARM_UP:]) * 1000


def main(speech: Path, models: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        clip = write_repeated(speech, Path(scratch, "clip.wav"), 5, 16000, 1)
        hour = write_repeated(speech, Path(scratch, "hour.wav"), 3600, 44100, 2)
        # First, because a child's peak memory starts from its parent's.
        hours = [whole_command(model, hour) for model in models]
        for model, (seconds, megabytes) in zip(models, hours, strict=True):
            networks, times = latencies(model, clip)
            print(
                f"{model} ({networks} networks): 5 s clip {np.median(times):.1f} ms median, "
                f"{np.quantile(times, 0.9):.1f} ms at the 90th percentile; "
                f"an hour {seconds:.0f} CPU seconds, {megabytes:.0f} MB"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

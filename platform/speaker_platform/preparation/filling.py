"""Fills the cache, and stops early if the first batches show that the rest will not fit the disk or the time."""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from speaker_platform.autoscaling import MachineWait
from speaker_platform.errors import PlatformError
from speaker_platform.preparation.batches import Batch
from speaker_platform.preparation.estimating import estimate_cpu_seconds
from speaker_platform.preparation.head_files import HeadFiles

# The first batches include start-up, and workers finish together, so speed is judged only after a while.
_SECONDS_TO_JUDGE_SPEED = 15.0
# For Ray Data and its tasks.
_START_SECONDS = 4.0


@dataclass(frozen=True)
class Resources:
    """What one round of preparation may run on.

    At most `cpus` cores, or all that are up. With `gpus`, that many are asked for, and they run the encoders.
    """

    cpus: int | None
    gpus: int
    # For the machines that the work needs, if none is up.
    wait: MachineWait
    # The cores that the work can count on now.
    cores: int = 1

    def expected_seconds(self, batches: Sequence[Batch]) -> float:
        """From a measurement that takes a second. It errs on the short side, and takes GPUs to need no time."""
        return _START_SECONDS + estimate_cpu_seconds(batches, with_encoders=not self.gpus) / self.cores


class TooSlow(Exception):
    """At the speed so far, preparation would overrun its time."""

    def __init__(self, seconds_left: float, clips_per_second: float) -> None:
        self.seconds_left, self.clips_per_second = seconds_left, clips_per_second


def fill(
    batches: Sequence[Batch],
    files: HeadFiles,
    say: Callable[[str], None],
    resources: Resources,
    most_seconds: float = math.inf,
) -> None:
    """Stops early, keeping what is done, if the rest will not fit on the disk or in `most_seconds`."""
    total, done, written = sum(batch.size for batch in batches), 0, 0
    if math.isfinite(most_seconds) and (expected := resources.expected_seconds(batches)) > most_seconds:
        raise TooSlow(expected, total / expected)
    # Ray Data takes seconds to import, which a search with a warm cache is spared.
    from speaker_platform.preparation.distributed import run_batches

    started = time.monotonic()
    # When the first result came, and how many clips it had.
    first_at, first_clips = None, 0
    say(f"Preparing {total:,} clips" + (", with the encoders on GPUs" if resources.gpus else ""))
    results = run_batches(batches, files, cpus=resources.cpus, gpus=resources.gpus, wait=resources.wait)
    with closing(results):
        for clips, size in results:
            now = time.monotonic()
            done += clips
            written += size
            if first_at is None:
                first_at, first_clips = now, done
            needed = written / done * (total - done)
            folder = batches[0].checks.folder.parent
            if needed > (free := shutil.disk_usage(folder).free):
                raise PlatformError(
                    f"the remaining features need about {needed / 1e9:.3g} GB, and {folder} has {free / 1e9:.3g} GB "
                    "free. Make room (`platform cache`), set PLATFORM_HOME to a larger disk, or narrow the space"
                )
            outlook = f"about {(written + needed) / 1e6:,.0f} MB"
            if now - first_at > _SECONDS_TO_JUDGE_SPEED:
                left = (now - first_at) / (done - first_clips) * (total - done)
                if now - started + left > most_seconds and done < total / 2:
                    raise TooSlow(left, (total - done) / left)
                outlook += f", {left / 60:,.1f} more minutes"
            say(f"Preparing clips: {done:,} of {total:,} ({outlook})")

"""A search over ten times the usual clips, with a quarter of its features' size as the memory budget."""

import os
import time

from bench import repeating

# 64 Mel bins of 2 bytes, 100 times a second.
FEATURE_BYTES_PER_SECOND = 12_800
MEAN_CLIP_SECONDS, WINDOW_SECONDS, EPOCHS = 4.5, 3, 2
SPACE = {
    "search": {"sampler": "grid", "finalists": 0},
    "length": {"seconds": WINDOW_SECONDS},
    "model": {"backbone": "cnn", "width": 64},
    "training": {"epochs": EPOCHS, "batch_size": 64, "learning_rate": {"choice": [1e-3, 3e-3]}},
}


def scale(bench, options):
    results = {}
    for size, clips in zip(("usual", "large"), (200, 600) if options.quick else (6000, 60_000), strict=True):
        bench.fresh_home()
        budget = int(clips * MEAN_CLIP_SECONDS * FEATURE_BYTES_PER_SECOND / 4)
        command = ["search", *bench.corpus(clips)[0], *bench.space(SPACE), "--memory", f"{budget // 1000}kB"]
        seconds = bench.platform(*command, "--name", "warm")
        results |= {
            f"{size}_budget_megabytes": budget / 1e6,
            f"{size}_peak_megabytes": max(bench.memory.values()) / 1e6,
            f"{size}_command_ms_per_clip": 1000 * seconds / clips,
            f"{size}_trial_ms_per_clip": 1000 / clips_per_second(bench.record("warm")),
        }
    shards = list(bench.home.cache.rglob("*.frames"))
    disk = cold_bytes_per_second(shards)
    # As if the corpus were far larger than memory: no clip is still in the page cache when its next epoch comes.
    with repeating(lambda: evict(shards), seconds=1):
        bench.platform(*command, "--name", "cold")
    warm, cold = (clips_per_second(bench.record(name)) for name in ("warm", "cold"))
    at_once = min(len(bench.record("cold").trials), os.cpu_count())
    disk_clips = disk / at_once / (WINDOW_SECONDS * FEATURE_BYTES_PER_SECOND)
    return results | {
        "features_megabytes": sum(shard.stat().st_size for shard in shards) / 1e6,
        "disk_megabytes_per_second": disk / 1e6,
        "cold_trial_ms_per_clip": 1000 / cold,
        "streaming_share_of_best_possible": cold / min(warm, disk_clips),
    }


def clips_per_second(record):
    """Of one trial, over its training and validation clips."""
    clips = EPOCHS * (record.prepared.clips["train"] + record.prepared.clips["validation"])
    return clips * len(record.trials) / sum(trial.end.seconds for trial in record.trials.values())


def evict(paths):
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_bytes_per_second(paths):
    evict(paths)
    started, buffer = time.perf_counter(), bytearray(1 << 20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return sum(path.stat().st_size for path in paths) / (time.perf_counter() - started)

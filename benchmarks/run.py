"""Times the product against plain scripts on synthetic corpora, prints the ratios and writes them as JSON."""

import argparse
import itertools
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from bench import Bench

HAS_GPU = torch.cuda.is_available()
TIMIT_CLIPS = 6300
WHISPER = {"kind": "encoder", "encoder": "openai/whisper-tiny"}


def mixed_list(count, epochs):
    """Equal shares of each backbone, width, duration and MFCC count in every 16 trials."""
    sizes = sorted(
        itertools.product([128, 256], [3, 5], [13, 40]), key=lambda size: (size[0] // 128 + size[1] // 2 + size[2]) % 2
    )
    points = itertools.product([2e-3, 1e-3, 3e-3, 1.5e-3, 4e-3], sizes, ["lstm", "cnn_lstm", "cnn", "mlp"])
    return [
        {
            "backbone": backbone,
            "width": width,
            "seconds": seconds,
            "mfcc_count": count,
            "learning_rate": rate,
            "epochs": epochs,
        }
        for rate, (width, seconds, count), backbone in itertools.islice(points, count)
    ]


def as_branch(trial):
    return {
        "features": {"mfcc_count": trial["mfcc_count"]},
        "length": {"seconds": trial["seconds"], "crop": "right"},
        "model": {
            "backbone": trial["backbone"],
            "width": trial["width"],
            "layers": 1 if trial["backbone"] == "lstm" else 2,
        },
        "training": {
            "learning_rate": trial["learning_rate"],
            "epochs": trial["epochs"],
            "batch_size": 64,
            "keep": "last",
        },
    }


def running_rate(ends):
    """Trials per hour after the first eighth have ended, which leaves start-up out."""
    ends = sorted(ends)[max(1, len(ends) // 8) - 1 :]
    return 3600 * (len(ends) - 1) / (ends[-1] - ends[0])


def mixed_trials(bench, options):
    count, clips = (160, TIMIT_CLIPS) if HAS_GPU else (16, 1260)
    trials = mixed_list(8, 3) if options.quick else mixed_list(count, 10)
    corpus, manifest = bench.corpus(300 if options.quick else clips)
    (listed := bench.folder / "trials.json").write_text(json.dumps(trials))
    plain_seconds = bench.script("plain.py", manifest, listed, bench.folder / "plain", options.plain_trials_per_gpu)
    plain = pd.read_json(bench.folder / "plain" / "results.json")
    branches = {f"trial{number}": as_branch(trial) for number, trial in enumerate(trials)}
    space = bench.space({"search": {"sampler": "grid", "finalists": 0}, "one_of": branches})
    seconds = bench.platform("search", *corpus, *space, "--name", "mixed")
    ours = pd.DataFrame([{**trial.metrics, "ended": trial.end.at} for trial in bench.record("mixed").trials.values()])
    differences = ours["age_mae"] - plain["age_mae"]
    return {
        "trials": len(trials),
        "seconds": seconds,
        "plain_seconds": plain_seconds,
        "whole_command_ratio": plain_seconds / seconds,
        "running_ratio": running_rate(ours["ended"]) / running_rate(plain["ended"]),
        "age_mae": ours["age_mae"].mean(),
        "plain_age_mae": plain["age_mae"].mean(),
        "age_mae_difference_standard_error": differences.sem(),
        "gender_accuracy": ours["gender_accuracy"].mean(),
        "plain_gender_accuracy": plain["gender_accuracy"].mean(),
    }


def preparation(kind, features, clips):
    def measure(bench, options):
        corpus, manifest = bench.corpus(100 if options.quick else clips)
        plain_seconds = bench.script("plain_preparation.py", kind, manifest, bench.folder / "plain.npy")
        seconds = bench.platform("prepare", *corpus, *bench.space({"features": features}))
        return {
            "clips": len(pd.read_csv(manifest)),
            "seconds": seconds,
            "plain_seconds": plain_seconds,
            "ratio": plain_seconds / seconds,
        }

    return measure


def heads(bench, options):
    """Many short trials on a warm cache, where the platform's own costs show."""
    corpus, _ = bench.corpus(100 if options.quick else 1260)
    space = bench.space(
        {
            "search": {"finalists": 0, "pruning": False},
            "features": {**WHISPER, "layer": {"int": [0, 4]}},
            "model": {"layers": {"int": [0, 1]}, "width": 64, "input_dropout": {"uniform": [0, 0.5]}},
            "training": {"epochs": 10, "batch_size": 128, "learning_rate": {"log_uniform": [1e-4, 1e-2]}},
        }
    )
    bench.platform("prepare", *corpus, *space)
    count = 40 if options.quick else options.head_trials
    seconds = bench.platform("search", *corpus, *space, "--trials", count, "--name", "heads")
    ends = np.sort([trial.end.elapsed for trial in bench.record("heads").trials.values()])
    window = min(100, count // 4)
    early, late = (np.diff(part).mean() for part in (ends[window // 2 :][:window], ends[-window:]))
    return {
        "trials": count,
        "trials_per_second_whole_command": count / seconds,
        "trials_per_second_running": running_rate(ends) / 3600,
        "seconds_to_first_result": ends[0],
        "late_over_early_time_per_trial": late / early,
        "search_megabytes": sum(path.stat().st_size for path in bench.home.searches.rglob("*")) / 1e6,
    }


def responses(bench, options):
    broken = bench.space({"extends": "default", "model": {"widht": 3}})
    return {
        "help_seconds": np.median([bench.platform("--help") for _ in range(5)]),
        "space_error_seconds": np.median([bench.platform("search", "timit", *broken, status=1) for _ in range(5)]),
    }


BENCHMARKS = {
    "mixed": mixed_trials,
    "spectral": preparation("spectral", {"kind": "mfcc"}, TIMIT_CLIPS),
    "encoder": preparation("encoder", WHISPER, TIMIT_CLIPS if HAS_GPU else 300),
    "heads": heads,
    "responses": responses,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--quick", action="store_true", help="tiny inputs: shows that it runs, not how fast")
    parser.add_argument("--head-trials", type=int, default=500)
    parser.add_argument("--plain-trials-per-gpu", type=int, default=8, help="set to what is fastest on your GPU")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    options = parser.parse_args()
    results = {"data": "synthetic", "cores": os.cpu_count(), "gpu": torch.cuda.get_device_name() if HAS_GPU else None}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for name in options.only:
            bench.fresh_home()
            results[name] = BENCHMARKS[name](bench, options)
            print(name, *(f"  {key}: {value:.4g}" for key, value in results[name].items()), sep="\n", flush=True)
            options.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

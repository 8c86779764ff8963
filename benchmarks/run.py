"""Times the product against plain scripts on synthetic corpora, prints the ratios and writes them as JSON."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from bench import HAS_GPU, TIMIT_CLIPS, Bench, running_rate
from folds import folds, folds_at_scale
from scale import scale
from trials import imagenet, mixed

from speaker_platform.machine import usable_cores

WHISPER = {"kind": "encoder", "encoder": "openai/whisper-tiny"}


def preparation(bench, clips, features, kind, *more):
    corpus, manifest = bench.corpus(clips)
    plain_seconds = bench.script("plain_preparation.py", kind, manifest, bench.folder / "plain.npy", *more)
    seconds = bench.platform("prepare", *corpus, *bench.space({"features": features}))
    return {
        "clips": len(pd.read_csv(manifest)),
        "seconds": seconds,
        "plain_seconds": plain_seconds,
        "ratio": plain_seconds / seconds,
    }


def spectral(bench, options):
    return preparation(bench, 100 if options.quick else TIMIT_CLIPS, {"kind": "mfcc"}, "spectral")


def encoder(bench, options):
    """The default space's encoder: eight layers of Whisper-small. Random weights cost the same, and need no network."""
    import transformers

    sizes = {"d_model": 768, "encoder_layers": 8, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    folder = bench.folder / "whisper"
    torch.manual_seed(0)
    transformers.WhisperModel(transformers.WhisperConfig(**sizes, decoder_layers=0)).save_pretrained(folder)
    clips = 100 if options.quick else 2 * TIMIT_CLIPS if HAS_GPU else 600
    return preparation(bench, clips, {"kind": "encoder", "encoder": str(folder), "layer_use": "all"}, "encoder", folder)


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
    record = bench.record("heads")
    ends = np.sort([trial.end.elapsed for trial in record.trials.values()])
    window = min(100, count // 4)
    early, late = (np.diff(part).mean() for part in (ends[window // 2 :][:window], ends[-window:]))
    early_memory, late_memory = (bench.memory_at(record.trials[n].end.at) for n in (window, count - 1))
    return {
        "trials": count,
        "trials_per_second_whole_command": count / seconds,
        "trials_per_second_running": running_rate(ends) / 3600,
        "seconds_to_first_result": ends[0],
        "late_over_early_time_per_trial": late / early,
        "early_memory_megabytes": early_memory / 1e6,
        "late_memory_megabytes": late_memory / 1e6,
        "search_megabytes": sum(path.stat().st_size for path in bench.home.searches.rglob("*")) / 1e6,
    }


def responses(bench, options):
    broken = bench.space({"extends": "default", "model": {"widht": 3}})
    return {
        "help_seconds": np.median([bench.platform("--help") for _ in range(5)]),
        "space_error_seconds": np.median([bench.platform("search", "timit", *broken, status=1) for _ in range(5)]),
    }


BENCHMARKS = {
    "mixed": mixed,
    "imagenet": imagenet,
    "spectral": spectral,
    "encoder": encoder,
    "heads": heads,
    "folds": folds,
    "responses": responses,
    "scale": scale,
    "folds-scale": folds_at_scale,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=BENCHMARKS, default=[name for name in BENCHMARKS if "scale" not in name]
    )
    parser.add_argument("--quick", action="store_true", help="tiny inputs: shows that it runs, not how fast")
    parser.add_argument("--head-trials", type=int, default=500)
    parser.add_argument("--fold-trials", type=int, default=200)
    parser.add_argument("--real-corpus", type=str.split, help="for `folds`, such as 'gmu --data accent-archive'")
    parser.add_argument("--runs", type=int, default=1, help="each figure is the median of so many")
    parser.add_argument("--plain-trials-per-gpu", type=int, default=8, help="set to what is fastest on your GPU")
    parser.add_argument("--corpora", type=Path, help="keep the generated corpora in this folder, for the next run")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    options = parser.parse_args()
    data = f"synthetic, but {options.real_corpus[0]} for folds" if options.real_corpus else "synthetic"
    results = {"data": data, "cores": usable_cores(), "gpu": torch.cuda.get_device_name() if HAS_GPU else None}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.corpora or Path(folder))
        for name in options.only:
            runs = []
            for _ in range(options.runs):
                bench.fresh_home()
                runs.append(BENCHMARKS[name](bench, options))
            results[name] = pd.DataFrame(runs).median().to_dict()
            print(
                name, pd.DataFrame(runs).T.to_string(header=False, float_format="{:.4g}".format), sep="\n", flush=True
            )
            options.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

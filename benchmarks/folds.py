"""Cross-validated trials: how many run in a second, and how their time and memory grow with the corpus."""

import numpy as np
import pandas as pd
from bench import running_rate

HEAD = {
    "model": {"backbone": "mlp", "layers": 2, "width": 64, "pooling": "mean", "input_dropout": {"uniform": [0.2, 0.8]}},
    "augmentation": {"mixup": 1},
    "training": {"components": 256, "batch_size": 64, "keep": "last", "learning_rate": {"log_uniform": [1e-3, 1e-2]}},
}
WIDTH, CLIPS_PER_SPEAKER = 3072, 10


def folds(bench, options):
    """MLP heads of 50 epochs and five folds on Whisper-tiny, none pruned. The corpus is `--real-corpus`, if given."""
    corpus = [*options.real_corpus, "--tasks", "age,gender"] if options.real_corpus else bench.corpus(600)[0]
    features = {"kind": "encoder", "encoder": "openai/whisper-tiny", "layer_use": "all", "first_layer": 1}
    training = {**HEAD["training"], "epochs": 50}
    space = bench.space({"search": {"pruning": False}, "features": features, **HEAD, "training": training})
    bench.platform("prepare", *corpus, *space)
    count = 20 if options.quick else options.fold_trials
    seconds = bench.platform("search", *corpus, *space, "--trials", count, "--name", "folds")
    trials = bench.record("folds").trials
    assert all(trial.start.is_cross_validated and trial.state == "complete" for trial in trials.values())
    early, late = (bench.memory_at(trials[number].end.at) for number in (count // 4, count - 1))
    return {
        "trials": count,
        "trials_per_second_whole_command": count / seconds,
        "trials_per_second_running": running_rate([trial.end.at for trial in trials.values()]) / 3600,
        "megabytes_per_trial": (late - early) / 1e6 / (count - 1 - count // 4),
    }


def folds_at_scale(bench, options):
    """An MLP head and ridge on synthetic embeddings, with `--memory` at the size of the larger corpus's features."""
    results, sizes = {}, (200, 600) if options.quick else (6000, 60_000)
    memory = sizes[1] * WIDTH * 2
    network = {**HEAD, "training": {**HEAD["training"], "epochs": 5, "learning_rate": 3e-3}}
    network["model"] = {"backbone": "mlp", "layers": 2, "width": 64}
    ridge = {"model": {"layers": 0}, "training": {"optimizer": "ridge", "components": 256, "weight_decay": 0.1}}
    branches = {"network": network, "ridge": ridge}
    space = bench.space({"search": {"sampler": "grid"}, "features": {"kind": "embedding"}, "one_of": branches})
    for size, clips in zip(("usual", "large"), sizes, strict=True):
        bench.fresh_home()
        corpus = ["csv", "--data", synthetic_embeddings(bench.folder, clips), "--tasks", "age,gender", *space]
        bench.platform("prepare", *corpus)
        seconds = bench.platform("search", *corpus, "--memory", f"{memory // 1000}kB", "--name", "scale")
        trials = bench.record("scale").trials.values()
        assert all(trial.start.is_cross_validated and trial.state == "complete" for trial in trials)
        results |= {
            f"{size}_peak_megabytes": max(bench.memory.values()) / 1e6,
            f"{size}_command_ms_per_clip": 1000 * seconds / clips,
            **{f"{size}_{trial.branches[0]}_ms_per_clip": 1000 * trial.end.seconds / clips for trial in trials},
        }
    return results | {"memory_megabytes": memory / 1e6}


def synthetic_embeddings(folder, clips):
    random = np.random.default_rng(0)
    speakers = np.arange(clips) // CLIPS_PER_SPEAKER
    ages, is_male = random.integers(18, 70, speakers[-1] + 1)[speakers], speakers % 2 == 0
    vectors = random.standard_normal((clips, WIDTH), np.float32)
    vectors[:, :32] += (ages[:, None] - 44) / 30
    vectors[:, 32:64] += is_male[:, None]
    table = {
        "speaker": speakers,
        "age": ages,
        "gender": np.where(is_male, "male", "female"),
        "embedding": list(vectors),
    }
    pd.DataFrame(table).to_parquet(path := folder / f"embeddings-{clips}.parquet")
    return path

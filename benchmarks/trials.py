"""The same trials through the product and through plain.py."""

import itertools
import json

import pandas as pd
import safetensors.torch
import timm
import torch
from bench import HAS_GPU, TIMIT_CLIPS, running_rate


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
    if "weights" in trial:
        model = {"weights": trial["weights"], "unfreeze": "last_blocks"}
    else:
        model = {"width": trial["width"], "layers": 1 if trial["backbone"] == "lstm" else 2}
    training = {"learning_rate": trial["learning_rate"], "epochs": trial["epochs"], "batch_size": 64, "keep": "last"}
    return {
        "features": {"mfcc_count": trial["mfcc_count"]},
        "length": {"seconds": trial["seconds"], "crop": "right"},
        "model": {"backbone": trial["backbone"], **model},
        "training": training,
    }


def mixed(bench, options):
    count, clips = (160, TIMIT_CLIPS) if HAS_GPU else (16, 1260)
    trials = mixed_list(8, 3) if options.quick else mixed_list(count, 10)
    return side_by_side(bench, options, trials, 300 if options.quick else clips)


def imagenet(bench, options):
    """MobileNetV2 with its last blocks trained. Random weights cost the same as real ones, and need no network."""
    torch.manual_seed(0)
    network = timm.create_model("mobilenetv2_100", bn_momentum=1.0)
    with torch.no_grad():
        # So that its frozen batch norms let a signal through.
        network(torch.nn.functional.interpolate(torch.randn(8, 1, 40, 300), (224, 224)).expand(-1, 3, -1, -1))
    (weights := bench.folder / "mobilenet").mkdir(exist_ok=True)
    safetensors.torch.save_file(network.state_dict(), weights / "model.safetensors")
    count, clips, epochs = (4, 100, 1) if options.quick else (24, 3000, 10) if HAS_GPU else (4, 300, 10)
    same = {"backbone": "mobilenet_v2", "weights": str(weights), "seconds": 3, "mfcc_count": 40, "epochs": epochs}
    return side_by_side(bench, options, [same | {"learning_rate": 1e-3 * 0.8 ** (n % 4)} for n in range(count)], clips)


def side_by_side(bench, options, trials, clips):
    (corpus, manifest), folder = bench.corpus(clips), bench.home.root.with_suffix(".plain")
    (listed := bench.folder / "trials.json").write_text(json.dumps(trials))
    plain_seconds = bench.script("plain.py", manifest, listed, folder, options.plain_trials_per_gpu)
    plain = pd.read_json(folder / "results.json")
    branches = {f"trial{number}": as_branch(trial) for number, trial in enumerate(trials)}
    space = bench.space({"search": {"sampler": "grid", "finalists": 0}, "one_of": branches})
    seconds = bench.platform("search", *corpus, *space, "--name", "same")
    ended = bench.record("same").trials.values()
    ours = pd.DataFrame([{**trial.metrics, "ended": trial.end.at, "seconds": trial.end.seconds} for trial in ended])
    backbones = [trial["backbone"] for trial in trials]
    by_backbone = plain["seconds"].groupby(backbones).sum() / ours["seconds"].groupby(backbones).sum()
    differences = ours["age_mae"] - plain["age_mae"]
    return {
        "trials": len(trials),
        "seconds": seconds,
        "plain_seconds": plain_seconds,
        "whole_command_ratio": plain_seconds / seconds,
        "running_ratio": running_rate(ours["ended"]) / running_rate(plain["ended"]),
        **{f"{backbone}_trial_ratio": ratio for backbone, ratio in by_backbone.items()},
        "age_mae": ours["age_mae"].mean(),
        "plain_age_mae": plain["age_mae"].mean(),
        "age_mae_difference_standard_error": differences.sem(),
        "gender_accuracy": ours["gender_accuracy"].mean(),
        "plain_gender_accuracy": plain["gender_accuracy"].mean(),
    }

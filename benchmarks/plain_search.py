"""The baseline for budget.py: heads on cached Whisper-small statistics, searched with Tune, Optuna and ASHA.

It has the ranges of the default space's leading branch and none of the other branches, which favours it. Actors are
reused, the features are standardised once and shared, and training runs in bfloat16 where the CPU has it. Its model is
the mean of the five best trials on validation. Usage: plain_search.py FOLDER SECONDS SEED
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from plain import start_ray

LAYERS, WIDTH, ALTERED_SHARE, MEMBERS = 9, 768, 0.3, 5


def suggest(trial):
    trial.suggest_categorical("first_layer", [1, 3])
    trial.suggest_categorical("last_layer", [8, 5])
    trial.suggest_categorical("log_age", [True, False])
    if trial.suggest_categorical("head", ["network", "ridge"]) == "ridge":
        trial.suggest_float("penalty", 0.02, 5, log=True)
        return
    trial.suggest_categorical("moments", [1, 2])
    trial.suggest_int("layers", 2, 4)
    trial.suggest_categorical("width", [128, 64])
    trial.suggest_float("dropout", 0, 0.2)
    trial.suggest_float("input_dropout", 0.2, 0.8)
    trial.suggest_categorical("mixup", [1, 4, 0.3])
    trial.suggest_categorical("epochs", [25, 50])
    trial.suggest_categorical("batch_size", [128, 64])
    trial.suggest_float("learning_rate", 3e-3, 1.2e-2, log=True)
    trial.suggest_float("weight_decay", 0.15, 1.5, log=True)
    trial.suggest_float("gender_weight", 0.1, 10, log=True)


# The platform's first trial.
FIRST = {
    **{"first_layer": 1, "last_layer": 8, "log_age": True, "head": "network", "moments": 1, "layers": 3, "width": 128},
    **{"dropout": 0.1, "input_dropout": 0.5, "mixup": 1, "epochs": 25, "batch_size": 128},
    **{"learning_rate": 6e-3, "weight_decay": 0.47, "gender_weight": 1.0},
}


def figures(examples, split, predictions):
    """`predictions` has a column of ages and one of the probability of male, for the clips of `split`."""
    known = examples[(examples["split"] == "train") & (examples["view"] == 0)]
    clips = examples[(examples["split"] == split) & (examples["view"] == 0)]
    age_mae = np.abs(clips["age"] - predictions[:, 0]).mean()
    wrong = ((clips["gender"] == "male") != (predictions[:, 1] > 0.5)).mean()
    no_audio = (
        np.abs(clips["age"] - known["age"].median()).mean(),
        (clips["gender"] != known["gender"].mode()[0]).mean(),
    )
    relative_error = (age_mae / no_audio[0] + wrong / no_audio[1]) / 2
    return {"age_mae": float(age_mae), "gender_accuracy": float(1 - wrong), "relative_error": float(relative_error)}


def fit_ridge(config, x, y, male, clips, views):
    """Yields once, a function from inputs to the scaled age and the probability of male."""
    import torch

    rows = np.concatenate([clips, views])
    weights = torch.tensor(np.where(np.isin(rows, clips), 1, ALTERED_SHARE * len(clips) / len(views))).float()[:, None]
    labels = torch.stack([y, male], dim=1)[rows]
    x_mean, y_mean = ((each * weights).sum(0) / weights.sum() for each in (x[rows], labels))
    a = ((x[rows] - x_mean) * weights.sqrt()).to(x.dtype)
    products = (a @ a.T).float() + config["penalty"] * a.shape[1] * torch.eye(len(a))
    slopes = a.T.float() @ torch.linalg.solve(products, (labels - y_mean) * weights.sqrt())
    yield 1.0, lambda inputs: (inputs - x_mean) @ slopes + y_mean


def fit_network(config, x, y, male, clips, views):
    """The same after each epoch, with the share of the epochs that are done."""
    import torch
    from torch import nn
    from torch.nn import functional

    random, size = np.random.default_rng(torch.seed() % 2**32), config["batch_size"]
    layers, width = [], x.shape[1]
    for _ in range(config["layers"]):
        dense = nn.Linear(width, width := config["width"], bias=False)
        layers += [dense, nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(config["dropout"])]
    network = nn.Sequential(*layers, nn.Linear(width, 2))
    steps = -(-len(clips) // size)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=config["weight_decay"], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config["learning_rate"], config["epochs"] * steps, pct_start=0.15, cycle_momentum=False
    )
    # Drawing a mask for every batch would take longer than the step.
    masks = ((torch.rand(8 * size, x.shape[1]) >= config["input_dropout"]) / (1 - config["input_dropout"])).to(x.dtype)

    def outputs(inputs):
        with torch.autocast("cpu", torch.bfloat16, enabled=x.dtype == torch.bfloat16):
            return network(inputs).float()

    @torch.no_grad()
    def predict(inputs):
        heads = outputs(inputs)
        return torch.stack([heads[:, 1], heads[:, 0].sigmoid()], dim=1)

    for epoch in range(1, config["epochs"] + 1):
        network.train()
        rows = np.resize(random.permutation(clips), steps * size)
        rows = np.where(random.random(len(rows)) < ALTERED_SHARE, random.choice(views, len(rows)), rows)
        by_age = y[rows].numpy().argsort(kind="stable")
        reach = random.integers(-len(rows) // 10, len(rows) // 10 + 1, len(rows))
        partners = rows[by_age[(by_age.argsort() + reach).clip(0, len(rows) - 1)]]
        shares = torch.tensor(random.beta(config["mixup"], config["mixup"], len(rows))).float()
        for own, other, share in zip(
            *(torch.as_tensor(each).split(size) for each in (rows, partners, shares)), strict=True
        ):
            start = random.integers(len(masks) - size)
            heads = outputs(x[own].lerp(x[other], share[:, None].to(x.dtype)) * masks[start : start + size])
            loss = functional.l1_loss(heads[:, 1], y[own].lerp(y[other], share))
            of_gender = functional.binary_cross_entropy_with_logits(heads[:, 0], male[own].lerp(male[other], share))
            optimizer.zero_grad()
            (loss + config["gender_weight"] * of_gender).backward()
            optimizer.step()
            schedule.step()
        network.eval()
        yield epoch / config["epochs"], predict


def train(config, features, examples):
    import torch
    from ray import tune

    layers = features[:, config["first_layer"] : config["last_layer"] + 1, : config.get("moments", 1)]
    x = torch.tensor(layers).flatten(1).to(torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32)
    is_clip, split = (examples["view"] == 0).to_numpy(), examples["split"].to_numpy()
    clips, views = (np.flatnonzero((split == "train") & each) for each in (is_clip, ~is_clip))
    ages = torch.tensor(examples["age"].to_numpy(np.float32))
    ages = ages.log() if config["log_age"] else ages
    mean, deviation = ages[clips].mean(), ages[clips].std()
    male = torch.tensor((examples["gender"] == "male").to_numpy(np.float32))

    def predictions(predict, name):
        age, probability = predict(x[is_clip & (split == name)]).T
        age = (age * deviation + mean).clamp(ages[clips].min(), ages[clips].max())
        return torch.stack([age.exp() if config["log_age"] else age, probability], dim=1).numpy()

    fit, reported = fit_ridge if config["head"] == "ridge" else fit_network, 0
    for done, predict in fit(config, x, (ages - mean) / deviation, male, clips, views):
        # At tenths of the schedule, so that ASHA compares like with like.
        if int(done * 10) > reported:
            reported = int(done * 10)
            result = figures(examples, "validation", predictions(predict, "validation"))
            # Only for the benchmark's score. Nothing is chosen by it.
            on_test = predictions(predict, "test").tobytes() if done == 1 else b""
            tune.report({**result, "tenths": reported, "on_test": on_test})


def main(folder, seconds, seed):
    started = time.time()

    import mlflow
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    examples, features = pd.read_parquet(folder / "examples.parquet"), np.load(folder / "features.npy")
    known = features[((examples["split"] == "train") & (examples["view"] == 0)).to_numpy()].astype(np.float32)
    features = ((features - known.mean(0)) / known.std(0).clip(min=1e-3)).astype(np.float16)
    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")
    experiment, finished, models, ended = client.create_experiment("plain", str(folder / "artifacts")), [], [], []

    class Logger(tune.Callback):
        def on_trial_complete(self, iteration, trials, trial, **_):
            result, run = trial.last_result, client.create_run(experiment).info.run_id
            metrics = [mlflow.entities.Metric(name, result[name], 0, 0) for name in ("age_mae", "relative_error")]
            client.log_batch(run, metrics, [mlflow.entities.Param(*map(str, each)) for each in trial.config.items()])
            client.set_terminated(run)
            ended.append(trial.trial_id)
            if result["on_test"]:
                finished.append((result["relative_error"], np.frombuffer(result["on_test"], np.float32).reshape(-1, 2)))
                best = [on_test for _, on_test in sorted(finished, key=lambda each: each[0])[:MEMBERS]]
                scores = figures(examples, "test", np.mean(best, axis=0))
                models.append({"seconds": time.time() - started, "trials": len(ended), **scores})

    start_ray()
    tune.run(
        tune.with_parameters(train, features=features.reshape(-1, LAYERS, 2, WIDTH), examples=examples),
        search_alg=OptunaSearch(suggest, metric="relative_error", mode="min", points_to_evaluate=[FIRST], seed=seed),
        scheduler=ASHAScheduler("tenths", "relative_error", "min", max_t=10, grace_period=3, reduction_factor=3),
        num_samples=-1,
        time_budget_s=seconds - (time.time() - started),
        max_concurrent_trials=os.cpu_count(),
        reuse_actors=True,
        callbacks=[Logger()],
        storage_path=str(folder / "tune"),
        verbose=0,
    )
    (folder / "models.json").write_text(json.dumps(models))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))

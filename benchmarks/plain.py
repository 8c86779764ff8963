"""The baseline: the search script that a capable engineer would write with Tune, Optuna and MLflow.

Features are cached once, actors are reused, what a network does not learn is computed once per trial, a DataLoader
serves whole batches, training runs in bfloat16 where that is faster, and each trial is logged in one call.

Usage: plain.py MANIFEST.csv TRIALS.json FOLDER TRIALS_PER_GPU
"""

import importlib
import json
import multiprocessing
import os
import secrets
import sys
import time
from pathlib import Path

os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
    RAY_USAGE_STATS_ENABLED="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
    OMP_NUM_THREADS="1",
)

import numpy as np
import pandas as pd

LONGEST_FRAMES = 500


def librosa_mfcc(path):
    import librosa

    samples, rate = librosa.load(path, sr=16_000)
    options = {"n_fft": 512, "win_length": 400, "hop_length": 160, "window": "hamming", "htk": True, "norm": None}
    mel = librosa.power_to_db(librosa.feature.melspectrogram(y=samples, sr=rate, n_mels=64, **options), top_db=None)
    return librosa.feature.mfcc(S=mel, n_mfcc=40).T.astype(np.float16)


def extract_features(paths):
    with multiprocessing.Pool() as pool:
        return pool.map(librosa_mfcc, paths, chunksize=32)


def cache_features(table, folder):
    clips = extract_features(table["path"])
    frames = np.concatenate([clip for clip, split in zip(clips, table["split"], strict=True) if split == "train"][::4])
    mean, deviation = frames.mean(axis=0, dtype=np.float32), frames.std(axis=0, dtype=np.float32)
    padded = np.zeros((len(clips), LONGEST_FRAMES, 40), np.float16)
    for row, clip in zip(padded, clips, strict=True):
        row[: len(clip)] = (clip[:LONGEST_FRAMES] - mean) / deviation
    np.save(folder / "features.npy", padded)
    table.assign(frames=[len(clip) for clip in clips]).to_parquet(folder / "table.parquet")


def load_features(folder):
    return np.load(folder / "features.npy", mmap_mode="r"), pd.read_parquet(folder / "table.parquet")


def statistics(x, counts):
    import torch

    shares = ((torch.arange(x.shape[1], device=x.device) < counts[:, None]) / counts[:, None])[:, None]
    with torch.autocast(x.device.type, enabled=False):
        mean = shares @ x.float()
        return torch.cat([mean, (shares @ (x.float() - mean).square() + 1e-5).sqrt()], dim=2)[:, 0]


def build_network(backbone, width, inputs):
    """The same layers as the product's for these settings."""
    from torch import nn

    def block(layer):
        return nn.Sequential(layer, nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1))

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = self.convolutions = self.lstm = None
            if backbone == "mlp":
                self.dense = nn.Sequential(block(nn.Linear(2 * inputs, width)), block(nn.Linear(width, width)))
            if "cnn" in backbone:
                first, second = nn.Conv1d(inputs, width, 5, 2, 2), nn.Conv1d(width, width, 3, 2, 1)
                self.convolutions = nn.Sequential(block(first), block(second))
            if "lstm" in backbone:
                self.lstm = nn.LSTM(width if self.convolutions else inputs, width, batch_first=True)
            self.heads = nn.Linear(width if self.dense else 2 * width, 3)

        def fixed_part(self, x, counts):
            return (statistics(x, counts) if self.dense else x), counts

        def forward(self, x, counts):
            if self.dense:
                return self.heads(self.dense(x))
            if self.convolutions:
                x, counts = self.convolutions(x.transpose(1, 2)).transpose(1, 2), (counts + 3) // 4
            if self.lstm:
                x = nn.functional.dropout(self.lstm(x)[0], 0.1, self.training)
            return self.heads(statistics(x, counts))

    return Network()


def build_mobilenet(weights):
    """The last blocks learn. The others are its `fixed_part`."""
    import safetensors.torch
    import timm
    import torch
    from torch import nn

    model = timm.create_model("mobilenetv2_100")
    model.load_state_dict(safetensors.torch.load_file(f"{weights}/model.safetensors"))
    frozen = nn.Sequential(model.conv_stem, model.bn1, model.blocks[:5], model.blocks[5][:2]).requires_grad_(False)

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.frozen, self.heads = frozen, nn.Sequential(nn.Dropout(0.1), nn.Linear(2 * 1280, 3))
            self.last = nn.Sequential(model.blocks[5][2], model.blocks[6], model.conv_head, model.bn2)

        def fixed_part(self, x, counts):
            image = nn.functional.interpolate(
                x.float().transpose(1, 2)[:, None], (224, 224), mode="bilinear", antialias=True
            )
            maps = self.frozen.eval()(image.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last))
            return maps, -(-counts * maps.shape[3] // x.shape[1])

        def forward(self, maps, counts):
            columns = self.last(maps.contiguous(memory_format=torch.channels_last)).mean(dim=2).transpose(1, 2)
            return self.heads(statistics(columns, counts))

    return Network().to(memory_format=torch.channels_last)


def train(choice, trials, folder):
    import torch
    from ray import tune
    from torch.nn.functional import cross_entropy, l1_loss
    from torch.utils.data import BatchSampler, DataLoader, TensorDataset

    config, device = trials[choice["index"]], "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(choice["index"])
    # Imported on first use, which would otherwise count as the time of each actor's first trial.
    importlib.import_module("torch._dynamo")
    started = time.perf_counter()
    features, table = load_features(folder)
    frames, known = config["seconds"] * 100, table[table["split"] == "train"]["age"]
    if "weights" in config:
        network = build_mobilenet(config["weights"]).to(device)
    else:
        network = build_network(config["backbone"], config["width"], config["mfcc_count"]).to(device)
    bfloat16 = device == "cuda" or (config["backbone"] != "mlp" and torch.cpu._is_avx512_bf16_supported())

    def loader(split, size):
        rows = table[table["split"] == split]
        x = torch.from_numpy(features[rows.index, :frames, : config["mfcc_count"]])
        labels = torch.tensor(((rows["age"] - known.mean()) / known.std()).to_numpy(), dtype=torch.float32)
        male, counts = torch.tensor((rows["gender"] == "male").to_numpy()).long(), rows["frames"].clip(upper=frames)
        batches = zip(x.split(64), torch.tensor(counts.to_numpy()).split(64), strict=True)
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            fixed = [network.fixed_part(*(each.to(device) for each in batch)) for batch in batches]
        data = TensorDataset(*(torch.cat(each).cpu() for each in zip(*fixed, strict=True)), labels, male)
        order = torch.utils.data.RandomSampler(data) if split == "train" else range(len(data))
        return DataLoader(
            data, batch_size=None, sampler=BatchSampler(order, size, split == "train"), pin_memory=device == "cuda"
        )

    training, validation = loader("train", 64), loader("validation", 64 if device == "cpu" else 512)
    optimizer = torch.optim.AdamW([each for each in network.parameters() if each.requires_grad], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config["learning_rate"], config["epochs"] * len(training), pct_start=0.15, cycle_momentum=False
    )

    def outputs_and_labels(batch):
        x, counts, age, male = (each.to(device, non_blocking=True) for each in batch)
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            return network(x.float(), counts).float(), age, male

    for _ in range(config["epochs"]):
        network.train()
        for batch in training:
            outputs, age, male = outputs_and_labels(batch)
            optimizer.zero_grad()
            (l1_loss(outputs[:, 0], age) + cross_entropy(outputs[:, 1:], male)).backward()
            optimizer.step()
            schedule.step()
        network.eval()
        with torch.no_grad():
            outputs, age, male = map(torch.cat, zip(*map(outputs_and_labels, validation), strict=True))
        accuracy = (outputs[:, 1:].argmax(dim=1) == male).float().mean().item()
        age_mae = l1_loss(outputs[:, 0], age).item() * known.std()
        tune.report({"age_mae": age_mae, "gender_accuracy": accuracy, "seconds": time.perf_counter() - started})
    torch.save(network.state_dict(), folder / f"{choice['index']}.pt")


def start_ray():
    import ray

    from speaker_platform.search.workers.ray_internals import without_dashboard_process

    # As the platform does, so that neither side pays for that process or calls another host.
    with without_dashboard_process():
        ray.init(address="local", include_dashboard=False, log_to_driver=False)


def main(manifest, trials, folder, trials_per_gpu):
    folder.mkdir(parents=True)
    cache_features(pd.read_csv(manifest), folder)

    import mlflow
    import ray
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")
    experiment, curves, results = client.create_experiment("plain", str(folder / "artifacts")), {}, {}

    class Logger(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **_):
            curves.setdefault(trial.config["index"], []).append(
                {key: result[key] for key in ("age_mae", "gender_accuracy")}
            )

        def on_trial_complete(self, iteration, _trials=None, trial=None, **_):
            index, now, run = trial.config["index"], time.time(), client.create_run(experiment).info.run_id
            points = [
                (key, value, int(now * 1000), step)
                for step, each in enumerate(curves[index])
                for key, value in each.items()
            ]
            params = [mlflow.entities.Param(key, str(value)) for key, value in trials[index].items()]
            client.log_batch(run, [mlflow.entities.Metric(*point) for point in points], params)
            client.set_terminated(run)
            results[index] = {**curves[index][-1], "ended": now, "seconds": trial.last_result["seconds"]}

    start_ray()
    gpus = ray.cluster_resources().get("GPU", 0)
    points = [{"index": index} for index in range(len(trials))]
    tune.run(
        tune.with_parameters(train, trials=trials, folder=folder),
        config={"index": tune.randint(0, len(trials))},
        search_alg=OptunaSearch(metric="age_mae", mode="min", points_to_evaluate=points),
        num_samples=len(trials),
        resources_per_trial={"cpu": 1, "gpu": 1 / trials_per_gpu if gpus else 0},
        max_concurrent_trials=int(gpus * trials_per_gpu) or os.cpu_count(),
        reuse_actors=True,
        callbacks=[Logger()],
        storage_path=str(folder / "tune"),
        verbose=0,
    )
    (folder / "results.json").write_text(json.dumps([results[index] for index in range(len(trials))]))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), Path(sys.argv[3]), int(sys.argv[4]))

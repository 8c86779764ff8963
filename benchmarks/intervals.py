"""How often the 90% age interval holds the true age, averaged over splits of the speakers.

    platform prepare gmu --data accent-archive --tasks age,gender
    python benchmarks/intervals.py gmu --data accent-archive

Each split sets a fifth of the training and validation speakers aside, and does with the rest what a search does with
its winner: five folds give held-out predictions, those calibrate it, and it is trained again on all five. The model is
a ridge head on Whisper-small, solved here from one table of products, so that ten splits take about a minute.
"""

import argparse

import numpy as np
import pandas as pd
import scipy.linalg

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request
from speaker_platform.home import Home
from speaker_platform.preparation.cache import ClipCache
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.search.planning import plan_search
from speaker_platform.search.request import SearchRequest
from speaker_trainers.config import TrialConfig
from speaker_trainers.config.audio import VIEWS
from speaker_trainers.devices.verdict import cpu_precision
from speaker_trainers.features.extraction import origin_of
from speaker_trainers.inference.calibration import CLEAN_COVERAGE, calibrate, coverage, interpret, with_lengths
from speaker_trainers.tasks.targets import Target

CONFIG = TrialConfig.model_validate(
    {
        "audio": {"speech_only": True, "normalize_level": True},
        "features": {"kind": "encoder", "encoder": "openai/whisper-small", "depth": 8, "layer_use": "all"},
        "augmentation": {"views": True},
        "model": {"layers": 0},
        "training": {"optimizer": "ridge", "weight_decay": 0.15},
        "tasks": {"age": {"scale": "log"}},
    }
)
FIRST_LAYER, FOLDS, AMPLE_VIEWS = 4, 5, 2500
CONDITIONS = ("as recorded", *VIEWS)


def cached(clips: pd.DataFrame, home: Home) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the clips that have views, their features as [conditions, clips, width], and their seconds."""
    extractions = CONFIG.all_extractions()
    cache = ClipCache(clips, extractions, home, origin_of(extractions, cpu_precision()))
    if cache.missing_batches():
        raise SystemExit("The cache lacks some features. Run `platform prepare` on this corpus first.")
    tables = {each: index.open(HeadFiles()) for each, index in cache.features(cache.checks()["key"]).items()}
    rows = np.flatnonzero(tables[extractions[1]].length)
    features, seconds = (
        np.array([[tables[copy][row][0] for row in rows] for copy in CONFIG.copies(extraction)])
        for extraction in CONFIG.scored_extractions()
    )
    first = features.shape[2] // (CONFIG.features.depth + 1) * FIRST_LAYER
    return rows, features[:, :, first:].astype(np.float32), seconds[:, :, 0].astype(float)


class RidgeHeads:
    """Ridge regression of the logarithm of age on any subset of the clips, with their views."""

    def __init__(self, features: np.ndarray, ages: np.ndarray) -> None:
        clips, share = len(ages), CONFIG.augmentation.altered_share
        taken = int(np.clip(AMPLE_VIEWS // clips, 1, len(VIEWS)))
        views = [np.zeros(clips, int), *(1 + (np.arange(clips) + turn) % len(VIEWS) for turn in range(taken))]
        self._ages, self._clips, self._views = ages, np.tile(np.arange(clips), 1 + taken), np.concatenate(views)
        self._weights = np.where(self._views, share / taken, 1) / (1 + share)
        x = (features - features[0].mean(axis=0)) / features[0].std(axis=0)
        # [conditions, clips, examples]. The constant stands for an intercept.
        self._products = x @ x[self._views, self._clips].T / x.shape[2] + 1

    def predict(self, train: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[conditions, rows, 1], by the head that is trained on the clips `train`."""
        examples = np.flatnonzero(np.isin(self._clips, train))
        products = self._products[self._views[examples], self._clips[examples]][:, examples]
        products[np.diag_indices_from(products)] += CONFIG.training.weight_decay / self._weights[examples]
        logs, mean = np.log1p(self._ages[self._clips[examples]]), np.log1p(self._ages[train]).mean()
        solution = scipy.linalg.solve(products, (logs - mean).astype(np.float32), assume_a="pos")
        ages = np.expm1(self._products[:, rows][:, :, examples] @ solution + mean)
        return ages.clip(self._ages[train].min(), self._ages[train].max())[:, :, None]


def one_split(heads: RidgeHeads, ages: np.ndarray, speakers: np.ndarray, seconds: np.ndarray, seed: int) -> list[dict]:
    place = np.random.default_rng(seed).permutation(speakers.max() + 1)[speakers]
    aside, rest, fold = np.flatnonzero(place % 5 == 0), np.flatnonzero(place % 5), place // 5 % FOLDS
    held_out = np.zeros((len(CONDITIONS), len(rest), 1))
    for number in range(FOLDS):
        held_out[:, fold[rest] == number] = heads.predict(rest[fold[rest] != number], rest[fold[rest] == number])
    target, short = Target.fit(pd.Series(ages[rest])), CONDITIONS.index("short")
    calibration = with_lengths(
        target,
        calibrate(target, held_out[0], ages[rest], speakers[rest], CLEAN_COVERAGE),
        held_out[short],
        ages[rest],
        speakers[rest],
        seconds=seconds[short, rest],
        usual_seconds=float(np.median(seconds[0, rest])),
    )
    rows = []
    for condition, outputs, lengths in zip(CONDITIONS, heads.predict(rest, aside), seconds[:, aside], strict=True):
        intervals = interpret(target, calibration, outputs, lengths).detail
        rows.append(
            {
                "condition": condition,
                "seconds": np.median(lengths),
                "MAE": np.abs(outputs[:, 0] - ages[aside]).mean(),
                "width": np.diff(intervals).mean(),
                "coverage": coverage(intervals, ages[aside]),
                "without lengths": coverage(interpret(target, calibration, outputs).detail, ages[aside]),
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--splits", type=int, default=10)
    add_corpus_arguments(parser)
    arguments, home = parser.parse_args(), Home.from_environment()
    corpus = plan_search(SearchRequest(corpus_request(arguments), tasks=["age"]), home).corpus
    kept = (corpus.clips["split"] != "test") & corpus.labels["age"].notna()
    viewed, features, seconds = cached(corpus.clips[kept], home)
    ages = corpus.labels["age"][kept].to_numpy(float)[viewed]
    speakers = pd.factorize(corpus.clips["speaker"][kept].iloc[viewed])[0]
    heads = RidgeHeads(features, ages)
    rows = [row for seed in range(arguments.splits) for row in one_split(heads, ages, speakers, seconds, seed)]
    print(f"{speakers.max() + 1} speakers, {len(ages):,} clips, mean of {arguments.splits} splits")
    print(pd.DataFrame(rows).groupby("condition", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()

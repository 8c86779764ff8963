"""The final model's error against the search's budget, on outer splits of the training and validation speakers.

    python benchmarks/budget.py --budgets 40 120 600 --splits 3 --plain 200 -- kaldi --data speechocean762

Each split sets a fifth of those speakers aside as its test speakers, so the corpus's own test split plays no part.
Every search starts from a warm cache, and stays in the home under the model name `budget`. With `--plain`,
plain_search.py gets the same speakers and features for that many seconds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.home import Home
from speaker_platform.preparation.cache import ClipCache
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_trainers.config import TrialConfig

TASKS = ["--tasks", "age,gender"]
COLUMNS = ["utterance", "speaker", "split", "path", "start", "end", "channel", "age", "gender"]


def platform(*arguments):
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "speaker_platform", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def outer_split(manifest, number):
    """The speakers are dealt out in the order of their labels, so the splits are alike and share no test speaker."""
    clips = manifest[manifest["split"] != "test"].filter(COLUMNS)
    speakers = clips.groupby("speaker")[["gender", "age"]].first().sample(frac=1, random_state=0)
    aside = speakers.sort_values(["gender", "age"], kind="stable").index[number::5]
    return clips.assign(split=np.where(clips["speaker"].isin(aside), "test", "train"))


def search(corpus, seconds, seed):
    """Returns the search's folder and its figures."""
    folder = SearchFolder.named(Home.from_environment(), f"budget-{uuid.uuid4().hex[:8]}")
    budget = ["--time", f"{seconds}s"] if seconds else []
    taken = platform("search", *corpus, *budget, "--seed", seed, "--name", folder.name, "--model-name", "budget")
    record = JournalReader(folder).read()
    scores = record.test_of(record.winner().model).scores
    age, gender = scores["age"], scores["gender"]
    errors = age["mae"] / age["baseline"], (1 - gender["accuracy"]) / (1 - gender["baseline"])
    figures = {"age_mae": age["mae"], "gender_accuracy": gender["accuracy"], "relative_error": np.mean(errors)}
    return folder, {"seconds": taken, "trials": len(record.trials), **figures}


def plain_search(searched, seconds, seed, scratch):
    """The figures of the plain script's model at each moment. It reads the features of a search's first trial."""
    record, clips = JournalReader(searched).read(), pd.read_parquet(searched.clips)
    config = TrialConfig.model_validate(record.trials[0].start.config)
    copies = config.copies(config.extractions()[0])
    cache = ClipCache(clips, copies, Home.from_environment(), record.feature_origin)
    assert not cache.missing_batches()
    tables = [index.open(HeadFiles()) for index in cache.features(clips["key"]).values()]
    examples = [(row, view) for view, table in enumerate(tables) for row in np.flatnonzero(table.length)]
    np.save(scratch / "features.npy", np.concatenate([tables[view][row] for row, view in examples]))
    rows, views = zip(*examples, strict=True)
    clips.iloc[list(rows)][["split", "age", "gender"]].assign(view=views).to_parquet(scratch / "examples.parquet")
    script = Path(__file__).with_name("plain_search.py")
    subprocess.run([sys.executable, script, scratch, str(seconds), str(seed)], check=True, capture_output=True)
    return pd.read_json(scratch / "models.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budgets", type=int, nargs="+", default=[40, 120, 600], help="seconds; 0 is no budget")
    parser.add_argument("--splits", type=int, default=3, choices=range(1, 6))
    parser.add_argument("--first-split", type=int, default=0)
    parser.add_argument("--plain", type=int, default=0, metavar="SECONDS")
    parser.add_argument("--space", default="default")
    parser.add_argument("corpus", nargs="+", help="the corpus and its options, after --")
    options, results = parser.parse_args(), []

    def report(row):
        results.append(row)
        print(json.dumps(row), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        platform("corpus", *options.corpus, *TASKS, "--manifest", whole := Path(scratch, "whole.csv"))
        for split in range(options.first_split, options.first_split + options.splits):
            outer_split(pd.read_csv(whole, dtype={"speaker": str}), split).to_csv(
                table := Path(scratch, "outer.csv"), index=False
            )
            corpus = ["csv", "--data", table, *TASKS, "--space", options.space]
            platform("prepare", *corpus)
            for seconds in options.budgets:
                searched, figures = search(corpus, seconds, split)
                report({"search": "platform", "budget": seconds, "split": split, **figures})
            if options.plain:
                (folder := Path(scratch, f"plain-{split}")).mkdir()
                models = plain_search(searched, options.plain, split, folder)
                for seconds in (options.plain * eighths // 8 for eighths in range(1, 9)):
                    for figures in models[models["seconds"] <= seconds].tail(1).to_dict("records"):
                        report({"search": "plain", "budget": seconds, "split": split, **figures})
    print(pd.DataFrame(results).drop(columns="split").groupby(["search", "budget"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()

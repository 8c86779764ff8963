"""The default search against random search without pruning, as the best validation score over time.

Usage: against_random.py SECONDS SEEDS CORPUS [the corpus's options]. Run `platform prepare` first, so that both start
from a warm cache. The searches stay in the platform's home, under the model name `against-random`.
"""

import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader

# No finalists, so that all of the time goes to trials.
PLANS = {"default": {"finalists": 0}, "random": {"finalists": 0, "sampler": "random", "pruning": False}}


def best_over_time(plan, seconds, seed, corpus):
    name = f"against-random-{uuid.uuid4().hex[:8]}"
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as space:
        yaml.safe_dump({"extends": "default", "search": plan}, space)
        space.flush()
        options = ["--space", space.name, "--time", f"{seconds}s", "--seed", str(seed), "--name", name]
        command = [Path(sys.executable).with_name("platform"), "search", *corpus, *options]
        subprocess.run([*command, "--model-name", "against-random"], check=True, stdout=subprocess.DEVNULL)
    record = JournalReader(SearchFolder.named(Home.from_environment(), name)).read()
    results = [(trial.end.elapsed, trial.cost) for trial in record.contenders()]
    moments = (seconds * share for share in (1 / 8, 1 / 4, 1 / 2, 1))
    best = {f"{at:.0f} s": min((cost for end, cost in results if end <= at), default=np.nan) for at in moments}
    return {**best, "trials": len(record.trials)}


def main(seconds, seeds, corpus):
    rows = {(arm, seed): best_over_time(PLANS[arm], seconds, seed, corpus) for seed in range(seeds) for arm in PLANS}
    print(pd.DataFrame.from_dict(rows, "index").rename_axis(["search", "seed"]).sort_index().round(3))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])

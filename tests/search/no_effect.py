"""Run as a script: twenty ablations of a setting without effect, on speakers of their own, in one Ray session."""

import json
import math
import sys
from dataclasses import replace

import pandas as pd

from speaker_platform.cli.running import working_on
from speaker_platform.environment import Environment
from speaker_platform.home import Home
from speaker_platform.search.ablation.changes import Variation
from speaker_platform.search.ablation.experiment import Deadline, Experiment, ablate
from speaker_platform.search.planning import reopen_search
from speaker_platform.search.workers.runtime import Hardware

REPEATS = 20


def main(name):
    home, results = Home.from_environment(), []
    plan = reopen_search(name, home, Hardware())
    with Environment.current().applied(), working_on(plan, home, started=None, resume="") as session:
        from speaker_platform.search.fits import Fits
        from speaker_platform.search.folds import Folds
        from speaker_platform.search.reopening import reopen_fits

        record, variations = session.journal.record, [Variation("crop", ("left",))]
        configs = Experiment(record, variations, seeds=2).configs
        corpus, whole = reopen_fits(plan, session, configs)
        _, features = session.prepare(plan.corpus, configs[0].all_extractions())
        groups = pd.factorize(corpus.clips["speaker"])[0] // 2 % REPEATS
        for repeat in range(REPEATS):
            splits = corpus.clips["split"].where(groups == repeat, "test")
            part = replace(corpus, clips=corpus.clips.assign(split=splits))
            fits = Fits(session.journal, Folds(part), features, plan.space.plan, lambda: whole.pool)
            experiment = Experiment(record, variations, seeds=2, seed=repeat)
            results.append(ablate(experiment, fits, part, Deadline(math.inf, strict=False)).model_dump()["effects"])
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])

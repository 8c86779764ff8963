"""Three searches at once in one new home, on the same synthetic audio with different labels."""

import numpy as np
import pandas as pd
import pytest

from commands import Platform

SPACE = """
search: {finalists: 2, pruning: false}
features: {mel_bins: 32, mfcc_count: 20}
length: {crop: right}
model: {width: 32}
training: {epochs: 15, learning_rate: {log_uniform: [1e-3, 3e-2]}}
"""
TASKS = ["age", "gender"]


def shuffled_between_speakers(table):
    labels = table.groupby("speaker")[TASKS].first()
    labels.index = np.random.default_rng(0).permutation(labels.index)
    return table.assign(**{task: table["speaker"].map(labels[task]) for task in TASKS})


@pytest.fixture(scope="module")
def searches(tmp_path_factory):
    maker = Platform(tmp_path_factory.mktemp("maker"))
    maker.run("corpus", "demo", "--demo-clips", 2, "--manifest", "all.csv")
    table = pd.read_csv(maker.folder / "all.csv")[["utterance", "speaker", "split", "path", *TASKS]]
    is_test = table["split"] == "test"
    tables = {
        "true": table,
        "other-test": pd.concat([table[~is_test], shuffled_between_speakers(table[is_test])]),
        "shuffled": shuffled_between_speakers(table),
    }
    platform = Platform(tmp_path_factory.mktemp("honesty"))
    platform.write("space.yaml", SPACE)
    drivers = {}
    for name, labelled in tables.items():
        labelled.to_csv(platform.folder / f"{name}.csv", index=False)
        options = ["--space", "space.yaml", "--trials", 7, "--cpus", 1, "--gpus", 0, "--model-name", "shared"]
        drivers[name] = platform.start("search", "csv", "--data", f"{name}.csv", "--name", name, *options)
    platform.printed = {name: platform.finish(driver).stdout for name, driver in drivers.items()}
    return platform


def test_all_finish_with_their_own_runs_and_versions(searches):
    assert searches.sql("select count(*), count(distinct experiment_id) from runs where status != 'RUNNING'") == [
        (24, 1)
    ]
    versions = [each.version for name in searches.printed for each in searches.record(name).registrations]
    assert len(set(versions)) == len(versions) >= 3


def test_changing_test_labels_changes_neither_the_winner_nor_its_weights(searches):
    true, other = (searches.record(name) for name in ("true", "other-test"))
    assert true.tests[0].scores["age"]["mae"] != other.tests[0].scores["age"]["mae"]
    assert true.winner().refitted
    assert (true.winner().members, true.winner().calibration) == (other.winner().members, other.winner().calibration)
    for member in true.winner().members:
        ours, theirs = (searches.search_folder(name).fit(member.fit).weights for name in ("true", "other-test"))
        assert ours.read_bytes() == theirs.read_bytes()


def test_shuffled_labels_are_not_claimed_to_beat_the_baseline(searches):
    assert searches.record("true").tests[0].scores["gender"]["beats_baseline"]
    assert not any(scores["beats_baseline"] for scores in searches.record("shuffled").tests[0].scores.values())
    assert searches.printed["shuffled"].count("not shown to beat the baseline") == 2

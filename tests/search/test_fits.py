"""Descriptions of fits, the rows that they stand for, and workers that train and score them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speaker_platform.record import events
from speaker_platform.record.fits import FOLDS, Fit, FitData
from speaker_platform.search.folds import Folds
from speaker_platform.search.planning import reopen_search
from speaker_platform.search.workers.runtime import Hardware
from stored.samples import unpack

DATA = st.builds(
    lambda base, share, clips: base.model_copy(update={"share": share, "most_training_clips": clips}),
    st.sampled_from([FitData(), FitData.all_development(), *map(FitData.without_fold, range(FOLDS))]),
    st.sampled_from([0.1, 0.5, 1.0]),
    st.sampled_from([None, 10]),
)
FITS = st.builds(
    Fit,
    trial=st.integers(0, 1),
    data=st.none() | DATA,
    repeat=st.integers(0, 1),
    config=st.sampled_from([None, {"training": {"epochs": 1}}, {"training": {"epochs": 2}}]),
)


@pytest.fixture(scope="module")
def folds(finished):
    corpus = reopen_search("first", finished.home, Hardware()).corpus
    corpus.clips[["split", "seconds"]] = pd.read_parquet(finished.search_folder("first").clips)[["split", "seconds"]]
    return Folds(corpus)


@given(st.lists(FITS, min_size=20, max_size=20))
def test_only_equal_fits_share_their_files_and_the_journal_gives_each_back(fits):
    assert len({fit.name for fit in fits}) == len({fit.model_dump_json() for fit in fits})
    for fit in fits:
        assert events.EVENT.validate_json(events.FitEnded(fit=fit).model_dump_json()).fit == fit


@given(data=DATA)
def test_no_description_trains_on_a_speaker_that_it_is_judged_on_and_shares_are_nested(folds, data):
    train = folds.described_by(data).train
    unseen = np.concatenate([folds.held_out_by(data), folds.test])
    assert len(train) and not set(folds.speakers[train]) & set(folds.speakers[unseen])
    everyone = folds.described_by(data.model_copy(update={"share": 1.0, "most_training_clips": None})).train
    half = folds.described_by(data.model_copy(update={"share": 0.5, "most_training_clips": None})).train
    assert folds.count_speakers(half) == np.ceil(folds.count_speakers(everyone) / 2)
    assert set(train) <= set(half if data.share < 1 else everyone)


def test_format_1_lines_are_read_as_todays(platform):
    unpack(1, platform.folder)
    members = [member for name in ("stored", "heads") for member in platform.record(name).winner().members]
    assert [member.as_fit().name for member in members] == [member.fit for member in members]
    assert {member.data for member in members} == {None, FitData.all_development()}
    lines = map(json.loads, platform.search_folder("stored").journal.read_text().splitlines())
    started = next(line for line in lines if line["event"] == "trial_started")
    for whole in (True, False):
        assert events.EVENT.validate_json(json.dumps(started | {"whole": whole})).is_full_fidelity == whole


@pytest.mark.slow
def test_any_config_trains_on_a_fold_resumably_and_one_pool_scores_any_table(finished, platform):
    shutil.copytree(finished.home.root, platform.home.root)
    script = Path(__file__).with_name("further_fits.py")
    result = subprocess.run([sys.executable, "-P", script], env=platform.environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

"""How far a loaded model's answers are from the scored ones. The refusal itself is in test_stored_formats.py."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from speaker_platform.errors import Unresumable
from speaker_platform.search.selection import verifying
from speaker_trainers.inference.listening import WINDOW_SECONDS
from speaker_trainers.tasks.targets import Target

TARGETS = {"age": Target(deviation=10), "gender": Target(classes=("female", "male"))}
ANSWERS = {"age": np.array([[30.0], [50.0]]), "gender": np.array([[0.51, 0.49], [0.9, 0.1]])}


def test_gaps_are_in_deviations_and_in_probability():
    scored = {"age": np.array([[30.5], [40.0]]), "gender": np.array([[0.49, 0.51], [0.1, 0.9]])}
    gaps = verifying.gaps_between(ANSWERS, scored, TARGETS)
    np.testing.assert_allclose([gaps["age"], gaps["gender"]], [[0.05, 1.0], [0.02, 0.8]])


def test_another_class_than_the_stored_one_counts_only_by_its_lead():
    table = pd.DataFrame({"age_predicted": [30.0, 45.0], "gender_predicted": ["male", "male"]})
    gaps = verifying.gaps_from_table(ANSWERS, table, TARGETS)
    np.testing.assert_allclose([gaps["age"], gaps["gender"]], [[0.0, 0.5], [0.01, 0.4]])


def test_another_corpus_is_scored_only_by_weights_that_give_the_stored_predictions(stored):
    folder, model = stored.search_folder("stored"), stored.record("stored").winner()
    table, clips = pd.read_parquet(folder.predictions(model.model, "test")), pd.read_parquet(folder.clips)
    ages = clips["utterance"].map(table.set_index("utterance")["age_predicted"]).to_numpy()
    test = np.flatnonzero(clips["split"] == "test")
    folds = SimpleNamespace(test=test, development=None, recordings=clips, targets=lambda rows: TARGETS)
    model.members = [model.members[0].model_copy(update={"shares": {"age": 1.0}})]

    def check(years_off):
        def outputs(requests):
            return [{"age": ages[rows, None] + years_off} for _, rows in requests]

        fits = SimpleNamespace(folds=folds, journal=SimpleNamespace(folder=folder), outputs=outputs)
        verifying.refuse_unless_as_tested(fits, model, "other")

    check(0.1)
    with pytest.raises(Unresumable, match=r"other was not scored.*age differs by 3\..*trained again.*new --name"):
        check(3)


def test_the_check_knows_how_much_predict_reads_whole():
    assert verifying.WHOLE_SECONDS == WINDOW_SECONDS

"""How far a loaded model's answers are from the scored ones. The refusal itself is in test_stored_formats.py."""

import numpy as np
import pandas as pd

from speaker_platform.search.selection import verifying
from speaker_trainers.inference.recordings import WINDOW_SECONDS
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


def test_the_check_knows_how_much_predict_reads_whole():
    assert verifying.WHOLE_SECONDS == WINDOW_SECONDS

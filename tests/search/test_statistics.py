"""Intervals, calibration and ensembles, on synthetic numbers whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from speaker_platform.reports.scores import mean_interval, score_table
from speaker_platform.search.selection.blending import HeldOut
from speaker_trainers.inference.calibration import calibrate, coverage, interpret, with_lengths
from speaker_trainers.tasks.objective import Objective
from speaker_trainers.tasks.targets import Target

AGE = Target(mean=35, deviation=15, lowest=5, highest=80, baseline=35)
GENDER = Target(classes=("female", "male"))


def test_interval_covers_the_true_mean_though_a_speakers_clips_agree():
    random, speakers = np.random.default_rng(0), np.repeat(np.arange(12), 20)
    draws = (random.normal(size=12)[speakers] + random.normal(0, 0.1, 240) for _ in range(100))
    covered = [low < 0 < high for low, high in (mean_interval(values, speakers) for values in draws)]
    assert 0.89 <= np.mean(covered) <= 0.99


def test_a_few_speakers_support_no_claim():
    table = pd.DataFrame({"speaker": list("abc") * 10, "age_true": 60.0, "age_predicted": 60.0})
    scores = score_table(table.assign(gender="male", age_group="x", accent="x", source="x"), {"age": AGE})["age"]
    assert (scores["mae"], scores["baseline"], scores["interval"], scores["beats_baseline"]) == (0, 25, None, False)


def test_age_interval_covers_nine_in_ten_of_the_young_and_of_the_old():
    random = np.random.default_rng(0)
    predicted = random.uniform(6, 70, (2, 3000))
    truth = predicted * random.normal(1, 0.15, predicted.shape)
    calibration = calibrate(AGE, predicted[0, :, None], truth[0], np.arange(3000))
    low, high = interpret(AGE, calibration, predicted[1, :, None]).detail.T
    covered = (low <= truth[1]) & (truth[1] <= high)
    assert [covered[predicted[1] < 25].mean(), covered[predicted[1] > 50].mean()] == pytest.approx([0.9, 0.9], abs=0.04)


def test_age_interval_can_be_asked_to_cover_more():
    predicted = np.random.default_rng(0).uniform(20, 60, (3000, 1))
    truth = np.random.default_rng(1).normal(predicted[:, 0], 5)
    calibration = calibrate(AGE, predicted, truth, np.arange(3000), least_coverage=0.92)
    assert coverage(interpret(AGE, calibration, predicted).detail, truth) == pytest.approx(0.92, abs=0.002)


def test_age_interval_leans_the_way_that_the_errors_do():
    random = np.random.default_rng(0)
    predicted = random.uniform(15, 40, (2, 3000))
    truth = predicted + random.exponential(3, predicted.shape) - 2
    calibration = calibrate(AGE, predicted[0, :, None], truth[0], np.arange(3000))
    low, high = interpret(AGE, calibration, predicted[1, :, None]).detail.T
    assert [(truth[1] < low).mean(), (truth[1] > high).mean()] == pytest.approx([0.05, 0.05], abs=0.025)


@pytest.mark.parametrize("speakers", [12, 70, 160])
def test_age_interval_from_few_speakers_covers_new_ones(speakers):
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        predicted = random.uniform(6, 70, speakers + 200)
        truth = predicted * random.lognormal(0, 0.2, len(predicted))
        calibration = calibrate(AGE, predicted[:speakers, None], truth[:speakers], np.arange(speakers))
        low, high = interpret(AGE, calibration, predicted[speakers:, None]).detail.T
        covered.append(((low <= truth[speakers:]) & (truth[speakers:] <= high)).mean())
    assert 0.885 < np.mean(covered) < 0.94


def test_age_interval_covers_little_speech_as_well_as_much():
    random, speakers = np.random.default_rng(0), np.arange(3000)

    def heard_for(seconds):
        predicted = random.uniform(30, 60, 3000)
        return predicted[:, None], predicted + random.normal(0, np.sqrt(9 + 40 / seconds), 3000)

    whole, short = calibrate(AGE, *heard_for(10), speakers), random.uniform(1, 3, 3000)
    calibration = with_lengths(AGE, whole, *heard_for(short), speakers, seconds=short, usual_seconds=10)
    for seconds in (0.5, 2, 5, 10):
        outputs, truth = heard_for(seconds)
        intervals = interpret(AGE, calibration, outputs, np.full(3000, seconds)).detail
        assert coverage(intervals, truth) == pytest.approx(0.9, abs=0.03)
    assert np.array_equal(interpret(AGE, calibration, outputs, np.full(3000, 600)).detail, intervals)
    assert np.array_equal(interpret(AGE, whole, outputs, np.ones(3000)).detail, interpret(AGE, whole, outputs).detail)


def test_probabilities_soften_where_little_speech_is_more_often_wrong():
    speakers, outputs, seconds = np.arange(1000), np.tile([0.2, 0.8], (1000, 1)), np.full(1000, 2.0)
    whole = calibrate(GENDER, outputs, (speakers % 20 > 0).astype(float), speakers)
    short_truth = (speakers % 4 > 0).astype(float)
    calibration = with_lengths(GENDER, whole, outputs, short_truth, speakers, seconds=seconds, usual_seconds=10)
    sureness = interpret(GENDER, calibration, outputs[:2], np.array([2, 10])).detail[:, 1]
    assert sureness == pytest.approx([0.75, 0.95], abs=0.02)


def test_overconfident_probabilities_are_tempered():
    truth, outputs = (np.arange(1000) % 4 > 0).astype(float), np.tile([0.001, 0.999], (1000, 1))
    reading = interpret(GENDER, calibrate(GENDER, outputs, truth, np.arange(1000)), outputs)
    assert (reading.labels[0], reading.detail[0, 1]) == ("male", pytest.approx(0.75, abs=0.02))


def test_ensemble_takes_the_candidates_that_help_and_no_other():
    random = np.random.default_rng(0)
    truth = random.uniform(20, 60, 500)
    outputs = {n: {"age": (truth + random.normal(0, noise, 500))[:, None]} for n, noise in enumerate([3, 30, 3.2])}
    held_out = HeldOut(np.arange(500), outputs, {"age": truth}, {"age": AGE}, np.arange(500))
    assert held_out.best_ensemble() == {number: {"age": pytest.approx(0.5, abs=0.15)} for number in (0, 2)}
    assert held_out.best_single(Objective.named("age_mae")) == {0: {"age": 1.0}}


def test_perfect_score_on_twenty_speakers_is_not_certainty():
    genders = ["female", "male"] * 10
    table = pd.DataFrame({"speaker": range(20), "gender": genders, "gender_true": genders, "gender_predicted": genders})
    scores = score_table(table.assign(age_group="x", accent="x", source="x"), {"gender": GENDER})["gender"]
    assert scores["interval"] == pytest.approx((0.83, 1), abs=0.005)

"""Paired differences, on synthetic errors whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from speaker_platform.reports.latex import latex_table
from speaker_platform.reports.paired import Estimate, _standard_error, estimate, judge
from speaker_platform.reports.rendering import Table

SPEAKERS, FOLDS = 60, 5


def simulated(random, *, seeds, speaker_spread, run_spread, effect=0.0):
    """Each speaker, each training run and each clip adds some noise of its own."""
    speakers = np.tile(np.repeat(np.arange(SPEAKERS), 3), seeds)
    runs = np.repeat(np.arange(seeds), 3 * SPEAKERS) * FOLDS + speakers % FOLDS
    values = effect + random.normal(size=len(speakers))
    values += random.normal(0, speaker_spread, SPEAKERS)[speakers] + random.normal(0, run_spread, runs.max() + 1)[runs]
    return Estimate("age_mae", values.mean(), 0.0, *_standard_error(values, speakers, runs, folds=None), SPEAKERS)


def ages(errors, speakers):
    table = pd.DataFrame({"utterance": range(len(errors)), "speaker": speakers, "age_true": 30.0})
    return table.assign(age_predicted=30.0 + np.asarray(errors))


@pytest.mark.parametrize(
    ("seeds", "speaker_spread", "run_spread"), [(3, 2.0, 0.0), (3, 0.0, 1.0), (2, 1.0, 0.4), (1, 0.5, 1.0)]
)
def test_interval_covers_the_truth_whether_speakers_or_seeds_make_the_noise(seeds, speaker_spread, run_spread):
    random = np.random.default_rng(0)
    found = [simulated(random, seeds=seeds, speaker_spread=speaker_spread, run_spread=run_spread) for _ in range(600)]
    assert 0.93 <= np.mean([low < 0 < high for low, high in (each.interval for each in judge(found))]) <= 0.98


def test_of_many_comparisons_without_an_effect_rarely_any_is_called_different():
    random, noise = np.random.default_rng(1), {"seeds": 2, "speaker_spread": 1.0, "run_spread": 0.4}
    tables = [[simulated(random, **noise) for _ in range(15)] for _ in range(100)]
    assert np.mean([any(each.p_value < 0.05 for each in table) for table in tables]) > 0.3
    assert np.mean([any(each.verdict != "no difference shown" for each in judge(table)) for table in tables]) <= 0.08


def test_an_effect_of_the_detectable_size_is_found_four_times_in_five():
    random, noise = np.random.default_rng(2), {"seeds": 3, "speaker_spread": 1.0, "run_spread": 0.4}
    others = [simulated(random, **noise) for _ in range(9)]
    size = np.median([judge([simulated(random, **noise), *others])[0].smallest_detectable for _ in range(100)])
    verdicts = [judge([simulated(random, effect=size, **noise), *others])[0].verdict for _ in range(300)]
    assert 0.72 <= verdicts.count("worse") / 300 <= 0.88


def test_cross_validation_allows_for_the_luck_of_the_training_speakers():
    """Ridge on two equally noisy copies of the same features. Taking the folds as independent finds a difference."""
    random, speakers = np.random.default_rng(4), np.arange(SPEAKERS)

    def errors(features, labels):
        predicted = np.zeros(SPEAKERS)
        for held in (speakers % FOLDS == fold for fold in range(FOLDS)):
            x, y = features[~held], labels[~held]
            predicted[held] = features[held] @ np.linalg.solve(x.T @ x + 10 * np.eye(32), x.T @ y)
        return np.abs(predicted - labels)

    found = {None: 0, FOLDS: 0}
    for _ in range(500):
        labels = random.normal(size=SPEAKERS)
        features = 0.4 * labels[:, None] + random.normal(size=(SPEAKERS, 32))
        ours, theirs = (errors(features + random.normal(0, 0.3, features.shape), labels) for _ in range(2))
        for folds in found:
            error = _standard_error(ours - theirs, speakers, 0 * speakers, folds)
            found[folds] += Estimate("age_mae", ours.mean(), theirs.mean(), *error, SPEAKERS).p_value < 0.05
    assert found[None] / 500 > 0.1 and 0.02 < found[FOLDS] / 500 < 0.07


def test_one_run_is_the_paired_t_test_over_speakers_however_many_clips_repeat_them():
    ours, theirs = np.random.default_rng(3).uniform(1, 9, (2, 12))
    speakers, expected = np.repeat(np.arange(12), 7), stats.ttest_rel(ours, theirs)
    (found,) = judge([estimate("age", [ages(ours[speakers], speakers)], [ages(theirs[speakers], speakers)[::-1]])])
    assert (found.unit, found.speakers, found.p_value) == ("years", 12, pytest.approx(expected.pvalue))
    assert found.interval == pytest.approx(expected.confidence_interval())


def test_holm_steps_down_and_higher_accuracy_is_better():
    def with_p(metric, p_value):
        return Estimate(metric, stats.t.isf(p_value / 2, 20), 0.0, 1.0, 20, 21)

    found = judge([with_p("age_mae", 0.06), with_p("gender_accuracy", 0.01), with_p("age_mae", 0.02)])
    assert [each.p_value for each in found] == pytest.approx([0.06, 0.03, 0.04])
    assert [each.verdict for each in found] == ["no difference shown", "better", "worse"]


def test_classifiers_that_agree_on_twenty_speakers_are_not_certainly_equal():
    table = pd.DataFrame({"utterance": range(20), "speaker": range(20), "gender_true": "a", "gender_predicted": "a"})
    (found,) = judge([estimate("gender", [table, table], [table, table])])
    assert (found.difference, found.verdict) == (0, "no difference shown")
    assert found.interval[1] > 10 and found.smallest_detectable > 10


def test_speakers_without_a_label_do_not_count():
    table = ages(np.arange(6.0), range(6))
    assert estimate("age", [table], [table]).speakers == 6
    table.loc[:1, "age_true"] = np.nan
    assert estimate("age", [table], [table]) is None


def test_latex_keeps_text_as_text():
    written = latex_table(Table(["a_b", "c"], [["[x] \\input{y} 5% <", "-0.5 to 1e-05"]]), "A & B")
    assert r"{[}x] \textbackslash{}input\{y\} 5\% \textless{} & $-$0.5 to 1e-05 \\" in written
    assert r"\caption{A \& B}" in written and r"a\_b" in written

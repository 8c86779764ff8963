"""A staged plan, its tables, and what can be done with its trials afterwards."""

import io

import pandas as pd
import pytest

from commands import SMALL_DEMO, Platform
from speaker_platform.cli.summary import print_summary
from speaker_platform.cli.terminal import plain_console
from speaker_platform.corpora.demo import generate_demo

SPACE = """
search:
  finalists: 0
  optional_branches: [absent]
  companion: {name: speaker, space: speaker.yaml, share: 0.2}
  stages:
    - {name: rank, sampler: grid, subset: {train: 40, validation: 10}}
    - name: tune
      sampler: grid
      start_from: [{stage: rank, weights: true}]
      space:
        training: {epochs: 1, learning_rate: 1e-9}
    - name: tasks
      sampler: grid
      start_from: [{stage: rank}]
      space:
        tasks: {only: {choice: [all, age, height]}}
  tables:
    - {name: sizes, title: Sizes, stages: [rank], rows: [mfcc_count]}
    - {name: tasks, title: Tasks, stages: [tasks], rows: [tasks]}
features: {mel_bins: 32}
length: {crop: right}
model: {batch_norm: false}
training: {epochs: 20, learning_rate: 0.01}
one_of:
  small: {features: {mfcc_count: {choice: [1, 20]}}}
  absent: {features: {kind: encoder, encoder: ./no-such-folder}}
"""


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    platform = Platform(tmp_path_factory.mktemp("staged"))
    platform.write("space.yaml", SPACE)
    platform.write("speaker.yaml", "search: {tasks: [speaker]}\nfeatures: {mel_bins: 32, mfcc_count: 20}")
    generate_demo(platform.folder / "other", speakers=8, clips_per_speaker=2, seed=5)
    options = ["--space", "space.yaml", "--tasks", "age,gender", "--test-on", "timit=other", "--name", "s"]
    platform.result = platform.json("search", *SMALL_DEMO, *options)
    platform.trials = list(platform.record("s").trials.values())
    return platform


def test_later_stages_start_from_the_best_of_an_earlier_one(staged):
    assert [trial.start.stage for trial in staged.trials] == ["rank", "rank", "tune", "tasks", "tasks"]
    assert [trial.start.config["features"]["mfcc_count"] for trial in staged.trials] == [1, 20, 20, 20, 20]
    assert [trial.start.inherits for trial in staged.trials] == [None, None, 1, None, None]
    # It hardly trains, so only inherited weights can make it good.
    assert staged.trials[2].metrics["gender_accuracy"] > 0.8


def test_only_a_trial_on_all_rows_and_tasks_wins(staged):
    assert [trial.start.is_full_fidelity for trial in staged.trials] == [False, False, True, True, False]
    assert staged.result["members"] in ([2], [3])


def test_missing_weights_drop_an_optional_branch_and_stop_any_other(staged, platform):
    assert any("absent branch is left out" in note for note in staged.result["notes"])
    platform.write("space.yaml", "features: {kind: encoder, encoder: ./no-such-folder}")
    assert (
        "no-such-folder" in platform.run("search", *SMALL_DEMO, "--space", "space.yaml", "--name", "s", status=1).stderr
    )
    assert not platform.record("s").trials


@pytest.mark.slow
def test_offline_without_weights_one_line_says_what_is_left_out(tmp_path):
    platform = Platform(tmp_path, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "empty"))
    printed = platform.run("prepare", *SMALL_DEMO, "--space", "default").stdout
    (line,) = (line for line in printed.splitlines() if "left out" in line)
    assert "whisper_tiny and whisper_small" in line and "clips are ready" in printed


def test_tables_are_in_mlflow(staged):
    (rows,) = (pd.read_csv(path) for path in staged.home.mlflow.rglob("tables/tasks.csv"))
    assert list(rows["tasks"]) == ["age", "age+gender"]
    assert rows["age_mae"][0] == pytest.approx(staged.trials[4].metrics["age_mae"])
    assert list(rows["gender_accuracy"].isna()) == [True, False]
    assert "synthetic" in next(staged.home.mlflow.rglob("tables/sizes.md")).read_text()


def test_tables_give_each_rows_paired_difference_from_the_best_and_its_speakers(staged):
    (rows,) = (pd.read_csv(path) for path in staged.home.mlflow.rglob("tables/sizes.csv"))
    assert list(rows["speakers"]) == [staged.record("s").prepared.speakers["validation"]] * 2
    for metric, best in (("age_mae", rows["age_mae"].min()), ("gender_accuracy", rows["gender_accuracy"].max())):
        (row,) = rows.dropna(subset=f"{metric}_difference").to_dict("records")
        assert row[f"{metric}_difference"] == pytest.approx(row[metric] - best, abs=1e-3)
        assert row[f"{metric}_low"] < row[f"{metric}_difference"] < row[f"{metric}_high"]
    assert "age MAE against best (years)" in next(staged.home.mlflow.rglob("tables.md")).read_text()


def test_tables_that_the_budget_did_not_reach_are_named(staged, platform):
    lines = staged.search_folder("s").journal.read_text().splitlines(keepends=True)
    last_stage = next(number for number, line in enumerate(lines) if '"stage":"tasks"' in line)
    platform.search_folder("s").path.mkdir(parents=True)
    platform.search_folder("s").journal.write_text("".join(lines[:last_stage]))
    print_summary(platform.record("s"), plain_console(printed := io.StringIO()))
    assert "## Sizes" in printed.getvalue() and "did not reach these tables: Tasks." in printed.getvalue()
    assert staged.result["missing_tables"] == {}


def test_companion_identifies_speakers_with_its_own_split_and_model(staged):
    companion = staged.result["companion"]
    assert (companion["model"], companion["unseen_speakers"]) == ("models:/demo-speaker/1", False)
    assert companion["test"]["speaker"]["accuracy"] > 3 * companion["test"]["speaker"]["baseline"]


def test_winner_is_scored_on_another_corpus(staged):
    assert staged.result["test_on"]["timit"]["gender"]["clips"] == 16
    assert staged.result["test_uses"] == 2


def test_evaluate_scores_seeds_on_test_and_changes_no_selection(staged):
    before = staged.record("s")
    staged.run("evaluate", "s/3", "s/4", "--seeds", 2, "--out", "paper")
    after, table = staged.record("s"), pd.read_csv(staged.folder / "paper" / "evaluation.csv")
    assert (after.test_uses, after.winner(), after.closed) == (before.test_uses + 4, before.winner(), before.closed)
    errors = table[(table["trial"] == 4) & (table["metric"] == "mae")].set_index("gender")
    assert set(errors.index) == {"all", "female", "male"}
    assert errors["mean"]["all"] == pytest.approx(sum(each["age"]["mae"] for each in after.evaluations[1].scores) / 2)
    assert errors["deviation"]["all"] > 0
    (paired,) = pd.read_csv(staged.folder / "paper" / "evaluation-differences.csv").to_dict("records")
    means = table[(table["metric"] == "mae") & (table["gender"] == "all")].set_index("trial")["mean"]
    assert paired["difference"] == pytest.approx(means[paired["trial"]] - means[paired["reference_trial"]])
    assert paired["low"] < paired["difference"] < paired["high"] and paired["speakers"] == errors["speakers"]["all"]
    assert r"$\pm$" in (staged.folder / "paper" / "evaluation.tex").read_text()


def test_register_takes_a_run_id_and_leaves_the_champion(staged):
    (run_id,) = staged.sql(
        "select run_uuid from tags where key = 'trial' and value = '4' and run_uuid in "
        "(select run_uuid from tags where key = 'search' and value = 's')"
    )[0]
    assert "Registered models:/demo/2. The champion stays" in staged.run("register", run_id).stdout
    (profile,) = staged.json("predict", "models:/demo/2", min((staged.folder / "other").rglob("*.WAV")))
    assert "age" in profile and "gender" not in profile


def test_train_repeats_a_trial_exactly(staged):
    staged.run("train", "s/1", "--name", "again", "--model-name", "again")
    assert staged.record("again").trials[0].curve == staged.trials[1].curve
    assert "has no trial 99" in staged.run("train", "s/99", status=1).stderr

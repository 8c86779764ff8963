"""The real Optuna study, fed by a journal."""

import math
import statistics

import optuna
import pytest
from optuna.trial import TrialState

from speaker_platform.record import events
from speaker_platform.record.naming import describe
from speaker_platform.record.settings import SearchSettings
from speaker_platform.record.state import SearchRecord, ranked
from speaker_platform.search.selection.finalists import affordable
from speaker_platform.search.trials.algorithms import view_of
from speaker_platform.search.trials.keeping import KEPT_WEIGHTS, outranked_by_ending
from speaker_platform.search.trials.stage import StageRun
from speaker_platform.spaces.library import load_space

SPACE = """
training: {epochs: 10, learning_rate: {log_uniform: [1e-5, 1]}}
one_of:
  mlp: {model: {backbone: mlp}}
  cnn: {model: {backbone: cnn}}
"""


class Search:
    def __init__(self, text=SPACE, objectives=("relative_error",), tasks=("age",), seed=0):
        self.space = load_space("s", text)
        settings = SearchSettings(
            corpus={}, space_name="s", space_text=text, tasks=tasks, objectives=objectives, seed=seed, model_name="m"
        )
        self.record = SearchRecord(events.Created(name="s", id="0", settings=settings, versions={}))
        self.rebuild()

    def rebuild(self):
        self.stage = StageRun(self.space, self.space.plan.stages[0], self.record)

    def start(self):
        self.record.apply(started := self.stage.next_trial(clock=None, is_subset=False))
        self.stage.trials.append(self.record.trials[started.number])
        return self.stage.trials[-1]

    def report(self, trial, errors, **metrics):
        curve = [{"relative_error": error, **metrics} for error in errors]
        self.record.apply(events.Epochs(number=trial.number, first=len(trial.curve), curve=curve))
        return self.stage.study.should_prune(trial)

    def end(self, trial, state="complete"):
        self.record.apply(events.TrialEnded(number=trial.number, state=state, weights_bytes=state == "complete"))
        self.stage.study.tell(trial)

    def run(self, count, error):
        for _ in range(count):
            self.report(trial := self.start(), [error(trial.start.config)] * 10)
            self.end(trial)


def test_optuna_is_told_each_true_end_and_the_best_value_also_after_a_rebuild():
    search = Search()
    for state in ("complete", "pruned", "failed"):
        search.report(trial := search.start(), [0.9, 0.5, 0.7])
        search.end(trial, state)
    running = search.start()
    for _ in range(2):
        trials = search.stage.study.optuna.trials
        assert [each.state for each in trials] == [
            TrialState.COMPLETE,
            TrialState.PRUNED,
            TrialState.FAIL,
            TrialState.RUNNING,
        ]
        assert (trials[0].value, trials[3].params) == (0.5, running.start.choices)
        search.rebuild()


def test_pruner_keeps_its_history_and_compares_within_a_family():
    search = Search(f"search: {{shares: equal}}{SPACE}")
    search.run(12, lambda config: 0.2 if config["model"]["backbone"] == "mlp" else 0.8)
    search.rebuild()
    verdicts = {}
    while len(verdicts) < 2:
        trial = search.start()
        assert not search.report(trial, [0.5] * 2)
        verdicts[trial.branches[0]] = search.report(trial, [0.5] * 3)
        search.end(trial, "pruned")
    assert verdicts == {"mlp": True, "cnn": False}


def test_with_equal_shares_a_trailing_branch_finds_its_own_optimum():
    best = {"mlp": -4, "cnn": -1}

    def miss(config):
        return abs(math.log10(config["training"]["learning_rate"]) - best[config["model"]["backbone"]])

    search = Search(f"search: {{shares: equal}}{SPACE}")
    search.run(120, lambda config: miss(config) + 10 * (config["model"]["backbone"] == "cnn"))
    trailing = [miss(trial.start.config) for trial in search.stage.trials if trial.branches == ["cnn"]]
    assert len(trailing) == 60
    # Drawn at random, half would miss by more than 1.5.
    assert sorted(trailing[-20:])[10] < 0.7


def test_several_objectives_give_the_trials_that_no_other_beats():
    search = Search(objectives=("age_mae", "age_rmse"))
    for mae, rmse in [(3, 9), (5, 6), (5, 7), (8, 5), (9, 9)] * 3:
        search.report(trial := search.start(), [mae + rmse] * 10, age_mae=mae, age_rmse=rmse)
        search.end(trial)
    assert {trial.number % 5 for trial in search.record.pareto_front()} == {0, 1, 3}
    assert {trial.number % 5 for trial in search.stage.study.optuna.best_trials} == {0, 1, 3}


def test_child_inherits_settings_that_had_no_effect_for_its_parent():
    search = Search(
        """
        features: {kind: {choice: [spectrogram, mel]}, mel_bins: 128}
        one_of: {narrow: {model: {width: 8}}}
        search:
          stages:
            - {name: first, sampler: grid}
            - {name: second, start_from: [{stage: first}], space: {one_of: {a: {features: {kind: mfcc}}}}}
        """
    )
    search.run(2, lambda config: float(config["features"]["kind"] == "mel"))
    search.stage = StageRun(search.space, search.space.plan.stages[1], search.record)
    child = search.start().start
    assert (child.choices["parent"], child.config["features"]["mel_bins"], child.config["model"]["width"]) == (
        0,
        128,
        8,
    )


@pytest.mark.parametrize("seed", range(6))
def test_grid_under_a_small_budget_starts_with_a_trial_that_can_win(seed):
    search = Search(
        "search: {sampler: grid}\ntasks: {only: {choice: [age, gender, all]}}", tasks=("age", "gender"), seed=seed
    )
    search.stage.spread_grid()
    assert search.start().start.is_full_fidelity


def test_trial_without_the_objectives_task_ranks_last():
    text = "search: {sampler: grid}\ntasks: {only: {choice: [age, all]}}"
    search = Search(text, objectives=["age_group_rmse"], tasks=("age", "age_group"))
    for metrics in ({}, {"age_group_rmse": 5}):
        search.report(trial := search.start(), [0.5], **metrics)
        search.end(trial)
    assert [trial.number for trial in ranked(search.stage.trials)] == [1, 0]


def hard_and_easy(config):
    """Gender alone is always easier, and is best at a learning rate that is worst for both tasks."""
    exponent = math.log10(config["training"]["learning_rate"])
    return 0.5 + abs(exponent + 4) if len(config["tasks"]) == 2 else 0.01 * abs(exponent + 1)


@pytest.mark.parametrize(
    "choice",
    [
        "tasks: {only: {choice: [gender, all]}}",
        "one_of: {single: {tasks: {only: gender}}, both: {}}",
        "one_of: {mlp: {one_of: {single: {tasks: {only: gender}}, both: {}}}, cnn: {model: {backbone: cnn}}}",
    ],
)
def test_an_easier_task_neither_takes_the_budget_nor_misleads_the_sampler(choice):
    search = Search(f"training: {{learning_rate: {{log_uniform: [1e-5, 1]}}}}\n{choice}", tasks=("age", "gender"))
    search.run(50, hard_and_easy)
    search.rebuild()
    search.run(50, hard_and_easy)
    trials = search.stage.trials
    assert trials[0].start.is_full_fidelity
    assert sum(trial.start.is_full_fidelity for trial in trials[-20:]) == 14
    for tasks, best in ((("age", "gender"), -4), (("gender",), -1)):
        rates = [trial.start.config["training"]["learning_rate"] for trial in trials if trial.tasks == tasks]
        assert statistics.median(map(math.log10, rates[-15:])) == pytest.approx(best, abs=0.7)


def test_an_easier_task_neither_prunes_nor_outranks_nor_evicts_a_trial_that_can_win():
    search = Search("training: {epochs: 10}\ntasks: {only: {choice: [gender, all]}}", tasks=("age", "gender"))
    evicted = set()
    for number in range(60):
        trial = search.start()
        assert not search.report(trial, [(0.9 if trial.start.is_full_fidelity else 0.1) - number / 1000] * 5)
        search.end(trial)
        evicted.update(outranked_by_ending(trial, search.record))
    both, gender = search.record.leaderboards()
    assert both == search.record.contenders() and {trial.tasks for trial in gender} == {("gender",)}
    assert ranked(search.stage.trials) == both + gender
    assert evicted == {*both[KEPT_WEIGHTS:], *gender[KEPT_WEIGHTS:]}


def test_single_tasks_take_turns_in_a_ranking():
    search = Search(
        "search: {sampler: grid}\nmodel: {width: {choice: [8, 16]}}\ntasks: {only: {choice: [age, gender]}}",
        tasks=("age", "gender"),
    )
    search.run(4, lambda config: config["model"]["width"] / (1 if "age" in config["tasks"] else 100))
    order = [(trial.tasks, trial.start.config["model"]["width"]) for trial in ranked(search.stage.trials)]
    assert order == [(("age",), 8), (("gender",), 8), (("age",), 16), (("gender",), 16)]


def test_optuna_reads_a_views_history_and_no_other():
    study, x = optuna.create_study(), optuna.distributions.FloatDistribution(0, 1)
    for best in (0.1, 0.9):
        for step in range(40):
            # Those that are best at 0.9 have the lower values, so they would lead the whole study.
            value = abs(step / 40 - best) - best
            study.add_trial(
                optuna.trial.create_trial(
                    params={"x": step / 40}, distributions={"x": x}, value=value, intermediate_values={1: value}
                )
            )
    study.ask().report(0.0, 1)
    running, view = study.trials[-1], view_of(study, study.trials[:40])
    tpe, median = optuna.samplers.TPESampler(seed=0), optuna.pruners.MedianPruner()
    for history, best in ((study, 0.9), (view, 0.1)):
        proposals = [tpe.sample_relative(history, running, {"x": x})["x"] for _ in range(9)]
        assert statistics.median(proposals) == pytest.approx(best, abs=0.15)
    assert (median.prune(study, running), median.prune(view, running)) == (True, False)


def test_finalists_that_are_trained_already_cost_nothing():
    search = Search()
    search.run(4, lambda config: config["training"]["learning_rate"])
    best = search.record.contenders()
    assert affordable(best, 0, 10, lambda fit: False).trials == []
    assert affordable(best, 0, 10, lambda fit: fit.trial == best[2].number).trials == [best[2]]


def test_a_journal_is_read_although_todays_rules_refuse_a_trials_config():
    search = Search()
    started = search.stage.next_trial(clock=None, is_subset=False)
    started.config["training"] |= {"keep": "last", "batch_size": 1, "dropped_since": True}
    search.record.apply(started)
    search.record.apply(events.Epochs(number=0, first=0, curve=[{"relative_error": 0.1}, {"relative_error": 0.2}]))
    trial = search.record.trials[0]
    assert (trial.cost, trial.family.encoder) == (0.2, None) and describe(started.config).startswith(trial.branches[0])
    with pytest.raises(ValueError, match="batch_size"):
        _ = trial.config

"""`--start-from`, from the searches that the first release stored."""

import random
import shutil

import pytest

from commands import SMALL_DEMO
from spaces.random_points import random_point
from speaker_platform.cli.main import parse
from speaker_platform.cli.search import search_request
from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.state import SearchRecord
from speaker_platform.search.planning import plan_search
from speaker_platform.search.starting_points import describe_starting_points
from speaker_platform.search.trials.stage import StageRun
from speaker_platform.spaces.library import load_space, read_space
from speaker_platform.spaces.nearest import nearest_point
from speaker_platform.spaces.space import draw
from speaker_trainers.config import TrialConfig
from stored.samples import unpack

TASKS = ["age", "gender"]


def scopes_of(text):
    space = load_space("s", text)
    return space.lineages(space.plan.stages[0])[0]


@pytest.mark.parametrize("name", ["default", "timit", "demo"])
def test_a_spaces_own_configs_are_found_again(name):
    space, generator = load_space(name, read_space(name)), random.Random(0)
    scopes = scopes_of(space.text)
    for _ in range(10):
        config = random_point(space, TASKS, generator)
        nearest = nearest_point(scopes, TASKS, config)
        again = draw(scopes, TASKS, lambda each, nearest=nearest: nearest.choices[each.name]).config
        assert TrialConfig.model_validate(again) == TrialConfig.model_validate(config)
        assert not nearest.changes


def test_a_config_outside_the_space_takes_the_closest_values_but_never_another_network():
    scopes = scopes_of("""
model: {backbone: {choice: [cnn, lstm]}, width: {choice: [32, 96, 512]}, layers: {int: [1, 3]}}
training: {learning_rate: {log_uniform: [1e-3, 1e-2]}}
tasks: {only: {choice: [age, all]}, each: {weight: {uniform: [1, 3]}}}
""")
    model = {"backbone": "lstm", "width": 128, "layers": 4}
    config = {"model": model, "training": {"learning_rate": 0.5}, "tasks": {"age": {"weight": 2.5}, "accent": {}}}
    nearest = nearest_point(scopes, TASKS, config)
    assert nearest.changes == {"model.width": (128, 96), "model.layers": (4, 3), "training.learning_rate": (0.5, 0.01)}
    assert nearest.tasks == ("age", "gender")
    assert (nearest.choices["tasks.age.weight"], nearest.choices["tasks.gender.weight"]) == (2.5, 2)
    assert nearest_point(scopes, TASKS, {**config, "model": {"backbone": "mlp"}}) is None


@pytest.fixture
def plan(platform):
    unpack(1, platform.folder)

    def plan(*options, **changes):
        arguments = parse(["search", *SMALL_DEMO, *map(str, options)])
        vars(arguments).update(changes)
        return plan_search(search_request(arguments), platform.home)

    return plan


def run_trials(plan, count):
    """Each by a stage rebuilt from the record, as after a resume."""
    record = SearchRecord(events.Created(name="new", id="0", settings=plan.settings, versions={}))
    for _ in range(count):
        stage = StageRun(plan.space, plan.space.plan.stages[0], record)
        record.apply(stage.next_trial(clock=None, is_subset=False))
    return list(record.trials.values()), StageRun(plan.space, plan.space.plan.stages[0], record)


def test_the_best_configs_come_first_once_each_and_then_the_sampler(plan, platform):
    source = platform.record("stored")
    best = source.contenders()[:5]
    planned = plan("--start-from", "stored", "--space", platform.write("same.yaml", source.settings.space_text))
    trials, _ = run_trials(planned, len(best) + 1)
    assert [trial.config for trial in trials[:-1]] == [trial.config for trial in best]
    assert trials[-1].config not in [trial.config for trial in best]
    assert describe_starting_points(planned.space, planned.settings)[0] == f"Starting from stored/{best[0].number}."


def test_a_grid_for_another_task_begins_at_the_nearest_point_and_repeats_none(plan, platform):
    best = platform.record("stored").contenders()[0]
    width, backbone = best.config.model.width, best.config.model.backbone
    text = f"search: {{sampler: grid}}\nmodel: {{backbone: {backbone}, width: {{choice: [999, {width + 1}, 500]}}}}"
    space = platform.write("grid.yaml", text)
    planned = plan("--start-from", f"stored/{best.number}", "--space", space, "--tasks", "accent")
    trials, stage = run_trials(planned, 3)
    assert [trial.config.model.width for trial in trials] == [width + 1, 999, 500]
    assert (trials[0].tasks, trials[0].start.grid_points, stage.points_left) == (("accent",), 3, 0)
    assert "features.mel_bins 16 -> 64" in describe_starting_points(planned.space, planned.settings)[0]


def test_what_cannot_be_started_from_is_refused_before_the_search_exists(plan, platform):
    with pytest.raises(PlatformError, match="--start-from: there is no search named nothing"):
        plan("--start-from", "nothing")
    with pytest.raises(PlatformError, match="has none of its networks"):
        plan("--start-from", "stored", "--space", platform.write("other.yaml", "model: {backbone: cnn2d}"))


def test_a_head_uses_the_laptops_configs_only_for_a_search_that_it_lacks(plan):
    sent = [{"trial": "laptop/7", "config": {"model": {"backbone": "cnn"}, "features": {}, "tasks": {"age": {}}}}]
    assert plan("--start-from", "laptop", laptop_configs=sent).settings.starting_points[0].trial == "laptop/7"
    assert plan("--start-from", "stored", laptop_configs=sent).settings.starting_points[0].trial.startswith("stored/")


@pytest.mark.slow
def test_a_search_is_extended_after_its_source_has_gone(platform, finished):
    shutil.copytree(finished.search_folder("first").path, platform.search_folder("first").path)
    best = platform.record("first").contenders()[:3]
    search = ["search", *SMALL_DEMO, "--split-seed", 1, "--name", "second", "--cpus", 1, "--start-from"]
    assert f"Starting from first/{best[0].number}." in platform.run(*search, "first", "--trials", 2).stderr
    shutil.rmtree(platform.search_folder("first").path)
    platform.run(*search, "first", "--trials", 3)
    assert [trial.config for trial in platform.record("second").trials.values()] == [trial.config for trial in best]
    assert "start from: was first, now second" in platform.run(*search, "second", status=1).stderr

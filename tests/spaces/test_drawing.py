import contextlib
import json
import random

import yaml
from hypothesis import given
from hypothesis import strategies as st

from spaces.random_points import random_point
from speaker_platform.errors import PlatformError
from speaker_platform.spaces.checks import is_single_point
from speaker_platform.spaces.library import load_space, read_space
from speaker_platform.spaces.space import SECTIONS, draw, enumerate_draws
from speaker_trainers.config import TrialConfig

DEFAULT = load_space("timit", read_space("timit"))
TASKS = ["age", "gender", "accent"]


@given(st.integers(0, 2**32))
def test_any_drawn_config_is_valid_and_is_itself_a_space_of_that_one_point(seed):
    config = TrialConfig.model_validate(random_point(DEFAULT, TASKS, random.Random(seed)))
    logged = load_space("logged", json.dumps(config.model_dump(mode="json")))
    assert is_single_point(logged)
    assert logged.default_tasks() == TASKS
    assert TrialConfig.model_validate(random_point(logged, TASKS, random.Random(0))).model_dump() == config.model_dump()


@given(st.integers(0, 2**32))
def test_mfcc_count_exists_only_with_mfccs(seed):
    features = random_point(DEFAULT, TASKS, random.Random(seed))["features"]
    assert ("mfcc_count" in features) == (features["kind"] == "mfcc")


def test_grid_visits_each_distinct_point_once():
    space = load_space("s", "features: {kind: {choice: [mel, mfcc]}, mfcc_count: {choice: [13, 20, 40]}}")
    points = [
        point.config["features"] for _, point in enumerate_draws(lambda choose: draw([space.root], ["age"], choose))
    ]
    assert points == [{"kind": "mel"}, *({"kind": "mfcc", "mfcc_count": count} for count in (13, 20, 40))]


def test_each_task_draws_its_own_weight_and_a_lone_task_none():
    space = load_space("s", "tasks: {each: {weight: {log_uniform: [1e-2, 1e2]}}}")
    weights = {task["weight"] for task in random_point(space, TASKS, random.Random(0))["tasks"].values()}
    assert len(weights) == 3
    assert random_point(space, ["age"], random.Random(0))["tasks"] == {"age": {}}


KEYS = st.sampled_from(
    [*SECTIONS, *(field for section in SECTIONS.values() for field in section.model_fields)]
    + ["tasks", "each", "only", "age", "weight", "one_of", "choice", "int", "uniform", "search", "stages", "space"] * 8
    + ["model", "features"] * 20
)
VALUES = st.none() | st.booleans() | st.integers(-2, 300) | st.floats() | st.sampled_from(["cnn", "mel", "grid", ""])
TREES = st.recursive(VALUES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))


@given(st.lists(st.dictionaries(KEYS, TREES, max_size=3), min_size=5, max_size=5))
def test_any_document_is_refused_with_a_message_or_draws_valid_configs(documents):
    for document in documents:
        with contextlib.suppress(PlatformError):
            space = load_space("s", yaml.safe_dump(document))
            assert TrialConfig.model_validate(random_point(space, ["age", "gender"], random.Random(0))).tasks

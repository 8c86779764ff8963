import pytest

from speaker_trainers.tasks.objective import CLASSIFICATION_METRICS, REGRESSION_METRICS, RELATIVE_ERROR, Objective


@pytest.mark.parametrize("task", ["age", "age_group", "relative", "f1", "mae_accuracy"])
def test_a_name_gives_back_its_task_and_direction(task):
    for metric in (RELATIVE_ERROR, *REGRESSION_METRICS, *CLASSIFICATION_METRICS):
        objective = Objective.named(f"{task}_{metric}")
        assert objective == Objective(metric, task)
        assert objective.cost({f"{task}_{metric}": 2}) == (-2 if metric in CLASSIFICATION_METRICS else 2)
    assert Objective.named(RELATIVE_ERROR) == Objective()


def test_a_network_without_the_objectives_task_is_judged_by_relative_error():
    objective = Objective("f1", "age_group")
    assert (objective.for_tasks(["age_group"]), objective.for_tasks(["age"])) == (objective, Objective())

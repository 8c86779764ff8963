import pytest

from speaker_platform.errors import PlatformError


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["female"] * 60, "the same value, female"),
        (["0", "1"] * 30, "most of its values are impossible"),
        (["female"] * 3 + ["male"] * 3 + [""] * 54, "needs more labelled speakers"),
    ],
)
def test_an_unlearnable_task_is_dropped_if_default_and_refused_if_asked_for(table, load_table, values, cause):
    table["gender"] = values
    corpus = load_table(table)
    assert corpus.tasks == ("age",)
    assert cause in corpus.notes[-1]
    with pytest.raises(PlatformError, match=cause):
        load_table(table, ["age", "gender"])


def test_no_labels_and_unknown_tasks_are_explained(table, load_table):
    with pytest.raises(PlatformError, match="no training clip has that label"):
        load_table(table[["path", "speaker"]])
    with pytest.raises(PlatformError, match=r"has no mood.*age, age_group"):
        load_table(table, ["mood"])


def test_a_rare_class_is_masked_for_its_task_only(table, load_table):
    corpus = load_table(table.assign(accent=["Rare"] * 3 + ["A"] * 27 + ["b"] * 30), min_class_speakers=2)
    assert corpus.labels.isna().sum().to_dict() == {"age": 0, "gender": 0, "accent": 3}
    assert corpus.clips["accent"][0] == "rare"
    assert "(rare)" in corpus.notes[-1]


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["Calm", "none", "calm "], {}, {"calm", "none"}),
        (["1", "2.0", "2"], {}, {"1", "2"}),
        (["1", "2", "3"], {"as_number": ["my_score"]}, {1.0, 2.0, 3.0}),
        (["1,5", "2", "-3"], {}, {1.5, 2.0, -3.0}),
        (["1.5", "2", "3"], {"as_classes": ["my_score"]}, {"1.5", "2", "3"}),
    ],
)
def test_any_column_can_be_a_target(table, load_table, values, options, expected):
    table["My score"] = values * 20
    assert set(load_table(table, ["My score"], **options).labels["my_score"]) == expected


def test_a_comma_that_may_mark_thousands_is_not_guessed(table, load_table):
    with pytest.raises(PlatformError, match="1,234 may mark decimals or thousands"):
        load_table(table.assign(income=["1,234", "900"] * 30), ["income"])


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("decades", ["under 10", "teens", "forties", "seventies"]),
        ("five", ["", "teens", "forties", ""]),
        ("six", ["", "teens", "forties", "60 and over"]),
        ((18, 45), ["under 18", "18 to 44", "", "45 and over"]),
    ],
)
def test_age_groups_come_from_ages_or_decades(table, load_table, scheme, expected):
    table.loc[:3, "age"] = ["9", "19.9", "fourties", "70"]
    groups = load_table(table, ["age_group"], age_groups=scheme).clips["age_group"]
    assert groups[:4].fillna("").tolist() == expected


def test_a_users_own_age_groups_are_kept(table, load_table):
    corpus = load_table(table.drop(columns="age").assign(age_group=["Young"] * 30 + ["Old"] * 30))
    assert corpus.classes["age_group"] == ("old", "young")

import random

import pytest

from spaces.random_points import random_point
from speaker_platform.cli.main import main
from speaker_platform.errors import PlatformError
from speaker_platform.spaces.checks import needed_extractions
from speaker_platform.spaces.library import built_in_spaces, load_space, read_space, space_differences, space_for
from speaker_trainers.config import TrialConfig

MANY_MISTAKES = """\
model:
  backbone: {choice: [cnn, transformer]}
  widht: 64
  layers: {uniform: [1, 3]}
features:
  kind: mfcc
  mel_bins: 32
  mfcc_count: {choice: [13, 40]}
training:
  learning_rate: {log_uniform: [0, 1]}
  epochs: [5, 10]
"""


def mistakes(text):
    with pytest.raises(PlatformError) as raised:
        load_space("mine.yaml", text)
    return str(raised.value)


def test_only_a_stored_space_may_normalise_by_speaker_before_pooling():
    text = "model: {backbone: {choice: [cnn, mlp]}}\nfeatures: {normalize: speaker}"
    assert "mine.yaml:2: features.normalize: speaker gives every single file the same" in mistakes(text)
    assert load_space("stored", text, is_stored=True).text == text
    assert load_space("mine.yaml", text.replace("mlp", "lstm")).plan.stages


def test_command_reports_every_mistake_with_its_line_before_reading_the_corpus(platform):
    platform.write("mine.yaml", MANY_MISTAKES)
    message = platform.run("search", "timit", "--space", "mine.yaml", status=1).stderr
    assert "6 mistakes" in message
    for place in [
        "mine.yaml:2: model.backbone: should be",
        "mine.yaml:3: model.widht: unknown field; did you mean width?",
        "mine.yaml:4: model.layers: takes whole numbers",
        "mine.yaml:8: features.mfcc_count: 40 MFCCs need as many Mel bins, not 32",
        "mine.yaml:10: training.learning_rate: log_uniform needs bounds above 0",
        "mine.yaml:11: training.epochs: a list is not a value",
    ]:
        assert place in message
    assert not platform.home.searches.exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ":1: a space is a mapping"),
        ("model:\n\twidth: 3", ":2: not valid YAML"),
        ("model: {width: 8}\nmodel: {width: 9}", ":2: model: given twice"),
        ("model: cnn", ":1: model: expected a mapping"),
        ("model: {width: !!python/name:os.system ''}", "not valid YAML"),
        ("features:\n  kind: mel\n  mfcc_count: 13", ":3: features.mfcc_count: never takes effect"),
        ("features: {kind: mel, mfcc_count: 13}", ":1: features.mfcc_count: never takes effect"),
        ("audio:\n  pre_emphasis: {uniform: [0, 1]}", ":2: audio.pre_emphasis: each value is cached separately"),
        ("one_of:\n  a: {}\n  b:\n    model: {dropout: {uniform: [0, 1]}}", ":4: model.dropout: should be less than 1"),
        ("search: {sampler: grid}\nmodel:\n  dropout: {uniform: [0, 0.5]}", ":3: model.dropout: a grid needs a choice"),
        ("search: {share: .inf}", "search.share: Input should be a finite number"),
        ("search: {age_groups: [50, 20]}", "the edges must rise"),
        (
            "search: {stages: [{name: a}, {name: b, start_from: [{stage: a, branches: [x]}]}]}",
            "a has no branch named x",
        ),
        ("search:\n  sampler: bayes", ":2: search.sampler:"),
        ("search:\n  stages:\n    - name: b\n      start_from: [{stage: a}]", ":3: search.stages.b: no earlier stage"),
        ("features: {kind: mel, mel_bins: {int: [8, 40]}}\naudio: {low_pass_hz: {choice: [0, 4000]}}", "more than 64"),
        (
            "a: &a [x, x, x, x, x, x]\n"
            + "".join(f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdef", "bcdefg", strict=True)),
            "20,000",
        ),
    ],
)
def test_mistake_is_named_with_its_place(text, expected):
    assert expected in mistakes(text)


@pytest.mark.parametrize("name", built_in_spaces())
def test_built_in_space_is_valid_and_described(name):
    assert load_space(name, read_space(name)).plan.description


def test_cache_needs_are_counted_exactly():
    text = "features: {kind: {choice: [mel, mfcc]}, mel_bins: {choice: [40, 64]}, mfcc_count: {int: [10, 30]}}"
    assert sorted(each.mel_bins for each in needed_extractions(load_space("s", text), ["age"])) == [40, 64]


def test_extending_replaces_values_and_removes_branches(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("\ufeffextends: demo\r\nfeatures: {mel_bins: 48}\r\none_of: {lstm: null}\r\n")
    space = load_space("mine", read_space(str(path)))
    assert space.outer_branches() == ["mlp", "cnn", "cnn_lstm"]
    assert [each.mel_bins for each in needed_extractions(space, ["age"])] == [48]


def test_removing_a_branch_that_is_not_there_is_a_mistake(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("extends: demo\none_of: {ltsm: null}\n")
    with pytest.raises(PlatformError, match=r"ltsm.*no such branch to remove"):
        load_space("mine", read_space(str(path)))


def test_ridge_branches_pass_over_settings_meant_for_networks(tmp_path):
    text = "extends: default\naugmentation: {speed: 0.1}\ntasks: {age: {loss: l1}, gender: {label_smoothing: 0.1}}\n"
    (path := tmp_path / "mine.yaml").write_text(text)
    space, generator = load_space("mine", read_space(str(path))), random.Random(0)
    configs = [TrialConfig.model_validate(random_point(space, ["age", "gender"], generator)) for _ in range(60)]
    seen = {(config.training.optimizer, config.augmentation.speed) for config in configs}
    assert seen == {("ridge", 0), ("adamw", 0.1)}


def test_a_corpus_gets_its_own_variant():
    assert [space_for("timit", None), space_for("kaldi", None)] == ["timit", "default"]
    assert space_for("voxceleb1", "paper-multi-corpus") == "paper-multi-corpus-voxceleb1"


def test_comments_and_layout_do_not_make_another_space():
    assert not space_differences("model: {width: 8, layers: 2}", "# mine\nmodel:\n  layers: 2\n  width: 8\n")
    assert space_differences("model: {width: 8}", "model: {width: 9}") == {"model.width": (8, 9)}


def test_the_limit_on_cached_features_does_not_count_views(tmp_path):
    def check(kinds):
        bins = list(range(64, 64 + kinds))
        (tmp_path / "mine.yaml").write_text(f"extends: default\nfeatures: {{mel_bins: {{choice: {bins}}}}}\n")
        return main(["spaces", str(tmp_path / "mine.yaml"), "--check"])

    # Its two encoders are two more.
    assert (check(62), check(63)) == (0, 1)

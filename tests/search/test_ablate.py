"""`platform ablate`: what it compares, in which order, and whether it finds what is there and nothing else."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from commands import SMALL_DEMO, Platform
from search.planted_corpus import write_planted
from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.fits import FOLDS
from speaker_platform.record.naming import parameters
from speaker_platform.record.state import SearchRecord
from speaker_platform.search.ablation.changes import Variation, design
from speaker_platform.search.ablation.experiment import Experiment
from speaker_platform.search.ablation.schedule import Schedule, fits_of, rounds_of
from speaker_trainers.config import TrialConfig

ENCODER = {"kind": "encoder", "layer_use": "all"}
# Best first: the family, a trial's seconds, and its config.
TRIALS = [
    ("ridge", 0.5, {"features": ENCODER, "model": {"layers": 0}, "training": {"optimizer": "ridge"}}),
    ("head", 2, {"features": ENCODER}),
    ("cnn", 20, {"features": {"kind": "mel"}, "model": {"backbone": "cnn"}, "length": {"seconds": 3}}),
    ("cnn", 20, {"features": {"mfcc_count": 13}, "model": {"backbone": "cnn"}, "length": {"seconds": 2}}),
    ("lstm", 30, {"features": {"mel_bins": 128}, "model": {"backbone": "lstm", "stacked_frames": 4}}),
    ("mlp", 1, {"features": {"mfcc_count": 26}, "length": {"seconds": 3, "crop": "right"}}),
]
TINY = """
search: {finalists: 0}
features: {kind: mel, mel_bins: 16}
length: {seconds: %s, crop: right}
model: {backbone: mlp, layers: 1, width: 16, pooling: mean}
training: {epochs: 20, learning_rate: 0.03, batch_size: 16}
"""


@pytest.fixture(scope="module")
def record(finished):
    return made_up(finished.record("first"), TRIALS)


def made_up(first, trials):
    """A search like `first` with other trials."""
    made = SearchRecord(first.created)
    made.apply(first.prepared)
    for number, (family, seconds, sections) in enumerate(trials):
        config = TrialConfig.model_validate({**sections, "tasks": {task: {} for task in first.settings.tasks}})
        start = {"stage": "search", "seed": number, "choices": {"one_of": family}, "config": config.model_dump()}
        made.apply(events.TrialStarted(number=number, **start))
        made.apply(events.Epochs(number=number, first=0, curve=[{"relative_error": number}] * 20))
        made.apply(events.TrialEnded(number=number, state="complete", seconds=seconds, weights_bytes=1))
    return made


@pytest.fixture
def copied(finished, platform):
    shutil.copytree(finished.home.root, platform.home.root)
    return platform


def test_default_varies_the_papers_settings_where_they_apply_and_nothing_else(record):
    made, weights = design(record, []), {f"{task}_weight" for task in record.settings.tasks}
    settings = {family: {each.setting for each in made.changes if each.family == family} for family, _, _ in TRIALS}
    assert settings["ridge"] == set() and settings["head"] == {*weights, "tasks"}
    everything = {"backbone", "mel_bins", "mfcc_count", "duration", "tasks", *weights}
    assert settings["cnn"] == settings["lstm"] == settings["mlp"] == everything
    assert {each.setting for each in made.impossible if each.family == "ridge"} == everything
    for change in made.changes:
        new, old = (parameters(each.model_dump()) for each in (change.config, change.reference_config))
        assert {name for name in new.keys() & old.keys() if new[name] != old[name]} == {change.setting}
        assert (new[change.setting], old[change.setting]) == (change.value, change.reference)


def test_it_starts_from_the_best_trial_that_has_the_setting_and_takes_values_that_were_tried(record):
    of_cnn = {(each.setting, each.value): each for each in design(record, []).changes if each.family == "cnn"}
    assert of_cnn["mel_bins", 128].trial.number == of_cnn["duration", 2].trial.number == 2
    assert of_cnn["mfcc_count", 40].trial.number == 3
    assert of_cnn["backbone", "lstm"].config.model.stacked_frames == 4


def test_a_value_that_one_family_cannot_take_is_noted(record):
    made = design(record, [Variation("features.mfcc_count", (100,))])
    assert [(each.setting, each.family) for each in made.changes] == [("mfcc_count", "lstm")]
    assert any(each.family == "mlp" and "need as many Mel bins" in each.reason for each in made.impossible)


@pytest.mark.parametrize(
    ("variation", "message"),
    [
        (Variation("mel_bin"), "did you mean mel_bins"),
        (Variation("duration", (3, 500)), "duration=500: .* less than or equal to 120"),
        (Variation("width", ("wide",)), "width=wide: .* valid integer"),
        (Variation("tasks", ("shoe_size",)), "expected one of"),
        (Variation("image_size"), "no finished trial has this setting"),
        (Variation("keep"), "vary epochs"),
        (Variation("mixup", (0,)), "has that value already"),
        (Variation("mixup"), "no other value to try"),
    ],
)
def test_what_no_family_can_do_is_refused(record, variation, message):
    with pytest.raises(PlatformError, match=message):
        design(record, [variation])


def test_no_row_names_a_layer_that_its_encoder_lacks_or_compares_a_network_with_itself(finished, tmp_path):
    shallow, deep = str(tmp_path / "shallow"), str(tmp_path / "deep")
    for folder, layers in ((shallow, 4), (deep, 12)):
        Path(folder).mkdir()
        Path(folder, "config.json").write_text(json.dumps({"model_type": "whisper", "encoder_layers": layers}))
        safetensors.numpy.save_file({"conv1.weight": np.zeros(1, np.float32)}, f"{folder}/model.safetensors")
    trials = [
        ("deep", 1, {"features": ENCODER | {"encoder": deep, "depth": 8, "first_layer": 7}}),
        ("shallow", 1, {"features": ENCODER | {"encoder": shallow, "first_layer": 1}}),
    ]
    record = made_up(finished.record("first"), trials)

    def made(*variation):
        changes = design(record, [Variation(*variation)]).changes
        return [(each.family, each.config.features.depth, each.config.features.first_layer) for each in changes]

    assert made("first_layer") == [("deep", 8, 1), ("shallow", 0, 0), ("shallow", 0, 2)]
    assert made("depth") == [("deep", 0, 7)]
    assert made("encoder") == [("deep", 0, 1), ("shallow", 8, 1)]
    with pytest.raises(PlatformError, match="same layers"):
        design(record, [Variation("depth", (4,))], only=[record.trials[1]])


def test_experiments_that_ask_for_different_things_have_different_names(record):
    experiments = [
        Experiment(record, []),
        Experiment(record, [], seeds=2),
        Experiment(record, [], seed=2),
        Experiment(record, [], only=[record.trials[5]]),
        Experiment(record, [Variation("duration")]),
        Experiment(record, [Variation("duration", (1,))]),
    ]
    assert experiments[0].name == "default" and len({each.name for each in experiments}) == len(experiments)


def test_each_setting_is_answered_first_where_that_is_cheap_and_no_fit_is_trained_twice(record):
    rounds = {each: rounds_of(each, 3, 0, cross_validates=True) for each in design(record, []).changes}
    order = Schedule(record, rounds, lambda fit: False)
    planned = order.essential + order.further
    assert len(set(planned)) == len(planned) and set(planned) == {fit for r in rounds.values() for fit in fits_of(r)}
    answered = [change for change in rounds if set(fits_of(rounds[change][:2])) <= set(order.essential)]
    assert {each.setting for each in answered} == {each.setting for each in rounds}
    assert {each.family for each in answered if each.setting != "backbone"} == {"mlp"}

    stored = set(order.essential)
    resumed = Schedule(record, rounds, stored.__contains__)
    assert not resumed.essential and set(resumed.further) == set(order.further)


def test_sides_share_folds_and_seeds_and_experiments_with_another_seed_share_none(record):
    (change, *_) = design(record, [Variation("duration")]).changes
    first, second = ([p for r in rounds_of(change, 2, seed, cross_validates=True) for p in r] for seed in (0, 1))
    assert all(
        (each.changed.data, each.changed.repeat) == (each.reference.data, each.reference.repeat) for each in first
    )
    assert [each.changed.data.held_out_fold for each in first] == 2 * list(range(FOLDS))
    assert len({each.changed.repeat for each in first + second} - {0}) == 4 * FOLDS


def test_command_measures_logs_and_writes_without_touching_the_search(copied):
    before = copied.record("first")
    mlp = next(each for each in before.contenders() if each.config.summary and each.config.features.kind == "mfcc")
    result = copied.json("ablate", f"first/{mlp.number}", "--vary", "mfcc_count=1", "--seeds", 2)
    gender = next(each for each in result["effects"] if each["metric"] == "gender_accuracy")
    assert (gender["setting"], gender["value"], gender["family"], gender["verdict"]) == (
        "mfcc_count",
        1,
        "mlp",
        "worse",
    )
    assert gender["interval"][0] < gender["difference"] < gender["interval"][1] < 0
    assert gender["speakers"] == before.prepared.speakers["train"] + before.prepared.speakers["validation"]

    after = copied.record("first")
    assert (after.test_uses, after.winner(), after.closed) == (before.test_uses, before.winner(), before.closed)
    table = pd.read_csv(copied.folder / f"first-ablation/ablation-{result['name']}.csv").set_index("metric")
    assert table["low"]["gender_accuracy"] == pytest.approx(gender["interval"][0])
    for ending in ("md", "tex"):
        text = (copied.folder / f"first-ablation/ablation-{result['name']}.{ending}").read_text()
        assert f"platform ablate first/{mlp.number} --vary mfcc_count=1 --seeds 2" in text
        assert f"{-gender['difference']:.1f}" in text and "synthetic" in text
    client = copied.mlflow()
    (run,) = client.search_runs([client.get_experiment_by_name("demo").experiment_id], "tags.kind = 'ablation'")
    assert run.data.metrics["gender_accuracy/mlp/mfcc_count 1 difference"] == pytest.approx(gender["difference"])
    files = client.list_artifacts(run.data.tags["mlflow.parentRunId"], f"ablations/{result['name']}")
    assert len(files) == 4


@pytest.mark.slow
def test_stopped_or_out_of_time_it_goes_on_to_the_same_result_and_is_deleted_with_its_search(copied, tmp_path_factory):
    straight = Platform(tmp_path_factory.mktemp("straight"))
    shutil.copytree(copied.home.root, straight.home.root)
    mlp = next(each for each in copied.record("first").contenders() if each.config.summary)
    # 48 Mel bins are not in the cache.
    words = ["ablate", f"first/{mlp.number}", "--vary", "mel_bins=48", "--vary", "tasks", "--seeds", 2]
    late = copied.run(*words, "--time", "1s", status=1)
    assert "Time did not reach: mel_bins" in late.stdout and "out of time" in late.stderr
    assert not copied.record("first").ablations and not list(copied.folder.glob("first-ablation/*"))
    known = len(copied.record("first").fits)
    process = copied.start(*words)
    copied.wait_for(process, "first", lambda record: len(record.fits) > known + 6)
    process.send_signal(signal.SIGINT)
    assert "To resume: platform ablate" in copied.finish(process, 130).stderr
    assert copied.json(*words)["effects"] == straight.json(*words)["effects"]
    ends = [each.search_folder("first").journal.read_text().count('"fit_ended"') for each in (copied, straight)]
    assert ends[0] <= ends[1]
    assert len(copied.record("first").ablations) == len(copied.sql("select * from tags where value = 'ablation'")) == 1
    copied.run("delete", "first", "--yes", "--with-champion")
    assert not copied.sql("select * from runs")


@pytest.mark.slow
def test_speaker_identification_is_scored_on_validation_clips(platform):
    platform.write("tiny.yaml", TINY % 2)
    platform.run(
        "search", *SMALL_DEMO[:3], "--demo-clips", 10, "--tasks", "speaker", "--space", "tiny.yaml", "--name", "s"
    )
    result = platform.json("ablate", "s", "--vary", "epochs=1", "--seeds", 2)
    assert [(each["metric"], each["verdict"]) for each in result["effects"]] == [("speaker_accuracy", "worse")]
    assert not result["cross_validated"] and "training has seen" in " ".join(result["notes"])


@pytest.mark.slow
def test_a_cue_that_only_clips_over_three_seconds_hold_is_found(platform):
    table = write_planted(platform.folder / "planted", speakers=60, clips=3, seconds=5, cue_from=3)
    platform.write("tiny.yaml", TINY % 2)
    platform.run("search", "csv", "--data", table, "--space", "tiny.yaml", "--name", "s")
    effects = platform.json("ablate", "s", "--vary", "duration=1,2.5,5")["effects"]
    print(*effects, sep="\n")
    different = [each for each in effects if each["verdict"] != "no difference shown"]
    assert len(effects) == 6
    assert [(each["metric"], each["value"], each["verdict"]) for each in different] == [("age_mae", 5, "better")]


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_setting_without_effect_is_called_different_in_at_most_two_of_twenty_repeats(platform, seed):
    """A clip's first second is as good as its last, but the two train different networks that err differently."""
    table = write_planted(platform.folder / "planted", speakers=800, clips=2, seconds=2, cue_from=0, seed=seed)
    platform.write("tiny.yaml", TINY % 1)
    platform.run("search", "csv", "--data", table, "--tasks", "age", "--space", "tiny.yaml", "--name", "s")
    script = [sys.executable, Path(__file__).with_name("no_effect.py"), "s"]
    printed = subprocess.run(script, env=platform.environment, stdout=subprocess.PIPE, check=True).stdout
    effects = [effect for (effect,) in json.loads(printed)]
    print(*effects, sep="\n")
    assert len(effects) == 20 and all(each["difference"] for each in effects)
    # The networks learn: guessing would err by 12.5 years.
    assert np.mean([each["score"] for each in effects]) < 9
    assert sum(each["verdict"] != "no difference shown" for each in effects) <= 2

"""A search in each released format opens whole. The samples are of the synthetic demo, and are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.files import read_sealed
from speaker_platform.record.events import JOURNAL_FORMAT
from speaker_platform.search.trials.stage import StageRun
from speaker_platform.spaces.library import load_space
from speaker_trainers.config import TrialConfig
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.model import TrainedModel
from speaker_trainers.tasks.targets import Target
from trainers.voices import voice

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("version", range(1, JOURNAL_FORMAT + 1))
def test_stored_search_opens_reports_and_can_go_on(platform, version):
    folder = platform.search_folder("stored")
    shutil.copytree(STORED / f"format-{version}", folder.path)
    expected, status = json.loads((STORED / f"format-{version}.json").read_text()), platform.json("status", "stored")
    assert {"trials": status["trials"], "model": status["model"], "age_mae": status["test"]["age"]["mae"]} == expected
    platform.run("report", "stored", "--out", "report.html")
    assert f"{expected['age_mae']:.2f}" in (platform.folder / "report.html").read_text()

    record = platform.record("stored")
    assert CorpusRequest.model_validate(record.settings.corpus).demo_speakers == 30
    space = load_space("stored", record.settings.space_text)
    assert StageRun(space, space.plan.stages[0], record).next_trial(elapsed=None, is_subset=False).number == 4
    targets = {"age": Target(highest=100), "gender": Target(classes=("female", "male"))}
    for trial in record.contenders():
        description = ModelDescription(config=TrialConfig.model_validate(trial.start.config), targets=targets)
        model = TrainedModel(description, read_sealed(folder.fit(trial.number).weights))
        assert model.outputs([voice(1)])["gender"].sum() == pytest.approx(1)

"""A model whose `normalize: speaker` the first release scored on all of a speaker's clips together."""

import json

import pytest

from speaker_platform.tracking.database import local_path
from speaker_platform.tracking.registry import register
from speaker_platform.tracking.runs import SearchRuns
from speaker_platform.tracking.store import Store
from stored.samples import VOICE, unpack


@pytest.mark.parametrize(
    ("version", "normalize", "is_wrong"), [(1, "speaker", True), (1, "global", False), (2, "speaker", False)]
)
def test_it_is_flagged_and_gives_way_to_a_worse_but_honest_score(version, normalize, is_wrong, platform, command):
    unpack(version, platform.folder)
    command("models")
    champion = platform.mlflow().get_model_version_by_alias("demo", "champion")
    package = local_path(champion.source)
    file = max(package.glob("data/ensemble/members/*/model.json"))
    description = json.loads(file.read_text())
    description["config"]["features"]["normalize"] = normalize
    file.write_text(json.dumps(description))

    flagged = [each["uri"] for each in command.json("models") if each["misscored"]]
    assert flagged == ([f"models:/demo/{champion.version}"] if is_wrong else [])
    assert ("wrong" in command("models").out) == is_wrong
    assert ("do not hold for single files" in command("predict", "demo", VOICE).err) == is_wrong

    record, store = platform.record("stored"), Store(platform.home)
    worse = record.winner().model_copy(update={"model": "honest", "held_out": {"relative_error": 9.0}})
    assert register(store, SearchRuns(store, record), record, worse, package).champion == is_wrong

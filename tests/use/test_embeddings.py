"""A search on synthetic precomputed embeddings, and its model in use."""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from commands import Platform
from corpora.vectors import WIDTH, write_embeddings
from speaker_platform import api

SAYS_SO = f"predicts from precomputed embeddings of {WIDTH} values, not from audio"


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """A home with the search and model `vectors`, made with no --space and tested on a second table."""
    platform = Platform(tmp_path_factory.mktemp("embeddings"))
    table, other = write_embeddings(platform.folder / "vectors"), write_embeddings(platform.folder / "other", seed=1)
    options = ["--trials", 4, "--name", "vectors", "--cpus", 1, "--test-on", f"csv={other}"]
    platform.result = platform.json("search", "csv", "--data", table, *options)
    platform.package = Path(platform.mlflow().get_model_version("vectors", "1").source.removeprefix("file://"))
    platform.other, platform.labels = other, pd.read_csv(other)
    platform.vectors = np.stack([np.load(other.with_name(name)) for name in platform.labels["embedding"]])
    return platform


@pytest.fixture(scope="module")
def loaded(searched):
    with mock.patch.dict(os.environ, searched.environment, clear=True):
        return api.load("vectors")


@pytest.mark.slow
def test_it_learns_and_predicts_what_was_scored(searched, loaded):
    assert searched.result["trials"]["failed"] == 0 and searched.result["test"]["age"]["beats_baseline"]
    predicted = loaded.predict(searched.other)
    (scored,) = searched.result["test_on"].values()
    assert (predicted["age"] - searched.labels["age"]).abs().mean() == pytest.approx(scored["age"]["mae"], abs=1e-3)
    assert (predicted["gender"] == searched.labels["gender"]).mean() > 0.95
    assert "speech_seconds" not in predicted and not any("short" in each for each in predicted["warnings"])


@pytest.mark.slow
def test_files_arrays_and_tables_give_the_same_answers(searched, loaded, tmp_path):
    expected = loaded.predict(searched.other)["age"].tolist()
    table = searched.labels.assign(path="gone.wav", embedding=list(searched.vectors))
    table.to_parquet(tmp_path / "both.parquet")
    for given in (searched.vectors, tmp_path / "both.parquet"):
        assert loaded.predict(given)["age"].tolist() == pytest.approx(expected, abs=1e-3)
    assert loaded.predict(searched.vectors[0])["age"].tolist() == pytest.approx(expected[:1], abs=1e-3)
    assert sorted(loaded.predict(searched.other.parent)["age"]) == pytest.approx(sorted(expected), abs=1e-3)
    assert len(loaded.predict(searched.other, per_speaker=True)) == searched.labels["speaker"].nunique()


@pytest.mark.slow
def test_the_commands_and_the_card_say_what_it_reads(searched, command):
    np.save("narrow.npy", searched.vectors[0, :5])
    Path("call.wav").touch()
    printed = command("predict", searched.package, searched.other.with_name("0.npy"), "narrow.npy", status=1).out
    assert "female" in printed and SAYS_SO in printed
    assert json.loads(command("predict", searched.package, "narrow.npy", "--json", status=1).out)[0]["error"] == (
        f"5 values, and the model reads {WIDTH}"
    )
    assert SAYS_SO in command("predict", searched.package, "call.wav", status=1).err
    assert SAYS_SO in command("predict", searched.package, searched.other, "--segments", status=1).err
    assert SAYS_SO in command("audit", searched.package, searched.other, status=1).err
    card = (searched.package / "MODEL_CARD.md").read_text()
    assert f"Give it embeddings of {WIDTH} values" in card and ".wav" not in card


@pytest.mark.slow
def test_mlflow_serves_every_usual_form_of_request(searched, loaded):
    import mlflow.pyfunc
    from mlflow.pyfunc.scoring_server import invocations

    model, vectors = mlflow.pyfunc.load_model(str(searched.package)), searched.vectors[:3].tolist()
    expected = pytest.approx(loaded.predict(searched.vectors[:3])["age"].tolist(), abs=1e-3)

    def post(request):
        return json.loads(invocations(json.dumps(request), "application/json", model, None).response)["predictions"]

    for request in (
        {"inputs": vectors},
        {"inputs": {"embedding": vectors}},
        {"instances": [{"embedding": each} for each in vectors]},
        {"dataframe_records": [{"embedding": each} for each in vectors]},
        {"dataframe_split": {"data": vectors}},
    ):
        assert [row["age"] for row in post(request)] == expected
    assert model.predict(searched.vectors[:3])["age"].tolist() == expected
    good, bad = post({"dataframe_records": [{"embedding": vectors[0]}, {"embedding": [1, 2]}]})
    assert not good["error"] and bad["age"] is None and "2 values" in bad["error"]
    assert post(json.loads((searched.package / "serving_input_example.json").read_text()))[0]["error"] == ""
    for audio in ([b"RIFF"], pd.DataFrame({"audio": ["UklGRg=="]})):
        with pytest.raises(ValueError, match=SAYS_SO):
            model.predict(audio)


def test_a_space_and_a_second_corpus_must_suit_the_clips(command, platform):
    table = write_embeddings(platform.folder / "vectors")
    narrow = write_embeddings(platform.folder / "narrow", width=16, seed=1)
    search = ("search", "csv", "--data", table)
    assert "demo has trials that need audio" in command(*search, "--space", "demo", status=1).err
    said = command(*search, "--test-on", f"csv={narrow}", status=1).err
    assert f"embeddings of 16 values, and the model reads embeddings of {WIDTH}" in said
    pd.read_csv(table).assign(path=lambda rows: rows["embedding"] + ".wav").to_csv(table, index=False)
    assert "--column path=COLUMN" in command(*search, "--space", "embeddings", status=1).err
    space = platform.write("space.yaml", "features: {kind: embedding}\naudio: {pre_emphasis: 0.9}")
    assert "space.yaml:2: audio.pre_emphasis: needs audio" in command("spaces", space, "--check", status=1).err


@pytest.mark.slow
def test_it_is_scored_on_embeddings_and_not_adapted(searched, command):
    (tested,) = searched.result["test_on"].values()
    scored = command.json("score", searched.package, "csv", "--data", searched.other)["scores"]
    assert scored["age"]["mae"] == pytest.approx(tested["age"]["mae"], rel=1e-3)
    assert "which adapting needs" in command("adapt", searched.package, "csv", "--data", searched.other, status=1).err

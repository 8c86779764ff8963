"""The manifests of NeMo, lhotse, SpeechBrain, audformat and Hugging Face."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from corpora import forms
from corpora.forms import FORMS, described, write_json_lines
from corpora.layouts import PEOPLE, write_audio, write_lines
from speaker_platform.corpora.folders import MIRROR_MARKER
from speaker_platform.corpora.listing import read_listing
from speaker_platform.corpora.locations import needed_files
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.errors import PlatformError
from speaker_platform.prediction.inputs import is_listing
from speaker_trainers.audio.decoding import decode


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    for person in PEOPLE:
        write_audio(folder / f"{person.number}.wav", 0.5)
    return pd.DataFrame(
        {"id": f"u{p.number}", "path": f"{folder}/{p.number}.wav", "seconds": 0.5, "rate": 8000}
        | {"speaker": f"{p.number:03}", "age": p.age, "gender": p.gender, "split": "test" if p.is_test else "train"}
        for p in PEOPLE
    )


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_clips_labels_and_splits(form, rows, load, root, tmp_path):
    rows.drop(columns="id").to_csv(tmp_path / "plain.csv", index=False)
    data, options = form(root, rows)
    corpus = load("csv", data, **options)
    pd.testing.assert_frame_equal(described(corpus.clips), described(load("csv", tmp_path / "plain.csv").clips))
    assert corpus.clips["end"].fillna(0.5).eq(0.5).all()
    assert (corpus.name, len(corpus.left_out), len(corpus.supplied_test_speakers)) == ("voices", 0, 4)


@pytest.mark.parametrize("form", [forms.nemo_gzipped, forms.lhotse, forms.audformat_parquet, forms.hub_parquet])
def test_a_copy_of_the_needed_files_is_read_without_the_originals(form, rows, load, home, root, tmp_path):
    data, options = form(root, rows)
    audio, tables = needed_files("csv", Source(data, CorpusRequest(name="csv", **options), home))
    assert not (home.corpora / "unpacked").exists()
    mirror = tmp_path / "head"
    for file in [*audio, *tables]:
        Path(f"{mirror}{file}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, f"{mirror}{file}")
    (mirror / MIRROR_MARKER).touch()
    moved = {"speakers": {"csv": f"{mirror}{options['speakers']['csv']}"}} if options else {}
    clips = load("csv", Path(f"{mirror}{data}"), **moved).clips
    assert clips["path"].str.startswith((str(mirror), str(home.root))).all()
    pd.testing.assert_frame_equal(described(clips), described(load("csv", data, **options).clips))


def test_audio_inside_a_table_is_unpacked_once_and_again_when_it_changes_or_is_deleted(rows, home, root):
    def write(*contents):
        audio = [{"bytes": content, "path": "../../x.wav"} for content in contents]
        pyarrow.parquet.write_table(pyarrow.table({"audio": audio}), root / "voices.parquet")

    def unpacked():
        return [Path(path) for path in read_listing(root, home)["path"]]

    write(b"one", b"two")
    assert is_listing(root)
    write_audio(root / "loose/1.wav")
    assert not is_listing(root)
    first = unpacked()
    assert [file.read_bytes() for file in first] == [b"one", b"two"]
    assert all(file.is_relative_to(home.corpora) for file in first)
    first[0].write_bytes(b"untouched")
    assert unpacked()[0].read_bytes() == b"untouched"
    first[1].unlink()
    assert [file.read_bytes() for file in unpacked()] == [b"one", b"two"]
    write(b"three")
    assert [file.read_bytes() for file in unpacked()] == [b"three"]


def test_other_ways_to_hold_audio_in_parquet(rows, home, root):
    def listed(**columns):
        pyarrow.parquet.write_table(pyarrow.table(columns), root / "voices.parquet")
        return read_listing(root / "voices.parquet", home).iloc[0]

    file, samples = Path(rows["path"][0]), np.sin(np.arange(4000) / 5, dtype="float32")
    assert listed(audio=[{"bytes": None, "path": str(file)}])["path"] == str(file)
    bare = listed(wav=[file.read_bytes()], thumbnail=[b"\x89PNG"])
    assert (Path(bare["path"]).read_bytes(), bare["name"]) == (file.read_bytes(), f"{root}/voices.parquet/voices-1")
    decoded = decode(Path(listed(speech=[{"array": samples, "sampling_rate": 8000}])["path"]))
    np.testing.assert_array_equal(decoded.samples, samples)
    with pytest.raises(PlatformError, match="--column path=clean_audio"):
        listed(clean_audio=[{"bytes": b"a"}], noisy_audio=[{"bytes": b"b"}])
    with_photo = listed(path=[str(file)], photo=[{"bytes": b"\x89PNG", "path": "a.png"}], speaker=[1234567890123.0])
    assert with_photo[["path", "speaker"]].tolist() == [str(file), "1234567890123"]


def test_shards_of_no_split_are_passed_over_and_two_languages_are_not_mixed(rows, load, root):
    forms.hub_parquet(root, rows)
    shutil.copy(root / "data/test-00000-of-00002.parquet", root / "data/invalidated-00000-of-00001.parquet")
    corpus = load("csv", root)
    assert len(corpus.clips) == 20
    assert "neither train, dev nor test: invalidated" in corpus.notes[0]
    shutil.copytree(root / "data", root / "german")
    with pytest.raises(PlatformError, match="several tables"):
        load("csv", root)


def test_lhotse_channels_commands_and_altered_copies(home, root):
    def recording(name, *sources, **more):
        listed = [{"type": kind, "channels": channels, "source": source} for kind, channels, source in sources]
        return {"id": name, "sources": listed, "sampling_rate": 8000, "duration": 9.0, **more}

    recordings = [
        recording("stereo", ("file", [0, 1], "call.wav")),
        recording("two", ("file", [0], "left.wav"), ("command", [1], "sph2pipe -f wav -c 2 call.sph")),
        recording("fast", ("file", [0], "left.wav"), transforms=[{"name": "Speed", "kwargs": {"factor": 1.1}}]),
        recording("far", ("url", [0], "s3://bucket/a.wav")),
        recording("shell", ("command", [0], f"touch {root}/ran")),
    ]
    uses = [("stereo", 1), ("stereo", [0, 1]), ("two", 0), ("two", 1)]
    uses += [("fast", 0), ("far", 0), ("shell", 0), ("two", 2), ("lost", 0)]
    times = {"start": 1.1, "duration": 2.2, "custom": {"begin_time": 811.5, "end": 813.7}}
    write_json_lines(root / "recordings.jsonl", recordings)
    write_json_lines(root / "supervisions.jsonl.gz", ({"recording_id": r, "channel": c, **times} for r, c in uses))
    clips = read_listing(root / "recordings.jsonl", home)
    sound = clips[:4].fillna(-1)
    assert [Path(path).name for path in sound["path"]] == ["call.wav", "call.wav", "left.wav", "call.sph"]
    assert sound[["start", "end", "channel"]].to_numpy().tolist() == [[1.1, 3.3, n] for n in (1, -1, -1, 1)]
    causes = ["perturb_speed", "URL", "--run-pipes", "no such channel", "line 9: lost"]
    assert all(cause in problem for cause, problem in zip(causes, clips["problem"][4:], strict=True))
    assert not (root / "ran").exists()
    (root / "recordings.jsonl").unlink()
    with pytest.raises(PlatformError, match="need their recordings"):
        read_listing(root / "supervisions.jsonl.gz", home)


def test_a_supervision_counts_from_the_start_of_its_cut(rows, home, root):
    row = rows.to_dict("records")[0] | {"seconds": 60}
    supervision = forms.lhotse_supervision(row) | {"start": 1, "duration": 2}
    cut = {"start": 10, "supervisions": [supervision], "recording": forms.lhotse_recording(row)}
    clips = read_listing(write_json_lines(root / "cuts.jsonl", [cut]), home)
    assert clips[["start", "end", "speaker"]].to_numpy().tolist() == [[11, 13, "000"]]


def test_nemos_label_is_not_taken_for_a_speaker_where_it_is_a_class(rows, load, root):
    forms.nemo(root, rows.assign(speaker=["en", "en", "de", "de"] * 5))
    with pytest.raises(PlatformError, match=r"no speaker column.*--column speaker="):
        load("csv", root)
    assert load("csv", root, ["label"], each_row_is_a_speaker=True).classes["label"] == ("de", "en")


@pytest.mark.parametrize(
    "text",
    [
        '{"path": "a.wav", "speaker": 1.10}\n\n{"Speaker": "007", "path": "b.wav", "x": [1, 2], "y": NaN}\n',
        '[{"path": "a.wav", "speaker": 1.10},\n\n{"path": "b.wav", "speaker": "007"}]',
        '{"a": {"path": "a.wav", "speaker": 1.10}, "b": {"path": "b.wav", "speaker": "007"}}',
        '{"audio": {"path": "a.wav"}, "speaker": {"id": 1.10}}\r\n{"audio": {"path": "b.wav"}, "speaker_id": "007"}',
    ],
)
def test_json_in_every_shape_keeps_ids_as_written(text, home, root):
    (root / "clips.json").write_text(text, encoding="utf-8-sig")
    clips = read_listing(root / "clips.json", home)
    assert clips[["name", "speaker"]].to_numpy().tolist() == [[f"{root}/a.wav", "1.10"], [f"{root}/b.wav", "007"]]


ROW = b'{"path": "a.wav", "speaker": "x"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.jsonl", ROW + b'{"path": "b.wav", "spea', 'line 2: not JSON.*near: {"path": "b.wav"'),
        ("m.jsonl", ROW + b"\n3\n", "line 3: expected a JSON object"),
        ("m.json", b'[\n{"path": "a.wav"},\n{"path": }]', "line 3: not JSON"),
        ("m.jsonl", ROW + b"[" * 100_000, "line 2: its brackets nest too deeply"),
        ("m.jsonl", b'{"path": "\\ud800"}\n', "no character"),
        ("m.jsonl", json.dumps(dict.fromkeys(range(600), "x")).encode(), "over 500 different keys"),
        ("m.jsonl", b'{"text": "hello"}\n', "no column named path.*text"),
        ("m.jsonl", b"", "It is empty"),
        ("m.jsonl.gz", gzip.compress(ROW * 50)[:-12], "not a whole gzip file"),
        ("m.jsonl.gz", ROW, "not a whole gzip file"),
        ("m.parquet", b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "is a Git LFS pointer.*git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest_names_the_file_the_line_and_the_cause(load, root, name, content, message):
    (root / name).write_bytes(content)
    with pytest.raises(PlatformError, match=f"{name}.*{message}"):
        load("csv", root / name)


def test_a_json_file_beside_a_table_is_not_taken_for_one(table, load, root):
    (root / "lists").mkdir()
    table.to_csv(root / "lists/clips.csv")
    table[:9].to_csv(root / "lists/clips.csv.gz")
    (root / "info.json").write_text('{"licence": "CC0"}')
    write_json_lines(root / "log.jsonl", [{"step": 1}])
    assert len(load("csv", root).clips) == 60


def test_a_damaged_part_is_not_passed_over(rows, load, root):
    forms.nemo(root, rows)
    (root / "test_manifest.json").write_text("{oops")
    with pytest.raises(PlatformError, match=r"test_manifest.json, line 1: not JSON"):
        load("csv", root)


def test_a_link_in_the_hub_cache_is_read_by_its_own_name(table, load, root):
    table.to_parquet(root / "0a1b2c")
    (root / "train.parquet").symlink_to(root / "0a1b2c")
    assert len(load("csv", root / "train.parquet").clips) == 60


def test_a_listing_needs_no_speakers_and_keeps_bad_rows_in_place(home, root):
    write_lines(root / "clips.csv", ["file,offset,duration", "b.wav,1,2", "a.wav,1,soon", ",0,1"])
    clips = read_listing(root / "clips.csv", home)
    assert clips["speaker"].tolist() == [""] * 3
    assert clips["problem"].tolist() == [
        "",
        f"impossible start, end or channel ({root}/clips.csv, line 3: offset 1, duration soon)",
        f"no audio path ({root}/clips.csv, line 4)",
    ]
    write_lines(root / "wav.scp", ["r call.wav"])
    write_lines(root / "segments", ["u r 1 2 B"])
    assert read_listing(root / "wav.scp", home)[["start", "end", "channel"]].to_numpy().tolist() == [[1, 2, 1]]

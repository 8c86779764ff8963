"""One list of clips, written as each neighbouring tool writes its manifests.

A form takes a folder and rows with `id`, `path`, `seconds`, `rate`, `speaker`, `age`, `gender` and `split` (train or
test), and returns what to pass as --data and any other options.
"""

import gzip
import json
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.ipc
import pyarrow.parquet

LABELS = ["speaker", "age", "gender"]
GENDERS = ["male", "female"]


def write_json_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = "".join(json.dumps(record) + "\n" for record in records).encode()
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
    return path


def _parts(rows):
    return ((split, part.to_dict("records")) for split, part in rows.groupby("split"))


def _link(path, row):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(row["path"])


def nemo(folder, rows, ending="json"):
    for split, part in _parts(rows):
        records = (
            {"audio_filepath": row["path"], "offset": 0, "duration": row["seconds"], "label": row["speaker"]}
            | {"age": row["age"], "gender": row["gender"]}
            for row in part
        )
        write_json_lines(folder / f"{split}_manifest.{ending}", records)
    return folder, {}


def nemo_gzipped(folder, rows):
    return nemo(folder, rows, "jsonl.gz")


def lhotse_recording(row):
    source = {"type": "file", "channels": [0], "source": row["path"]}
    return {"id": row["id"], "sources": [source], "sampling_rate": row["rate"], "duration": row["seconds"]}


def lhotse_supervision(row):
    times = {"start": 0.0, "duration": row["seconds"], "channel": 0}
    labels = {"speaker": row["speaker"], "gender": row["gender"][0], "custom": {"age": row["age"]}}
    return {"id": row["id"], "recording_id": row["id"], **times, **labels}


def lhotse(folder, rows):
    for split, part in _parts(rows):
        write_json_lines(folder / f"voices_recordings_{split}.jsonl.gz", map(lhotse_recording, part))
        write_json_lines(folder / f"voices_supervisions_{split}.jsonl.gz", map(lhotse_supervision, part))
    return folder, {}


def lhotse_cuts(folder, rows):
    for split, part in _parts(rows):
        cuts = (
            {"id": f"{row['id']}-0", "start": 0, "duration": row["seconds"], "channel": 0, "type": "MonoCut"}
            | {"supervisions": [lhotse_supervision(row)], "recording": lhotse_recording(row)}
            for row in part
        )
        write_json_lines(folder / f"cuts_{split}.jsonl.gz", cuts)
    return folder, {}


def speechbrain_csv(folder, rows):
    for split, part in rows.groupby("split"):
        samples = (part["seconds"] * part["rate"]).round().astype(int)
        columns = {"ID": part["id"], "duration": part["seconds"], "wav": part["path"], "start": 0, "stop": samples}
        table = pd.DataFrame({**columns, "spk_id": part["speaker"], "age": part["age"], "gender": part["gender"]})
        table.to_csv(folder / f"{split}.csv", index=False)
    return folder, {}


def speechbrain_json(folder, rows):
    for split, part in _parts(rows):
        entries = {}
        for row in part:
            _link(folder / "audio" / row["id"], row)
            labels = {"spk_id": row["speaker"], "age": row["age"], "gender": row["gender"]}
            entries[row["id"]] = {"wav": "{data_root}/audio/" + row["id"], "length": row["seconds"], **labels}
        (folder / f"{split}.json").write_text(json.dumps(entries, indent=2))
    return folder, {}


def audformat(folder, rows, ending="csv"):
    times = {"start": pd.Timedelta(0), "end": pd.to_timedelta(rows["seconds"], unit="s")}
    segments = pd.DataFrame({"file": rows["path"], **times, "speaker": rows["speaker"]})
    speakers = rows[[*LABELS, "split"]].drop_duplicates()
    for name, table in [("segments", segments), ("speaker", speakers)]:
        getattr(table, f"to_{ending}")(folder / f"db.{name}.{ending}", index=False)
    return folder, {"speakers": {"csv": folder / f"db.speaker.{ending}"}}


def audformat_parquet(folder, rows):
    return audformat(folder, rows, "parquet")


def _with_audio_inside(part):
    features = {"audio": {"_type": "Audio"}, "gender": {"names": GENDERS, "_type": "ClassLabel"}}
    records = [
        {
            "file": f"/another/machine/{row['id']}.wav",
            "audio": {"bytes": Path(row["path"]).read_bytes(), "path": f"{row['id']}.wav"},
            "speaker_id": row["speaker"],
            "age": row["age"],
            "gender": GENDERS.index(row["gender"]),
            "words": ["a", "list"],
        }
        for row in part
    ]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pyarrow.Table.from_pylist(records).replace_schema_metadata(metadata)


def hub_parquet(folder, rows):
    (folder / "data").mkdir()
    for split, part in _parts(rows):
        for shard in range(2):
            table = _with_audio_inside(part[shard::2])
            pyarrow.parquet.write_table(table, folder / f"data/{split}-0000{shard}-of-00002.parquet")
    return folder, {}


def saved_to_disk(folder, rows):
    (folder / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    for split, part in _parts(rows):
        (folder / split).mkdir()
        (folder / split / "state.json").write_text("{}")
        table = _with_audio_inside(part)
        with pyarrow.ipc.new_stream(folder / split / "data-00000-of-00001.arrow", table.schema) as file:
            file.write_table(table)
    return folder, {}


def audio_folder(folder, rows):
    for split, part in _parts(rows):
        for row in part:
            _link(folder / "data" / split / f"{row['id']}.wav", row)
        records = ({"file_name": f"{row['id']}.wav", **{label: row[label] for label in LABELS}} for row in part)
        write_json_lines(folder / "data" / split / "metadata.jsonl", records)
    return folder, {}


def audio_folder_with_one_table(folder, rows):
    names = "data/" + rows["split"] + "/" + rows["id"] + ".wav"
    for name, row in zip(names, rows.to_dict("records"), strict=True):
        _link(folder / name, row)
    rows[LABELS].assign(file_name=names).to_csv(folder / "metadata.csv", index=False)
    return folder, {}


def folder_and_speakers(folder, rows):
    for row in rows.to_dict("records"):
        _link(folder / row["split"] / row["speaker"] / f"{row['id']}.wav", row)
    rows[LABELS].drop_duplicates().to_csv(folder / "people.csv", index=False)
    return folder, {"speakers": {"csv": folder / "people.csv"}, "path_pattern": "{speaker}/*"}


FORMS = [
    *(nemo, nemo_gzipped, lhotse, lhotse_cuts, speechbrain_csv, speechbrain_json, audformat, audformat_parquet),
    *(hub_parquet, saved_to_disk, audio_folder, audio_folder_with_one_table, folder_and_speakers),
]


def described(clips):
    """What must be the same in every form: each clip's bytes, bounds, labels and split."""
    content = [hash(Path(path).read_bytes()) for path in clips["path"]]
    table = clips[[*LABELS, "age_group", "split"]].assign(content=content, start=clips["start"].fillna(0))
    return table.sort_values("content", ignore_index=True)

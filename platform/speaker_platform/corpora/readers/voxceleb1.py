"""VoxCeleb1: 1,251 celebrities in YouTube interviews, 40 of them held out for test.

It has gender and nationality, which is not accent. Ages come per video from the optional enrichment.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import PLACE
from speaker_platform.corpora.folders import find_audio, find_file, require_file
from speaker_platform.corpora.labels import parse_splits
from speaker_platform.corpora.readers.reader import Reader, Reading, Source
from speaker_platform.corpora.readers.speaker_table import with_speaker_labels
from speaker_platform.corpora.tables import read_table

# id10001/VIDEO/00001.wav, or Name/VIDEO_0000001.wav in old copies.
_AUDIO = r"(?P<speaker>[^/]+)/(?P<video>[^/]+)[/_](?P<clip>\d{5}|\d{7})"
_ALIASES = {"voxceleb1_id": ["vox_celeb1_id"], "vggface1_id": ["vgg_face1_id"]}
_ENRICHMENT = "final_dataframe_extended.csv"


def read(source: Source) -> Reading:
    path = require_file(source.root, "vox1_meta.csv")
    meta = read_table(path, ["voxceleb1_id", "vggface1_id", "gender", "nationality", "set"], aliases=_ALIASES)
    speakers = meta[["gender", "nationality", PLACE]].assign(
        speaker=meta["voxceleb1_id"].str.lower(),
        # What VoxCeleb calls dev is its training set.
        split=parse_splits(meta["set"], meta[PLACE]).replace("validation", "train"),
    )
    files = find_audio(source.root, _AUDIO, "wav/id10001/VIDEO/00001.wav")
    ids = files["speaker"].str.lower()
    ids = ids.map(dict(zip(meta["vggface1_id"].str.lower(), speakers["speaker"], strict=True))).fillna(ids).astype(str)
    clips = files[["path", "video"]].assign(speaker=ids, utterance=ids + "/" + files["video"] + "/" + files["clip"])
    reading = with_speaker_labels(clips, speakers, path)

    enrichment = find_file(source.root, _ENRICHMENT)
    if enrichment is None:
        note = f"VoxCeleb1 has no ages. To add them, put the VoxCeleb enrichment's {_ENRICHMENT} in {source.root}."
        return replace(reading, notes=(*reading.notes, note))
    clips = reading.clips.merge(_read_ages(enrichment), how="left", on=["speaker", "video"])
    notes = [f"{enrichment} gives an age for none of these videos."] if clips["age"].isna().all() else []
    return Reading(clips, (*reading.notes, *notes))


def _read_ages(path: Path) -> pd.DataFrame:
    """Ages that disagree are joined, and so listed as an impossible label."""
    table = read_table(path, ["voxceleb_id", "video_id", "speaker_age"], optional=[])
    ages = pd.DataFrame(
        {"speaker": table["voxceleb_id"].str.lower(), "video": table["video_id"], "age": table["speaker_age"]}
    )
    ages = ages[ages["age"] != ""].drop_duplicates().sort_values("age")
    return ages.groupby(["speaker", "video"], as_index=False).agg(" or ".join)


READER = Reader(
    read,
    default_tasks=("age", "gender"),
    how_to_get="VoxCeleb1 and vox1_meta.csv are described at https://www.robots.ox.ac.uk/~vgg/data/voxceleb/vox1.html",
)

"""NISP: 345 Indian speakers, each in English and a mother tongue, with body measurements and an official test set."""

import re
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.folders import find_audio, find_file, find_files, require_file
from speaker_platform.corpora.readers.reader import Reader, Reading, Source
from speaker_platform.corpora.readers.speaker_table import with_speaker_labels
from speaker_platform.corpora.tables import read_lines, read_table
from speaker_platform.corpora.text import some
from speaker_platform.errors import PlatformError

_SPEAKER = r"[a-z]{3}_\d{4}"
_AUDIO = rf"(?P<utterance>(?P<speaker>{_SPEAKER})_(?P<language>[a-z]{{3}})_[mf]_\d+)"
_LANGUAGES = {name[:3]: name for name in ["english", "hindi", "kannada", "malayalam", "tamil", "telugu"]}
_MISSPELLINGS = {"malayam": "malayalam", "malyalam": "malayalam"}
_ALIASES = {"speaker": ["speaker_id"], "accent": ["mother_tongue"], "height_cm": ["height"]}


def read(source: Source) -> Reading:
    path = require_file(source.root, "total_spkrinfo.list")
    info = read_table(
        path,
        ["speaker", "gender", "accent", "height_cm", "age"],
        aliases=_ALIASES,
        optional=["weight", "shoulder_size", "waist_size"],
    )
    ids = info["speaker"].str.lower()
    speakers = info.assign(
        speaker=ids, accent=info["accent"].str.lower().replace(_MISSPELLINGS), split=ids.map(_read_split(path.parent))
    )
    _require_unpacked(path.parent)
    files = find_audio(source.root, _AUDIO, "Hindi_master/English_Hindi/RECS/0001/Hin_0001_Eng_f_0000.wav")
    clips = pd.DataFrame({column: files[column].str.lower() for column in ("utterance", "speaker", "language")})
    clips = clips.assign(path=files["path"], language=clips["language"].replace(_LANGUAGES))
    return with_speaker_labels(clips, speakers, path)


def _read_split(folder: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for split in ("train", "test"):
        if path := find_file(folder, f"{split}_spkrID", depth=0):
            listed = re.findall(_SPEAKER, "".join(read_lines(path)).lower())
            if not listed:
                raise PlatformError(f"{path} lists no speaker; expected lines like Tam_0001___TRN.")
            if both := sorted(splits.keys() & set(listed)):
                raise PlatformError(f"{path} lists speakers that train_spkrID lists too: {some(both)}.")
            splits |= dict.fromkeys(listed, split)
    return splits


def _require_unpacked(folder: Path) -> None:
    archives = find_files(folder, r"RECS\.tar\.gz\.aa", depth=2)
    if archives and not any(find_files(archive.parent, r"[^/]+\.wav") for archive in archives):
        raise PlatformError(
            f"The audio is still packed in {some(archive.parent for archive in archives)}. "
            "In each such folder run: cat RECS.tar.gz.a? | gunzip | tar xz"
        )


READER = Reader(
    read,
    default_tasks=("age", "gender", "height"),
    how_to_get="NISP is free to download: https://github.com/iiscleap/NISP-Dataset",
)

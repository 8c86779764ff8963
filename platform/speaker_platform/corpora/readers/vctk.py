"""VCTK 0.80 and 0.92: about 110 young speakers of English accents, recorded in a studio. No official split."""

import pandas as pd

from speaker_platform.corpora.corpus import PLACE, UNWANTED, reason_where
from speaker_platform.corpora.folders import find_audio, require_file
from speaker_platform.corpora.labels import english_accent
from speaker_platform.corpora.readers.reader import Reader, Reading, Source
from speaker_platform.corpora.readers.speaker_table import with_speaker_labels
from speaker_platform.corpora.tables import read_table

_AUDIO = r"(?P<speaker>[ps]\d+)_(?P<clip>\d+)(_mic(?P<mic>[12]))?"


def read(source: Source) -> Reading:
    path = require_file(source.root, "speaker-info.txt")
    # Free text, because the region after the accent is any number of words.
    info = read_table(path, ["id", "age", "gender", "accent"], aliases={"accent": ["accents"]}, free_text=True)
    speakers = info[["age", "gender", PLACE]].assign(
        speaker=info["id"].str.lower().str.replace(r"^(\d)", r"p\1", regex=True),
        accent=info["accent"].map(lambda accent: english_accent(accent) or accent),
    )
    files = find_audio(source.root, _AUDIO, "wav48/p225/p225_001.wav or p225/p225_001_mic1.flac")
    # Both microphones captured the same performance, so one is used. Version 0.80 has one, unnamed.
    named = sorted(set(files["mic"]) - {""})
    mic = str(source.request.vctk_mic or named[0]) if named else ""
    ids = files["speaker"].str.lower()
    clips = pd.DataFrame(
        {
            "utterance": ids + "_" + files["clip"],
            "speaker": ids,
            "path": files["path"],
            UNWANTED: reason_where(files["mic"] != mic, f"not from microphone {mic} (--vctk-mic)"),
        }
    )
    return with_speaker_labels(clips, speakers, path)


READER = Reader(
    read,
    default_tasks=("age", "gender", "accent"),
    how_to_get="VCTK is free to download: https://datashare.ed.ac.uk/handle/10283/3443",
)

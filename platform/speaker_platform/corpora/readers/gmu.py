"""The Speech Accent Archive of George Mason University, as on Kaggle: each speaker reads one paragraph once.

The accent is the speaker's native language. No official split.
"""

from speaker_platform.corpora.corpus import PLACE, UNWANTED, reason_where
from speaker_platform.corpora.folders import find_audio, require_file
from speaker_platform.corpora.labels import english_accent
from speaker_platform.corpora.readers.reader import BROAD_ACCENT, Reader, Reading, Source
from speaker_platform.corpora.tables import read_table
from speaker_platform.corpora.text import fold

_ALIASES = {"utterance": ["filename"], "gender": ["sex"], "accent": ["native_language"]}


def read(source: Source) -> Reading:
    path = require_file(source.root, "speakers_all.csv")
    columns = ["utterance", "age", "gender", "accent", "country"]
    rows = read_table(path, columns, aliases=_ALIASES, optional=[])
    rows["utterance"] = rows["utterance"].str.lower().str.removesuffix(".mp3")
    files = find_audio(source.root, r"(?P<utterance>[^/.]+)", "recordings/english1.mp3")
    # The disk decides what is missing: the table's own `file_missing?` is wrong for some rows.
    clips = rows.merge(files.assign(utterance=files["utterance"].str.lower()), how="outer", on="utterance")
    unlisted = clips["age"].isna()
    clips = clips.fillna("").assign(speaker=clips["utterance"])
    clips[UNWANTED] = (
        reason_where(
            clips["utterance"].duplicated(keep=False) & ~clips.drop(columns=PLACE).duplicated(keep=False),
            "several rows name it",
        )
        .mask(clips["path"] == "", f"listed in {path.name} but has no audio file")
        .mask(clips["utterance"].str.startswith("synthesized"), "a synthetic voice")
        .mask(unlisted, f"has no row in {path.name}")
    )
    # Beside other corpora's accents of English, a native speaker's is that of the country, where that says enough.
    countries = clips["country"].map(lambda country: english_accent(country) or "")
    languages = clips["accent"].map(fold)
    clips[BROAD_ACCENT] = languages.mask(languages == "english", countries)
    return Reading(clips)


READER = Reader(
    read,
    default_tasks=("age", "gender", "accent"),
    how_to_get="The Speech Accent Archive is on Kaggle: https://www.kaggle.com/datasets/rtatman/speech-accent-archive",
)

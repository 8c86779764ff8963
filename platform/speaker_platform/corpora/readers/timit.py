"""TIMIT (LDC93S1): 630 speakers of eight American dialects, ten sentences each, with an official test set.

Reads LDC's tree in either letter case, Kaggle's copy with every file twice, and NLTK's sample.
"""

import calendar
import re
from datetime import date
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.folders import find_audio, find_file
from speaker_platform.corpora.readers.reader import BROAD_ACCENT, Reader, Reading, Source
from speaker_platform.corpora.readers.speaker_table import with_speaker_labels
from speaker_platform.corpora.tables import read_lines
from speaker_platform.corpora.tables.table import with_places
from speaker_platform.errors import PlatformError

DIALECTS = (
    "new england",
    "northern",
    "north midland",
    "south midland",
    "southern",
    "new york city",
    "western",
    "moved around",
)
_AUDIO = r"((?P<part>train|test)/)?dr(?P<dialect>[1-8])[/-](?P<speaker>[mf][a-z]{3}\d)/(?P<sentence>s[aix]\d+)"
_SPEAKER_LINE = re.compile(r"[a-z]{3}\d [mf] ")
_FIELDS = ["id", "sex", "dialect", "use", "recorded", "born", "height"]
_USES = {"trn": "train", "tst": "test"}
_MONTHS = {name.lower(): str(number) for number, name in enumerate(calendar.month_abbr) if name}


def read(source: Source) -> Reading:
    files = find_audio(source.root, _AUDIO, "TRAIN/DR1/MXYZ0/SA1.WAV or dr1-mxyz0/sa1.wav")
    speakers = files["speaker"].str.lower()
    clips = pd.DataFrame(
        {
            "utterance": speakers + "_" + files["sentence"].str.lower(),
            "speaker": speakers,
            "path": files["path"],
            "split": files["part"].str.lower(),
            "gender": speakers.str[0],
            "accent": files["dialect"].map(lambda number: DIALECTS[int(number) - 1]),
            BROAD_ACCENT: "united states",
        }
    )
    # Kaggle's copy keeps it beside `data`, the folder that users are apt to name.
    info = find_file(source.root, "spkrinfo.txt") or find_file(source.root.parent, "spkrinfo.txt", depth=0)
    if info is None:
        return Reading(clips, (f"{source.root} has no SPKRINFO.TXT, so ages and heights are unknown.",))
    reading = with_speaker_labels(clips, with_places(_read_speakers(info), info), info)
    uses = reading.clips.pop("use")
    return Reading(reading.clips.assign(split=clips["split"].mask(clips["split"] == "", uses)), reading.notes)


def _read_speakers(path: Path) -> pd.DataFrame:
    rows = {}
    for number, line in enumerate(read_lines(path), start=1):
        fields = [field.strip('"') for field in re.split(r"[\s,;|]+", line.strip().lower())]
        if _SPEAKER_LINE.match(" ".join(fields)):
            if len(fields) < len(_FIELDS) or fields[3] not in _USES:
                raise PlatformError(f"{path}, line {number}: expected ID, Sex, DR, TRN or TST, two dates and a height.")
            rows[number] = fields[: len(_FIELDS)]
    if not rows:
        raise PlatformError(f"{path}: no line describes a speaker, as in `XYZ0  F  3  TRN  02/11/86  07/04/55  5'07`.")
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=_FIELDS)
    dates = [*table["recorded"], *table["born"]]
    # A spreadsheet may have rewritten the dates. The order under which fewer are impossible is the file's.
    day_first = _impossible_dates(dates, day_first=True) < _impossible_dates(dates, day_first=False)
    return pd.DataFrame(
        {
            "speaker": table["sex"] + table["id"],
            "use": table["use"].map(_USES),
            "age": [_age(*pair, day_first) for pair in zip(table["recorded"], table["born"], strict=True)],
            "height_cm": table["height"],
        }
    )


def _impossible_dates(texts: list[str], *, day_first: bool) -> int:
    return sum(_date(text, day_first) is None for text in texts)


def _age(recorded: str, born: str, day_first: bool) -> str:
    """Dates that make no age are passed on as they are, to be listed as an impossible label."""
    if "?" in recorded + born:
        return ""
    end, start = _date(recorded, day_first), _date(born, day_first)
    return f"{(end - start).days / 365.25:.2f}" if end and start else f"born {born}, recorded {recorded}"


def _date(text: str, day_first: bool) -> date | None:
    parts = re.split(r"[/.-]", text)
    if len(parts) != 3:
        return None
    if len(parts[0]) == 4:
        year, month, day = parts
    elif day_first or parts[1] in _MONTHS:
        day, month, year = parts
    else:
        month, day, year = parts
    try:
        # Everyone was born and recorded in the 1900s, whichever century a spreadsheet has since guessed.
        return date(1900 + int(year) % 100, int(_MONTHS.get(month, month)), int(day))
    except ValueError:
        return None


READER = Reader(
    read,
    default_tasks=("age", "gender", "accent"),
    how_to_get="TIMIT is licensed by the Linguistic Data Consortium: https://catalog.ldc.upenn.edu/LDC93S1",
)

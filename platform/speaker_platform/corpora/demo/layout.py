"""Writing synthetic speakers to disk as TIMIT lays out its own."""

import shutil
from datetime import date, timedelta
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pandas as pd
import soundfile
from filelock import FileLock

from speaker_platform.corpora.demo.voices import RATE, draw_voice, speak

_MARKER = "SYNTHETIC-SPEECH.txt"
# Part of the folder's name: raise it when the voices change.
_VERSION = 1
_RECORDED = date(1986, 3, 1)
_HEADER = "; Synthetic speakers. None is a real person.\n;ID  Sex DR Use  RecDate   BirthDate  Ht    Race Edu\n"


def generate_demo(
    folder: Path,
    *,
    speakers: int,
    clips_per_speaker: int = 10,
    seconds: tuple[float, float] = (1.5, 3.0),
    seed: int = 0,
) -> None:
    (folder / "DOC").mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text("The speech in this folder is synthetic. Scores on it say nothing of real speech.\n")
    lines = [_write_speaker(folder, number, clips_per_speaker, seconds, seed) for number in range(speakers)]
    (folder / "DOC" / "SPKRINFO.TXT").write_text(_HEADER + "".join(lines))


def ensure_demo(parent: Path, *, speakers: int, clips_per_speaker: int) -> Path:
    """The demo of this size under `parent`. It appears whole or not at all."""
    folder = parent / f"demo-v{_VERSION}-{speakers}x{clips_per_speaker}"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / f".{folder.name}.lock"):
        if not folder.exists():
            partial = parent / f".{folder.name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            generate_demo(partial, speakers=speakers, clips_per_speaker=clips_per_speaker)
            partial.rename(folder)
    return folder


def is_synthetic(paths: pd.Series) -> bool:
    """Whether any of these files lies in a generated corpus, whichever reader listed it."""
    folders = {Path(folder) for folder in {path.rpartition("/")[0] for path in paths}}
    # A clip lies in ROOT/TRAIN/DR1/MAAA0.
    roots = {folder.parent.parent.parent for folder in folders if folder.parent.name.upper().startswith("DR")}
    return any((root / _MARKER).exists() for root in roots)


def _write_speaker(folder: Path, number: int, clips: int, seconds: tuple[float, float], seed: int) -> str:
    rng = np.random.default_rng([seed, number])
    # Cycles of 2, 16 and 5 speakers: both sides of the split get each gender and dialect, even in a small corpus.
    female, dialect, is_test = number % 2 == 1, number // 2 % 8, number % 5 == 4
    age = rng.uniform(20, 70)
    inches = round(rng.normal(65 if female else 70, 2.5))
    voice = draw_voice(rng, female=female, age=age, height_cm=2.54 * inches, dialect=dialect)

    name = "".join(ascii_uppercase[number // 26**place % 26] for place in (2, 1, 0)) + str(number // 26**3)
    sex = "F" if female else "M"
    directory = folder / ("TEST" if is_test else "TRAIN") / f"DR{dialect + 1}" / f"{sex}{name}"
    directory.mkdir(parents=True, exist_ok=True)
    for clip in range(1, clips + 1):
        samples = speak(voice, rng.uniform(*seconds), rng)
        # Through an open file, because libsndfile would sync each of thousands to disk.
        with (directory / f"SX{clip}.WAV").open("wb") as file:
            soundfile.write(file, samples, RATE, format="NIST", subtype="PCM_16")
    born = _RECORDED - timedelta(days=round(age * 365.25))
    use, height = "TST" if is_test else "TRN", f"{inches // 12}'{inches % 12:02}\""
    return f"{name}  {sex}  {dialect + 1}  {use}  {_RECORDED:%m/%d/%y}  {born:%m/%d/%y}  {height}  ???  ??\n"

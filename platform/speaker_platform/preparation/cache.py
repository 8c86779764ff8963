"""What the cache holds for some clips, and the batches that would complete it.

A clip's key is a digest of its content, so moving a corpus costs nothing and changing a file is always noticed.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.corpora.segments import Segment
from speaker_platform.errors import PlatformError
from speaker_platform.files import digest, digest_file, has_settled, signature
from speaker_platform.home import Home
from speaker_platform.machine import usable_cores
from speaker_platform.preparation.batches import Batch, Check, Clip
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.preparation.shards import FeatureIndex, Table
from speaker_trainers.config import Extraction
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.extraction import origin_of
from speaker_trainers.features.origin import FeatureOrigin

_SMALLEST_BATCH, _LARGEST_BATCH = 16, 512
_BATCHES_WANTED = 24
_BATCHES_TO_GROW = 12
# Views cost more than their clip to prepare. A few hundred clips' views teach nearly as much as those of thousands, and
# with one clip in five there are as many views as clips.
_FEWEST_VIEWED_CLIPS, _VIEWED_SHARE = 400, 0.2
_INDEX_COLUMNS = ["shard", "offset", "length", "width"]

_FILES_AT_ONCE = 20_000


class ClipCache:
    """The cache as one corpus sees it: what it lacks, and once that is made, each clip's check and features.

    Views and altered copies serve training, so none are made of clips whose `split` is test. Of the other clips of a
    large corpus, only a sample get views. The rows of the rest are empty.
    """

    def __init__(
        self, clips: pd.DataFrame, extractions: Sequence[Extraction], home: Home, origin: FeatureOrigin
    ) -> None:
        self._settings = EncoderSettings(precision=origin.precision, fingerprints=origin.encoders)
        self._clips = clips[["path", "start", "end", "channel"]].join(identify(clips, home))
        trained_on = clips["split"] != "test" if "split" in clips else slice(None)
        self._keys_to_alter = self._clips["key"][trained_on]
        # Keys are digests, so the lowest are a random sample, and the same one in every search.
        distinct = self._keys_to_alter[self._keys_to_alter != ""].drop_duplicates().sort_values()
        self._keys_to_view = distinct.iloc[: max(_FEWEST_VIEWED_CLIPS, round(_VIEWED_SHARE * len(distinct)))]
        self._checks = Table.of_checks(home)
        self._features = {extraction: Table.of_features(home, extraction, origin) for extraction in extractions}
        self._found: dict[Extraction, pd.DataFrame] = {}

    def missing_batches(self) -> list[Batch]:
        clips = self._clips[self._clips["problem"] == ""].drop_duplicates("key").sort_values("path", kind="stable")
        keys, checks = clips["key"], self._checks.find(clips["key"])
        checked = keys.isin(checks.index).to_numpy()
        unusable = keys.isin(checks.index[checks["problem"] != ""] if len(checks) else []).to_numpy()
        self._found = {extraction: table.find(keys) for extraction, table in self._features.items()}
        lacks = {
            extraction: self._lacking(extraction, keys, rows) & ~unusable for extraction, rows in self._found.items()
        }

        todo = np.flatnonzero(np.any([~checked, *lacks.values()], axis=0))
        size = int(np.clip(len(todo) / _BATCHES_WANTED, _SMALLEST_BATCH, _LARGEST_BATCH))
        batches: list[Batch] = []
        next_batch = 0
        for count, (row, clip) in enumerate(zip(todo, clips.iloc[todo].to_dict("records"), strict=True)):
            if count == next_batch:
                # The first are small, so that the speed and the size of the rest are known early.
                next_batch += min(size, _SMALLEST_BATCH + count // _BATCHES_TO_GROW)
                batches.append(Batch({}, self._checks, self._features, self._settings))
            missing = tuple(extraction for extraction, lacking in lacks.items() if lacking[row])
            work = Clip(clip["key"], *Segment.of(clip), checked[row], missing)
            batches[-1].clips.setdefault((Path(clip["path"]), clip["signature"]), []).append(work)
        return batches

    def checks(self) -> pd.DataFrame:
        """Per clip, once no batch is missing: the fields of `Check`."""
        clips = self._clips
        found = self._checks.find(clips["key"]).reindex(clips["key"], columns=list(Check._fields[1:]))
        checks = found.reset_index().set_axis(clips.index)
        checks["problem"] = checks["problem"].astype(object).where(clips["problem"] == "", clips["problem"])
        self._refuse_gaps(self._checks, checks["problem"].isna())
        return checks.fillna({"sound": "", "seconds": 0.0}).astype({"problem": str})

    def features(self, keys: pd.Series) -> dict[Extraction, FeatureIndex]:
        """For usable clips, once no batch is missing."""
        indexes = {}
        for extraction, table in self._features.items():
            rows = self._found[extraction]
            if self._lacking(extraction, keys, rows).any():
                rows = table.find(keys)
            self._refuse_gaps(table, self._lacking(extraction, keys, rows))
            # The cache may hold more, from other searches. They must not change this one's result.
            rows = rows[self._is_wanted(extraction, rows.index.to_series())]
            indexes[extraction] = FeatureIndex.of(table, rows.reindex(keys, columns=_INDEX_COLUMNS))
        return indexes

    def spared_any(self, keys: pd.Series) -> bool:
        """Whether any of these clips was taken for a test clip, and so got none of the views or altered copies."""
        return any(each.alteration for each in self._features) and not keys.isin(self._keys_to_alter).all()

    def _lacking(self, extraction: Extraction, keys: pd.Series, found: pd.DataFrame) -> np.ndarray:
        return ~keys.isin(found.index).to_numpy() & self._is_wanted(extraction, keys)

    def _is_wanted(self, extraction: Extraction, keys: pd.Series) -> np.ndarray:
        if extraction.alteration is None:
            return np.ones(len(keys), bool)
        return keys.isin(self._keys_to_view if extraction.alteration.is_view else self._keys_to_alter).to_numpy()

    @staticmethod
    def _refuse_gaps(table: Table, is_missing: np.ndarray | pd.Series) -> None:
        if is_missing.any():
            raise PlatformError(f"files in {table.folder} vanished during preparation; run the command again")


def check_audio(clips: pd.DataFrame, home: Home) -> pd.DataFrame:
    """Which clips can be used, as `ClipCache.checks` gives it. It needs no Ray, and the cache keeps the result."""
    cache = ClipCache(clips, [], home, origin_of([], "float32"))
    with ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(lambda batch: batch.run(HeadFiles()), cache.missing_batches()))
    return cache.checks()


def identify(clips: pd.DataFrame, home: Home) -> pd.DataFrame:
    """Per clip: `key`, its file's `signature`, and a `problem` in their place if the file cannot be read."""
    files = pd.DataFrame([_look_at(path) for path in clips["path"].unique()], columns=["path", "signature", "problem"])
    files["key"] = [
        digest(f"{path}\0{sign}".encode(errors="surrogateescape"))
        for path, sign in zip(files["path"], files["signature"], strict=True)
    ]
    remembered = Table.named(home, "digests")
    known = remembered.find(files["key"])
    files["digest"] = files["key"].map(known["digest"] if len(known) else {}).astype(object)

    unknown = files.index[files["digest"].isna() & (files["problem"] == "")]
    with ThreadPoolExecutor(8) as threads:
        for first in range(0, len(unknown), _FILES_AT_ONCE):
            rows = unknown[first : first + _FILES_AT_ONCE]
            read = pd.DataFrame(threads.map(_read, files["path"][rows]), rows, ["digest", "problem", "is_stable"])
            files.loc[rows, ["digest", "problem"]] = read[["digest", "problem"]]
            if read["is_stable"].any():
                remembered.add(files.loc[rows[read["is_stable"]], ["key", "digest"]].astype(str), HeadFiles())

    by_clip = files.set_index("path").loc[clips["path"]].set_axis(clips.index)
    parts = zip(
        by_clip["digest"].fillna(""),
        *(clips[column].astype(float) for column in ("start", "end", "channel")),
        strict=True,
    )
    by_clip["key"] = [
        digest(f"{content}:{start}:{end}:{channel}".encode()) if content else ""
        for content, start, end, channel in parts
    ]
    return by_clip[["key", "signature", "problem"]]


def _look_at(path: str) -> tuple[str, str, str]:
    try:
        return path, signature(Path(path)), "" if Path(path).is_file() else "not a file"
    except OSError as error:
        return path, "", _reason(error)


def _read(path: str) -> tuple[str, str, bool]:
    try:
        is_stable = has_settled(Path(path))
        return digest_file(Path(path)), "", is_stable
    except OSError as error:
        return "", _reason(error), False


def _reason(error: OSError) -> str:
    return "missing" if isinstance(error, FileNotFoundError) else f"unreadable: {error.strerror}"

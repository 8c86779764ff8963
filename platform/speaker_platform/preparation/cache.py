"""What the cache holds for some clips, and the batches that would complete it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.preparation.batches import Batch, Check, Clip
from speaker_platform.preparation.keys import identify
from speaker_platform.preparation.shards import FeatureIndex, Table
from speaker_trainers.config import Extraction
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.origin import FeatureOrigin

_SMALLEST_BATCH, _LARGEST_BATCH = 16, 512
_BATCHES_WANTED = 24
_BATCHES_TO_GROW = 12
_INDEX_COLUMNS = ["shard", "offset", "length", "width"]


class ClipCache:
    """The cache as one corpus sees it: what it lacks, and once that is made, each clip's check and features.

    Views and altered copies serve training, so none are made of clips whose `split` is test. Their rows are empty.
    """

    def __init__(
        self, clips: pd.DataFrame, extractions: Sequence[Extraction], home: Home, origin: FeatureOrigin
    ) -> None:
        self._settings = EncoderSettings(precision=origin.precision, fingerprints=origin.encoders)
        self._clips = clips[["path", "start", "end", "channel"]].join(identify(clips, home))
        trained_on = clips["split"] != "test" if "split" in clips else slice(None)
        self._keys_to_alter = self._clips["key"][trained_on]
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
            start, end, channel = (None if pd.isna(clip[name]) else clip[name] for name in ("start", "end", "channel"))
            missing = tuple(extraction for extraction, lacking in lacks.items() if lacking[row])
            work = Clip(clip["key"], start, end, None if channel is None else int(channel), checked[row], missing)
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
            indexes[extraction] = FeatureIndex.of(table, rows.reindex(keys, columns=_INDEX_COLUMNS))
        return indexes

    def _lacking(self, extraction: Extraction, keys: pd.Series, found: pd.DataFrame) -> np.ndarray:
        is_absent = ~keys.isin(found.index).to_numpy()
        return is_absent & keys.isin(self._keys_to_alter).to_numpy() if extraction.alteration else is_absent

    @staticmethod
    def _refuse_gaps(table: Table, is_missing: np.ndarray | pd.Series) -> None:
        if is_missing.any():
            raise PlatformError(f"files in {table.folder} vanished during preparation; run the command again")

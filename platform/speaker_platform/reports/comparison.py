"""Whether two models really differ: a paired test over the test speakers that they share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.resampling import mean_interval


@dataclass(frozen=True)
class Contender:
    # As the user named it.
    label: str
    folder: SearchFolder
    record: SearchRecord
    model: events.Chosen

    @cached_property
    def clips(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder.clips, columns=["utterance", "speaker", "split", "key"])

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """By `key`, which follows the audio whatever a corpus calls it."""
        if self.record.test_of(self.model.model) is None:
            raise PlatformError(f"{self.label} was never scored on test; compare a search's winner instead")
        table = pd.read_parquet(self.folder.predictions(self.model.model, "test"))
        return table.merge(self.clips[["utterance", "key"]], on="utterance").drop_duplicates("key").set_index("key")


def compare(a: Contender, b: Contender) -> dict[str, Any]:
    tasks = [task for task in a.model.calibration if task in b.model.calibration]
    if not tasks:
        raise PlatformError(f"{a.label} and {b.label} have no task in common")
    if a.clips["key"].isin(b.clips["key"]).any():
        for tested, trained in ((a, b), (b, a), (a, a), (b, b)):
            _refuse_leak(tested, trained, by_clip=tasks == ["speaker"])
    shared = a.predictions.index.intersection(b.predictions.index)
    if shared.empty:
        raise PlatformError(f"{a.label} and {b.label} have no test clip in common; compare searches of one corpus")
    return {
        "a": a.label,
        "b": b.label,
        "tasks": {task: _compare_task(task, a, b, shared) for task in tasks},
        "synthetic": any(each.record.prepared and each.record.prepared.synthetic for each in (a, b)),
        "unseen_speakers": tasks != ["speaker"],
    }


def _refuse_leak(tested: Contender, trained: Contender, *, by_clip: bool) -> None:
    """Speaker identification hears its test speakers by design, so there only a clip can leak."""
    test = tested.clips[tested.clips["split"] == "test"]
    learned = trained.clips[trained.clips["split"] != "test"]
    leaked = test["key"].isin(learned["key"])
    if not by_clip:
        # A speaker is known by name, or by any recording that both corpora have.
        their_audio = trained.clips["key"][trained.clips["speaker"].isin(learned["speaker"])]
        same_voices = tested.clips["speaker"][tested.clips["key"].isin(their_audio)]
        leaked |= test["speaker"].isin(learned["speaker"]) | test["speaker"].isin(same_voices)
    if leaked.any():
        speakers = sorted(test["speaker"][leaked].unique())
        raise PlatformError(
            f"the test set of {tested.label} holds {'clips of ' * by_clip}{counted(len(speakers), 'speaker')} that "
            f"{trained.label} was trained or chosen on ({some(speakers)}). "
            "Compare searches that have the same split by speaker."
        )


def _compare_task(task: str, a: Contender, b: Contender, shared: pd.Index) -> dict[str, Any]:
    first, second = (each.predictions.loc[shared] for each in (a, b))
    known = first[f"{task}_true"].notna() & second[f"{task}_true"].notna()
    first, second = first[known], second[known]
    truth = first[f"{task}_true"]
    if truth.empty or (truth != second[f"{task}_true"]).any():
        raise PlatformError(f"{a.label} and {b.label} give their test clips different labels for {task}")
    is_number = pd.api.types.is_float_dtype(truth)
    ours, theirs = (
        np.asarray((predicted - truth).abs() if is_number else predicted == truth, dtype=float)
        for predicted in (first[f"{task}_predicted"], second[f"{task}_predicted"])
    )
    interval = mean_interval(ours - theirs, first["speaker"])
    differs = interval is not None and (interval[0] > 0 or interval[1] < 0)
    return {
        "metric": "mae" if is_number else "accuracy",
        "a": ours.mean(),
        "b": theirs.mean(),
        "difference": (ours - theirs).mean(),
        "interval": interval,
        "better": ("a" if (ours.mean() < theirs.mean()) == is_number else "b") if differs else None,
        "clips": len(first),
        "speakers": first["speaker"].nunique(),
    }

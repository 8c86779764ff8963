"""Whether two models really differ: a paired test over the test speakers that they share."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from speaker_platform.corpora.corpus import SOUND
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.same_speaker import UNRELATED_IDS_HINT, Listing, number_recordings, number_speakers
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.scores import mean_interval


@dataclass(frozen=True)
class Contender:
    """One side of a comparison: a model, and the search that holds its clips and test predictions."""

    # As the user named it.
    label: str
    folder: SearchFolder
    record: SearchRecord
    model: events.Chosen

    @property
    def corpus(self) -> CorpusRequest:
        return CorpusRequest.model_validate(self.record.settings.corpus)


def compare(a: Contender, b: Contender, home: Home, *, unrelated_ids: bool = False) -> dict[str, Any]:
    """For each task that both have, their scores on the recordings that both were tested on, and the difference."""
    tasks = [task for task in a.model.calibration if task in b.model.calibration]
    if not tasks:
        raise PlatformError(f"{a.label} and {b.label} have no task in common")
    identifies = tasks == ["speaker"]
    # What was said of corpora joined with + still holds.
    unrelated_ids |= any(len(each.corpus.sources) > 1 and each.corpus.unrelated_speaker_ids for each in (a, b))
    first, second = _numbered_clips(a, b, home, unrelated_ids=unrelated_ids)
    if first["recording"].isin(second["recording"]).any():
        for tested, trained in itertools.product([(a.label, first), (b.label, second)], repeat=2):
            _refuse_leak(*tested, *trained, identifies=identifies)
    first, second = _test_predictions(a, first), _test_predictions(b, second)
    shared = first.index.intersection(second.index)
    if shared.empty:
        raise PlatformError(f"{a.label} and {b.label} have no test clip in common; compare searches of one corpus")
    first, second = first.loc[shared], second.loc[shared]
    return {
        "a": a.label,
        "b": b.label,
        "tasks": {task: _compare_task(task, first, second, f"{a.label} and {b.label}") for task in tasks},
        "synthetic": any(each.record.prepared and each.record.prepared.synthetic for each in (a, b)),
        "unseen_speakers": all(each.record.prepared and each.record.prepared.unseen_speakers for each in (a, b)),
    }


def _numbered_clips(a: Contender, b: Contender, home: Home, *, unrelated_ids: bool) -> list[pd.DataFrame]:
    """Each search's clips, with numbers that hold across both: `recording`, `person` and `person_by_audio`."""
    tables = [pd.read_parquet(each.folder.clips) for each in (a, b)]
    if set(tables[0]["key"]) != set(tables[1]["key"]):
        # Different files may still hold the same samples, but only digests from one decoder can show that.
        versions = {each.record.feature_origin and each.record.feature_origin.extraction_version for each in (a, b)}
        if len(versions) > 1 or any(SOUND not in clips for clips in tables):
            tables = [_with_todays_sounds(clips, home) for clips in tables]
    listings = [Listing(clips, each.corpus.sources) for clips, each in zip(tables, (a, b), strict=True)]
    recordings = number_recordings(*listings)
    people = number_speakers(*listings, unrelated_ids=unrelated_ids)
    by_audio = number_speakers(*listings, unrelated_ids=True)
    return [
        clips.assign(recording=recordings[side], person=people[side], person_by_audio=by_audio[side])
        for side, clips in enumerate(tables)
    ]


def _with_todays_sounds(clips: pd.DataFrame, home: Home) -> pd.DataFrame:
    """A file that has gone or changed since the search keeps the stored digest, if there is one."""
    from speaker_platform.preparation.cache import check_audio

    checks = check_audio(clips, home)
    is_same_file = (checks["key"] == clips["key"]) & (checks["problem"] == "")
    return clips.assign(**{SOUND: checks["sound"].where(is_same_file, clips.get(SOUND))})


def _test_predictions(contender: Contender, clips: pd.DataFrame) -> pd.DataFrame:
    """By recording, which follows the audio whatever a corpus calls it."""
    if contender.record.test_of(contender.model.model) is None:
        raise PlatformError(f"{contender.label} was never scored on test; compare a search's winner instead")
    table = pd.read_parquet(contender.folder.predictions(contender.model.model, "test"))
    table = table.merge(clips[["utterance", "recording", "person"]], on="utterance")
    return table.drop_duplicates("recording").set_index("recording")


def _refuse_leak(tested: str, test: pd.DataFrame, trained: str, learned: pd.DataFrame, *, identifies: bool) -> None:
    """Speaker identification hears its test speakers by design, so there only a recording can leak."""
    test, learned = test[test["split"] == "test"], learned[learned["split"] != "test"]
    column = "recording" if identifies else "person"
    leaked = test[test[column].isin(learned[column])]
    if leaked.empty:
        return
    names = sorted(leaked["speaker"].unique())
    what = f"clips of {counted(len(names), 'speaker')}" if identifies else counted(len(names), "speaker")
    message = (
        f"the test set of {tested} holds {what} that {trained} was trained or chosen on ({some(names)}). "
        "Compare searches that have the same split by speaker."
    )
    if not leaked["person_by_audio"].isin(learned["person_by_audio"]).any():
        message += f" {UNRELATED_IDS_HINT}"
    raise PlatformError(message)


def _compare_task(task: str, first: pd.DataFrame, second: pd.DataFrame, both: str) -> dict[str, Any]:
    known = first[f"{task}_true"].notna() & second[f"{task}_true"].notna()
    first, second = first[known], second[known]
    truth = first[f"{task}_true"]
    if truth.empty or (truth != second[f"{task}_true"]).any():
        raise PlatformError(f"{both} give their test clips different labels for {task}")
    is_number = pd.api.types.is_float_dtype(truth)
    ours, theirs = (
        np.asarray((predicted - truth).abs() if is_number else predicted == truth, dtype=float)
        for predicted in (first[f"{task}_predicted"], second[f"{task}_predicted"])
    )
    interval = mean_interval(ours - theirs, first["person"])
    better = None
    if interval and (interval[0] > 0 or interval[1] < 0):
        a_is_better = ours.mean() < theirs.mean() if is_number else ours.mean() > theirs.mean()
        better = "a" if a_is_better else "b"
    return {
        "metric": "mae" if is_number else "accuracy",
        "a": ours.mean(),
        "b": theirs.mean(),
        "difference": (ours - theirs).mean(),
        "interval": interval,
        "better": better,
        "clips": len(first),
        "speakers": first["person"].nunique(),
    }

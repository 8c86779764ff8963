"""The default split: a supplied one is kept, and whatever it lacks is drawn from its training speakers."""

import pandas as pd

from speaker_platform.corpora.splits.strata import TEST_SHARE, VALIDATION_SHARE, deal
from speaker_platform.corpora.text import counted, some


def split_by_speaker(clips: pd.DataFrame, labels: pd.DataFrame, seed: int) -> tuple[pd.Series, list[str]]:
    """Each clip's split, and notes. `clips["split"]` is the supplied one, empty where there is none."""
    speakers, splits, notes = clips["speaker"], clips["split"], []
    for held_out in ("test", "validation"):
        splits = splits.mask((splits == "") & speakers.isin(speakers[splits == held_out].unique()), held_out)
    splits = splits.mask(splits == "", "train")
    if not (splits == "train").any():
        notes.append("The supplied split has no training speakers, so a new one was drawn.")
        splits = pd.Series("train", index=clips.index)
    if shared := on_both_sides(speakers[splits != "test"], splits[splits != "test"], "validation"):
        notes.append(
            f"The supplied split has {counted(len(shared), 'speaker')} in both train and validation "
            f"({some(shared)}), so validation was drawn again, by speaker."
        )
        splits = splits.mask(splits == "validation", "train")

    pool = splits == "train"
    quotas = _quotas(speakers[pool].nunique(), supplied=set(splits.unique()))
    if len(quotas) > 1:
        drawn = deal(labels[pool].groupby(speakers[pool]).first(), quotas, seed)
        splits = splits.mask(pool, speakers[pool].map(drawn))
    return splits, notes


def on_both_sides(speakers: pd.Series, splits: pd.Series, held_out: str) -> list[str]:
    inside = splits == held_out
    return sorted(set(speakers[inside].unique()) & set(speakers[~inside].unique()))


def _quotas(speakers: int, supplied: set[str]) -> dict[str, int]:
    quotas = {"train": speakers}
    for split, share in [("test", TEST_SHARE), ("validation", VALIDATION_SHARE)]:
        if split not in supplied and quotas["train"] > 1:
            quotas[split] = max(round(share * quotas["train"]), 1)
            quotas["train"] -= quotas[split]
    return quotas

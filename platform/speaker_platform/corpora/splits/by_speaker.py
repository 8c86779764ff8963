"""The default split, in which each speaker is on one side.

A supplied split is kept, and whatever it lacks is drawn from its training speakers. Speakers are dealt so that each
side gets its share of every label at once.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from speaker_platform.corpora.selection import hash_order
from speaker_platform.corpora.text import counted, some

TEST_SHARE = 0.2
# Of what test leaves.
VALIDATION_SHARE = 0.15
_BANDS = 5
_MISSING = -1

Stratum = tuple[int, int | None]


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
    """The speakers who have clips both in the split `held_out` and outside it."""
    inside = splits == held_out
    return sorted(set(speakers[inside].unique()) & set(speakers[~inside].unique()))


def _quotas(speakers: int, supplied: set[str]) -> dict[str, int]:
    quotas = {"train": speakers}
    for split, share in [("test", TEST_SHARE), ("validation", VALIDATION_SHARE)]:
        if split not in supplied and quotas["train"] > 1:
            quotas[split] = max(round(share * quotas["train"]), 1)
            quotas["train"] -= quotas[split]
    return quotas


def stratum_codes(labels: pd.DataFrame) -> pd.DataFrame:
    """A code for each class, or for each fifth of a number's range of ranks; -1 where missing."""
    codes = {
        name: np.ceil(values.rank(pct=True) * _BANDS).fillna(_MISSING).to_numpy(int)
        if values.dtype == float
        else pd.factorize(values, sort=True)[0]
        for name, values in labels.items()
    }
    return pd.DataFrame(codes, index=labels.index)


def deal(labels: pd.DataFrame, quotas: Mapping[str, int], seed: int) -> pd.Series:
    """A split for each row of `labels`, which is indexed by speaker; `quotas` sum to its length.

    Iterative stratification: speakers with the rarest labels go first, each to the split that is
    furthest behind on that speaker's labels. Before that, every class gets one speaker in train.
    """
    labels = labels.iloc[np.argsort(hash_order(labels.index, seed), kind="stable")].dropna(axis="columns", how="all")
    has_classes = [dtype != np.float64 for dtype in labels.dtypes]
    strata = [_strata(codes) for codes in stratum_codes(labels).to_numpy().tolist()]
    sizes = Counter(stratum for own in strata for stratum in own)
    order = sorted(range(len(labels)), key=lambda row: min((sizes[stratum] for stratum in strata[row]), default=0))
    dealer = _Dealer(quotas, sizes)
    splits = [""] * len(labels)
    # Commonest first, so that the few speakers with a rare label are not spent on anchoring common ones.
    for row in reversed(order):
        classes = [
            (column, code) for column, code in strata[row] if has_classes[column] and code not in (None, _MISSING)
        ]
        if dealer.room["train"] and any(not dealer.dealt[stratum]["train"] for stratum in classes):
            splits[row] = dealer.give(strata[row], "train")
    for row in order:
        if not splits[row]:
            splits[row] = dealer.give(strata[row], dealer.neediest(strata[row]))
    return pd.Series(splits, index=labels.index, dtype=str)


def _strata(codes: Sequence[int]) -> list[Stratum]:
    """(column, None) stands for having any label in that column."""
    return [*enumerate(codes), *((column, None) for column, code in enumerate(codes) if code != _MISSING)]


class _Dealer:
    """Counts what each split has been dealt of each stratum, and how much room it has left."""

    def __init__(self, quotas: Mapping[str, int], sizes: Mapping[Stratum, int]) -> None:
        self.room = dict(quotas)
        self.shares = {split: quota / sum(quotas.values()) for split, quota in quotas.items()}
        self.sizes = sizes
        self.dealt: dict[Stratum, dict[str, int]] = defaultdict(lambda: dict.fromkeys(quotas, 0))

    def give(self, strata: list[Stratum], split: str) -> str:
        self.room[split] -= 1
        for stratum in strata:
            self.dealt[stratum][split] += 1
        return split

    def neediest(self, strata: list[Stratum]) -> str:
        return max((split for split, room in self.room.items() if room), key=lambda split: self._need(strata, split))

    def _need(self, strata: list[Stratum], split: str) -> tuple[int, float]:
        """How many of these labels the split lacks altogether, and how far it is behind its share of these strata."""
        unlabelled, behind = 0, 0.0
        for stratum in strata:
            dealt = self.dealt[stratum]
            is_any_label = stratum[1] is None
            if is_any_label and not dealt[split]:
                unlabelled += 1
            behind += (self.shares[split] * (sum(dealt.values()) + 1) - dealt[split]) / self.sizes[stratum]
        return unlabelled, behind

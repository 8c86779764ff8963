"""Dealing speakers to splits so that each gets its share of every label at once."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from speaker_platform.corpora.shuffling import lots

TEST_SHARE = 0.2
# Of what test leaves.
VALIDATION_SHARE = 0.15
_BANDS = 5
_MISSING = -1

Stratum = tuple[int, int | None]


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
    labels = labels.iloc[np.argsort(lots(labels.index, seed), kind="stable")].dropna(axis="columns", how="all")
    has_classes = [dtype != np.float64 for dtype in labels.dtypes]
    strata = [_strata(codes) for codes in stratum_codes(labels).to_numpy().tolist()]
    sizes = Counter(stratum for own in strata for stratum in own)
    order = sorted(range(len(labels)), key=lambda row: min((sizes[stratum] for stratum in strata[row]), default=0))
    dealer = _Dealer(quotas, sizes)
    splits = [""] * len(labels)
    # Commonest first, so that the few speakers with a rare label are not spent on anchoring common ones.
    for row in reversed(order):
        classes = [(column, code) for column, code in strata[row] if has_classes[column] and code not in (None, -1)]
        if dealer.room["train"] and any(not dealer.dealt[stratum]["train"] for stratum in classes):
            splits[row] = dealer.give(strata[row], "train")
    for row in order:
        splits[row] = splits[row] or dealer.give(strata[row], dealer.neediest(strata[row]))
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
        unlabelled, behind = 0, 0.0
        for stratum in strata:
            dealt = self.dealt[stratum]
            unlabelled += stratum[1] is None and not dealt[split]
            behind += (self.shares[split] * (sum(dealt.values()) + 1) - dealt[split]) / self.sizes[stratum]
        return unlabelled, behind

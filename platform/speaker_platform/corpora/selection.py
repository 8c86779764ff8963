"""Choosing among a corpus's clips: filters, balanced classes and samples.

Every random choice depends on a seed and on names alone, never on file order, paths or library versions.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xxhash

from speaker_platform.corpora.age_groups import DEFAULT_AGE_GROUP, age_spans, parse_age_group
from speaker_platform.corpora.corpus import Corpus, leave_out, reason_where
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.tasks import common_classes
from speaker_platform.corpora.text import map_distinct, some
from speaker_platform.errors import PlatformError

_SHARES = {"train": 0.7, "validation": 0.1, "test": 0.2}


def hash_order(names: pd.Series | pd.Index, seed: int) -> np.ndarray:
    """A random number for each name, from a hash of it and the seed. Sorting by it shuffles."""
    draws = (xxhash.xxh3_64_intdigest(name.lower().encode(), seed) for name in names.tolist())
    return np.fromiter(draws, dtype=np.uint64, count=len(names))


def turns(clips: pd.DataFrame, groups: list[str], seed: int) -> pd.Series:
    """Each clip's place, from 0, in a shuffle of its group."""
    shuffled = clips[groups].iloc[np.argsort(hash_order(clips["utterance"], seed), kind="stable")]
    return shuffled.groupby(groups, sort=False).cumcount().reindex(clips.index)


def filter_clips(clips: pd.DataFrame, request: CorpusRequest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The clips of one source that pass the filters, and those left out."""
    reasons = pd.Series("", index=clips.index)
    for fails, reason in _filters(clips, request):
        reasons = reasons.mask(fails & (reasons == ""), reason)
    if most := request.max_clips_per_speaker:
        surplus = turns(clips[reasons == ""], ["speaker"], request.split_seed) >= most
        reasons = reasons.mask(surplus.reindex(clips.index, fill_value=False), f"over --max-clips-per-speaker {most}")
    return leave_out(clips, reasons)


def _filters(clips: pd.DataFrame, request: CorpusRequest) -> Iterator[tuple[pd.Series, str]]:
    for column, wanted in request.where.items():
        # A source without the column is untouched: --where language=english speaks of NISP alone.
        if column in clips:
            values = map_distinct(clips[column], _comparable)
            passes = values.isin([_comparable(value) for value in wanted])
            if not passes.any() and len(request.sources) == 1:
                known = some(sorted(set(values.unique()) - {""}), 10) or "no values"
                raise PlatformError(f"No clip has {column} {some(wanted)} (--where). The corpus has: {known}.")
            yield ~passes, f"not --where {column}={some(wanted, 10)}"
    if request.ages:
        youngest, oldest = request.ages
        least, greatest = age_spans(clips["age"], clips[DEFAULT_AGE_GROUP])
        yield ~((least >= youngest) & (greatest < oldest + 1)), f"not known to be within --ages {youngest}-{oldest}"


def _comparable(value: str | float) -> str:
    if isinstance(value, str):
        return parse_age_group(value)
    return "" if pd.isna(value) else f"{value:g}"


def balance_classes(clips: pd.DataFrame, request: CorpusRequest) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """Thin out large classes, taking from their most prolific speakers first. Test is left whole."""
    left_out = []
    for column, most in request.balance.items():
        if clips[column].dtype == float:
            raise PlatformError(f"--balance needs classes, and {column} is a number. For age, use age_group.")
        labels = map_distinct(clips[column], _comparable)
        pool = clips[["utterance", "speaker"]].assign(label=labels)[(clips["split"] != "test") & (labels != "")]
        sizes = pool["label"].value_counts()[list(common_classes(pool["label"], pool["speaker"], request))]
        if sizes.empty:
            raise PlatformError(f"--balance {column}: no class of {column} has enough speakers outside test.")
        most = most or int(sizes.quantile(0.5, interpolation="lower"))
        pool = pool.assign(
            turn=turns(pool, ["speaker", "label"], request.split_seed),
            order=hash_order(pool["utterance"], request.split_seed),
        )
        surplus = pool.sort_values(["turn", "order"]).groupby("label").cumcount() >= most
        clips, thinned = leave_out(clips, reason_where(surplus, f"over --balance {column}={most}"))
        left_out.append(thinned)
    return clips, left_out


def sample_of(corpus: Corpus, size: int) -> Corpus:
    """Of clips with a label, every speaker's first is taken before anyone's second."""
    seed, clips = corpus.request.split_seed, corpus.clips[corpus.labels.notna().any(axis=1)]
    order = pd.DataFrame(
        {"turn": turns(clips, ["split", "speaker"], seed), "order": hash_order(clips["utterance"], seed)}
    )
    clips = clips.loc[order.sort_values(["turn", "order"]).index]
    kept = clips[clips.groupby("split").cumcount() < clips["split"].map(_SHARES) * size]
    note = (
        f"To fit its time, this search uses a sample of {len(kept):,} of the {len(corpus.clips):,} clips, in every "
        "split. For all of them, run `platform prepare` first, or give a new search more --time."
    )
    return replace(corpus, clips=kept.sort_index().reset_index(drop=True), notes=(*corpus.notes, note))

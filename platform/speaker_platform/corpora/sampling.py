"""A part of a corpus that keeps its split and as many of its speakers as possible."""

from dataclasses import replace

import pandas as pd

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.shuffling import lots, turns

_SHARES = {"train": 0.7, "validation": 0.1, "test": 0.2}


def sample_of(corpus: Corpus, size: int) -> Corpus:
    """Of clips with a label, every speaker's first is taken before anyone's second."""
    seed, clips = corpus.request.split_seed, corpus.clips[corpus.labels.notna().any(axis=1)]
    order = pd.DataFrame({"turn": turns(clips, ["split", "speaker"], seed), "lot": lots(clips["utterance"], seed)})
    clips = clips.loc[order.sort_values(["turn", "lot"]).index]
    kept = clips[clips.groupby("split").cumcount() < clips["split"].map(_SHARES) * size]
    note = (
        f"To fit its time, this search uses a sample of {len(kept):,} of the {len(corpus.clips):,} clips, in every "
        "split. For all of them, run `platform prepare` first, or give a new search more --time."
    )
    return replace(corpus, clips=kept.sort_index().reset_index(drop=True), notes=(*corpus.notes, note))

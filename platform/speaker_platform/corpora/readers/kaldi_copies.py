"""Kaldi's augmented data: copies at another speed or with noise, listed under speaker IDs of their own."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from speaker_platform.corpora.corpus import PROBLEM, UNWANTED, reason_where
from speaker_platform.corpora.speakers import without_speed_mark
from speaker_platform.corpora.text import counted, map_distinct, some

# The utterance that a clip was made from, as utt2uniq gives it.
ORIGINAL = "copy_of"


def join_copies(clips: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Every copy under its original's speaker, so that both lie on one side of the split; and notes."""
    if ORIGINAL not in clips and not clips["utterance"].str.contains(r"sp\d\.\d").any():
        return clips, []
    unmarked = map_distinct(clips["utterance"], without_speed_mark)
    originals = clips[ORIGINAL].mask(clips[ORIGINAL] == "").fillna(unmarked) if ORIGINAL in clips else unmarked
    is_copy = originals != clips["utterance"]
    if not is_copy.any():
        return clips.drop(columns=ORIGINAL, errors="ignore"), []

    speakers = clips["speaker"].fillna("")
    named = speakers != ""
    people = speakers.mask(named, _people(speakers[named], originals[named], is_copy[named]))
    # Most copies are pipes that were not run. With the original in hand, nothing is wrong with the corpus.
    is_sound = clips[PROBLEM] == ""
    spare = is_copy & ~is_sound & originals.isin(clips["utterance"][is_sound & ~is_copy].unique())
    reasons = reason_where(spare, "an altered copy of another clip; ").where(~spare, lambda text: text + clips[PROBLEM])
    renamed = sorted(speakers[people != speakers].unique())
    notes = [f"Altered copies count as their originals' speakers: {counted(len(renamed), 'ID')} ({some(renamed)})."]
    return clips.assign(speaker=people, **{ORIGINAL: originals, UNWANTED: reasons}), notes if renamed else []


def _people(speakers: pd.Series, originals: pd.Series, is_copy: pd.Series) -> pd.Series:
    """Speakers who share an original are one person, who is called by the ID on an original if there is any."""
    codes, names = pd.factorize(speakers)
    first_with_original = pd.Series(codes, index=speakers.index).groupby(originals).transform("first")
    links = coo_array((np.ones(len(codes)), (codes, first_with_original)), shape=(len(names), len(names)))
    person = connected_components(links, directed=False)[1][codes]
    ranked = pd.DataFrame({"person": person, "is_copy": is_copy, "name": map_distinct(speakers, without_speed_mark)})
    called = ranked.drop_duplicates().sort_values(["is_copy", "name"]).groupby("person")["name"].first()
    return called[person].set_axis(speakers.index)

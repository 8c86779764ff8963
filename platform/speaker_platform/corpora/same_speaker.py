"""The one definition of "the same speaker", which splits, folds, `--test-on`, `score` and `compare` all use.

Two clips are by the same speaker if any chain of these joins them:

- They have the same ID in one corpus.
- They are the same recording: the same decoded samples, whatever the file's name and format.
- They have equal IDs in two corpora, unless the user has said that those IDs are unrelated. Two different public
  corpora are known to have unrelated IDs. A table or a Kaldi folder can list anybody.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from speaker_platform.corpora.corpus import LISTED_SPEAKER, SOUND, Corpus
from speaker_platform.corpora.readers import READERS
from speaker_platform.corpora.speakers import without_any_mark, without_speed_mark
from speaker_platform.corpora.text import fold, without_zero_decimals

UNRELATED_IDS_HINT = "If equal IDs are different people, pass --unrelated-speaker-ids."
# Readers of a format, not of one corpus.
_GENERAL_READERS = ("csv", "kaldi")
# What an ID is compared on: who listed it, who first named it, and digests of it with and without a copy's mark.
_ID_PARTS = ["_reader", "_origin", "_id", "_unmarked_id"]
# 64 bits, of digests of IDs and of audio. Among a million clips, two collide once in thirty million corpora.
_DIGEST_LENGTH = 16


class Listing(NamedTuple):
    """A corpus's clips, and the readers that listed them. Until the audio has been checked, only IDs join clips."""

    clips: pd.DataFrame
    readers: tuple[str, ...]

    @classmethod
    def of(cls, corpus: Corpus) -> "Listing":
        return cls(corpus.clips, corpus.request.sources)

    @property
    def ids(self) -> pd.Series:
        """Each clip's speaker as the corpus lists it, before any were joined."""
        return self.clips.get(LISTED_SPEAKER, self.clips["speaker"])

    def anonymous_clips(self) -> pd.DataFrame:
        """All that tells whether another clip is by one of these speakers, with no ID, path or label in it."""
        speakers = pd.factorize(self.clips["speaker"])[0]
        return pd.concat([_audio_digests(self), _id_parts(self)], axis=1).assign(speaker=speakers)

    @classmethod
    def of_anonymous(cls, clips: pd.DataFrame) -> "Listing":
        return cls(clips, tuple(clips["_reader"].unique()))


def number_recordings(*listings: Listing) -> list[np.ndarray]:
    """For each listing, a number per clip. Clips with equal numbers are the same recording."""
    return _join(listings, _audio_links(listings))


def number_speakers(*listings: Listing, unrelated_ids: bool) -> list[np.ndarray]:
    """For each listing, a number per clip. Clips with equal numbers are by the same speaker."""
    # Interleaved, so that no two listings share a number.
    own_ids = [pd.factorize(each.clips["speaker"])[0] * len(listings) + place for place, each in enumerate(listings)]
    links = [np.concatenate(own_ids), *_audio_links(listings)]
    if not unrelated_ids and sum(len(each.readers) for each in listings) > 1:
        links.append(_equal_ids(listings))
    return _join(listings, links)


def _audio_links(listings: Sequence[Listing]) -> list[pd.Series]:
    audio = pd.concat(map(_audio_digests, listings))
    return [audio["key"], audio[SOUND]]


def _audio_digests(listing: Listing) -> pd.DataFrame:
    """A clip's `key` follows its file's bytes, which still tell copies apart where its samples are not known."""
    audio = listing.clips.reindex(columns=["key", SOUND]).astype("string")
    return pd.DataFrame({name: audio[name].str[:_DIGEST_LENGTH] for name in audio})


def _equal_ids(listings: Sequence[Listing]) -> pd.Series:
    """Per clip, a name that it shares with clips of another corpus, or nothing."""
    clips = pd.concat(_id_parts(each).assign(listing=place) for place, each in enumerate(listings))
    speakers = clips.drop_duplicates(ignore_index=True)
    origins, unmarked = speakers["_origin"], speakers["_unmarked_id"]
    ids = unmarked.where(unmarked.isin(speakers["_id"]), speakers["_id"])
    could_be_anybody = origins.isin(_GENERAL_READERS).groupby(ids).transform("any")
    names = ids.where(could_be_anybody, origins + "/" + ids)
    corpus_numbers = speakers.groupby(["listing", "_reader"]).ngroup()
    is_shared = corpus_numbers.groupby(names).transform("nunique") > 1
    return clips.merge(speakers.assign(name=names.where(is_shared)), how="left")["name"]


def _id_parts(listing: Listing) -> pd.DataFrame:
    clips = listing.clips
    if _ID_PARTS[0] in clips:
        return clips[_ID_PARTS]
    readers = clips["source"] if len(listing.readers) > 1 else listing.readers[0]
    listed = pd.DataFrame({"_reader": readers, "listed": listing.ids})
    rows = []
    for reader, name in listed.drop_duplicates().itertuples(index=False):
        origin, plain = _origin_and_id(reader, name)
        rows.append((name, reader, origin, _digest(without_speed_mark(plain)), _digest(without_any_mark(plain))))
    parts = pd.DataFrame(rows, columns=["listed", *_ID_PARTS], dtype=str)
    return listed.merge(parts, how="left")[_ID_PARTS].set_axis(clips.index)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:_DIGEST_LENGTH]


def _origin_and_id(reader: str, listed: str) -> tuple[str, str]:
    """The reader that first named a speaker, and the ID in a spelling that survives other tools.

    Joined corpora, and manifests of them, put the reader's name before each ID. A spreadsheet turns 007 into 7.
    """
    *prefixes, name = fold(listed).split("/")
    while prefixes and prefixes[0] in READERS:
        reader = prefixes.pop(0)
    name = without_zero_decimals("/".join([*prefixes, name]))
    if name.isdecimal():
        name = name.lstrip("0") or "0"
    return reader, name


def _join(listings: Sequence[Listing], links: Iterable[pd.Series | np.ndarray]) -> list[np.ndarray]:
    """Each of `links` has a value for every clip, and joins the clips whose values are equal and not missing."""
    sizes = [len(each.clips) for each in listings]
    clips, firsts = [], []
    for values in links:
        codes = pd.factorize(values)[0]
        known = np.flatnonzero(codes >= 0)
        first_with_code = known[np.unique(codes[known], return_index=True)[1]]
        clips.append(known)
        firsts.append(first_with_code[codes[known]])
    edges = (np.concatenate(clips), np.concatenate(firsts))
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(sum(sizes), sum(sizes)))
    numbers = connected_components(graph, directed=False)[1]
    return np.split(numbers, np.cumsum(sizes)[:-1])

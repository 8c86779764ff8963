"""The corpora of `--test-on`: reading and naming them, and leaving out what the model has heard."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.heard import HeardClips, NothingUnseen, without_heard  # noqa: F401
from speaker_platform.corpora.loading import load_test_corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.same_speaker import Listing
from speaker_platform.corpora.text import some
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.preparation.embeddings import embedding_width, require_input
from speaker_platform.record.state import SearchRecord

_LONGEST_NAME = 80


def read_asked(requests: Sequence[CorpusRequest], own: Corpus, home: Home) -> list[Corpus]:
    """Refuses now, and not after the trials, a corpus whose IDs already show that it has nobody to score."""
    others = [_read(request, own, home) for request in requests]
    for other in others:
        unheard_part(other, own)
    return others


def read_again(requests: Sequence[CorpusRequest], own: Corpus, home: Home) -> tuple[list[Corpus], list[str]]:
    """Those of an earlier command that can still be read, and a note on each other. None may block a resume."""
    others, notes = [], []
    for request in requests:
        try:
            others.append(_read(request, own, home))
        except PlatformError as error:
            notes.append(f"An earlier corpus to test on is dropped. {error}")
    return others, notes


def _read(request: CorpusRequest, own: Corpus, home: Home) -> Corpus:
    """With the tasks, classes and age groups of the search's own corpus, but none of its options for reading.

    Another corpus may use the same codes and columns for other things, which would silently spoil its labels.
    """
    request = request.model_copy(update={"age_groups": own.request.age_groups})
    try:
        other = load_test_corpus(request, home, own.tasks, own.classes)
        require_input(other, embedding_width(own, home), home)
        return other
    except PlatformError as error:
        raise PlatformError(
            f"--test-on {request.name}: {error}\nCorpus options apply only to the corpus that is searched. If this one "
            "needs any, give them to `platform corpus` with --manifest FILE.csv, and pass --test-on csv=FILE.csv."
        ) from error


def locations(corpus: Corpus) -> dict[str, str]:
    return {source: str(path) for source, path in corpus.request.data.items()}


def with_distinct_names(corpora: Sequence[Corpus], record: SearchRecord | None) -> list[Corpus]:
    """Scores are stored by name, so no two corpora of a search may share one, in this command or across several."""
    distinct = list({str(locations(corpus)): corpus for corpus in corpora}.values())
    earlier = [test for test in record.tests if test.corpus and test.data] if record else []
    # In lower case, since each becomes part of a file's name.
    taken = {test.corpus.lower() for test in earlier}
    wanted = Counter(corpus.name.lower() for corpus in distinct)
    named = []
    for corpus in distinct:
        name = next((test.corpus for test in earlier if test.data == locations(corpus)), None)
        if name is None:
            candidates = _names_for(corpus, is_ambiguous=wanted[corpus.name.lower()] > 1)
            name = next(each for each in candidates if each.lower() not in taken)
            taken.add(name.lower())
        note = f"Scores on {some(corpus.request.data.values())} go by the name {name}."
        named.append(corpus if name == corpus.name else replace(corpus, name=name, notes=(*corpus.notes, note)))
    return named


def _names_for(corpus: Corpus, *, is_ambiguous: bool) -> Iterator[str]:
    """Its own name, then that with the table's or folder's, then with a number too."""
    if not is_ambiguous:
        yield corpus.name
    path = next(iter(corpus.request.data.values()))
    place = path.parent.name if path.is_dir() and path.name == corpus.name else path.stem
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", f"{corpus.name}-{place}")[:_LONGEST_NAME].strip("-")
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))


def unheard_part(other: Corpus, own: Corpus) -> Corpus:
    """`other` with only the speakers whom `own` has in neither training nor validation, and a note on the rest."""
    return without_heard(other, HeardClips.of(Listing.of(own)), "--test-on")

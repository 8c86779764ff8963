"""Whether a corpus's clips are what a model reads: audio, or precomputed embeddings of one width."""

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.preparation.cache import check_audio


def embedding_width(corpus: Corpus, home: Home) -> int:
    """0 for audio. Embeddings are checked first, which is quick and is kept in the cache."""
    if corpus.holds_embeddings and not corpus.embedding_width:
        corpus = keep_usable(corpus, check_audio(corpus.clips, home))
    return corpus.embedding_width


def require_input(corpus: Corpus, models_width: int, home: Home) -> None:
    """`models_width` is that of the embeddings that the model reads, or 0 if it reads audio."""
    width = embedding_width(corpus, home)
    if width != models_width:
        raise PlatformError(f"its clips are {_described(width)}, and the model reads {_described(models_width)}.")


def _described(width: int) -> str:
    return f"embeddings of {width:,} values" if width else "audio"

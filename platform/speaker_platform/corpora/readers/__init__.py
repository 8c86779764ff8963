"""One file per corpus, and one line here."""

from speaker_platform.corpora.readers import kaldi, timit
from speaker_platform.corpora.readers.reader import Reader

READERS: dict[str, Reader] = {
    "demo": timit.READER,
    "kaldi": kaldi.READER,
    "timit": timit.READER,
}

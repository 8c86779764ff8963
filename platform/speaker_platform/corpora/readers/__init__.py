"""One file per corpus, and one line here."""

from speaker_platform.corpora.readers import commonvoice, gmu, kaldi, nisp, own_table, timit, vctk, voxceleb1
from speaker_platform.corpora.readers.reader import Reader

READERS: dict[str, Reader] = {
    "commonvoice": commonvoice.READER,
    "csv": own_table.READER,
    "demo": timit.READER,
    "gmu": gmu.READER,
    "kaldi": kaldi.READER,
    "nisp": nisp.READER,
    "timit": timit.READER,
    "vctk": vctk.READER,
    "voxceleb1": voxceleb1.READER,
}

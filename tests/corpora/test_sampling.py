from speaker_platform.corpora.loading import load_corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.selection import sample_of
from speaker_platform.home import Home


def test_sample_keeps_every_speaker_and_their_split(tmp_path):
    corpus = load_corpus(CorpusRequest(name="demo", demo_speakers=30, demo_clips=6), Home(tmp_path), ["age"])
    sample = sample_of(corpus, 60)
    assert sample.clips["split"].value_counts().to_dict() == {"train": 42, "test": 12, "validation": 6}
    assert sample.clips.groupby("speaker")["split"].first().equals(corpus.clips.groupby("speaker")["split"].first())
    assert sample.clips.equals(sample_of(corpus, 60).clips)
    assert "60 of the 180 clips" in sample.notes[-1]

import pytest

from corpora import layouts
from speaker_platform.corpora.loading import load_corpus, load_test_corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.errors import PlatformError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folders = {}
    for layout in (layouts.timit_upper, layouts.vctk_092, layouts.nisp, layouts.gmu):
        folders[layouts.reader_of(layout)] = folder = tmp_path_factory.mktemp("source")
        layout(folder)
    return folders


def test_sources_keep_their_own_split_and_share_one_vocabulary(data, home, load):
    corpus = load_corpus(CorpusRequest(name="timit+vctk+nisp+gmu", data=data), home)
    assert (corpus.name, corpus.tasks) == ("timit-vctk-nisp-gmu", ("age", "gender"))
    assert corpus.clips["speaker"].nunique() == 80
    assert set(corpus.clips["accent"]) == {"united states", "new zealand", "hindi", "malayalam", "ga'anda"}
    for name, folder in data.items():
        assert (
            corpus.clips["split"][corpus.clips["source"] == name].tolist() == load(name, folder).clips["split"].tolist()
        )


def test_the_combined_corpus_papers_selection(data, home):
    selection = {"where": {"language": ["English"]}, "vctk_mic": 2, "ages": (10, 37), "balance": {"age_group": 40}}
    request = CorpusRequest(name="timit+vctk+nisp+gmu", data=data, **selection)
    assert CorpusRequest.model_validate_json(request.model_dump_json()) == request
    clips = load_corpus(request, home).clips
    assert set(clips["language"].dropna()) == {"english"}
    assert clips["source"].nunique() == 4
    assert not clips["path"].str.contains("mic1|synthesized").any()
    assert round(clips["age"].max()) == 37
    assert clips.query("split != 'test'")["age_group"].value_counts().to_dict() == {"twenties": 40, "thirties": 40}


def test_balancing_thins_large_classes_without_losing_speakers_or_test_clips(table, load_table):
    table = table.assign(accent=["a"] * 30 + ["b"] * 15 + ["a"] * 15, split=["train"] * 45 + ["test"] * 15)
    clips = load_table(table, balance={"accent": None}).clips
    assert clips.groupby([clips["split"] == "test", "accent"]).size().tolist() == [15, 15, 15]
    assert clips["speaker"].nunique() == 20


def test_prolific_speakers_are_capped(table, load_table):
    corpus = load_table(table, max_clips_per_speaker=2)
    assert (set(corpus.clips["speaker"].value_counts()), len(corpus.left_out)) == ({2}, 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"langauge": ["x"]}}, "has no langauge"),
        ({"where": {"gender": ["x"]}}, "The corpus has: female, male"),
        ({"ages": (90, 99)}, "leave nothing"),
        ({"balance": {"age": None}}, "use age_group"),
    ],
)
def test_a_selection_that_cannot_be_meant_is_refused(table, load_table, options, message):
    with pytest.raises(PlatformError, match=message):
        load_table(table, **options)


def test_a_corpus_to_test_on_is_all_test(data, home):
    request = CorpusRequest(name="vctk", data={"vctk": data["vctk"]})
    corpus = load_test_corpus(request, home, ["gender", "height", "mood"])
    assert (set(corpus.clips["split"]), corpus.tasks) == ({"test"}, ("gender",))
    with pytest.raises(PlatformError, match="no labels for height"):
        load_test_corpus(request, home, ["height"])


def test_a_corpus_to_test_on_is_read_as_the_model_knows_its_labels(data, home):
    def labels(name, task, classes):
        return load_test_corpus(CorpusRequest(name=name, data={name: data[name]}), home, [task], classes).labels[task]

    assert set(labels("timit", "accent", {"accent": ["england", "united states"]})) == {"united states"}
    assert set(labels("timit", "accent", {"accent": ["northern", "western"]})) == {"new england", "northern"}
    assert set(labels("nisp", "shoulder_size", {})) == {40.0}
    assert set(labels("nisp", "shoulder_size", {"shoulder_size": ["38", "40"]})) == {"40"}

"""Tables whose clips are precomputed embeddings. The vectors are random."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speaker_platform.corpora.listing import read_listing
from speaker_platform.corpora.manifest import left_out_with_places, manifest, write_csv
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.errors import PlatformError
from speaker_platform.preparation.cache import check_audio
from speaker_trainers.features.embeddings import UnusableEmbedding, read_embedding

WIDTH = 24
VECTORS = np.random.default_rng(0).normal(size=(60, WIDTH)).astype(np.float32)


def npy_paths(table, root, column="embedding"):
    for row, vector in enumerate(VECTORS):
        np.save(root / f"{row}.npy", vector)
    table.assign(**{column: [f"{row}.npy" for row in range(len(VECTORS))]}).to_csv(root / "clips.csv", index=False)


def parquet(table, root, column="embedding", arrays=None):
    arrays = pa.array(VECTORS.tolist()) if arrays is None else arrays
    pq.write_table(pa.Table.from_pandas(table).append_column(column, arrays), root / "clips.parquet")


FORMS = {
    "npy paths": npy_paths,
    "npy paths under path": lambda table, root: npy_paths(table, root, "path"),
    "Parquet lists": parquet,
    "Parquet tensors": lambda table, root: parquet(
        table, root, "XVector", pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS[:, None])
    ),
    "JSON Lines": lambda table, root: table.assign(embedding=VECTORS.tolist()).to_json(
        root / "clips.jsonl", orient="records", lines=True
    ),
    "CSV of Python's lists": lambda table, root: table.assign(emb=VECTORS.tolist()).to_csv(root / "clips.csv"),
    "CSV of NumPy's arrays": lambda table, root: table.assign(emb=list(VECTORS)).to_csv(root / "clips.csv"),
}


@pytest.fixture
def labels(table):
    """With the times that each embedding was taken from."""
    return table.drop(columns="path").assign(row=range(len(table)), start=1.5, end=4)


@pytest.fixture
def usable(load, root, home):
    def usable(path=root, **options):
        corpus = load("csv", path, **options)
        return keep_usable(corpus, check_audio(corpus.clips, home))

    return usable


def assert_has_the_vectors(corpus):
    assert corpus.holds_embeddings and corpus.embedding_width == WIDTH and len(corpus.clips) == len(VECTORS)
    found = np.concatenate([read_embedding(Path(path)) for path in corpus.clips["path"]])
    np.testing.assert_allclose(found, VECTORS[corpus.clips["row"].astype(int)], rtol=2e-3)


@pytest.mark.parametrize("form", FORMS)
def test_each_row_gets_its_own_vector_and_a_manifest_reads_back(form, labels, root, usable, tmp_path):
    FORMS[form](labels, root)
    corpus = usable()
    assert_has_the_vectors(corpus)
    assert corpus.clips["start"].isna().all()
    write_csv(manifest(corpus), tmp_path / "all.csv")
    assert_has_the_vectors(usable(tmp_path / "all.csv"))


@pytest.mark.parametrize("write", [npy_paths, parquet])
def test_audio_goes_first_unless_the_embeddings_are_asked_for(write, table, root, load, usable, home):
    write(table.assign(row=range(len(table))), root)
    assert not load("csv", root).holds_embeddings
    assert_has_the_vectors(usable(column={"path": "embedding"}))
    (file,) = root.glob("clips.*")
    assert read_listing(file, home)["path"].str.endswith(".wav").all()
    assert read_listing(file, home, wants_embeddings=True)["path"].str.endswith(".npy").all()


def test_arrays_of_any_name_can_be_chosen(labels, root, load, usable):
    parquet(labels, root, "ecapa")
    with pytest.raises(PlatformError, match="no column named path"):
        load("csv", root)
    assert_has_the_vectors(usable(column={"path": "ecapa"}))


def test_faulty_files_are_left_out_with_their_reasons(labels, root, usable):
    npy_paths(labels, root)
    np.save(root / "0.npy", VECTORS[0, :20])
    np.save(root / "3.npy", VECTORS[:5])
    np.save(root / "6.npy", np.full(WIDTH, np.nan))
    np.save(root / "9.npy", np.zeros(WIDTH))
    np.save(root / "12.npy", np.full(WIDTH, 1e6))
    np.save(root / "15.npy", np.array([{"a": 1}]), allow_pickle=True)
    (root / "18.npy").write_bytes((root / "18.npy").read_bytes()[:-3])
    (root / "21.npy").unlink()
    np.save(root / "24.npy", VECTORS[24].astype(">f8")[None, None])
    corpus = usable()
    assert dict(zip(corpus.left_out["utterance"], corpus.left_out["reason"], strict=True)) == {
        "0.npy": "20 values where most have 24",
        "3.npy": "several vectors (give each clip one, such as the mean of its frames)",
        "6.npy": "non-finite values",
        "9.npy": "all zeros",
        "12.npy": "values beyond 65,504 (scale the embeddings down)",
        "15.npy": "not an array of numbers",
        "18.npy": "truncated",
        "21.npy": "missing",
    }
    assert any("8 clips with unusable embeddings" in note for note in corpus.notes)


def test_faulty_cells_are_left_out_with_their_lines(labels, root, usable):
    records = labels.assign(embedding=VECTORS.tolist()).to_dict("records")
    for row, cell in {0: None, 3: [], 6: ["a", "b"], 9: [[1, 2], [3]], 12: [1, None]}.items():
        records[row]["embedding"] = cell
    (root / "clips.jsonl").write_text("\n".join(map(json.dumps, records)))
    left_out = left_out_with_places(usable())
    assert dict(zip(left_out["place"].str.rpartition(" ")[2], left_out["reason"], strict=True)) == {
        "1": "no embedding",
        "4": "no vector",
        "7": "not an array of numbers",
        "10": "not an array of numbers",
        "13": "non-finite values",
    }


def test_arrays_that_numpy_shortened_are_refused(labels, root, usable):
    labels.assign(embedding=list(np.tile(VECTORS, 50))).to_csv(root / "clips.csv")
    with pytest.raises(PlatformError, match=r"60 of the 60 clips .* not an array of numbers.* one vector"):
        usable()


def test_a_changed_table_is_unpacked_again(labels, root, usable):
    parquet(labels, root, arrays=pa.array(VECTORS[::-1].tolist()))
    usable()
    parquet(labels, root)
    assert_has_the_vectors(usable())


@given(st.integers(0, 140), st.binary(min_size=1, max_size=6))
def test_a_damaged_file_gives_a_vector_or_a_reason(tmp_path_factory, place, damage):
    np.save(content := io.BytesIO(), VECTORS[0])
    content.seek(place)
    content.write(damage)
    (file := tmp_path_factory.getbasetemp() / "damaged.npy").write_bytes(content.getvalue())
    try:
        embedding = read_embedding(file)
    except UnusableEmbedding as reason:
        assert str(reason)
    else:
        assert embedding.dtype == np.float16 and len(embedding) == 1 and np.isfinite(embedding).all()

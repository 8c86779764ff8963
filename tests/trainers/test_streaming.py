import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from speaker_trainers.features import ragged as ragged_module
from speaker_trainers.features.ragged import FrameFile, Ragged
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from trainers.planted import BINS, ROWS, fold_of, job_of, planted_corpus, store_of, train

CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)


def store_on_disk(folder, **options):
    """A file for every two clips."""
    files = [FrameFile(folder / f"{number}.frames", BINS) for number in range(ROWS // 2)]
    for file, first, second in zip(files, CLIPS[::2], CLIPS[1::2], strict=True):
        file.path.write_bytes(first.tobytes() + second.tobytes())
    lengths, rows = np.array([len(clip) for clip in CLIPS]), np.arange(ROWS)
    ragged = Ragged(files, rows // 2, np.roll(lengths, 1) * (rows % 2), lengths)
    return FrameStore(lambda extraction: ragged, torch.device("cpu"), **options)


@pytest.mark.parametrize("backbone", ["mlp", "cnn"])
def test_training_from_files_equals_training_from_memory(backbone, tmp_path):
    job = job_of(backbone, training={"epochs": 3})
    (streamed,), (held,) = (train([job], FOLD, store) for store in (store_on_disk(tmp_path), store_of(CLIPS)))
    assert streamed["curve"] == held["curve"] and streamed["weights"] == held["weights"]


@pytest.mark.skipif(not ragged_module._CAN_ADVISE, reason="needs posix_fadvise")
def test_most_clips_are_asked_for_before_they_are_read(tmp_path, monkeypatch):
    asked, reads, pread = set(), [], os.pread
    monkeypatch.setattr(os, "posix_fadvise", lambda file, start, size, advice: asked.add((file, start, size)))

    def read(file, size, start):
        reads.append((file, start, size) in asked)
        asked.discard((file, start, size))
        return pread(file, size, start)

    monkeypatch.setattr(os, "pread", read)
    train([job_of("cnn", training={"epochs": 6, "batch_size": 4})], FOLD, store_on_disk(tmp_path))
    assert np.mean(reads) > 0.6


def test_summaries_are_kept_only_within_the_memory_budget(tmp_path, monkeypatch):
    kept, keep = [], Inputs.keep

    def spy(inputs, windows):
        kept.append((yield from keep(inputs, windows)))
        return kept[-1]

    monkeypatch.setattr(Inputs, "keep", spy)
    job = job_of("mlp", length={"crop": "right"})
    (ample,) = train([job], FOLD, store_on_disk(tmp_path))
    unlimited, kept[:] = sum(part.nbytes for each in kept for part in each), []
    (tight,) = train([job], FOLD, store_on_disk(tmp_path, memory=unlimited * 0.6))
    assert 0 < sum(part.nbytes for each in filter(None, kept) for part in each) <= unlimited * 0.6
    assert tight["curve"][-1]["age_mae"] == pytest.approx(ample["curve"][-1]["age_mae"], abs=0.05)


def test_threads_read_the_right_files_while_others_close_them(tmp_path, monkeypatch):
    ragged, pread = store_on_disk(tmp_path)[None].ragged, os.pread

    def read_after_an_eviction(*given):
        ragged_module._opened.cache_clear()
        return pread(*given)

    monkeypatch.setattr(os, "pread", read_after_an_eviction)
    with ThreadPoolExecutor(4) as threads:
        for found, clip in zip(threads.map(ragged.__getitem__, range(ROWS)), CLIPS, strict=True):
            np.testing.assert_array_equal(found, clip)


def test_a_file_cut_short_is_named(tmp_path):
    store = store_on_disk(tmp_path)
    (tmp_path / "3.frames").write_bytes(b"")
    (result,) = train([job_of("cnn")], FOLD, store)
    assert issubclass(result["error"].kind, OSError) and "3.frames" in str(result["error"])

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.corpora.demo import generate_demo
from speaker_platform.corpora.locations import locate
from speaker_platform.corpora.manifest import manifest, write_csv
from speaker_platform.corpora.request import CorpusRequest
from speaker_trainers.audio.decoding import decode


def test_the_demo_is_generated_once_and_is_synthetic_through_any_reader(home, load, root):
    request = CorpusRequest(name="demo", demo_speakers=20, demo_clips=1)
    with ThreadPoolExecutor(2) as threads:
        (folder,) = set(threads.map(lambda _: locate(request, home).data["demo"], range(2)))
    corpus = load("timit", folder)
    assert (corpus.synthetic, corpus.tasks, len(corpus.clips)) == (True, ("age", "gender", "accent"), 20)
    write_csv(manifest(corpus), root / "clips.csv")
    assert load("csv", root).synthetic


def test_a_seed_fixes_the_voices(tmp_path):
    def sound(name, seed):
        generate_demo(tmp_path / name, speakers=1, clips_per_speaker=1, seed=seed)
        return (tmp_path / name / "TRAIN/DR1/MAAA0/SX1.WAV").read_bytes()

    assert sound("a", 0) == sound("b", 0) != sound("c", 1)


def test_labels_can_be_heard_in_unseen_voices(load, root):
    generate_demo(root, speakers=160, clips_per_speaker=1)
    clips = load("timit", root).clips
    spectra = []
    for path in clips["path"]:
        frames = np.lib.stride_tricks.sliding_window_view(decode(Path(path)).samples, 512)[::256] * np.hanning(512)
        spectra.append(np.log(np.mean(np.abs(np.fft.rfft(frames)) ** 2, axis=0)))
    spectra, train = np.array(spectra) - np.mean(spectra, axis=0), (clips["split"] != "test").to_numpy()

    def ridge(targets):
        mean = targets[train].mean(axis=0)
        weights = np.linalg.solve(spectra[train].T @ spectra[train] + 30 * np.eye(257), spectra[train].T)
        return spectra[~train] @ weights @ (targets[train] - mean) + mean

    ages = clips["age"].to_numpy()
    assert np.abs(ridge(ages) - ages[~train]).mean() < 0.6 * np.abs(np.median(ages[train]) - ages[~train]).mean()
    for task, least in [("gender", 0.9), ("accent", 0.4)]:
        classes = pd.get_dummies(clips[task]).to_numpy(float)
        assert np.mean(ridge(classes).argmax(axis=1) == classes[~train].argmax(axis=1)) > least

"""Writes the sample of a new format: `python tests/stored/make.py tests/stored/format-N`. Never rewrite an old one.

Run it in an empty folder whose path may be published, such as /home/user: the sample records that path.
Its speech is synthetic, and its encoder has random weights.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from commands import Platform
from stored.samples import VOICE
from trainers.tiny_weights import tiny_encoder

CORPUS = ["demo", "--demo-speakers", 30, "--demo-clips", 2, "--cpus", 1]
NETWORKS = """\
search: {finalists: 2}
features: {mel_bins: 16, mfcc_count: 8}
length: {seconds: 1}
model: {width: 8, layers: 1}
training: {epochs: 12, learning_rate: {log_uniform: [1e-2, 1e-1]}}
one_of:
  mlp: {}
  cnn_lstm: {model: {backbone: cnn_lstm}}
"""
HEADS = """\
audio: {speech_only: true, normalize_level: true}
augmentation: {views: true}
features: {kind: encoder, encoder: ./encoder}
model: {width: 8, layers: 1}
training: {epochs: 30, learning_rate: {log_uniform: [1e-2, 5e-2]}, components: {choice: [16, 0]}}
"""


def make(sample):
    platform = Platform(Path.cwd())
    tiny_encoder(platform.folder / "encoder", "wav2vec2")
    platform.run(
        "search", *CORPUS, "--space", platform.write("networks.yaml", NETWORKS), "--trials", 4, "--name", "stored"
    )
    heads = ["--space", platform.write("heads.yaml", HEADS), "--tasks", "age,gender", "--model-name", "heads"]
    platform.run("search", *CORPUS, *heads, "--trials", 2, "--name", "heads")
    models = platform.json("models")
    expected = {
        "searches": platform.json("status"),
        "models": models,
        "predictions": {each["uri"]: platform.json("predict", each["uri"], VOICE)[0] for each in models},
    }
    for prediction in expected["predictions"].values():
        del prediction["path"]

    # These are made again when they are needed.
    for folder in (platform.home.cache, platform.home.corpora):
        shutil.rmtree(folder)
    for log in platform.home.root.rglob("*.log"):
        log.unlink()
    sample.mkdir()
    (sample / "expected.json").write_text(json.dumps(expected) + "\n")
    with tarfile.open(sample / "files.tar.xz", "w:xz") as archive:
        for name in ("home", "encoder"):
            archive.add(name)


if __name__ == "__main__":
    make(Path(sys.argv[1]))

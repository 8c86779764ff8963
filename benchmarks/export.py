"""Size, latency and change in test scores of a search's exported model: export.py SEARCH FILE.onnx [--clips N]"""

import argparse
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

from speaker_platform.api import load
from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_trainers.audio.decoding import Audio, decode
from speaker_trainers.audio.made_up import made_up_voice
from speaker_trainers.audio.speech import find_speech
from speaker_trainers.inference.exported import RATE, ExportedModel, waveform_of
from speaker_trainers.inference.timing import time_model
from speaker_trainers.tasks.constraints import Latency


def milliseconds(model, samples):
    """The CPU time for one clip, which is new each time so that its speech is looked for again."""
    start = time.process_time()
    model.outputs([Audio(samples.copy(), RATE)])
    return 1000 * (time.process_time() - start)


def side_by_side(exported, profiler, samples):
    """Medians for the export, torch as it is served, and torch in float32. They take turns, to share any noise."""
    rounds = []
    for _ in range(31):
        own, usual = milliseconds(exported, samples), milliseconds(profiler, samples)
        with mock.patch("speaker_trainers.inference.model.cpu_precision", return_value="float32"):
            rounds.append([own, usual, milliseconds(profiler, samples)])
    return np.median(rounds[1:], axis=0)


def whole_and_parts(profiler):
    """The registered model's time for the clip that a search times, and the sum of its parts as a search finds it."""
    samples, known, members = made_up_voice(5, RATE), {}, []
    times = []
    for _ in range(11):
        start = time.process_time()
        find_speech(samples, RATE)
        profiler.outputs([Audio(samples, RATE).only(np.array([[0, 5]]))])
        times.append(time.process_time() - start)
    (features,) = profiler.features([Audio(samples, RATE)])
    for member in profiler.model.members:
        widths = [features[each].shape[1] for each in member.description.config.extractions()]
        members.append(time_model(member.description, widths, known))
        known |= members[-1].parts
    return 1000 * np.median(times[1:]), Latency.together(members).total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("search")
    parser.add_argument("file", type=Path)
    parser.add_argument("--clips", type=int, default=10_000, help="at most this many test clips, spread evenly")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    folder = SearchFolder.existing(Home.from_environment(), arguments.search)
    model, exported = load(f"searches:/{arguments.search}"), ExportedModel(arguments.file)

    winner = JournalReader(folder).read().winner()
    scored = pd.read_parquet(folder.predictions(winner.model, "test"))
    scored = scored.iloc[np.unique(np.linspace(0, len(scored) - 1, arguments.clips).astype(int))]
    paths = pd.read_parquet(folder.clips).set_index("utterance").loc[scored["utterance"], "path"]
    rows = [exported.outputs([decode(Path(path))]) for path in paths]
    for task, target in model.targets.items():
        truth, before = target.encode(scored[f"{task}_true"]), target.encode(scored[f"{task}_predicted"])
        after = target.decide(np.concatenate([row[task] for row in rows]))
        if target.classes:
            scores = [f"{np.mean(each == truth):.2%}" for each in (before, after)]
        else:
            scores = [f"{np.nanmean(np.abs(each - truth)):.3f}" for each in (before, after)]
        print(f"{task} on {len(rows)} test clips: {scores[0]} as scored, {scores[1]} exported")

    samples = np.concatenate([waveform_of(decode(Path(path)))[0] for path in paths[:5]])[: 5 * RATE]
    own, usual, in_float32 = side_by_side(exported, model.profiler, samples)
    whole, parts = whole_and_parts(model.profiler)
    weights = sum(path.stat().st_size for path in model.folder.rglob("*.safetensors"))
    print(f"size: {arguments.file.stat().st_size / 1e6:.0f} MB exported, {weights / 1e6:.0f} MB of weights registered")
    print(f"5 s: {own:.0f} ms exported; torch takes {usual / own:.2f}x that, and {in_float32 / own:.1f}x in float32")
    print(f"5 s of speech throughout, in torch: {whole:.0f} ms, and {parts:.0f} ms as a search adds it up")


if __name__ == "__main__":
    main()

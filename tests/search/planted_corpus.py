"""Synthetic recordings in which age can be heard only at known times."""

import numpy as np
import pandas as pd
import soundfile

from trainers.voices import voice

RATE = 16_000


def write_planted(folder, *, speakers, clips, seconds, cue_from, seed=0):
    """A whistle whose level follows age starts `cue_from` seconds into each clip. Returns the table's path.

    Its level also wanders from one half second to the next, so two parts of a clip say different things, equally well.
    """
    folder.mkdir()
    random, rows = np.random.default_rng(seed), []
    time = np.arange(round(seconds * RATE)) / RATE
    for speaker in range(speakers):
        age, gender = random.integers(20, 70), ("female", "male")[speaker % 2]
        pitch, habit = random.normal((200, 120)[speaker % 2], 10), random.normal(0, 1.5)
        for clip in range(clips):
            decibels = 0.4 * (age - 100) + habit + random.normal(0, 2, int(2 * seconds) + 1)[(2 * time).astype(int)]
            whistle = 0.3 * 10 ** (decibels / 20) * np.sin(2 * np.pi * 3200 * time) * (time >= cue_from)
            # The swell's phase is random, or the start of a clip would differ from its end.
            start = random.integers(RATE)
            samples = voice(seconds + 1, pitch=pitch, seed=random.integers(2**32)).samples[start:][: len(time)]
            soundfile.write(folder / f"{speaker}-{clip}.wav", samples + whistle, RATE)
            rows.append({"path": f"{speaker}-{clip}.wav", "speaker": f"s{speaker}", "age": age, "gender": gender})
    pd.DataFrame(rows).to_csv(folder / "clips.csv", index=False)
    return folder / "clips.csv"

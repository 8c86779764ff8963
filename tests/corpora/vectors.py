"""Synthetic embeddings, in which age and gender each move some of the values."""

import numpy as np
import pandas as pd

WIDTH, SPEAKERS, CLIPS = 24, 40, 3


def write_embeddings(folder, width=WIDTH, seed=0):
    """Writes N.npy for each row N of a table, and returns the table. Even speakers are female."""
    folder.mkdir()
    random, rows = np.random.default_rng(seed), []
    for speaker in range(SPEAKERS):
        age, is_male = int(random.integers(20, 70)), speaker % 2
        for _ in range(CLIPS):
            vector = random.normal(size=width)
            vector[:6] += age / 5
            vector[6:12] += 4 * is_male
            np.save(folder / f"{len(rows)}.npy", vector.astype(np.float32))
            rows.append((f"{len(rows)}.npy", f"{seed}-{speaker}", age, ("female", "male")[is_male]))
    pd.DataFrame(rows, columns=["embedding", "speaker", "age", "gender"]).to_csv(folder / "clips.csv", index=False)
    return folder / "clips.csv"

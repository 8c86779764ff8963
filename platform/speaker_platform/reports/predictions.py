"""Per-clip predictions beside the labels, as stored with a search."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.files import write_atomically
from speaker_trainers.inference.calibration import Calibration, interpret
from speaker_trainers.tasks.targets import Target

GROUPS = ("gender", "age_group", "accent", "source")


def prediction_table(
    corpus: Corpus,
    rows: np.ndarray,
    outputs: Mapping[str, np.ndarray],
    targets: Mapping[str, Target],
    calibration: Mapping[str, Calibration] | None = None,
    seconds: np.ndarray | None = None,
) -> pd.DataFrame:
    """Beside each clip's groups: `TASK_true`, `TASK_predicted`, and if calibrated its probability or interval.

    Those depend on each row's `seconds` of speech, where they are given.
    """
    table = corpus.clips.iloc[rows][["utterance", "speaker", *GROUPS]].reset_index(drop=True)
    for task, target in targets.items():
        table[f"{task}_true"] = corpus.labels[task].iloc[rows].reset_index(drop=True)
        table[f"{task}_predicted"] = target.decode(target.decide(outputs[task]))
        if calibration is None:
            continue
        reading = interpret(target, calibration[task], outputs[task], seconds)
        if target.classes:
            table[f"{task}_probability"] = reading.detail.max(axis=1)
        else:
            table[f"{task}_low"], table[f"{task}_high"] = reading.detail.T
    return table


def write_table(table: pd.DataFrame, path: Path) -> None:
    write_atomically(path, table.to_parquet(index=False))

"""A search's trials by family. Settings are compared within a family, since families are sampled unequally."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import pandas as pd

from speaker_platform.record.naming import parameters
from speaker_platform.record.state import Family, SearchRecord, TrialRecord, ranked

_FIRST_SETTINGS = ("backbone", "features", "encoder", "mel_bins", "mfcc_count", "duration")


def family_names(record: SearchRecord) -> dict[Family, str]:
    """A different name for each family: its branches, such as `whisper_small/ridge`, or else its backbone.

    Where that does not tell two apart, the backbone, encoder or tasks in which they differ are added.
    """
    namesakes: dict[str, list[Family]] = defaultdict(list)
    for family in dict.fromkeys(trial.family for trial in record.trials.values()):
        namesakes["/".join(family.branches) or str(family.backbone)].append(family)
    names = {}
    for stem, families in namesakes.items():
        backbones, encoders = {each.backbone for each in families}, {each.encoder for each in families}
        short_encoders = Counter(map(_last_name, filter(None, encoders)))
        for family in families:
            words = [stem]
            if len(backbones) > 1:
                words.append(str(family.backbone))
            if family.encoder and (len(encoders) > 1 or not family.branches):
                short = _last_name(family.encoder)
                words.append(f"on {short if short_encoders[short] == 1 else family.encoder}")
            if len(family.tasks) < len(record.settings.tasks):
                words.append(f"({'+'.join(family.tasks)} only)")
            names[family] = " ".join(words)
    return names


def _last_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


@dataclass
class FamilyTrials:
    """All trials of one family, in the order in which they started."""

    name: str
    trials: list[TrialRecord]
    # A family that leaves a task out is scored on the others alone, so it cannot be compared with the rest.
    has_every_task: bool
    # Whether one of its trials could become the model.
    can_win: bool

    @cached_property
    def ranking(self) -> list[TrialRecord]:
        """Those that ran to the end, or until time ran out, best first."""
        return _on_all_clips(ranked(self.trials))

    @cached_property
    def scored(self) -> list[TrialRecord]:
        """Those that ended with a score, pruned ones too: without them a bad value would show only its lucky trials."""
        return _on_all_clips([each for each in self.trials if each.state in ("complete", "pruned") and each.curve])

    @cached_property
    def settings(self) -> pd.DataFrame:
        """`varied_settings` of the scored trials."""
        return varied_settings(self.scored)

    @property
    def seconds(self) -> float:
        return sum(trial.end.seconds for trial in self.trials if trial.end)

    @property
    def best(self) -> float:
        """Of `ranking`, which must not be empty. So is `median`."""
        return _score(self.ranking[0])

    @property
    def median(self) -> float:
        return median(map(_score, self.ranking))

    def count(self, state: str) -> int:
        return sum(trial.state == state for trial in self.trials)


def families_of(record: SearchRecord) -> list[FamilyTrials]:
    """Best first. Those that cannot win come after those that can, and those with no result come last."""
    trials: dict[Family, list[TrialRecord]] = defaultdict(list)
    for trial in record.trials.values():
        trials[trial.family].append(trial)
    contenders = record.contenders()
    best_first = [*contenders, *ranked(record.trials.values()), *record.trials.values()]
    names, contending = family_names(record), {trial.family for trial in contenders}
    return [
        FamilyTrials(names[family], trials[family], record.has_every_task(trials[family][0]), family in contending)
        for family in dict.fromkeys(trial.family for trial in best_first)
    ]


def asked_about(tasks: Sequence[str]) -> list[str]:
    """The settings that researchers ask about first: the architecture, the features, the duration and loss weights."""
    return [*_FIRST_SETTINGS, *(f"{task}_weight" for task in tasks), "learning_rate"]


def varied_settings(trials: Sequence[TrialRecord]) -> pd.DataFrame:
    """A row per trial and a column per setting that took several values. A cell is empty where it does not apply."""
    table = pd.DataFrame([parameters(trial.start.config) for trial in trials], dtype=object)
    # A user's option may be a list, which cannot be counted or grouped by.
    table = table.map(lambda value: str(value) if isinstance(value, list | tuple | dict) else value)
    return table.loc[:, table.nunique() > 1].infer_objects()


def _on_all_clips(trials: list[TrialRecord]) -> list[TrialRecord]:
    """Trials that trained on a subset of the clips count only where there are no others."""
    return [trial for trial in trials if trial.start.is_full_fidelity] or trials


def _score(trial: TrialRecord) -> float:
    return trial.metrics[trial.objective.name]

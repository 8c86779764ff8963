"""Journals of simulated searches. Their trials' scores are made up, so that a test knows the truth about them."""

import copy
import shutil
import time
import uuid

import numpy as np

from speaker_platform.record import events

EPOCHS = 4


class Simulated:
    """A new search in `platform`, with the corpus and tasks of the search `source` there."""

    def __init__(self, platform, source, name, **settings):
        self.platform, self.name, self.source = platform, name, platform.record(source)
        self.folder, self.trials, self._lines = platform.search_folder(name), 0, []
        shutil.copytree(platform.search_folder(source).path, self.folder.path, ignore=shutil.ignore_patterns("fits"))
        own = {"name": name, "id": uuid.uuid4().hex, "settings": self.source.settings.model_copy(update=settings)}
        self.add(self.source.created.model_copy(update=own))
        self.add(self.source.opened, self.source.prepared)

    def add(self, *more):
        self._lines += [each.model_copy(update={"at": time.time(), "elapsed": self.trials / 2}) for each in more]

    def trial(self, family, error, *, state="complete", age_weight=1.0, only=None, all_clips=True, **sections):
        """`error` is its relative error on every task. Each of `sections` changes that part of a stored config."""
        config, number = copy.deepcopy(self.source.contenders()[0].start.config), self.trials
        config["tasks"]["age"]["weight"] = age_weight
        for section, fields in sections.items():
            config[section] |= fields
        if only:
            config["tasks"] = {only: config["tasks"][only]}
        self.trials += 1
        start = {"stage": "search", "seed": 0, "choices": {"one_of": family}, "config": config}
        self.add(events.TrialStarted(number=number, is_full_fidelity=all_clips and not only, **start))
        if state != "failed":
            curve = [self._metrics(error + 0.1 * left, config["tasks"]) for left in reversed(range(EPOCHS))]
            self.add(events.Epochs(number=number, first=0, curve=curve))
        if state != "running":
            reason = "out of memory" if state == "failed" else ""
            size = 1000 if state == "complete" else 0
            self.add(events.TrialEnded(number=number, state=state, reason=reason, seconds=1.5, weights_bytes=size))
        return number

    def finish(self, members, **chosen):
        """With the source's model and its test scores, as if these trials had made it."""
        winner = self.source.winner()
        parts = [winner.members[0].model_copy(update={"trial": number}) for number in members]
        self.add(winner.model_copy(update={"members": parts, "trials_ended": self.trials, **chosen}))
        self.add(self.source.test_of(winner.model), events.Closed(outcome="finished"))

    def write(self):
        self.folder.journal.write_text("".join(line.model_dump_json() + "\n" for line in self._lines))
        return self.platform.record(self.name)

    def _metrics(self, error, tasks):
        metrics = {"train_loss": 2 * error, "relative_error": error}
        for task in tasks:
            classes = self.source.prepared.classes[task]
            headline = {f"{task}_accuracy": 1 - error / 2} if classes else {f"{task}_mae": 10 * error}
            metrics |= {f"{task}_relative_error": error, **headline}
        return metrics


def lopsided(platform, source, name, trials):
    """A search in which pooling the families would give the wrong answer twice.

    MLPs are far better than CNNs, and mostly use 64 Mel bins and a high age weight. Within each family, 128 bins are
    better by 0.05, the learning rate matters more, and the age weight does nothing.
    """
    search, random = Simulated(platform, source, name), np.random.default_rng(0)
    for number in range(trials):
        is_mlp = number % 4 > 0
        bins = 64 if random.random() < (0.85 if is_mlp else 0.15) else 128
        rate = 10 ** random.uniform(-4, -2)
        error = (0.3 if is_mlp else 0.8) + 0.05 * (bins == 64) + 0.08 * abs(np.log10(rate) + 3) + random.normal(0, 0.01)
        search.trial(
            "mlp" if is_mlp else "cnn",
            error,
            age_weight=random.uniform(1, 3) if is_mlp else random.uniform(0.3, 1),
            model={"backbone": "mlp" if is_mlp else "cnn"},
            features={"kind": "mfcc", "mel_bins": bins},
            training={"learning_rate": rate, "keep": "last" if is_mlp else "best"},
        )
    return search

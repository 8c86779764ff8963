"""The fits of an ablation, and the order that makes the most of limited time.

The order follows from costs alone, never from results, so stopping at any moment biases nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from speaker_platform.record.fits import FOLDS, Fit, FitData
from speaker_platform.record.state import SearchRecord, TrialRecord, ranked
from speaker_platform.search.ablation.changes import Change
from speaker_platform.search.selection.finalists import fit_seconds
from speaker_trainers.config import TrialConfig

MOST_SEEDS = 1000
# With one seed there are only five training runs to tell their spread from, which makes a verdict very weak.
_FIRST_SEEDS = 2
# A guess at what a backbone that the search never ran costs, in fits of the trial whose backbone it replaces.
_UNKNOWN_BACKBONE_COST = 5


@dataclass(frozen=True)
class Pair:
    """Two fits with the same clips and seed, one for each side of a change."""

    changed: Fit
    reference: Fit


# One seed for each fold, so that every speaker is predicted once.
Round = list[Pair]


def rounds_of(change: Change, seeds: int, seed: int, *, cross_validates: bool) -> list[Round]:
    """Changes that start from one trial have equal reference fits, which are then trained once."""
    configs = [config.model_dump(mode="json") for config in (change.config, change.reference_config)]
    rounds = []
    for number in range(seeds if change.depends_on_seed else 1):
        pairs = []
        for fold in range(FOLDS):
            # Folds that shared a seed would share its luck. 0 is skipped: the trial was picked for that seed's luck.
            repeat = 1 + (seed * MOST_SEEDS + number) * FOLDS + fold
            data = FitData.without_fold(fold) if cross_validates else FitData()
            pairs.append(Pair(*(Fit(trial=change.trial.number, data=data, repeat=repeat, config=c) for c in configs)))
        rounds.append(pairs)
    return rounds


def fits_of(rounds: Sequence[Round]) -> list[Fit]:
    return [fit for pairs in rounds for pair in pairs for fit in (pair.reference, pair.changed)]


class Schedule:
    """Orders the fits that are still missing: `essential` ones answer each question once, and `further` ones the rest.

    A question is a setting, or a value that the user named. It is first answered in the family where that is cheapest.
    After that, the next step is always the one that buys the most precision for its time.
    """

    def __init__(
        self, record: SearchRecord, rounds: dict[Change, list[Round]], is_stored: Callable[[Fit], bool]
    ) -> None:
        self._rounds = rounds
        self._seeds_planned = dict.fromkeys(rounds, 0)
        costs = _Costs(record)
        # In one slot's seconds, by the names of the fits that are neither stored nor in the order yet.
        self._unplanned: dict[str, float] = {}
        self._names = {change: [[fit.name for fit in fits_of([each])] for each in rounds[change]] for change in rounds}
        for change in rounds:
            fits = fits_of(rounds[change])
            for config, side in ((change.reference_config, fits[::2]), (change.config, fits[1::2])):
                seconds = costs.seconds(change.trial, config, side)
                self._unplanned |= {fit.name: seconds for fit in side if not is_stored(fit)}
        self.seconds = sum(self._unplanned.values())

        self.essential: list[Fit] = []
        unanswered = list(rounds)
        while unanswered:
            cheapest = min(unanswered, key=self._price)
            self.essential += self._take_step(cheapest)
            unanswered = [change for change in unanswered if _question(change) != _question(cheapest)]
        self.further: list[Fit] = []
        while unfinished := [change for change in rounds if self._next_rounds(change)]:
            self.further += self._take_step(min(unfinished, key=self._price))

    def _next_rounds(self, change: Change) -> range:
        planned = self._seeds_planned[change]
        return range(planned, min(max(planned + 1, _FIRST_SEEDS), len(self._rounds[change])))

    def _price(self, change: Change) -> float:
        """The next step's seconds over its gain. The variance from seeds falls with 1/n, so the gain does with 1/n²."""
        numbers = self._next_rounds(change)
        seconds = sum(self._unplanned.get(name, 0.0) for number in numbers for name in self._names[change][number])
        return seconds * (numbers.start + 1) ** 2

    def _take_step(self, change: Change) -> list[Fit]:
        numbers = self._next_rounds(change)
        self._seeds_planned[change] = numbers.stop
        fits = fits_of(self._rounds[change][numbers.start : numbers.stop])
        return [fit for fit in fits if self._unplanned.pop(fit.name, None) is not None]


def _question(change: Change) -> tuple[str, object]:
    # Each task alone is a question of its own, since only that task's score can be compared.
    is_own_question = change.is_named or len(change.config.tasks) < len(change.reference_config.tasks)
    return change.setting, change.value if is_own_question else None


class _Costs:
    """How long a fit will take, from the fits and trials that the journal has timed."""

    def __init__(self, record: SearchRecord) -> None:
        assert record.prepared
        self._ended, self._trials = record.fits, ranked(record.trials.values())
        self._clip_seconds = record.prepared.hours * 3600 / sum(record.prepared.clips.values())

    def seconds(self, trial: TrialRecord, config: TrialConfig, fits: Sequence[Fit]) -> float:
        """For one of `fits`, which all train `config`: the trial's, perhaps changed."""
        ended = [self._ended[fit.name] for fit in fits if fit.name in self._ended]
        if measured := [each.seconds for each in ended if not each.failure]:
            return median(measured)
        alike = (each for each in (trial, *self._trials) if _kind(each.config) == _kind(config))
        if (model := next(alike, None)) is None:
            return fit_seconds(trial) * _UNKNOWN_BACKBONE_COST
        epochs = config.training.most_epochs / len(model.curve)
        return fit_seconds(model) * epochs * self._work(config) / self._work(model.config)

    def _work(self, config: TrialConfig) -> float:
        """Roughly in proportion to an epoch's time, among configs of one kind."""
        pools_once = config.reads_statistics or (config.summary is not None and config.length.crop != "random")
        if pools_once:
            return 1.0
        seconds = min(config.length.seconds, self._clip_seconds) * (2 if config.augmentation.mixup else 1)
        return seconds if config.summary else seconds * config.model.layers * config.model.width


def _kind(config: TrialConfig) -> tuple[object, ...]:
    return config.model.backbone, config.training.is_closed_form, config.pretrained()

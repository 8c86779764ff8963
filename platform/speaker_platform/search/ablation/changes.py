"""What an ablation compares: for each setting, value and family, two configs that differ in that setting alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args, get_origin

from speaker_platform.corpora.text import excerpt
from speaker_platform.errors import PlatformError
from speaker_platform.record.effects import Unanswered, Value
from speaker_platform.record.naming import parameter_names
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.reports.families import FamilyTrials, families_of
from speaker_platform.search.ablation.editing import TASKS, CannotChange, Editor, fold_config, setting_of
from speaker_platform.spaces.document import unknown
from speaker_platform.spaces.space import SECTIONS, FieldPath
from speaker_trainers.config import TaskConfig, TrialConfig

_PAPERS_SETTINGS = ("backbone", "mel_bins", "mfcc_count", "duration")
# The ImageNet networks are left to be asked for, since each needs a download and much time.
_USUAL_BACKBONES = ("mlp", "cnn", "lstm", "cnn_lstm")
_WEIGHT_FACTOR = 3
_LACKS_SETTING = "no finished trial of the family has the setting"
# A setting with more values than this was drawn from a range.
_MOST_VALUES_CHECKED = 20
_NEED_VALIDATION = (("training", "keep"), ("training", "early_stopping"))


@dataclass(frozen=True)
class Variation:
    """A setting to vary, by its name in MLflow or its path in a space. Without `values`, they are chosen for it."""

    setting: str
    values: tuple[Value, ...] = ()


@dataclass(frozen=True, eq=False)
class Change:
    """One setting of `trial`, changed from `reference` to `value`. The configs are as a fold trains them."""

    setting: str
    value: Value
    reference: Value
    family: str
    trial: TrialRecord
    config: TrialConfig
    reference_config: TrialConfig
    # Whether the user named the value.
    is_named: bool

    @property
    def depends_on_seed(self) -> bool:
        return not (self.config.training.is_closed_form and self.reference_config.training.is_closed_form)

    def unanswered(self, reason: str) -> Unanswered:
        return Unanswered(setting=self.setting, value=self.value, family=self.family, reason=reason)


@dataclass
class Design:
    """The changes to measure, and those that were asked for but cannot be made."""

    changes: list[Change] = field(default_factory=list)
    impossible: list[Unanswered] = field(default_factory=list)


def design(record: SearchRecord, variations: Sequence[Variation], only: Sequence[TrialRecord] | None = None) -> Design:
    """Starts from the best trial of each family that has the setting, or from the best of `only`.

    Without variations, it varies what the papers do. Raises PlatformError for a variation that suits no family.
    """
    families = [family for family in families_of(record) if family.ranking]
    starts = {family.name: family.ranking for family in families}
    if only is not None:
        starts = {family.name: [trial for trial in only if trial in family.ranking] for family in families}
    if not any(starts.values()):
        raise PlatformError(f"{record.name} has no finished trial to start from; see `platform status {record.name}`")
    designer, whole = _Designer(record, families), Design()
    for variation in designer.resolve(variations) or _default_variations(record):
        part = Design()
        for family in (family for family in families if starts[family.name]):
            designer.add(part, variation, family, starts[family.name], both_ways=bool(variations))
        if variations:
            _refuse_impossible(variation, part)
        whole.changes += part.changes
        whole.impossible += part.impossible
    if not whole.changes:
        raise PlatformError(f"none of the default settings applies to {record.name}; name others with --vary")
    return whole


def _default_variations(record: SearchRecord) -> list[Variation]:
    tasks = record.settings.tasks
    of_several_tasks = [*(f"{task}_weight" for task in tasks), TASKS] if len(tasks) > 1 else []
    return [Variation(setting) for setting in (*_PAPERS_SETTINGS, *of_several_tasks)]


def _refuse_impossible(variation: Variation, part: Design) -> None:
    """A value that one family cannot take is noted. One that no family can take is probably a mistake."""
    made = [change.value for change in part.changes]
    refused = [each for each in part.impossible if each.value is not None and each.value not in made]
    if refused:
        asked = f"{variation.setting}={excerpt(str(refused[0].value))}"
        raise PlatformError(f"--vary {asked}: {refused[0].reason} (family {refused[0].family})")
    if made:
        return
    reasons = [f"{each.reason} (family {each.family})" for each in part.impossible if each.reason != _LACKS_SETTING]
    raise PlatformError(f"--vary {variation.setting}: {[*reasons, 'no finished trial has this setting'][0]}")


class _Designer:
    """Makes the changes for one variation and family at a time, with what the search's trials say of each setting."""

    def __init__(self, record: SearchRecord, families: Sequence[FamilyTrials]) -> None:
        self._tasks = record.settings.tasks
        # Best family first. Only valid configs have been trained.
        self._editor = Editor(trial for family in families for trial in (*family.ranking, *family.scored))

    def resolve(self, variations: Sequence[Variation]) -> list[Variation]:
        """Each setting once, by its name in MLflow."""
        by_path = {".".join(path): name for name, path in self._editor.paths.items()}
        known = list(dict.fromkeys([*parameter_names(self._tasks), *self._editor.paths]))
        values: dict[str, tuple[Value, ...]] = {}
        for variation in variations:
            name = by_path.get(variation.setting, variation.setting)
            if name not in known:
                raise PlatformError(f"--vary {excerpt(name)}: {unknown('setting', name, known)}")
            values[name] = tuple(dict.fromkeys([*values.get(name, ()), *variation.values]))
        return [Variation(name, each) for name, each in values.items()]

    def add(
        self, to: Design, variation: Variation, family: FamilyTrials, starts: Sequence[TrialRecord], *, both_ways: bool
    ) -> None:
        """`both_ways` also lowers a loss weight. The default need not, since it raises each of the others."""
        setting = variation.setting

        def cannot(value: Value | None, reason: str) -> None:
            to.impossible.append(Unanswered(setting=setting, value=value, family=family.name, reason=reason))

        trial = next((trial for trial in starts if setting in self._editor.settings[trial]), None)
        if trial is None:
            return cannot(None, _LACKS_SETTING)
        if reason := self._why_fixed(setting, trial):
            return cannot(None, reason)
        values = variation.values or self._other_values(setting, trial, family, both_ways=both_ways)
        if not values:
            return cannot(None, f"there is no other value to try; name some, as in {setting}=A,B")
        reference_config = fold_config(trial)
        reference, configs = setting_of(reference_config, setting), [reference_config]
        problems = len(to.impossible)
        for value in values:
            try:
                config = self._editor.changed(reference_config, setting, value)
            except CannotChange as reason:
                cannot(value, str(reason))
                continue
            if config not in configs:
                configs.append(config)
                # As the config spells it, such as 3.0 for 3.
                spelled, is_named = setting_of(config, setting), bool(variation.values)
                to.changes.append(
                    Change(setting, spelled, reference, family.name, trial, config, reference_config, is_named)
                )
        if len(configs) == 1 and len(to.impossible) == problems:
            cannot(None, "its best trial has that value already")

    def _why_fixed(self, setting: str, trial: TrialRecord) -> str:
        """Why no value of the setting would tell anything about this trial. Empty if one would."""
        config = trial.config
        if setting == TASKS or self._is_loss_weight(setting):
            if len(config.tasks) == 1:
                return "it trains one task"
            if config.training.is_closed_form:
                return "ridge fits each task on its own"
        if setting == "backbone" and config.reads_statistics:
            return "it reads an encoder's statistics, not frames"
        if self._editor.paths.get(setting) in _NEED_VALIDATION:
            return "a fold has no validation speakers to choose an epoch on; vary epochs"
        return ""

    def _is_loss_weight(self, setting: str) -> bool:
        return setting in (f"{task}_weight" for task in self._tasks)

    def _other_values(self, setting: str, trial: TrialRecord, family: FamilyTrials, *, both_ways: bool) -> list[Value]:
        """Those that the family tried, whose features are cached; else those that the search did; else usual ones."""
        config = fold_config(trial)
        own = setting_of(config, setting)
        if setting == TASKS:
            return list(config.tasks)
        if self._is_loss_weight(setting):
            factors = (1 / _WEIGHT_FACTOR, _WEIGHT_FACTOR) if both_ways else (_WEIGHT_FACTOR,)
            return [float(f"{float(own) * factor:.3g}") for factor in factors]
        usual = _usual_values(self._editor.paths[setting], own)
        tried = [self._editor.tried(setting, trials) for trials in (family.scored, self._editor.settings)]
        for offered in (*tried, usual):
            if _is_number(own) and len(offered) > _MOST_VALUES_CHECKED:
                offered = [min(offered), max(offered)]
            values = [value for value in offered if self._editor.can_take(config, setting, value)]
            if _is_number(own):
                # The ends of the range, where an effect is largest. Each further value would weaken all verdicts.
                values = sorted([own, *values])
                values = [values[0], values[-1]]
            if others := [value for value in dict.fromkeys(values) if value != own]:
                return others
        return []


def _usual_values(path: FieldPath, own: Value) -> list[Value]:
    if path == ("model", "backbone"):
        return list(_USUAL_BACKBONES)
    if isinstance(own, bool):
        return [not own]
    if isinstance(own, int):
        return [own // 2, own * 2]
    if isinstance(own, float):
        return [own / 2, own * 2]
    declared = SECTIONS.get(path[0], TaskConfig).model_fields.get(path[-1])
    return list(get_args(declared.annotation)) if declared and get_origin(declared.annotation) is Literal else []


def _is_number(value: Value) -> bool:
    return not isinstance(value, bool | str)
